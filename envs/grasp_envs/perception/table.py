"""The table as a roughly level plane: how far it may be from the stated one, and fitting it to points.

Points are in a frame in which the table is stated to be at z = 0. In a bin, the floor stands for the table.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from grasp_envs.geometry.transforms import unit

WARN_TABLE_OFFSET = 0.01  # [m] A table further than this from its stated height is worth a warning.
MAX_TABLE_OFFSET = 0.04  # [m] A table further than this from its stated height is an error.
WARN_TABLE_TILT = 2.5  # [°] This tilt is worth a warning even if little of the table is in view.
MAX_TABLE_TILT = 8.0  # [°] A table that is tilted more is an error.
MIN_TURN = 0.98  # [°] A pose is turned from 1° on, less the error of the fit. Ordinary calibrations are good to 0.3°.
FIT_ERROR = 0.005  # [m] A larger difference in the table's height is more than the error of the fit can explain.
MIN_POINTS = 20  # Fewer points than this are not evidence of a surface.

_GUESSES = 200  # How many planes RANSAC tries.
_INLIER_DISTANCE = 0.005  # [m] A point this near to a guessed plane lies on it.
_FINE_DISTANCE = 0.0004  # [m] A good camera puts the table this near to its plane, and a sheet further off.
_AS_GOOD = 0.1  # A guess is about as good as the best if it loses no more than this share of its points.
_MAX_SLOPE = math.tan(math.radians(15))  # A steeper guess is the side of a thing, and not a table.
_MAT_HEIGHT = 0.012  # [m] A mat, or a bin's floor, lies up to this far above the table.
# The tilt of a small patch may be that of one object, or a ripple of the sensor. A broad table has at least:
_BROAD_SHARE = 0.15  # This share of the points.
_BROAD_SPREAD = 0.035  # [m] This standard deviation of their positions, in every direction.


@dataclass(frozen=True, eq=False)
class Table:
    """A plane that was fitted to a table or to a bin's floor."""

    plane: np.ndarray
    """The coefficients (a, b, c) of z = a x + b y + c."""
    noise: float = 0.0
    """The standard deviation of the table's points about that plane [m]."""
    share: float = 0.0
    """The share of the searched points that lie on the plane."""
    spread: float = 0.0
    """The standard deviation of their positions, in the direction in which it is least [m]."""

    @property
    def height(self) -> float:
        """The plane's z at the origin [m]."""
        return float(self.plane[2])

    @property
    def tilt(self) -> float:
        """The plane's angle from level [°]."""
        return math.degrees(math.atan(math.hypot(*self.plane[:2])))

    @property
    def normal(self) -> np.ndarray:
        return unit(np.array([-self.plane[0], -self.plane[1], 1.0]))

    @property
    def is_broad(self) -> bool:
        """Whether enough of the table was seen to believe its tilt."""
        return self.share >= _BROAD_SHARE and self.spread >= _BROAD_SPREAD

    @property
    def is_as_stated(self) -> bool:
        """Whether the table is within the limits for a warning."""
        return self.is_close(WARN_TABLE_OFFSET, WARN_TABLE_TILT)

    @property
    def is_usable(self) -> bool:
        """Whether the table is within the limits for an error."""
        return self.is_close(MAX_TABLE_OFFSET, MAX_TABLE_TILT)

    def is_close(self, offset: float, tilt: float) -> bool:
        """Whether the plane is within this offset [m] and this tilt [°] of z = 0."""
        return abs(self.height) <= offset and self.tilt <= tilt

    def above(self, points: np.ndarray) -> np.ndarray:
        """How far above the plane each point is [m]."""
        return points[..., 2] - points[..., :2] @ self.plane[:2] - self.plane[2]

    def moved(self, T_new_old: np.ndarray) -> "Table":
        """The same table in another frame."""
        a, b, c = self.plane
        x, y, z, offset = np.array([a, b, -1, c]) @ np.linalg.inv(T_new_old)
        return replace(self, plane=np.array([x, y, offset]) / -z)


def is_over(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Which points lie over or under a rectangle about the origin."""
    return (np.abs(points[..., 0]) < sides[0] / 2) & (np.abs(points[..., 1]) < sides[1] / 2)


def fit_table(points: np.ndarray) -> Table | None:
    """The roughly level plane that has most points on it and few beneath it, by RANSAC and then least squares."""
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
    on_plane, exactly_on = (
        np.maximum(1 - (above / distance) ** 2, 0).sum(axis=1) for distance in (_INLIER_DISTANCE, _FINE_DISTANCE)
    )
    beneath = (above < -3 * _INLIER_DISTANCE).sum(axis=1)
    scores = on_plane - 2 * beneath
    # Of the guesses that are about as good, take one that has no point on a thin sheet.
    best = np.where(scores >= scores.max() - _AS_GOOD * on_plane[scores.argmax()], exactly_on, -1).argmax()
    best = best if exactly_on[best] > on_plane[best] / 2 else scores.argmax()
    plane = planes[best]

    band = _FINE_DISTANCE if exactly_on[best] > on_plane[best] / 2 else _INLIER_DISTANCE
    for _ in range(4):
        near = np.abs(z - system @ plane) < band
        if near.sum() < max(10, 0.04 * len(points)):
            return None
        plane = np.linalg.lstsq(system[near], z[near])[0]
        # The standard deviation of Gaussian noise is 1.48 times its median absolute value.
        noise = 1.48 * float(np.median(np.abs(z[near] - system[near] @ plane)))
        band = max(3.5 * noise, _FINE_DISTANCE)
    least_variance = np.linalg.eigvalsh(np.cov(points[near, :2].T))[0]
    return Table(plane, noise, float(near.mean()), math.sqrt(max(least_variance, 0)))


def common_normal(points: np.ndarray, known: np.ndarray, above: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The normal that the smooth patches near a plane share, and the middle of the largest patch.

    One plane through a table and a bin's floor, or a mat, slopes though neither does. Here each patch has its own
    height. The arguments are laid out as images, and `above` is each point's distance above the plane.
    """
    is_smooth = known & (np.abs(above) < _MAT_HEIGHT)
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
