"""Segments: connected regions of a height map. They hint at where an object's weight is, and where one object ends.

There are two levels. A *heap* is all that touches, seen from above, and a *part* is a piece of a heap between steps in
height. The frozen features of `contacts` describe these, so how they are found must not change.
"""

from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.perception.images import nearest_known

LEVELS = 2
CENTRE_COLUMN, CENTRE_ROW, RADIUS, SIZE = range(4)
"""Columns of `Segments.moments`: the centre of volume [cells], radius of gyration [m] and cube root of volume [m]."""
_STEP = 0.007
"""A drop of this much from one cell to the next separates two parts [m]."""
_MIN_CELLS = 12
"""A smaller region is noise, and joins its nearest segment."""


class Segments(NamedTuple):
    labels: np.ndarray
    """(LEVELS, H, W): the number of each cell's nearest part, and of its nearest heap."""
    moments: np.ndarray
    """(segments, 4)."""

    @staticmethod
    def of(observation: HeightMap) -> "Segments":
        height = observation.height
        solid = (observation.kind == Kind.TARGET) | (observation.kind == Kind.OBSTACLE)
        below_step = cv2.dilate(height, np.ones((3, 3), np.uint8)) - height > _STEP / HEIGHT_UNIT
        parts, heaps = _label(solid & ~below_step), _label(solid)
        labels = np.stack([parts, heaps + parts.max() + 1])
        return Segments(labels, _moments(labels, solid, np.maximum(height - observation.table_height, 0)))


def _label(mask: np.ndarray) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    unlabelled = ~mask | (stats[labels, cv2.CC_STAT_AREA] < _MIN_CELLS)
    return np.zeros_like(labels) if unlabelled.all() else labels.ravel()[nearest_known(unlabelled)]


def _moments(labels: np.ndarray, solid: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Each solid cell counts as filled down to the table."""
    rows, columns = np.tile(np.nonzero(solid), LEVELS)
    members, volumes = labels[:, solid].ravel(), height[rows, columns] * (HEIGHT_UNIT * CELL**2)
    factors = (1, columns, rows, columns**2 + rows**2)
    volume, *totals = (np.bincount(members, volumes * factor, labels.max() + 1) for factor in factors)
    column, row, square = (total / np.maximum(volume, 1e-12) for total in totals)
    radius = np.sqrt(np.maximum(square - column**2 - row**2, 0)) * CELL
    return np.column_stack([column, row, radius, np.cbrt(volume)])
