"""What fingers would meet as they close over a height map.

A *lane* is a straight line on the map that a point of a finger follows, in *steps* of one cell. Each finger has five:
three under its pad, and one beside each edge. Its *contact* is the first step at which the scene stands above the
fingertip on a lane under the pad.
"""

import math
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
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.clearance import fixed, nearest_cell

LANES = 5  # For each finger.
MIDDLE = 2  # The lane under the middle of the pad. Its two neighbours are under the pad too.
# A lane's start and one step along it, both in fixed point, and the first step at which it meets something.
LANE = np.dtype([(field, np.int64) for field in ("column", "row", "column_step", "row_step", "first")], align=True)


Lane = np.void


_INNER_SHARE = 0.8  # The middle lane's neighbours lie this share of the way to the pad's edges.
_OUTER_STEP = 0.004  # [m] The outer lanes lie twice this beyond the pad's edges, to see what is beside it.
_PAST_CENTRE = 0.012  # [m] Lanes go on this far past the grasp point, for objects that lie off centre.
_SPARE_STEPS = 8  # Tip heights are tabled this far beyond the longest lane, so that no lookup runs off the end.
_MIN_DEPTH = 0.001  # [m] A finger slides over anything that is lower.
_TARGET = int(Kind.TARGET)  # Compiled code needs plain integers.
_OBSTACLE = int(Kind.OBSTACLE)

# How the small steps of a sweep are compiled. Heights often tie, so results depend even on `fastmath`. The steps
# allocate nothing, and `_nrt=False` spares them from counting references to the arrays that they pass on.
sweep_kernel = kernel(fastmath=True, error_model="numpy", forceinline=True, _nrt=False)


class Paths(NamedTuple):
    """How the F fingers of one opening close, in the grasp frame."""

    fingers: np.ndarray  # `Opening.fingers`.
    to_centre: np.ndarray  # (F,) [m] Each pad's distance from the grasp point, along its way.
    steps: np.ndarray  # (F,) The length of each finger's lanes.
    tips: np.ndarray  # (F, steps) [m] Each fingertip's height above the grasp point.


def paths_of(opening: Opening) -> Paths:
    fingers = opening.fingers.astype(float)
    to_centre = -(fingers[:, PAD_X] * fingers[:, DIRECTION_X] + fingers[:, PAD_Y] * fingers[:, DIRECTION_Y])
    steps = ((np.maximum(to_centre, 0.0) + _PAST_CENTRE) / CELL).astype(int)
    way, knots = np.arange(steps.max() + _SPARE_STEPS) * CELL, np.linspace(0, 1, PATH_KNOTS)
    tips = np.array([np.interp(way, knots * max(row[TRAVEL], 1e-9), row[TIP_HEIGHTS:]) for row in fingers])
    return Paths(fingers, to_centre, steps, tips)


def highest_grip(height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """(N,): with the grasp point above this height [m], every pad would close over the top of every target.

    This bound is quick to find, and spares most poses the costly steps.
    """
    return _highest_grip(height_map.height, height_map.kind, opening.derived(paths_of), height_map.cell(xy), yaw)


def close_fingers(
    height_map: HeightMap, opening: Opening, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of N grasps takes hold of a target, and how far its fingers travel to their contacts, (N, F) [m].

    A grasp takes hold if at least two fingers meet something, one of them a target, and none an obstacle.
    """
    paths = opening.derived(paths_of)
    takes_hold, contacts = _close_fingers(height_map.height, height_map.kind, paths, height_map.cell(xy), z, yaw)
    return takes_hold, contacts * CELL


@kernel(fastmath=True)
def _highest_grip(
    height: np.ndarray, kind: np.ndarray, paths: Paths, cells: np.ndarray, yaws: np.ndarray
) -> np.ndarray:
    highest, lane = np.full(len(yaws), -1.0), np.empty(1, LANE)[0]
    for i in range(len(yaws)):
        cos, sin = math.cos(yaws[i]), math.sin(yaws[i])
        for f in range(len(paths.fingers)):
            for number in range(MIDDLE - 1, MIDDLE + 2):
                lay_lane(lane, number, paths.fingers[f], cells[i, 0], cells[i, 1], cos, sin)
                for t in range(paths.steps[f]):
                    cell = cell_at(height, lane, t)
                    if kind[cell] == _TARGET:
                        highest[i] = max(highest[i], height[cell] * HEIGHT_UNIT - paths.tips[f, t])
    return highest


@kernel(fastmath=True)
def _close_fingers(
    height: np.ndarray, kind: np.ndarray, paths: Paths, cells: np.ndarray, zs: np.ndarray, yaws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    takes_hold = np.empty(len(zs), np.bool_)
    contacts = np.empty((len(zs), len(paths.fingers)), np.int64)
    lanes = np.empty(LANES, LANE)
    for i in range(len(zs)):
        cos, sin = math.cos(yaws[i]), math.sin(yaws[i])
        hits, on_target, on_obstacle = 0, False, False
        for f in range(len(paths.fingers)):
            for number in range(MIDDLE - 1, MIDDLE + 2):
                lay_lane(lanes[number], number, paths.fingers[f], cells[i, 0], cells[i, 1], cos, sin)
                lanes[number]["first"] = first_meeting(height, lanes[number], paths.steps[f], zs[i], paths.tips[f])
            contacts[i, f] = contact = pad_contact(lanes)
            if contact == paths.steps[f]:
                continue
            hits += 1
            for number in range(MIDDLE - 1, MIDDLE + 2):
                if lanes[number]["first"] == contact:
                    touched = kind[cell_at(kind, lanes[number], contact)]
                    on_target |= touched == _TARGET
                    on_obstacle |= touched == _OBSTACLE
        takes_hold[i] = hits >= 2 and on_target and not on_obstacle
    return takes_hold, contacts


@sweep_kernel
def first_meeting(height: np.ndarray, lane: Lane, length: int, z: float, tips: np.ndarray) -> int:
    """The first step at which the scene stands above the fingertip, or else `length`."""
    for t in range(length):
        if height[cell_at(height, lane, t)] * HEIGHT_UNIT > z + tips[t] + _MIN_DEPTH:
            return t
    return length


@sweep_kernel
def pad_contact(lanes: np.ndarray) -> int:
    """The first step at which any lane under the pad meets something."""
    return min(lanes[MIDDLE - 1]["first"], lanes[MIDDLE]["first"], lanes[MIDDLE + 1]["first"])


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
def turned(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    return cos * x - sin * y, sin * x + cos * y


@sweep_kernel
def is_under_pad(number: int) -> bool:
    return abs(number - MIDDLE) <= 1


@sweep_kernel
def cell_at(image: np.ndarray, lane: Lane, steps: int) -> tuple[np.uint64, np.uint64]:
    """Row and column after so many steps."""
    column, row = lane["column"] + steps * lane["column_step"], lane["row"] + steps * lane["row_step"]
    return nearest_cell(image.shape, column, row)
