"""Finding the table that things stand on, and the part of it that holds them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from grasp_envs.geometry.transforms import apply, inverse, pose, unit
from grasp_envs.perception.height_map import BORDER, SIZE
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import MAX_HEIGHT, MAX_TILT, Table, common_normal, fit_table, is_over
from grasp_envs.setup.bins import Bin, find_bin, found_floor
from grasp_envs.setup.corrections import MIN_TURN, turn_about

# Finding the table at any orientation: of the planes in view, the one that things stand on.

_PLANES, _GUESSES = 5, 48
_MIN_SHARE = 0.02
"""Of the view, what a plane must take up."""
_PARALLEL = math.cos(math.radians(25))
"""A point's normal is this close to that of its plane."""
_THICKNESS = 0.005
"""How far points stray from their plane at a range of up to 1 m. Beyond, it grows as the range squared [m]."""
_MIN_WIDTH = 0.1
_FURNITURE = 0.35
"""A plane longer than this is a table, a wall or a floor, and not the face of a thing [m]."""
_MAX_THING_HEIGHT = 0.35
_GAP = 0.04
"""A thing whose lowest point in view is this far above a plane is half as likely to stand on it [m]."""
_THING_SAMPLES, _MAX_THINGS = 8000, 60
_MIN_THING_POINTS, _SURE_THING_POINTS = 3, 12
_WITH_THINGS = 10
"""A plane with things on it is preferred to a bare one that takes up this many times as much of the view."""
_UPSIDE_DOWN = 0.3
"""The same factor for a plane that could be the table only if the camera were upside down."""


@dataclass(frozen=True, eq=False)
class Plane:
    normal: np.ndarray
    """Facing the camera."""
    points: np.ndarray
    """(N, 3) that lie on it."""
    middle: np.ndarray
    axes: np.ndarray
    """(2, 3): the directions in which its points spread most and least."""

    @staticmethod
    def through(points: np.ndarray, eye: np.ndarray) -> "Plane":
        middle = points.mean(axis=0)
        normal, least, most = np.linalg.eigh((points - middle).T @ (points - middle))[1].T
        return Plane(normal if normal @ (eye - middle) > 0 else -normal, points, middle, np.array([most, least]))

    def above(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.middle @ self.normal

    def across(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) coordinates within it."""
        return ((points - self.middle) @ self.axes.T).astype(np.float32)

    def extent(self) -> np.ndarray:
        """Its length and width: those of the evenly filled rectangle that has the same spread [m]."""
        return math.sqrt(12) * self.across(self.points).std(axis=0)


@dataclass(frozen=True, eq=False)
class Support:
    """A plane, and how much it looks like the table."""

    plane: Plane
    things: np.ndarray
    """(N, 3) points of what stands on it."""
    score: float


@dataclass(frozen=True, eq=False)
class _Thing:
    points: np.ndarray
    evidence: float
    """For its plane being the table: 1 is enough."""
    is_distinct: bool
    """Whether it is more than a ripple or a speck, which sensors leave along edges and the border of the view."""


def find_support(image: Image, *, max_tilt: float = 180.0, near: np.ndarray | None = None) -> Support | None:
    """The likeliest table that is within `max_tilt` degrees of level. One just under the point `near` is preferred."""
    planes = _large_planes(image)
    points, known = image.lattice(_THING_SAMPLES)
    thickness = _thickness(points, image)
    is_loose = known.copy()
    for plane in planes:
        if plane.extent()[0] > _FURNITURE:
            is_loose &= np.abs(plane.above(points)) > 1.5 * thickness
    supports = []
    for plane in planes:
        if plane.extent()[1] < _MIN_WIDTH or plane.normal[2] < math.cos(math.radians(max_tilt)):
            continue
        things = _things_on(plane, points, is_loose & (plane.above(points) > 1.5 * thickness), image)
        evidence = min(sum(thing.evidence for thing in things), 1)
        score = _centrality(plane.points, image).sum() * (1 + _WITH_THINGS * evidence)
        if not image.view.is_posed and plane.normal @ image.T_grid_camera[:3, 1] > 0.2:
            score *= _UPSIDE_DOWN
        if near is not None:
            score *= _nearness(float(plane.above(near)))
        sure = [thing.points for thing in things if thing.is_distinct]
        supports.append(Support(plane, np.concatenate([np.empty((0, 3)), *sure]), float(score)))
    best = max(supports, key=lambda support: support.score, default=None)
    if best and (patches := common_normal(points, known, best.plane.above(points))):
        normal, middle = patches
        return replace(
            best, plane=replace(best.plane, normal=normal * np.sign(normal @ best.plane.normal), middle=middle)
        )
    return best


def _large_planes(image: Image) -> list[Plane]:
    """By RANSAC, the fullest first: each guess is the plane through one point, square to its normal."""
    points, normals = image.surface()
    least, rng = max(_MIN_SHARE * len(points), 20), np.random.default_rng(0)
    thickness = _thickness(points, image)
    planes: list[Plane] = []
    while len(planes) < _PLANES and len(points) >= least:
        guesses, judges = rng.integers(len(points), size=_GUESSES), slice(None, None, len(points) // 600 + 1)
        misses = normals[guesses] @ points[judges].T - (normals[guesses] * points[guesses]).sum(axis=1, keepdims=True)
        agree = (np.abs(misses) < 2 * thickness[judges]) & (normals[guesses] @ normals[judges].T > _PARALLEL)
        best = guesses[agree.sum(axis=1).argmax()]
        normal, middle = normals[best], points[best]
        for widening in (2, 2, 1, 1):
            on = (np.abs((points - middle) @ normal) < widening * thickness) & (normals @ normal > _PARALLEL)
            if on.sum() < least:
                return planes
            plane = Plane.through(points[on], image.eye)
            normal, middle = plane.normal, plane.middle
        planes.append(plane)
        rest = np.abs(plane.above(points)) > 2 * thickness
        points, normals, thickness = points[rest], normals[rest], thickness[rest]
    return planes


def _things_on(plane: Plane, points: np.ndarray, is_raised: np.ndarray, image: Image) -> list[_Thing]:
    outline = cv2.convexHull(plane.across(plane.points))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_raised.view(np.uint8))
    at_border = {*labels[[0, -1]].flat, *labels[:, [0, -1]].flat}
    areas, things = stats[1:, cv2.CC_STAT_AREA], []
    for label in 1 + np.argsort(-areas)[: min(int((areas >= _MIN_THING_POINTS).sum()), _MAX_THINGS)]:
        part = points[labels == label]
        heights, middle = plane.above(part), part.mean(axis=0)
        is_over_it = cv2.pointPolygonTest(outline, plane.across(middle).tolist(), True) > -_GAP / 2
        if not is_over_it or heights.max() > _MAX_THING_HEIGHT:
            continue
        centrality, rise = float(_centrality(middle, image)), heights.max() / _thickness(middle, image)
        evidence = min(len(part) / _SURE_THING_POINTS, 2) * _nearness(heights.min()) ** 2 * centrality
        is_large = len(part) >= _SURE_THING_POINTS and rise > 3 and label not in at_border
        things.append(_Thing(part, evidence, is_distinct=is_large or (centrality > 0.5 and rise > 2)))
    return things


def _thickness(points: np.ndarray, image: Image) -> np.ndarray:
    return _THICKNESS * np.maximum(((points - image.eye) @ image.T_grid_camera[:3, 2]) ** 2, 1)


def _nearness(gap: float) -> float:
    return 1 / (1 + (gap / _GAP) ** 2)


def _centrality(points: np.ndarray, image: Image) -> np.ndarray:
    """1 on the optical axis and a half at 15° from it, since people aim a camera at what they want."""
    rays = points - image.eye
    cosine = rays @ image.T_grid_camera[:3, 2] / np.linalg.norm(rays, axis=-1)
    return 0.5 ** ((1 - cosine) / (1 - math.cos(math.radians(15))))


# Where the things to grasp are, when nobody says: on which table, and in which bin.

SEVERAL_WITHOUT_POSES = (
    "several views can be joined only if each has a pose, since nothing else says how they lie to one another. "
    "Give every view its T_world_camera, or give one view alone."
)
NO_TABLE = (
    "no table is in view: no flat surface is at least 0.1 m wide and, if the view has a pose, level. Check that the "
    "depth is in metres once multiplied by depth_scale. If the floor of a full bin is hidden, declare it with "
    "Workspace.bin."
)
_MAX_SIDE = 1.2
_ROOM = 0.03
"""Left around the things, within the part of the workspace where grasps may be [m]."""
_NEAR_PLANE = 0.02


@dataclass(frozen=True, eq=False)
class Place:
    T_world_level: np.ndarray
    """From a frame in which the table is level. For posed views that is the world itself."""
    center: np.ndarray
    """(3,) on the table, in the level frame."""
    sides: np.ndarray
    images: list[Image]
    """In the level frame, less `center`."""


def find_place(images: Sequence[Image], near: np.ndarray | None = None) -> Place | None:
    """The part of the table that holds the things. For one view with no pose, `near` says where to look for it."""
    if images[0].view.is_posed:
        supports = [(image, find_support(image, max_tilt=MAX_TILT)) for image in images]
        seen = [(image, support, _upright(image, support)) for image, support in supports if support]
        T_world_level = np.eye(4)
    elif support := find_support(images[0], near=near):
        T_world_level = _level_frame(images[0], support)
        seen = [(images[0], support, inverse(T_world_level))]
    else:
        return None
    if not seen:
        return None

    _, best, T_level_world = max(seen, key=lambda each: each[1].score)
    table = apply(T_level_world, best.plane.points)
    height = float(apply(T_level_world, best.plane.middle)[2])
    seen = [each for each in seen if abs(apply(each[2], each[1].plane.middle)[2] - height) < MAX_HEIGHT]
    things = np.concatenate([apply(T, support.things) for _, support, T in seen])
    middle, sides = _area(things[:, :2], table[:, :2])
    center = np.array([*middle, height])
    place = Place(T_world_level, center, sides, [image.moved(pose(translation=-center) @ T) for image, _, T in seen])
    # Real cameras bend a large table by some millimetres, so its height is taken where the things are.
    local = table_near(place.images[0], sides)
    lift = np.array([0, 0, local.height if local else 0.0])
    return replace(place, center=center + lift, images=[each.moved(pose(translation=-lift)) for each in place.images])


def find_bin_at(place: Place) -> tuple[Bin, float] | None:
    """The bin there, and the height of its floor above the table: 0 if that is hidden."""
    found = find_bin(place.images, place.sides)
    if found is None:
        return None
    floors = [found_floor(image.moved(inverse(found.T_grid_bin)), found) for image in place.images]
    heights = [floor.height for floor in floors if floor]
    return found, float(np.mean(heights)) if heights else 0.0


def table_near(image: Image, sides: np.ndarray) -> Table | None:
    """The table about the origin, where it is known to be close to z = 0."""
    points = image.points()
    return fit_table(points[is_over(points, sides) & (np.abs(points[:, 2]) < _NEAR_PLANE)])


def _upright(image: Image, support: Support) -> np.ndarray:
    """The turn that a survey will give this view's pose."""
    is_tilted = support.plane.normal[2] <= math.cos(math.radians(MIN_TURN))
    return turn_about(image.eye, support.plane.normal) if is_tilted else np.eye(4)


def _level_frame(image: Image, support: Support) -> np.ndarray:
    """On the table under the camera, with z up, and x along the x of the view's frame unless that points up."""
    z = support.plane.normal
    forward = np.eye(3)[0 if abs(z[0]) < 0.9 else 1]
    x = unit(forward - (forward @ z) * z)
    return pose(np.column_stack([x, np.cross(z, x), z]), image.eye - support.plane.above(image.eye) * z)


def _area(things: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and sides of a rectangle around the things, which reaches no further past the table than it must."""
    held = things if len(things) else np.median(table, axis=0, keepdims=True)
    low, high = held.min(axis=0) - BORDER - _ROOM, held.max(axis=0) + BORDER + _ROOM
    middle = (low + high) / 2
    low = np.minimum(low, np.maximum(middle - SIZE / 2, table.min(axis=0)))
    high = np.maximum(high, np.minimum(middle + SIZE / 2, table.max(axis=0)))
    return (low + high) / 2, np.minimum(high - low, _MAX_SIDE)
