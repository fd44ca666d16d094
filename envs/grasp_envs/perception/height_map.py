"""`HeightMap`, which is what the policy sees of a scene when it looks along one direction, and its units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from grasp_envs.geometry.transforms import Z, approach_rotation, heading, pose, rotation_about

T = TypeVar("T")

CELL = 0.002  # [m] The side of a cell. It is this fine because a 73 mm box leaves an 80 mm gripper 3.5 mm a side.
HEIGHT_UNIT = 0.0005  # [m] Maps hold heights as whole numbers of this unit.
MAX_HEIGHT = 2.0  # [m] Heights are clipped to this, so that they fit the 16-bit maps.
SIZE = 0.384  # [m] The side of the observed square, unless a workspace says otherwise.
BORDER = 0.032  # [m] Grasps stay this far inside the observed area.
MAX_SIDE = 1.4  # [m] No observed area is longer. A pallet box of 1.2 m fits, with its border.
REACH = SIZE / 2 - BORDER  # [m] How far along x or y from the middle of that square a grasp may be.
APRON = 0.13  # [m] How far beyond the observed area things are noted, since a gripper's body can reach out there.


class Kind(IntEnum):
    """What is highest in a cell."""

    FREE = 0
    TARGET = 1
    OBSTACLE = 2
    UNKNOWN = 3


@dataclass(frozen=True, eq=False)
class HeightMap:
    """Maps of `CELL`-sized cells, indexed [y, x]. The outermost cells also stand for what lies just beyond them."""

    center: np.ndarray
    """The world position (3,) of the grid's middle, at a height of 0."""
    maps: np.ndarray
    """Three int16 maps (3, H, W): the highest surface seen, the depth of unseen space above that, and the `Kind`.
    The first two are in `HEIGHT_UNIT`s."""
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    """The grid's axes in the world frame, as columns. Heights run along its z, and the hand comes in against that."""
    table: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """The table's plane, z = a x + b y + c [m]. It is z = 0 from straight above, and a slope from any other side."""
    gaps: np.ndarray | None = None
    """A mask (H, W) of the cells for which a camera gave no depth, or saw into a slit. Narrow ones have their
    neighbours' height, so only this shows the gap between two cartons. It is None if there are none."""
    clearance: float = 0.0
    """The room that a hand is to keep to these surfaces, for a poor calibration [m]."""

    @staticmethod
    def blank(T_world_grid: np.ndarray, sides: np.ndarray) -> "HeightMap":
        """A map of a bare table, with these sides along its x and y [m]."""
        columns, rows = np.round(sides / CELL).astype(int)
        return HeightMap(T_world_grid[:3, 3], np.zeros((3, rows, columns), np.int16), T_world_grid[:3, :3])

    @property
    def is_tilted(self) -> bool:
        return bool(self.table.any())

    @cached_property
    def table_height(self) -> np.ndarray:
        """The height of the table's plane at each cell, in `HEIGHT_UNIT`s."""
        if not self.is_tilted:
            return np.zeros_like(self.height)
        x, y = ((np.arange(side) + 0.5 - side / 2) * CELL for side in self.height.shape[::-1])
        return ((self.table[0] * x + (self.table[1] * y[:, None] + self.table[2])) / HEIGHT_UNIT).astype(np.int16)

    @property
    def T_world_grid(self) -> np.ndarray:
        return pose(self.rotation, self.center)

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
        """Half of the grid's sides along x and y [m]."""
        return np.array(self.maps.shape[:0:-1]) * CELL / 2

    def cell(self, xy: np.ndarray) -> np.ndarray:
        """The fractional column and row (..., 2) of points given relative to the centre. Cell centres are whole."""
        return (xy + self.half_size) / CELL - 0.5

    def nearest_cells(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of points given relative to the centre, clipped to the grid."""
        cells = np.clip(np.rint(self.cell(xy)).astype(int), 0, np.array(self.height.shape[::-1]) - 1)
        return cells[..., 1], cells[..., 0]

    def position(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The x and y (..., 2) of cells, relative to the centre."""
        return (np.stack([columns, rows], axis=-1) + 0.5) * CELL - self.half_size

    def to_world(self, position: np.ndarray, yaw: float) -> tuple[np.ndarray, float, np.ndarray]:
        """The position, yaw and approach in the world frame of a grasp that comes down onto this grid."""
        R_world_grasp = self.rotation @ rotation_about(Z, yaw)
        return self.center + self.rotation @ position, heading(R_world_grasp), 0.0 - self.rotation[:, 2]

    def from_world(self, position: np.ndarray, yaw: float) -> tuple[np.ndarray, float]:
        """The position and yaw on this grid of a grasp that comes down onto it, given those in the world frame."""
        R_world_grasp = approach_rotation(-self.rotation[:, 2], yaw)
        return (position - self.center) @ self.rotation, heading(self.rotation.T @ R_world_grasp)

    def derived(self, compute: Callable[["HeightMap"], T]) -> T:
        """`compute(self)`, worked out once and kept for as long as this map. Pass a named function."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    def forget_derived(self) -> None:
        """Free what `derived` has kept, which is several times the size of the map."""
        self._derived.clear()

    @cached_property
    def _derived(self) -> dict[Callable[["HeightMap"], Any], Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the fields alone, without anything that was cached."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def to_height_units(metres: np.ndarray) -> np.ndarray:
    """Round heights up to whole `HEIGHT_UNIT`s, as floats. An excess of up to a fifth of a unit is dropped."""
    return np.ceil(metres / HEIGHT_UNIT - 0.2)


def made_up_block() -> HeightMap:
    """Return a table with one target in its middle, to try code on: a block that is 32 mm wide and 30 mm high."""
    height, _, kind = maps = np.zeros((3, 64, 64), np.int16)
    height[24:40, 24:40] = round(0.03 / HEIGHT_UNIT)
    kind[24:40, 24:40] = Kind.TARGET
    return HeightMap(np.zeros(3), maps)
