"""Connected lumps of a height map. They hint at where an object's weight is, and at where one object ends."""

import math
from typing import NamedTuple

import cv2
import numba
import numpy as np

from grasp_envs.sensing.fusion import nearest_known
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Kind, Observation

SEGMENT_FEATURES = 10
_STEP = 0.007
"""A drop of this much from one cell to the next parts two lumps [m]."""
_MIN_CELLS = 12


class Segments(NamedTuple):
    labels: np.ndarray
    """(2, H, W): each cell's nearest lump. First lumps parted at steps, then whole heaps."""
    moments: np.ndarray
    """(lumps, 4): column and row of the centre of volume, radius of gyration [m], and cube root of volume [m]."""

    @staticmethod
    def of(observation: Observation) -> "Segments":
        solid = (observation.kind == Kind.TARGET) | (observation.kind == Kind.OBSTACLE)
        below_step = (
            cv2.dilate(observation.height, np.ones((3, 3), np.uint8)) - observation.height > _STEP / HEIGHT_UNIT
        )
        parts, heaps = _label(solid & ~below_step), _label(solid)
        labels = np.stack([parts, heaps + parts.max() + 1])

        rows, columns = np.tile(np.nonzero(solid), 2)
        members, volumes = labels[:, solid].ravel(), observation.height[rows, columns] * (HEIGHT_UNIT * CELL**2)
        factors = (1, columns, rows, columns**2 + rows**2)
        volume, *totals = (np.bincount(members, volumes * factor, labels.max() + 1) for factor in factors)
        x, y, square = (total / np.maximum(volume, 1e-12) for total in totals)
        radius = np.sqrt(np.maximum(square - x**2 - y**2, 0)) * CELL
        return Segments(labels, np.column_stack([x, y, radius, np.cbrt(volume)]))


def _label(mask: np.ndarray) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    unlabelled = ~mask | (stats[labels, cv2.CC_STAT_AREA] < _MIN_CELLS)
    return np.zeros_like(labels) if unlabelled.all() else labels.ravel()[nearest_known(unlabelled)]


@numba.njit(cache=True, nogil=True)
def describe_touched(segments: Segments, touches: np.ndarray, column: float, row: float, out: np.ndarray) -> None:
    """Fill `out`, (F, SEGMENT_FEATURES), for a grasp at this cell. Mirroring changes none of the features.

    `touches` is (F, 4): the row and column that each finger meets, negative for none, and its direction in x and y.
    """
    for f in range(len(touches)):
        for level in range(2 if touches[f, 0] >= 0 else 0):
            lump = segments.labels[level, int(touches[f, 0]), int(touches[f, 1])]
            x, y = (segments.moments[lump, 0] - column) * CELL, (segments.moments[lump, 1] - row) * CELL
            first = level * SEGMENT_FEATURES // 2
            out[f, first] = math.tanh((x * touches[f, 2] + y * touches[f, 3]) / 0.03)
            out[f, first + 1] = 2 * math.tanh(abs(y * touches[f, 2] - x * touches[f, 3]) / 0.05)
            out[f, first + 2] = 2 * math.tanh(segments.moments[lump, 2] / 0.05)
            out[f, first + 3] = 2 * math.tanh(segments.moments[lump, 3] / 0.1)
            for other in touches:
                if other[0] >= 0 and segments.labels[level, int(other[0]), int(other[1])] != lump:
                    out[f, first + 4] = 1
