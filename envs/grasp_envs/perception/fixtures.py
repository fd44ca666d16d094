"""Fixtures are upright boxes that are solid whether they are seen or not. `with_fixtures` draws them on a map."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import Z, apply, inverse, pose, rotation_about
from grasp_envs.perception.height_map import APRON, CELL, HEIGHT_UNIT, MAX_HEIGHT, HeightMap, Kind

_MAX_BOX_SIDE = 10.0  # [m] A box with a longer side is refused.
_OVERHEAD = 0.6  # [m] A fixture that begins this high is over the hand's whole move, and blocks no grasp.
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))  # The corners of a unit cube about the origin.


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
        object.__setattr__(self, "center", finite_numbers("a box's centre", self.center, 3))
        object.__setattr__(self, "size", finite_numbers("a box's size", self.size, 3))
        object.__setattr__(self, "yaw", finite_numbers("a box's yaw", self.yaw, 1)[0])
        is_sized = 0 < min(self.size) <= max(self.size) <= _MAX_BOX_SIDE
        require(is_sized, f"a box's sides must be above 0 and at most {_MAX_BOX_SIDE:g} m, not {self.size}.")

    @property
    def T_world_box(self) -> np.ndarray:
        return pose(rotation_about(Z, self.yaw), self.center)

    @property
    def bottom(self) -> float:
        """The z of its underside [m]."""
        return self.center[2] - self.size[2] / 2


def is_within(box: Box, points: np.ndarray, margin: float | np.ndarray = 0.0) -> np.ndarray:
    """Which points lie in a box that has grown on every side by a margin, which may differ between its axes."""
    along_axes = np.abs(apply(inverse(box.T_world_box), points)) < np.array(box.size) / 2 + margin
    return along_axes[..., 0] & along_axes[..., 1] & along_axes[..., 2]  # `all` is slow along so short an axis.


def with_fixtures(seen: HeightMap, fixtures: Sequence[Box], T_grid_fixtures: np.ndarray) -> HeightMap:
    """A copy of the map with the boxes as obstacles. Those just beyond the grid go into its outermost cells."""
    margin = round(APRON / CELL)
    tops = np.zeros(np.add(seen.height.shape, 2 * margin), np.float32)
    for box in fixtures:
        if box.bottom < _OVERHEAD:
            _draw(tops, T_grid_fixtures @ box.T_world_box, np.array(box.size))
    for _ in range(2):  # Fold the margin into the outermost rows, and then, transposed, into the outermost columns.
        tops[margin] = tops[: margin + 1].max(axis=0)
        tops[-margin - 1] = tops[-margin - 1 :].max(axis=0)
        tops = tops[margin:-margin].T
    solid = np.ceil(np.minimum(tops, MAX_HEIGHT) / HEIGHT_UNIT)
    height, ceiling = np.maximum(seen.height, solid), np.maximum(seen.ceiling, solid)
    kind = np.where(solid > seen.height, Kind.OBSTACLE, seen.kind)
    gaps = None if seen.gaps is None else seen.gaps & (solid <= seen.height)
    return replace(seen, maps=np.stack([height, ceiling - height, kind]).astype(np.int16), gaps=gaps)


def finite_numbers(name: str, value: Any, count: int) -> tuple[float, ...]:
    """A user's value as 1 or 3 floats. Anything else raises an `InputError` that calls the value by this name."""
    wanted = "a finite number" if count == 1 else "x, y, z"
    try:
        numbers = np.atleast_1d(np.array(value, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} {value!r} is not {wanted}.") from error
    require(numbers.shape == (count,) and np.isfinite(numbers).all(), f"{name} {value!r} is not {wanted}.")
    return tuple(numbers.tolist())


def _draw(tops: np.ndarray, T_grid_box: np.ndarray, size: np.ndarray) -> None:
    """Raise a centred map to where a ray down through each cell enters the box."""
    size = size + np.array([CELL, CELL, 0])  # So that no wall is thin enough to fall between the rays.
    middle = (np.array(tops.shape[::-1]) - 1) / 2
    cells = apply(T_grid_box, _CORNERS * size)[:, :2] / CELL + middle
    left, low = np.clip(np.ceil(cells.min(axis=0)), 0, tops.shape[::-1]).astype(int)
    right, high = np.clip(np.ceil(cells.max(axis=0)), 0, tops.shape[::-1]).astype(int)
    x = (np.arange(left, right) - middle[0]) * CELL
    y = (np.arange(low, high)[:, None] - middle[1]) * CELL
    enters, leaves = np.inf, -np.inf
    for (per_x, per_y, per_z, offset), side in zip(inverse(T_grid_box)[:3], size, strict=True):
        # The z at which the ray crosses the box's middle plane across this axis, and how far on it reaches a face.
        per_z = per_z if abs(per_z) > 1e-9 else 1e-9
        crossing = -(per_x * x + per_y * y + offset) / per_z
        half = abs(side / 2 / per_z)
        enters, leaves = np.minimum(enters, crossing + half), np.maximum(leaves, crossing - half)
    window = tops[low:high, left:right]
    np.maximum(window, np.where(enters >= leaves, enters, 0), out=window)
