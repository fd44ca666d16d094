"""Where on the map a finger's lanes run."""

from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.opening import (
    DIRECTION_X,
    DIRECTION_Y,
    HALF_WIDTH,
    PAD_X,
    PAD_Y,
    PATH_KNOTS,
    TIP_HEIGHTS,
    TRAVEL,
    Opening,
)
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL
from grasp_envs.planning.fixed_point import fixed, nearest_cell

LANE = np.dtype([(field, np.int64) for field in ("column", "row", "column_step", "row_step", "first")], align=True)
"""A lane's start and one step along it, both `fixed`, and the first step at which it meets something."""
Lane = np.void
MIDDLE = 2
"""The lane under the middle of the pad. Its two neighbours are under the pad too."""
_INNER_SHARE = 0.8
"""Those neighbours lie this share of the way to the pad's edges."""
_OUTER_STEP = 0.004
"""The outer lanes lie twice this beyond the pad's edges [m]."""
_PAST_CENTRE = 0.012
"""How far lanes go on past the grasp point [m]."""
_SPARE_STEPS = 8
"""Tip heights are tabled a little beyond the longest lane."""

sweep_kernel = kernel(fastmath=True, error_model="numpy", forceinline=True, _nrt=False)
"""How each piece of the sweep is compiled. Heights often tie, so even `fastmath` is part of what is frozen.

The pieces allocate nothing, and `_nrt=False` spares them from counting references to the arrays that they pass on.
"""


class Paths(NamedTuple):
    """How the fingers of one opening close, in the grasp frame."""

    fingers: np.ndarray
    """`Opening.fingers`."""
    to_centre: np.ndarray
    """(F,): each pad's distance from the grasp point, along its way [m]."""
    steps: np.ndarray
    """(F,): the length of each finger's lanes."""
    tips: np.ndarray
    """(F, steps): each fingertip's height above the grasp point [m]."""


def paths_of(opening: Opening) -> Paths:
    fingers = opening.fingers.astype(float)
    to_centre = -(fingers[:, PAD_X] * fingers[:, DIRECTION_X] + fingers[:, PAD_Y] * fingers[:, DIRECTION_Y])
    steps = ((np.maximum(to_centre, 0.0) + _PAST_CENTRE) / CELL).astype(int)
    way, knots = np.arange(steps.max() + _SPARE_STEPS) * CELL, np.linspace(0, 1, PATH_KNOTS)
    tips = np.array([np.interp(way, knots * max(row[TRAVEL], 1e-9), row[TIP_HEIGHTS:]) for row in fingers])
    return Paths(fingers, to_centre, steps, tips)


@sweep_kernel
def turned(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    return cos * x - sin * y, sin * x + cos * y


@sweep_kernel
def lay_lane(lane: Lane, number: int, finger: np.ndarray, column: float, row: float, cos: float, sin: float) -> None:
    """Fill in a lane of this row of `Opening.fingers`, for a grasp at this column and row, and with this yaw."""
    along_x, along_y = turned(finger[DIRECTION_X], finger[DIRECTION_Y], cos, sin)
    pad_x, pad_y = turned(finger[PAD_X], finger[PAD_Y], cos, sin)
    spacing = _INNER_SHARE * finger[HALF_WIDTH] if is_under_pad(number) else finger[HALF_WIDTH] / 2 + _OUTER_STEP
    offset = (number - MIDDLE) * spacing
    lane["column"] = fixed(column + (pad_x - along_y * offset) / CELL)
    lane["row"] = fixed(row + (pad_y + along_x * offset) / CELL)
    lane["column_step"], lane["row_step"] = fixed(along_x), fixed(along_y)


@sweep_kernel
def is_under_pad(number: int) -> bool:
    return abs(number - MIDDLE) <= 1


@sweep_kernel
def cell_at(image: np.ndarray, lane: Lane, steps: int) -> tuple[np.uint64, np.uint64]:
    """Row and column after so many steps."""
    column, row = lane["column"] + steps * lane["column_step"], lane["row"] + steps * lane["row_step"]
    return nearest_cell(image.shape, column, row)
