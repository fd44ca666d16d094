"""The workspace, and what the policy sees of it."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from grasp_envs.errors import InputError, require

CELL = 0.002
HEIGHT_UNIT = 0.0005
SIZE = 0.384
"""Side of the observed square, unless a workspace says otherwise [m]."""
BORDER = 0.032
"""Grasps stay this far inside the observed area [m]."""
REACH = SIZE / 2 - BORDER
SIZE_LIMITS = (0.1, 1.2)


@dataclass(frozen=True)
class Workspace:
    """The part of the table to look at, with sides along the world's x and y. Grasps stay 32 mm inside it."""

    center: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The centre of the table surface in the world frame [m]."""
    size: float | tuple[float, float] = SIZE
    """The side of a square, or the sides along x and y [m]."""

    def __post_init__(self) -> None:
        try:
            center, size = np.array(self.center, float), np.broadcast_to(np.array(self.size, float), 2)
        except (TypeError, ValueError) as error:
            raise InputError(f"a workspace needs a centre of 3 numbers and a size of 1 or 2, not {self}.") from error
        require(center.shape == (3,) and np.isfinite(center).all(), f"the workspace centre {center} is not x, y, z.")
        low, high = SIZE_LIMITS
        require(((low <= size) & (size <= high)).all(), f"workspace sides must be {low} to {high} m, not {self.size}.")
        object.__setattr__(self, "center", tuple(center.tolist()))

    @property
    def _sides(self) -> np.ndarray:
        """Along x and y, rounded to an even number of cells."""
        return np.round(np.broadcast_to(self.size, 2) / (2 * CELL)) * 2 * CELL


class Kind(IntEnum):
    """What is highest in a cell."""

    FREE = 0
    TARGET = 1
    OBSTACLE = 2
    UNKNOWN = 3


@dataclass(frozen=True, eq=False)
class Observation:
    """Maps of `CELL`-sized cells, indexed [y, x]. The outermost cells also stand for what lies just beyond them."""

    center: np.ndarray
    """(3,) world position of the grid's middle, on the table."""
    maps: np.ndarray
    """(3, H, W) int16: the highest surface seen, in `HEIGHT_UNIT`s above the table; the depth of unseen space above
    that; and the `Kind`."""

    @property
    def height(self) -> np.ndarray:
        return self.maps[0]

    @cached_property
    def ceiling(self) -> np.ndarray:
        """The height above which a cell is known to be free."""
        return self.maps[0] + self.maps[1]

    @property
    def kind(self) -> np.ndarray:
        return self.maps[2]

    @property
    def half_size(self) -> np.ndarray:
        return np.array(self.maps.shape[:0:-1]) * CELL / 2

    def cell(self, xy: np.ndarray) -> np.ndarray:
        """(..., 2) fractional column and row of points given relative to the centre. Cell centres are whole."""
        return (xy + self.half_size) / CELL - 0.5

    def position(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(..., 2) x and y of cells, relative to the centre."""
        return (np.stack([columns, rows], axis=-1) + 0.5) * CELL - self.half_size

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {"center": self.center, "maps": self.maps}
