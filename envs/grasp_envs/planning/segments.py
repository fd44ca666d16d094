"""What can be read off a height map about the objects in it: segments, edges and normals.

Segments are connected regions. They hint at where one object ends, and where its weight is. There are two levels: a
*heap* is all that touches, seen from above, and a *part* is a piece of a heap between steps in height.

The networks in `grasping.models.stored` read these, so how they are found must not change.
"""

from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.perception.images import nearest_known

LEVELS = 2  # Parts and heaps.
# Columns of `Segments.moments`: the centre of volume [cells], radius of gyration [m] and cube root of volume [m].
CENTRE_COLUMN, CENTRE_ROW, RADIUS, SIZE = range(4)

_STEP = 0.007  # [m] A rise or drop of this much between neighbouring cells is an edge, since noise is smaller.
_MIN_CELLS = 12  # A smaller region is noise, and joins its nearest segment.
_RELIEF_BLUR = 1.0  # [cells] It takes a depth camera's noise to about a third, and smears an edge over about 4 mm.
_NORMALS_BLUR = 1.5  # [cells] Slopes are noisier than heights, and need more smoothing.
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_BESIDE = np.ones((7, 7), np.uint8)  # It reaches across the gap in the depths that lies along an edge.


class Segments(NamedTuple):
    labels: np.ndarray  # (LEVELS, H, W): the number of each cell's nearest part, and of its nearest heap.
    moments: np.ndarray  # (segments, 4).


class Relief(NamedTuple):
    """A height map as a suction cup needs it. All but the last are float32 maps."""

    height: np.ndarray  # [m] Smoothed.
    edge_distance: np.ndarray  # [m] To the nearest cell that is no target or lies at a step.
    target: np.ndarray  # 1 on targets, and otherwise 0.
    unseen: np.ndarray  # 1 on and under what no camera saw, and otherwise 0.
    buried: np.ndarray  # (segments,): the share of a part's outline along which another object is higher.


def segments_of(height_map: HeightMap) -> Segments:
    return height_map.derived(_find_segments)


def relief_of(height_map: HeightMap) -> Relief:
    return height_map.derived(_find_relief)


def normals_of(height_map: HeightMap) -> np.ndarray:
    """(H, W, 3) unit vectors."""
    return height_map.derived(_find_normals)


def parts_of(height_map: HeightMap) -> np.ndarray:
    """(H, W): the number of the part that is nearest to each cell."""
    return np.asarray(segments_of(height_map).labels[0])


def parts_under(height_map: HeightMap, positions: np.ndarray) -> np.ndarray:
    """The number of the part that is nearest to each position, (N, 2 or 3)."""
    return np.asarray(parts_of(height_map)[height_map.nearest_cells(positions[:, :2])])


def distances_from(mask: np.ndarray) -> np.ndarray:
    """How far each cell is from the nearest one of the mask [m]."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) * CELL)


def _find_segments(height_map: HeightMap) -> Segments:
    height = height_map.height
    solid = (height_map.kind == Kind.TARGET) | (height_map.kind == Kind.OBSTACLE)
    below_step = cv2.dilate(height, _NEIGHBOURS) - height > _STEP / HEIGHT_UNIT
    parts, heaps = _label(solid & ~below_step), _label(solid)
    labels = np.stack([parts, heaps + parts.max() + 1])
    return Segments(labels, _moments(labels, solid, np.maximum(height - height_map.table_height, 0)))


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


def _find_relief(height_map: HeightMap) -> Relief:
    height = height_map.height * np.float32(HEIGHT_UNIT)
    is_target = height_map.kind == Kind.TARGET
    is_inside = is_target & (cv2.morphologyEx(height, cv2.MORPH_GRADIENT, _NEIGHBOURS) < 2 * _STEP)
    edge_distance = _cells_to_outside(is_inside) * CELL
    is_outline = is_inside & (edge_distance < 1.5 * CELL)
    is_below = cv2.dilate(height * is_target, _BESIDE) > height + 2 * _STEP
    parts, count = parts_of(height_map)[is_outline], len(segments_of(height_map).moments)
    return Relief(
        height=cv2.GaussianBlur(height, (0, 0), _RELIEF_BLUR),
        edge_distance=edge_distance,
        target=is_target.astype(np.float32),
        unseen=((height_map.kind == Kind.UNKNOWN) | (height_map.ceiling > height_map.height)).astype(np.float32),
        buried=np.bincount(parts, is_below[is_outline], count) / np.bincount(parts, minlength=count).clip(1),
    )


def _cells_to_outside(mask: np.ndarray) -> np.ndarray:
    """Each cell's exact distance from the nearest one outside the mask.

    The last bit of OpenCV's result depends on where it lies in memory, so a seed would not reproduce a run. The square
    of such a distance is a whole number, and rounding that makes it exact.
    """
    distances = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return np.sqrt(np.rint(distances.astype(float) ** 2)).astype(np.float32)


def _find_normals(height_map: HeightMap) -> np.ndarray:
    smooth = cv2.GaussianBlur(height_map.height * np.float32(HEIGHT_UNIT), (0, 0), _NORMALS_BLUR)
    along_y, along_x = np.gradient(smooth, CELL)
    normals = np.dstack([-along_x, -along_y, np.ones_like(smooth)])
    return np.asarray(normals / np.linalg.norm(normals, axis=2, keepdims=True))
