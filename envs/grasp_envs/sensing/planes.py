"""Finding the table at any orientation: of the planes in view, the one that things stand on."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from grasp_envs.sensing.images import Image
from grasp_envs.sensing.table import common_normal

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
