"""Where to look for things to grasp, and what the user declares about that place."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import Z, apply, pose, rotation_about
from grasp_envs.sensing.observation import BORDER, CELL, SIZE

SIZE_LIMITS = (0.1, 1.2)
"""Of a workspace's sides [m]."""
MAX_FIXTURES = 100
_MAX_BOX_SIDE = 10.0
_MAX_WALL = 0.1


@dataclass(frozen=True)
class Box:
    """An upright box in the world frame."""

    center: tuple[float, float, float]
    """Its middle [m]."""
    size: tuple[float, float, float]
    """Its sides along its own x, y and z [m]."""
    yaw: float = 0.0
    """Its turn about world z [rad]."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "center", _numbers("a box's centre", self.center, 3))
        object.__setattr__(self, "size", _numbers("a box's size", self.size, 3))
        object.__setattr__(self, "yaw", _numbers("a box's yaw", self.yaw, 1)[0])
        is_sized = 0 < min(self.size) <= max(self.size) <= _MAX_BOX_SIDE
        require(is_sized, f"a box's sides must be above 0 and at most {_MAX_BOX_SIDE:g} m, not {self.size}.")

    @property
    def T_world_box(self) -> np.ndarray:
        return pose(rotation_about(Z, self.yaw), self.center)


@dataclass(frozen=True)
class Workspace:
    """The part of a table to look at, or a bin. Grasps stay 32 mm inside the observed area."""

    center: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The centre of the table's surface, or of the bin's inner floor, in the world frame [m]."""
    size: float | tuple[float, float] = SIZE
    """The observed area: the side of a square, or the sides along its own x and y [m]."""
    _: KW_ONLY
    yaw: float = 0.0
    """Its turn about world z [rad]."""
    fixtures: Sequence[Box] = ()
    """Solid whether they are seen or not, and never grasped."""
    clear_above: float | None = None
    """Declares that space which no camera sees is free from this height above the floor, but for the fixtures [m]."""
    inside: Box | None = None
    """A bin's inner volume, beyond which nothing is a target. `Workspace.bin` fills it in."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "center", _numbers("the workspace centre", self.center, 3))
        object.__setattr__(self, "yaw", _numbers("the workspace's yaw", self.yaw, 1)[0])
        try:
            size = np.broadcast_to(np.array(self.size, float), 2)
        except (TypeError, ValueError) as error:
            raise InputError(f"a workspace needs a size of 1 or 2 numbers, not {self.size!r}.") from error
        low, high = SIZE_LIMITS
        require(((low <= size) & (size <= high)).all(), f"workspace sides must be {low} to {high} m, not {self.size}.")
        object.__setattr__(self, "fixtures", _boxes(self.fixtures))
        if self.clear_above is not None:
            (height,) = _numbers("clear_above", self.clear_above, 1)
            require(height >= 0, f"clear_above is a height above the floor, and must not be negative: {height}.")

    @staticmethod
    def bin(
        center: Sequence[float],
        size: Sequence[float],
        wall: float = 0.006,
        yaw: float = 0.0,
        *,
        fixtures: Sequence[Box] = (),
        clear_above: float | None = None,
    ) -> "Workspace":
        """An open box with upright walls. `center` is that of its inner floor, and `size` its inner x, y and z."""
        x, y, floor = _numbers("a bin's centre", center, 3)
        length, width, depth = _numbers("a bin's inner size", size, 3)
        (wall,) = _numbers("a bin's wall", wall, 1)
        low, high = (limit - 2 * BORDER for limit in SIZE_LIMITS)
        is_sized = low <= min(length, width) and max(length, width) <= high and 0 < depth <= high
        require(is_sized, f"a bin's inner sides must be {low:g} to {high:g} m, not {(length, width, depth)}.")
        require(0 < wall <= _MAX_WALL, f"a bin's wall must be above 0 and at most {_MAX_WALL} m thick, not {wall}.")
        inside = Box((x, y, floor + depth / 2), (length, width, depth), yaw)
        return Workspace(
            (x, y, floor),
            (length + 2 * BORDER, width + 2 * BORDER),
            yaw=yaw,
            fixtures=(*_walls(inside, wall), *_boxes(fixtures)),
            clear_above=clear_above,
            inside=inside,
        )

    @property
    def sides(self) -> np.ndarray:
        """Of the observed area along its own x and y, rounded to an even number of cells [m]."""
        return np.round(np.broadcast_to(self.size, 2) / (2 * CELL)) * 2 * CELL

    @property
    def T_world_workspace(self) -> np.ndarray:
        return pose(rotation_about(Z, self.yaw), self.center)


def _walls(inside: Box, wall: float) -> list[Box]:
    length, width, depth = inside.size
    walls = []
    for side in (-1, 1):
        end_wall = ((side * (length + wall) / 2, 0, 0), (wall, width + 2 * wall, depth))
        side_wall = ((0, side * (width + wall) / 2, 0), (length + 2 * wall, wall, depth))
        for offset, size in (end_wall, side_wall):
            walls.append(Box(tuple(apply(inside.T_world_box, np.array(offset))), size, inside.yaw))
    return walls


def _boxes(fixtures: Sequence[Box]) -> tuple[Box, ...]:
    are_boxes = isinstance(fixtures, list | tuple) and all(isinstance(each, Box) for each in fixtures)
    require(are_boxes, f"fixtures must be a list of Box(center, size), not {fixtures!r}.")
    require(len(fixtures) <= MAX_FIXTURES, f"there are {len(fixtures)} fixtures; the limit is {MAX_FIXTURES}.")
    return tuple(fixtures)


def _numbers(name: str, value: Any, count: int) -> tuple[float, ...]:
    wanted = "a finite number" if count == 1 else "x, y, z"
    try:
        numbers = np.atleast_1d(np.array(value, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} {value!r} is not {wanted}.") from error
    require(numbers.shape == (count,) and np.isfinite(numbers).all(), f"{name} {value!r} is not {wanted}.")
    return tuple(numbers.tolist())
