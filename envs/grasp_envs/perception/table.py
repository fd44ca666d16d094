"""Fitting a roughly level plane, the table, to points."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from grasp_envs.geometry.transforms import unit

WARN_HEIGHT, MAX_HEIGHT = 0.01, 0.04
"""A table this far from its stated height is worth a warning, and an error [m]."""
WARN_TILT, MAX_TILT = 2.5, 8.0
"""The same for its tilt [°]."""
MIN_POINTS = 20
_GUESSES = 200
_NEAR = 0.005
_MAX_SLOPE = math.tan(math.radians(15))
_STEP = 0.012
"""A mat, or a bin's floor, lies up to this far above the table [m]."""
_BROAD_SHARE, _BROAD_SPREAD = 0.15, 0.035
"""The tilt of a smaller patch may be that of one object, or a ripple of the sensor [share of the points, m]."""


@dataclass(frozen=True, eq=False)
class Table:
    plane: np.ndarray
    """(a, b, c) of z = a x + b y + c, relative to the workspace's centre and along its axes."""
    noise: float = 0.0
    """Standard deviation of the table's points about that plane [m]."""
    share: float = 0.0
    """Of the points that were searched, those that lie on it."""
    spread: float = 0.0
    """Standard deviation of where they lie, in the direction in which it is least [m]."""

    @property
    def height(self) -> float:
        return float(self.plane[2])

    @property
    def tilt(self) -> float:
        """In degrees."""
        return math.degrees(math.atan(math.hypot(*self.plane[:2])))

    @property
    def normal(self) -> np.ndarray:
        return unit(np.array([-self.plane[0], -self.plane[1], 1.0]))

    @property
    def is_broad(self) -> bool:
        """Whether enough of it was seen to believe its tilt."""
        return self.share >= _BROAD_SHARE and self.spread >= _BROAD_SPREAD

    def is_within(self, height: float, tilt: float) -> bool:
        return abs(self.height) <= height and self.tilt <= tilt

    def above(self, points: np.ndarray) -> np.ndarray:
        """How far above it the points are [m]."""
        return points[..., 2] - points[..., :2] @ self.plane[:2] - self.plane[2]

    def moved(self, T_new_old: np.ndarray) -> "Table":
        a, b, c = self.plane
        x, y, z, offset = np.array([a, b, -1, c]) @ np.linalg.inv(T_new_old)
        return Table(np.array([x, y, offset]) / -z, self.noise, self.share, self.spread)


def is_over(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Which points lie over or under a rectangle about the origin."""
    return (np.abs(points[..., 0]) < sides[0] / 2) & (np.abs(points[..., 1]) < sides[1] / 2)


def fit_table(points: np.ndarray) -> Table | None:
    """The roughly level plane that has most points on it and few beneath it."""
    if len(points) < MIN_POINTS:
        return None
    system, z = np.column_stack([points[:, :2], np.ones(len(points))]), points[:, 2]
    triples = np.random.default_rng(0).integers(len(points), size=(_GUESSES, 3))
    triples = triples[np.abs(np.linalg.det(system[triples])) > 1e-10]
    planes = np.linalg.solve(system[triples], z[triples, None])[..., 0]
    planes = planes[np.hypot(planes[:, 0], planes[:, 1]) < _MAX_SLOPE]
    if not len(planes):
        return None
    above = z[::2] - planes @ system[::2].T
    plane = planes[
        (np.maximum(1 - (above / _NEAR) ** 2, 0).sum(axis=1) - 2 * (above < -3 * _NEAR).sum(axis=1)).argmax()
    ]
    band = _NEAR
    for _ in range(3):
        near = np.abs(z - system @ plane) < band
        if near.sum() < max(10, 0.04 * len(points)):
            return None
        plane = np.linalg.lstsq(system[near], z[near])[0]
        noise = 1.48 * float(np.median(np.abs(z[near] - system[near] @ plane)))
        band = max(3 * noise, 0.0015)
    least_variance = np.linalg.eigvalsh(np.cov(points[near, :2].T))[0]
    return Table(plane, noise, float(near.mean()), math.sqrt(max(least_variance, 0)))


def common_normal(points: np.ndarray, known: np.ndarray, above: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The normal that the smooth patches near a plane share, and the middle of the largest. Arrays are images.

    One plane through a table and a bin's floor, or a mat, slopes though neither does. Here each has its own height.
    """
    is_smooth = known & (np.abs(above) < _STEP)
    if is_smooth.sum() < MIN_POINTS or min(known.shape) < 2:
        return None
    steps = np.hypot(*np.gradient(above))
    is_smooth &= steps < max(2.5 * np.median(steps[is_smooth]), 0.001)
    patches = cv2.morphologyEx(is_smooth.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    labels = cv2.connectedComponents(patches, connectivity=4)[1]
    points, patch = points[labels > 0], labels[labels > 0] - 1
    if len(points) < MIN_POINTS:
        return None
    sizes = np.bincount(patch)
    middles = np.column_stack([np.bincount(patch, coordinate) / sizes for coordinate in points.T])
    offsets = points - middles[patch]
    variances, directions = np.linalg.eigh(offsets.T @ offsets / len(points))
    return (directions[:, 0], middles[sizes.argmax()]) if variances[1] > (_BROAD_SPREAD / 2) ** 2 else None
