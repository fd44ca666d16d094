"""Finding the table where nobody said where it is, and the part of it that holds the things. Start at `find_table`.

The large planes in an image are found by RANSAC. The table is the one that things stand on, which tells it from a wall
and from the room's floor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from grasp_envs.geometry.transforms import apply, inverse, pose, unit
from grasp_envs.perception.height_map import BORDER, MAX_SIDE, SIZE
from grasp_envs.perception.images import Image
from grasp_envs.perception.levelling import turn_about
from grasp_envs.perception.table import (
    MAX_TABLE_OFFSET,
    MAX_TABLE_TILT,
    MIN_TURN,
    Table,
    common_normal,
    fit_table,
    is_over,
)

SEVERAL_WITHOUT_POSES = (
    "several views can be joined only if each has a pose, since nothing else says how they lie to one another. "
    "Give every view its T_world_camera, or give one view alone."
)
NO_TABLE = (
    "no table is in view: no flat surface is at least 0.1 m wide and, if the view has a pose, level. Check that the "
    "depth is in metres once multiplied by depth_scale, and that z points up in the frame of the poses. If the floor "
    "of a full bin is hidden, declare it with Workspace.bin."
)

_ROOM = 0.03  # [m] The room that is left around the things, within the part of the workspace where grasps may be.
_NEAR_TABLE = 0.02  # [m] A table that was found is fitted again to the points that are this near to it.


@dataclass(frozen=True, eq=False)
class FoundTable:
    """The part of a table that holds the things."""

    T_world_level: np.ndarray
    """The pose of a frame in which the table is level. For posed views that is the world itself."""
    center: np.ndarray
    """The middle (3,) of that part, on the table, in the level frame."""
    sides: np.ndarray
    """Its sides along the level frame's x and y [m]."""
    images: list[Image]
    """The images that show the table, in the level frame with its origin moved to `center`."""


def find_table(images: Sequence[Image], near: np.ndarray | None = None) -> FoundTable | None:
    """Find the table in posed images, or in one with no pose. For the latter, `near` says where to look for it."""
    if images[0].view.is_posed:
        T_world_level = np.eye(4)
        planes = [(image, _support_plane(image, max_tilt=MAX_TABLE_TILT)) for image in images]
        seen = [(image, plane, _pose_correction(image, plane)) for image, plane in planes if plane]
    elif only := _support_plane(images[0], near=near):
        T_world_level = _level_frame(images[0], only)
        seen = [(images[0], only, inverse(T_world_level))]
    else:
        seen = []
    if not seen:
        return None

    # The likeliest plane gives the table's height, and views that found a plane at another height are left out.
    _, best, T_level_world = max(seen, key=lambda each: each[1].score)
    height = float(apply(T_level_world, best.middle)[2])
    seen = [(image, plane, T) for image, plane, T in seen if abs(apply(T, plane.middle)[2] - height) < MAX_TABLE_OFFSET]
    things = np.concatenate([apply(T, plane.things) for _, plane, T in seen])
    middle, sides = _area_around(things[:, :2], apply(T_level_world, best.points)[:, :2])
    center = np.array([*middle, height])
    centred = [image.moved(pose(translation=-center) @ T) for image, _, T in seen]

    # Real cameras bend a large table by some millimetres, so its height is taken where the things are.
    local = table_near(centred[0], sides)
    lift = np.array([0, 0, local.height if local else 0.0])
    return FoundTable(T_world_level, center + lift, sides, [image.moved(pose(translation=-lift)) for image in centred])


def table_near(image: Image, sides: np.ndarray) -> Table | None:
    """Fit the table in the rectangle about the origin, where it is known to be close to z = 0."""
    points = image.points()
    return fit_table(points[is_over(points, sides) & (np.abs(points[:, 2]) < _NEAR_TABLE)])


def tilt_of_table(image: Image) -> float | None:
    """The angle between the z of the image's frame and the way up from the table, wherever that is in view [°]."""
    plane = _support_plane(image)
    return math.degrees(math.acos(np.clip(plane.normal[2], -1, 1))) if plane else None


def _pose_correction(image: Image, plane: "_Plane") -> np.ndarray:
    """The turn that `correct_calibration` will give this view's pose."""
    is_tilted = plane.normal[2] <= math.cos(math.radians(MIN_TURN))
    return turn_about(image.eye, plane.normal) if is_tilted else np.eye(4)


def _level_frame(image: Image, plane: "_Plane") -> np.ndarray:
    """A frame on the table under the camera, with z up, and x along the x of the view's frame unless that points up."""
    z = plane.normal
    forward = np.eye(3)[0 if abs(z[0]) < 0.9 else 1]
    x = unit(forward - (forward @ z) * z)
    return pose(np.column_stack([x, np.cross(z, x), z]), image.eye - plane.above(image.eye) * z)


def _area_around(things: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and sides of a rectangle around the things, which reaches no further past the table than it must."""
    held = things if len(things) else np.median(table, axis=0, keepdims=True)
    low, high = held.min(axis=0) - BORDER - _ROOM, held.max(axis=0) + BORDER + _ROOM
    middle = (low + high) / 2
    low = np.minimum(low, np.maximum(middle - SIZE / 2, table.min(axis=0)))
    high = np.maximum(high, np.minimum(middle + SIZE / 2, table.max(axis=0)))
    return (low + high) / 2, np.minimum(high - low, MAX_SIDE)


# The support plane of one image, at any orientation.

_MAX_PLANES = 5  # How many planes are taken from an image.
_GUESSES = 48  # How many guesses RANSAC makes for each plane.
_MIN_SHARE = 0.02  # A plane must take up this share of the view.
_PARALLEL = math.cos(math.radians(25))  # A point's normal is within this angle of its plane's.
_SCATTER = 0.005  # [m] How far points stray from their plane at a range of up to 1 m.
_MIN_WIDTH = 0.1  # [m] A narrower plane is not a table.
_FURNITURE = 0.35  # [m] A longer plane is a table, a wall or a floor, and not the face of a thing.
_MAX_THING_HEIGHT = 0.35  # [m] What rises further from a plane does not count as a thing on it.
_HALF_NEAR = 0.04  # [m] What is this far above a plane counts as half as near to it as what touches it.
_THING_SAMPLES = 8000  # About this many pixels of an image are searched for things.
_MAX_THINGS = 60  # Only this many of the largest things on a plane are looked at.
_MIN_THING_POINTS = 3  # Fewer samples are not a thing.
_SURE_THING_POINTS = 12  # A thing of this many samples is large enough to be full evidence for its plane.
_WITH_THINGS = 10  # A plane with things on it is preferred to a bare one that takes up this many times as much view.
_UPSIDE_DOWN = 0.3  # The factor on the score of a plane that could be the table only if the camera were upside down.


@dataclass(frozen=True, eq=False)
class _Plane:
    """A plane at any orientation. `_support_plane` fills in its last two fields."""

    normal: np.ndarray
    """The unit normal that faces the camera."""
    points: np.ndarray
    """The points (N, 3) that lie on the plane."""
    middle: np.ndarray
    axes: np.ndarray
    """The directions (2, 3) in which its points spread most and least."""
    things: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    """The points (N, 3) of the things that stand on it."""
    score: float = 0.0
    """How much it looks like the table."""

    @staticmethod
    def through(points: np.ndarray, eye: np.ndarray) -> "_Plane":
        middle = points.mean(axis=0)
        normal, least, most = np.linalg.eigh((points - middle).T @ (points - middle))[1].T
        return _Plane(normal if normal @ (eye - middle) > 0 else -normal, points, middle, np.array([most, least]))

    def above(self, points: np.ndarray) -> np.ndarray:
        """How far each point is from the plane, towards the camera [m]."""
        return points @ self.normal - self.middle @ self.normal

    def across(self, points: np.ndarray) -> np.ndarray:
        """The coordinates (..., 2) of points along the plane's axes."""
        return ((points - self.middle) @ self.axes.T).astype(np.float32)

    def extent(self) -> np.ndarray:
        """The length and width of the evenly filled rectangle that has the same spread as its points [m]."""
        return math.sqrt(12) * self.across(self.points).std(axis=0)


def _support_plane(image: Image, *, max_tilt: float = 180.0, near: np.ndarray | None = None) -> _Plane | None:
    """The likeliest table that is within `max_tilt` degrees of level. One just under the point `near` is preferred."""
    planes = _large_planes(image)
    points, known = image.lattice(_THING_SAMPLES)
    margin = 1.5 * _scatter(points, image)
    is_loose = known.copy()
    for plane in planes:
        if plane.extent()[0] > _FURNITURE:
            is_loose &= np.abs(plane.above(points)) > margin

    candidates = []
    for plane in planes:
        if plane.extent()[1] < _MIN_WIDTH or plane.normal[2] < math.cos(math.radians(max_tilt)):
            continue
        things, evidence = _things_on(plane, points, is_loose & (plane.above(points) > margin), image)
        score = _centrality(plane.points, image).sum() * (1 + _WITH_THINGS * evidence)
        if not image.view.is_posed and plane.normal @ image.T_grid_camera[:3, 1] > 0.2:
            score *= _UPSIDE_DOWN
        if near is not None:
            score *= _nearness(float(plane.above(near)))
        candidates.append(replace(plane, things=things, score=float(score)))

    best = max(candidates, key=lambda plane: plane.score, default=None)
    if best and (patches := common_normal(points, known, best.above(points))):
        normal, middle = patches
        return replace(best, normal=normal * np.sign(normal @ best.normal), middle=middle)
    return best


def _large_planes(image: Image) -> list[_Plane]:
    """Find planes by RANSAC, the fullest first. Each guess is the plane through one point, square to its normal."""
    points, normals = image.points_and_normals()
    min_points = max(_MIN_SHARE * len(points), 20)
    rng = np.random.default_rng(0)
    scatter = _scatter(points, image)
    planes: list[_Plane] = []
    while len(planes) < _MAX_PLANES and len(points) >= min_points:
        guesses = rng.integers(len(points), size=_GUESSES)
        voters = slice(None, None, len(points) // 600 + 1)
        misses = normals[guesses] @ points[voters].T - (normals[guesses] * points[guesses]).sum(axis=1, keepdims=True)
        agree = (np.abs(misses) < 2 * scatter[voters]) & (normals[guesses] @ normals[voters].T > _PARALLEL)
        best = guesses[agree.sum(axis=1).argmax()]
        normal, middle = normals[best], points[best]
        for widening in (2, 2, 1, 1):
            is_on = (np.abs((points - middle) @ normal) < widening * scatter) & (normals @ normal > _PARALLEL)
            if is_on.sum() < min_points:
                return planes
            plane = _Plane.through(points[is_on], image.eye)
            normal, middle = plane.normal, plane.middle
        planes.append(plane)
        rest = np.abs(plane.above(points)) > 2 * scatter
        points, normals, scatter = points[rest], normals[rest], scatter[rest]
    return planes


def _things_on(plane: _Plane, points: np.ndarray, is_raised: np.ndarray, image: Image) -> tuple[np.ndarray, float]:
    """The points (N, 3) of the things that stand on a plane, and the evidence, 0 to 1, that it is the table."""
    outline = cv2.convexHull(plane.across(plane.points))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_raised.view(np.uint8))
    at_border = {*labels[[0, -1]].flat, *labels[:, [0, -1]].flat}
    areas = stats[1:, cv2.CC_STAT_AREA]
    count = min(int((areas >= _MIN_THING_POINTS).sum()), _MAX_THINGS)
    things, evidence = [np.empty((0, 3))], 0.0
    for label in 1 + np.argsort(-areas)[:count]:
        thing = points[labels == label]
        heights, middle = plane.above(thing), thing.mean(axis=0)
        is_over_plane = cv2.pointPolygonTest(outline, plane.across(middle).tolist(), True) > -_HALF_NEAR / 2
        if not is_over_plane or heights.max() > _MAX_THING_HEIGHT:
            continue
        centrality = float(_centrality(middle, image))
        evidence += min(len(thing) / _SURE_THING_POINTS, 2) * _nearness(heights.min()) ** 2 * centrality
        # Sensors leave ripples and specks along edges and the border of the view. Those do not set the area.
        rise = heights.max() / _scatter(middle, image)
        is_large = len(thing) >= _SURE_THING_POINTS and rise > 3 and label not in at_border
        if is_large or (centrality > 0.5 and rise > 2):
            things.append(thing)
    return np.concatenate(things), min(evidence, 1)


def _scatter(points: np.ndarray, image: Image) -> np.ndarray:
    """How far points may stray from their plane [m]. Beyond 1 m it grows as the range squared."""
    return _SCATTER * np.maximum(((points - image.eye) @ image.T_grid_camera[:3, 2]) ** 2, 1)


def _nearness(gap: float) -> float:
    """A weight that is 1 on a plane, and falls with the gap from it."""
    return 1 / (1 + (gap / _HALF_NEAR) ** 2)


def _centrality(points: np.ndarray, image: Image) -> np.ndarray:
    """A weight that is 1 on the optical axis and a half at 15° from it, since people aim a camera at what they want."""
    rays = points - image.eye
    cosine = rays @ image.T_grid_camera[:3, 2] / np.linalg.norm(rays, axis=-1)
    return 0.5 ** ((1 - cosine) / (1 - math.cos(math.radians(15))))
