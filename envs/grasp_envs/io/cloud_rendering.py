"""Drawing a point cloud as the depth image that its camera saw.

There are two ways. `recover_image` finds the very image that a cloud was made from, if there was one. `draw_surface`
draws any other cloud, such as a thinned one, as a surface. In both the camera sits at the origin, and a ray is given
by its slopes, (x / z, y / z).
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from grasp_envs.geometry.transforms import unit
from grasp_envs.io.views import MAX_PIXELS, MIN_IMAGE_SIDE


@dataclass(frozen=True, eq=False)
class Pinhole:
    """The virtual camera that a cloud is drawn with."""

    R_cloud_camera: np.ndarray
    intrinsics: np.ndarray
    shape: tuple[int, int]

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's column and row (N, 2), and its depth (N,)."""
        scaled = points @ (self.R_cloud_camera @ self.intrinsics.T)
        return scaled[:, :2] / scaled[:, 2:], scaled[:, 2]

    def nearest_points(self, points: np.ndarray) -> np.ndarray:
        """Return for each pixel the index of the nearest point in it, or -1. All must be in the image."""
        pixels, depths = self.project(points)
        column, row = np.rint(pixels).astype(np.intp).T
        nearest = np.full(self.shape, np.inf)
        np.minimum.at(nearest.ravel(), row * self.shape[1] + column, depths)
        shown = np.flatnonzero(depths == nearest[row, column])
        source = np.full(self.shape, -1)
        source[row[shown], column[shown]] = shown
        return source


@dataclass(frozen=True, eq=False)
class Rendering:
    camera: Pinhole
    depth: np.ndarray
    source: np.ndarray
    """For each pixel, the index of the point that it shows, or -1."""
    spacing: float = 0.0
    """The distance between neighbouring points [m], or 0 if no gaps had to be closed."""


def facing(points: np.ndarray) -> np.ndarray:
    """Return `R_cloud_camera` of a camera that looks at the middle of the points."""
    z = unit((1 / np.linalg.norm(points, axis=1)) @ points)
    along = np.array([1.0, 0, 0]) if abs(z[0]) < 0.8 else np.array([0, -1.0, 0])
    y = unit(np.cross(z, along))
    return np.column_stack([np.cross(y, z), y, z])


def slopes_of(points: np.ndarray, R_cloud_camera: np.ndarray) -> np.ndarray:
    points_camera = points @ R_cloud_camera
    return points_camera[:, :2] / points_camera[:, 2:]


def sample_indices(count: int, most: int) -> np.ndarray:
    """Draw at most `most` of `count` indices. They are random, since a stride could pick one column of a grid."""
    return np.arange(count) if count <= most else np.random.default_rng(0).choice(count, most, replace=False)


# Recovering the depth image that a cloud was made from
#
# The rays to such a cloud's points pass through a grid of pixels, however it was turned, shuffled or cropped. That grid
# gives the camera's rotation and intrinsics, and so the very same image.

_GRID_TOLERANCE = 0.25  # [pixels] How far a point may lie from the middle of its pixel.
_SEED_QUANTILES = (0.5, 0.3, 0.7, 0.1)  # Where among the rays to start looking. A start at a hole's rim may fail.
_FIRST_RADIUS = 3.5  # [pixels] The first guess comes from two neighbours, so it holds only in a small patch.
_FITTED_POINTS = 1000  # The most points that one fit uses, to save time.
_MAX_PIXEL_SIZE = 0.004  # [m] A coarser image would leave many cells of the height map unseen.
_MIN_SURROUNDED = 0.6  # [share of known pixels] If fewer have four known neighbours, the cloud was thinned out.
# [share of the image] A principal point farther from the middle would look like intrinsics of another resolution.
_MAX_OFF_CENTRE = 0.05
_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])  # About the optical axis.


def recover_image(points: np.ndarray) -> Rendering | None:
    """Return the dense pinhole image, taken from the origin, whose pixels the points are, or else None."""
    R_cloud_facing = facing(points)
    slopes = slopes_of(points, R_cloud_facing)
    for seed in np.quantile(slopes, _SEED_QUANTILES, axis=0):
        homography = _grow_grid(slopes, seed)
        camera = None if homography is None else _camera(homography @ R_cloud_facing.T, points)
        if camera:
            source = camera.nearest_points(points)
            depths = camera.project(points)[1]
            is_fine = np.median(depths) / camera.intrinsics[0, 0] < _MAX_PIXEL_SIZE
            is_dense = _surrounded_share(source >= 0) > _MIN_SURROUNDED
            return Rendering(camera, depths[source] * (source >= 0), source) if is_fine and is_dense else None
    return None


def _grow_grid(slopes: np.ndarray, seed: np.ndarray) -> np.ndarray | None:
    """Fit the homography from slopes to whole pixels, on a patch around `seed` that grows until it holds all."""
    centre = slopes[np.hypot(*(slopes - seed).T).argmin()]
    distances = np.hypot(*(slopes - centre).T)
    steps = _steps(slopes - centre, distances)
    if steps is None:
        return None
    homography = np.linalg.inv(np.vstack([np.column_stack([*steps, centre]), [0, 0, 1]]))
    radius = _FIRST_RADIUS * np.linalg.norm(steps[1])
    while homography is not None:
        inside = np.flatnonzero(distances <= radius)
        patch = slopes[inside[sample_indices(len(inside), _FITTED_POINTS)]]
        pixels = cv2.perspectiveTransform(patch[None], homography)[0]
        if len(patch) < 4 or not _are_whole(pixels):
            return None
        homography = cv2.findHomography(patch, np.rint(pixels))[0]
        if len(inside) == len(slopes):
            break
        radius *= 2
    return homography


def _steps(offsets: np.ndarray, distances: np.ndarray) -> np.ndarray | None:
    """Return the offsets to the centre's nearest neighbour, and to the nearest in a direction across that."""
    others = np.where(distances > 1e-6, distances, np.inf)  # A point may be there twice.
    first = offsets[others.argmin()]
    others[np.abs(offsets @ unit(first)) >= 0.5 * distances] = np.inf
    return np.array([first, offsets[others.argmin()]]) if others.min() < np.inf else None


def _are_whole(pixels: np.ndarray) -> bool:
    return bool(np.abs(pixels - np.rint(pixels)).max() < _GRID_TOLERANCE)


def _camera(projection: np.ndarray, points: np.ndarray) -> Pinhole | None:
    """Split `projection`, from points to pixels, into intrinsics and a rotation, and frame the points."""
    projection = projection / (np.linalg.norm(projection[2]) * np.sign(projection[2] @ points[0]))
    if np.linalg.det(projection) < 0:
        projection = projection[[1, 0, 2]]
    # A grid looks the same after a quarter turn. Keep the cloud's own axes where they are a camera's.
    turns = [np.linalg.matrix_power(_QUARTER_TURN, count) @ projection for count in range(4)]
    K, R_camera_cloud = max(map(_split, turns), key=lambda parts: parts[1][0, 0])
    pixels = Pinhole(R_camera_cloud.T, K, (0, 0)).project(points)[0]
    if not _are_whole(pixels):
        return None
    first, last = np.rint(pixels.min(axis=0)), np.rint(pixels.max(axis=0))
    centre = K[:2, 2]
    if (np.abs((first + last) / 2 - centre) > _MAX_OFF_CENTRE * (last - first)).any():
        first, last = np.minimum(first, np.rint(2 * centre - last)), np.maximum(last, np.rint(2 * centre - first))
    K[:2, 2] -= first
    width, height = (int(side) for side in last - first + 1)
    is_usable = min(width, height) >= MIN_IMAGE_SIDE and width * height <= MAX_PIXELS
    return Pinhole(R_camera_cloud.T, K, (height, width)) if is_usable else None


def _split(projection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return K without skew, and R, whose product is `projection`."""
    z = projection[2]
    y = unit(np.cross(np.cross(z, projection[1]), z))
    R = np.array([np.cross(y, z), y, z])
    return projection @ R.T * [[1, 0, 1], [0, 1, 1], [0, 0, 1]], R


def _surrounded_share(known: np.ndarray) -> float:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return float(cv2.erode(known.view(np.uint8), cross).sum() / known.sum())


# Drawing scattered points as a surface, which is closed between neighbours and unknown where points are missing

_PIXEL_SIZE_LIMITS = (0.001, 0.0015)  # [m] On the nearer surfaces, so that a pixel is finer than a height map's cell.
_MAX_DRAWN_PIXELS = 1_500_000  # Beyond this the pixels grow instead, which bounds time and memory.
_MIN_FOCAL = 20.0  # [pixels] It keeps the intrinsics within what `DepthView` accepts.
_NEIGHBOURS = 12  # The spacing is measured by the disc that holds this many of a point's neighbours.
_GAP = 2.3  # [spacings] The radius of the widest gap that chance leaves among random points. A wider one is a hole.
_MAX_GAP_PIXELS = 60.0  # [pixels] The radius of the widest gap that is closed, however sparse the points are.
_MAX_STEEPNESS = 2.5  # [m of depth per m sideways] Any steeper, and two points lie on either side of an edge.
_MAX_WALK = 30  # [triangles] Crossed on the way from a pixel's nearest point to the pixel. A few are usual.
_HIDDEN_DEPTH = 0.01  # [m] A point that lies this far behind points on all sides of it is hidden.


@dataclass(frozen=True)
class _Spacing:
    """Thinning an image leaves points an even angle apart, and a voxel grid leaves them an even distance apart."""

    angle: float
    distance: float

    def angle_at(self, depth: np.ndarray) -> np.ndarray:
        return np.maximum(self.angle, self.distance / depth)


def draw_surface(points: np.ndarray) -> Rendering:
    """Draw the points as a surface, as seen from the origin."""
    R_cloud_camera = facing(points)
    slopes = slopes_of(points, R_cloud_camera)
    depths = points @ R_cloud_camera[:, 2]
    spacing = _Spacing(angle=_spacing(slopes, quantile=0.6), distance=_spacing(points, quantile=0.1))
    near = np.quantile(depths, 0.25)
    metres_apart = float(spacing.angle_at(near) * near)
    camera = _framing(R_cloud_camera, slopes, focal=near / np.clip(1.4 * metres_apart, *_PIXEL_SIZE_LIMITS))
    focal = camera.intrinsics[0, 0]

    # Draw the points that are not hidden, and give every other pixel the depth of the nearest of them.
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

    # Between points that lie on one surface, interpolate instead.
    between = is_known & ~is_hit
    if between.any():
        beside = cv2.dilate(between.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        planar = _on_triangles(camera, points[source[is_hit & beside]], np.argwhere(between)[:, ::-1])
        depth[between] = np.where(np.isnan(planar), depth[between], planar)
    return Rendering(camera, depth * is_known, np.where(is_known, source, -1), metres_apart)


def _spacing(points: np.ndarray, quantile: float) -> float:
    """Estimate the side of the square of surface that each point has to itself."""
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    kept = points[sample_indices(len(points), 100_000)]
    radii = KDTree(kept).query(kept[sample_indices(len(kept), 3000)], [_NEIGHBOURS + 1])[0]
    return float(np.quantile(radii, quantile)) * math.sqrt(math.pi / _NEIGHBOURS * len(kept) / len(points))


def _framing(R_cloud_camera: np.ndarray, slopes: np.ndarray, focal: float) -> Pinhole:
    """Return a camera that sees all the rays, with the wanted focal length if the image is not too large."""
    extent = np.maximum(np.abs(slopes).max(axis=0), 0.01)
    focal = max(min(focal, math.sqrt(_MAX_DRAWN_PIXELS / (4 * extent.prod()))), _MIN_FOCAL)
    cx, cy = (max(math.ceil(focal * each), MIN_IMAGE_SIDE) for each in extent)
    return Pinhole(R_cloud_camera, np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]]), (2 * cy + 1, 2 * cx + 1))


def _hidden(depth: np.ndarray, reach: int) -> np.ndarray:
    """Mark where a far surface shows between the points of a near one, as in a cloud from several cameras."""
    square = np.ones((reach + 1, reach + 1), np.uint8)
    corners = [(0, 0), (0, reach), (reach, 0), (reach, reach)]
    nearest_by_quadrant = [cv2.erode(depth.astype(np.float32), square, anchor=corner) for corner in corners]
    return depth > np.max(nearest_by_quadrant, axis=0) + _HIDDEN_DEPTH


def _holes(to_hit: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Mark the pixels of every empty disc of radius `gap`, so that a hole keeps its full size."""
    to_centre = cv2.distanceTransform((to_hit <= gap).view(np.uint8), cv2.DIST_L2, 5)
    return to_centre <= gap


def _on_triangles(camera: Pinhole, points: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Interpolate the depth at `pixels` on triangles between the points. It is NaN off them or at an edge."""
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
    """Find the triangle around each pixel, or -1: cross the edge that the pixel lies beyond, until there is none.

    SciPy's `find_simplex` calls LAPACK once for each triangle, whose threads make it crawl on a busy machine.
    """
    tails = triangles[:, [1, 2, 0]]  # Edge k faces corner k and neighbour k, and all run anticlockwise.
    edges = triangles[:, [2, 0, 1]] - tails
    found = start.copy()
    walking = np.flatnonzero(start >= 0)
    for _ in range(_MAX_WALK):
        edge, offset = edges[found[walking]], pixels[walking, None] - tails[found[walking]]
        inwards = edge[..., 0] * offset[..., 1] - edge[..., 1] * offset[..., 0]
        is_beyond = inwards.min(axis=1) < -1e-9
        walking = walking[is_beyond]
        found[walking] = neighbours[found[walking], inwards[is_beyond].argmin(axis=1)]
        walking = walking[found[walking] >= 0]
    found[walking] = -1
    return found
