"""Where a suction cup's lip comes to rest on a height map, and whether it might seal there.

Heights are read on rings around the cup's axis. The *plane* is the one that best fits the ring under the lip.
"""

import math
from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL, HeightMap
from grasp_envs.planning.clearance import lowest_heights
from grasp_envs.planning.segments import relief_of

PRESS = 0.003  # [m] The lip goes this far past the surface, since a height map keeps the highest of its noisy points.
_MAX_SLOPE = math.radians(40)  # A cup seals on up to 30°, and noise does not explain more than this.
_MIN_ON_TARGET = 0.7  # With a smaller share of its lip on a target, noise does not explain the rest.
RING_POINTS = 24  # On a 30 mm cup they are about two cells apart.
RING_ANGLES = np.arange(RING_POINTS) * 2 * np.pi / RING_POINTS
_CIRCLE = np.column_stack([np.cos(RING_ANGLES), np.sin(RING_ANGLES)]).astype(np.float32)


class Lip(NamedTuple):
    """The scene under a cup's lip, at N poses. Directions are in the grasp frame."""

    heights: np.ndarray  # (N, RING_POINTS) [m]
    level: np.ndarray  # (N,) [m] The plane's height on the cup's axis.
    gradient: np.ndarray  # (N, 2) The plane's rise over run.

    @staticmethod
    def at(height_map: HeightMap, radius: float, xy: np.ndarray, yaw: np.ndarray) -> "Lip":
        heights = on_ring(height_map, relief_of(height_map).height, radius, xy, yaw)
        return Lip(heights, heights.mean(axis=1), heights @ _CIRCLE * (2 / RING_POINTS / radius))

    @property
    def slope(self) -> np.ndarray:
        return np.arctan(np.hypot(*self.gradient.T))

    def plane(self, radius: float) -> np.ndarray:
        """(N, `RING_POINTS`): the plane's heights on a ring of this radius."""
        return self.level[:, None] + radius * self.gradient @ _CIRCLE.T


def cup_heights(
    height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The height of the lip [m] for positions (N, 2) and yaws (N,), and whether the cup is allowed there.

    It is allowed if it reaches a target that it might seal on. If its rigid parts meet something first, it stops there.
    """
    radius = opening.width / 2
    lip, lowest = Lip.at(height_map, radius, xy, yaw), lowest_heights(height_map, opening, xy, yaw)
    z = lip.level.astype(float) - PRESS
    on_target = on_ring(height_map, relief_of(height_map).target, radius, xy, yaw).mean(axis=1)
    return np.maximum(z, lowest), (z >= lowest) & (lip.slope < _MAX_SLOPE) & (on_target >= _MIN_ON_TARGET)


def on_ring(height_map: HeightMap, image: np.ndarray, radius: float, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """(N, `RING_POINTS`): one of the height map's maps on a ring around each position, starting along its yaw."""
    return _sample_rings(image, height_map.cell(xy), yaw, radius / CELL)


@kernel(fastmath=True)
def _sample_rings(image: np.ndarray, cells: np.ndarray, yaws: np.ndarray, radius: float) -> np.ndarray:
    values = np.empty((len(yaws), RING_POINTS), np.float32)
    for i in range(len(yaws)):
        cos, sin = radius * math.cos(yaws[i]), radius * math.sin(yaws[i])
        for point in range(RING_POINTS):
            x, y = ring_point(image.shape, cells[i, 0], cells[i, 1], cos, sin, point)
            column, row = int(x), int(y)
            upper = image[row, column] + (x - column) * (image[row, column + 1] - image[row, column])
            lower = image[row + 1, column] + (x - column) * (image[row + 1, column + 1] - image[row + 1, column])
            values[i, point] = upper + (y - row) * (lower - upper)
    return values


@kernel(inline="always")
def ring_point(
    shape: tuple[int, int], column: float, row: float, cos: float, sin: float, point: int
) -> tuple[float, float]:
    """A point's column and row, kept so far inside the map that the next cell is there too."""
    along, across = _CIRCLE[point, 0], _CIRCLE[point, 1]
    x, y = column + cos * along - sin * across, row + sin * along + cos * across
    return min(max(x, 0.0), shape[1] - 1.001), min(max(y, 0.0), shape[0] - 1.001)
