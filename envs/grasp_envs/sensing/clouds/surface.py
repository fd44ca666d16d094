"""Drawing scattered points as a surface: closed between neighbours, and unknown where points are missing."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from grasp_envs.sensing.arrays import MIN_IMAGE_SIDE
from grasp_envs.sensing.clouds.pinhole import Pinhole, Rendering, facing, slopes_of, some

_PIXEL_LIMITS = (0.001, 0.0015)
"""A pixel's size on the nearer surfaces [m]: finer than a cell of the height map."""
_MAX_PIXELS = 1_500_000
_MIN_FOCAL = 20.0
_NEIGHBOURS = 12
_GAP = 2.3
"""The radius of the widest gap that chance leaves among random points, in spacings. A wider one is a hole."""
_MAX_GAP_PIXELS = 60.0
_MAX_STEEPNESS = 2.5
"""Depth gained per unit of sideways distance. Steeper than this, two points lie either side of an edge."""
_MAX_WALK = 30
"""Triangles crossed from a pixel's nearest point to the pixel. A few are usual."""
_HIDDEN_DEPTH = 0.01
"""A point that lies this far behind points on all sides of it is hidden [m]."""


@dataclass(frozen=True)
class _Spacing:
    """Thinning an image leaves points an even angle apart, and a voxel grid leaves them an even distance apart."""

    angle: float
    distance: float

    def angle_at(self, depth: np.ndarray) -> np.ndarray:
        return np.maximum(self.angle, self.distance / depth)


def draw_surface(points: np.ndarray) -> Rendering:
    """As seen from the origin."""
    R_cloud_camera = facing(points)
    slopes, depths = slopes_of(points, R_cloud_camera), points @ R_cloud_camera[:, 2]
    spacing = _Spacing(angle=_spacing(slopes, quantile=0.6), distance=_spacing(points, quantile=0.1))
    near = np.quantile(depths, 0.25)
    metres_apart = float(spacing.angle_at(near) * near)
    camera = _framing(R_cloud_camera, slopes, focal=near / np.clip(1.4 * metres_apart, *_PIXEL_LIMITS))
    focal = camera.intrinsics[0, 0]

    source = camera.nearest_points(points)
    reach = math.ceil(min(1.5 * focal * metres_apart / near, _MAX_GAP_PIXELS))
    source[_hidden(np.where(source >= 0, depths[source], np.inf), reach)] = -1
    is_hit = source >= 0
    to_hit, labels = cv2.distanceTransformWithLabels(
        (~is_hit).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    source = source[is_hit][labels - 1]
    depth = depths[source]
    gap = np.clip(_GAP * focal * spacing.angle_at(depth), 1.5, _MAX_GAP_PIXELS)
    is_known = is_hit | ~_holes(to_hit, gap)

    between = is_known & ~is_hit
    if between.any():
        beside = cv2.dilate(between.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        planar = _on_triangles(camera, points[source[is_hit & beside]], np.argwhere(between)[:, ::-1])
        depth[between] = np.where(np.isnan(planar), depth[between], planar)
    return Rendering(camera, depth * is_known, np.where(is_known, source, -1), metres_apart)


def _spacing(points: np.ndarray, quantile: float) -> float:
    """The side of the square of surface that each point has to itself."""
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    kept = points[some(len(points), 100_000)]
    radii = KDTree(kept).query(kept[some(len(kept), 3000)], [_NEIGHBOURS + 1])[0]
    return float(np.quantile(radii, quantile)) * math.sqrt(math.pi / _NEIGHBOURS * len(kept) / len(points))


def _framing(R_cloud_camera: np.ndarray, slopes: np.ndarray, focal: float) -> Pinhole:
    extent = np.maximum(np.abs(slopes).max(axis=0), 0.01)
    focal = max(min(focal, math.sqrt(_MAX_PIXELS / (4 * extent.prod()))), _MIN_FOCAL)
    cx, cy = (max(math.ceil(focal * each), MIN_IMAGE_SIDE) for each in extent)
    return Pinhole(R_cloud_camera, np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]]), (2 * cy + 1, 2 * cx + 1))


def _hidden(depth: np.ndarray, reach: int) -> np.ndarray:
    """Where a far surface shows between the points of a near one, as in a cloud merged from several cameras."""
    square = np.ones((reach + 1, reach + 1), np.uint8)
    corners = [(0, 0), (0, reach), (reach, 0), (reach, reach)]
    nearest_by_quadrant = [cv2.erode(depth.astype(np.float32), square, anchor=corner) for corner in corners]
    return depth > np.max(nearest_by_quadrant, axis=0) + _HIDDEN_DEPTH


def _holes(to_hit: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """The pixels of every empty disc of radius `gap`, so that a hole keeps its full size."""
    to_centre = cv2.distanceTransform((to_hit <= gap).view(np.uint8), cv2.DIST_L2, 5)
    return to_centre <= gap


def _on_triangles(camera: Pinhole, points: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The depth at `pixels` of flat triangles between the points, and NaN where none is or one spans an edge."""
    from scipy.spatial import Delaunay, KDTree, QhullError

    corners, depths = camera.project(points)
    try:
        mesh = Delaunay(corners)
    except QhullError:  # Too few points, or all in one line.
        return np.full(len(pixels), np.nan)
    at_nearest_corner = mesh.vertex_to_simplex[KDTree(corners).query(pixels)[1]]
    found = _walk(corners[mesh.simplices], mesh.neighbors, at_nearest_corner, pixels)
    # Each triangle's plane is n · point = 1, so its inverse depth is linear in the pixel.
    a, b, c = np.moveaxis(np.column_stack([corners, 1 / depths])[mesh.simplices], 1, 0)
    normals = np.cross(b - a, c - a)
    with np.errstate(divide="ignore", invalid="ignore"):
        gradients = -normals[:, :2] / normals[:, 2:]
        steepness = np.hypot(*gradients.T) * camera.intrinsics[0, 0] / a[:, 2]
        inverse_depth = a[found, 2] + ((pixels - a[found, :2]) * gradients[found]).sum(axis=1)
        return np.where((found >= 0) & (steepness[found] < _MAX_STEEPNESS), 1 / inverse_depth, np.nan)


def _walk(triangles: np.ndarray, neighbours: np.ndarray, start: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The triangle around each pixel, or -1: cross the edge that the pixel lies beyond, until there is none.

    SciPy's `find_simplex` calls LAPACK once for each triangle, whose threads make it crawl on a busy machine.
    """
    tails = triangles[:, [1, 2, 0]]  # Edge k faces corner k and neighbour k, and all run anticlockwise.
    edges = triangles[:, [2, 0, 1]] - tails
    found, walking = start.copy(), np.flatnonzero(start >= 0)
    for _ in range(_MAX_WALK):
        edge, offset = edges[found[walking]], pixels[walking, None] - tails[found[walking]]
        inwards = edge[..., 0] * offset[..., 1] - edge[..., 1] * offset[..., 0]
        is_beyond = inwards.min(axis=1) < -1e-9
        walking = walking[is_beyond]
        found[walking] = neighbours[found[walking], inwards[is_beyond].argmin(axis=1)]
        walking = walking[found[walking] >= 0]
    found[walking] = -1
    return found
