"""Features of the segments that the fingers touch. Mirroring changes none of them."""

import math

import numpy as np

from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL
from grasp_envs.planning.contacts import columns
from grasp_envs.planning.segments import CENTRE_COLUMN, CENTRE_ROW, LEVELS, RADIUS, SIZE, Segments

TOUCH_COLUMNS = 4
TOUCH_ROW, TOUCH_COLUMN, TOUCH_ALONG_X, TOUCH_ALONG_Y = range(TOUCH_COLUMNS)
"""A touch: the cell that a finger presses on, and the direction in which it does so on the map."""
NO_TOUCH = -1.0
"""The row of a finger that meets nothing."""
# Where each feature starts to level off [m].
_AHEAD_SCALE, _ASIDE_SCALE, _RADIUS_SCALE, _SIZE_SCALE = 0.03, 0.05, 0.05, 0.1


@kernel(fastmath=True)
def describe_touched(segments: Segments, touches: np.ndarray, column: float, row: float, out: np.ndarray) -> None:
    """Fill the segment columns of `out`, (F, FINGER_FEATURES), for a grasp at this column and row."""
    labels, moments = segments
    for f in range(len(touches)):
        if touches[f, TOUCH_ROW] == NO_TOUCH:
            continue
        along_x, along_y = touches[f, TOUCH_ALONG_X], touches[f, TOUCH_ALONG_Y]
        for level in range(LEVELS):
            segment, first = _segment(labels, level, touches, f), columns.SEGMENTS + level * columns.PER_SEGMENT
            x, y = (moments[segment, CENTRE_COLUMN] - column) * CELL, (moments[segment, CENTRE_ROW] - row) * CELL
            out[f, first + columns.CENTRE_AHEAD] = math.tanh((x * along_x + y * along_y) / _AHEAD_SCALE)
            out[f, first + columns.CENTRE_ASIDE] = 2 * math.tanh(abs(y * along_x - x * along_y) / _ASIDE_SCALE)
            out[f, first + columns.SEGMENT_RADIUS] = 2 * math.tanh(moments[segment, RADIUS] / _RADIUS_SCALE)
            out[f, first + columns.SEGMENT_SIZE] = 2 * math.tanh(moments[segment, SIZE] / _SIZE_SCALE)
            for other in range(len(touches)):
                if touches[other, TOUCH_ROW] != NO_TOUCH and _segment(labels, level, touches, other) != segment:
                    out[f, first + columns.OTHER_SEGMENT] = 1


@kernel
def _segment(labels: np.ndarray, level: int, touches: np.ndarray, finger: int) -> int:
    return labels[level, int(touches[finger, TOUCH_ROW]), int(touches[finger, TOUCH_COLUMN])]
