"""Declared boxes, on a height map and among points."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import Z, apply, inverse, pose, rotation_about
from grasp_envs.perception.height_map import APRON, CELL, HEIGHT_UNIT, MAX_HEIGHT, HeightMap, Kind

_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_OVERHEAD = 0.6
"""A fixture that begins this far above the table is over the hand's whole move, and blocks no grasp [m]."""


_MAX_BOX_SIDE = 10.0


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


def finite_numbers(name: str, value: Any, count: int) -> tuple[float, ...]:
    wanted = "a finite number" if count == 1 else "x, y, z"
    try:
        numbers = np.atleast_1d(np.array(value, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} {value!r} is not {wanted}.") from error
    require(numbers.shape == (count,) and np.isfinite(numbers).all(), f"{name} {value!r} is not {wanted}.")
    return tuple(numbers.tolist())


def is_within(box: Box, points: np.ndarray, margin: float | np.ndarray = 0.0) -> np.ndarray:
    return (np.abs(apply(inverse(box.T_world_box), points)) < np.array(box.size) / 2 + margin).all(axis=-1)


def bottom(box: Box) -> float:
    return box.center[2] - box.size[2] / 2


def with_fixtures(seen: HeightMap, fixtures: Sequence[Box], T_grid_fixtures: np.ndarray) -> HeightMap:
    """With the boxes as obstacles. Those just beyond the grid go into its outermost cells."""
    margin = round(APRON / CELL)
    tops = np.zeros(np.add(seen.height.shape, 2 * margin), np.float32)
    for box in fixtures:
        if bottom(box) < _OVERHEAD:
            _draw(tops, T_grid_fixtures @ box.T_world_box, np.array(box.size))
    for _ in range(2):
        tops[margin], tops[-margin - 1] = tops[: margin + 1].max(axis=0), tops[-margin - 1 :].max(axis=0)
        tops = tops[margin:-margin].T
    solid = np.ceil(np.minimum(tops, MAX_HEIGHT) / HEIGHT_UNIT)
    height, ceiling = np.maximum(seen.height, solid), np.maximum(seen.ceiling, solid)
    kind = np.where(solid > seen.height, Kind.OBSTACLE, seen.kind)
    return replace(seen, maps=np.stack([height, ceiling - height, kind]).astype(np.int16))


def _draw(tops: np.ndarray, T_grid_box: np.ndarray, size: np.ndarray) -> None:
    """Raise a centred map to where a ray down through each cell enters the box."""
    size = size + np.array([CELL, CELL, 0])  # So that no wall is thin enough to fall between the rays.
    middle = (np.array(tops.shape[::-1]) - 1) / 2
    cells = apply(T_grid_box, _CORNERS * size)[:, :2] / CELL + middle
    (left, low), (right, high) = (
        np.clip(np.ceil(each), 0, tops.shape[::-1]).astype(int) for each in (cells.min(axis=0), cells.max(axis=0))
    )
    x, y = (np.arange(left, right) - middle[0]) * CELL, (np.arange(low, high)[:, None] - middle[1]) * CELL
    enters, leaves = np.inf, -np.inf
    for (per_x, per_y, per_z, offset), side in zip(inverse(T_grid_box)[:3], size, strict=True):
        # The z at which the ray crosses the box's middle plane across this axis, and how far on it reaches a face.
        per_z = per_z if abs(per_z) > 1e-9 else 1e-9
        crossing, half = -(per_x * x + per_y * y + offset) / per_z, abs(side / 2 / per_z)
        enters, leaves = np.minimum(enters, crossing + half), np.maximum(leaves, crossing - half)
    window = tops[low:high, left:right]
    np.maximum(window, np.where(enters >= leaves, enters, 0), out=window)
