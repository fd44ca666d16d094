"""Guessing what a grasp will lift: a box from the surface that is gripped down to what lies under it."""

import cv2
import numpy as np

from grasp_envs.geometry.transforms import apply, heading, inverse
from grasp_envs.grasp import Grasp
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.perception.images import nearest_known
from grasp_envs.planning.clearance import grown

_ALONG_APPROACH = np.linspace(0, 0.03, 7)  # [m] What is gripped is looked for this far behind the fingertips.
_STEP = 0.025  # [m] Two things may meet where the height drops by this much from one cell to the next,
_CREASE = 0.2  # or where the slope grows by this much from one cell to the next,
_BLUR = 1.5  # [cells] once it is smoothed this much,
_NECK_CELLS = 3  # or where a surface is narrower than this.
_MIN_CELLS = 12  # A smaller surface is no thing of its own.
_HEAP_FACTOR = 1.5  # All that touches the gripped part is taken for one thing, if it is at most so many times as large.
_RING_CELLS = (2, 5)  # What a thing lies on is looked for between these distances from it.
_LOW_PERCENTILE = 15  # It lies on the low parts of that ring. The high ones are its neighbours.
_THINNEST = 0.002  # [m] A box is at least this high.


def held_box(grasp: Grasp, top: HeightMap) -> Box:
    """The box is in the world frame. `top` is the view from straight above."""
    T_top_grasp = inverse(top.T_world_grid) @ grasp.T_world_grasp
    thing = _gripped(top, T_top_grasp, grasp.width)
    if not thing.any():
        return Box(tuple(grasp.position), (CELL, CELL, _THINNEST))

    near, far = (grown(thing.view(np.uint8), cells) for cells in _RING_CELLS)
    ring = top.height[(far > near) & (top.kind != Kind.UNKNOWN)] * HEIGHT_UNIT
    support = float(np.percentile(ring, _LOW_PERCENTILE)) if len(ring) else 0.0
    highest = max(float(top.height[thing].max()) * HEIGHT_UNIT, _THINNEST)
    bottom = max(min(support, T_top_grasp[2, 3], highest - _THINNEST), 0.0)
    (x, y), (length, width), degrees = cv2.minAreaRect(top.position(*np.nonzero(thing)).astype(np.float32))
    center = apply(top.T_world_grid, np.array([x, y, (highest + bottom) / 2]))
    size = (length + CELL, width + CELL, highest - bottom)
    return Box(tuple(center), size, heading(top.rotation) + np.radians(degrees))


def _gripped(top: HeightMap, T_top_grasp: np.ndarray, width: float) -> np.ndarray:
    """A mask of the thing that shows most between the fingers, or under the cup."""
    across = np.linspace(-0.4, 0.4, 9) * width
    between = np.stack(np.broadcast_arrays(across, 0.0, _ALONG_APPROACH[:, None]), axis=-1).reshape(-1, 3)
    points = apply(T_top_grasp, between)
    cells, is_target = top.nearest_cells(points[:, :2]), top.kind == Kind.TARGET
    is_gripped = is_target[cells] & (top.height[cells] * HEIGHT_UNIT > points[:, 2])
    votes = np.where(is_gripped, 1.0, 0.001)  # If nothing shows there, it is the nearest thing.
    part, heap = (is_target & (each == np.bincount(each[cells], votes).argmax()) for each in top.derived(_divided))
    part &= heap
    return np.asarray(heap if heap.sum() <= _HEAP_FACTOR * part.sum() else part)


def _divided(top: HeightMap) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the number of the nearest smooth surface, and of the nearest heap of targets that touch."""
    height, is_target = top.height * np.float32(HEIGHT_UNIT), top.kind == Kind.TARGET
    is_at_step = cv2.morphologyEx(height, cv2.MORPH_GRADIENT, _square(2)) > _STEP
    smooth = cv2.GaussianBlur(height, (0, 0), _BLUR)
    is_in_crease = cv2.Laplacian(smooth, cv2.CV_32F) / CELL > _CREASE
    surfaces = cv2.erode((is_target & ~is_at_step & ~is_in_crease).view(np.uint8), _square(_NECK_CELLS))
    return _numbered(surfaces), _numbered(is_target.view(np.uint8))


def _numbered(mask: np.ndarray) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
    is_between = (labels == 0) | (stats[labels, cv2.CC_STAT_AREA] < _MIN_CELLS)
    return np.zeros_like(labels) if is_between.all() else labels.ravel()[nearest_known(is_between)]


def _square(cells: int) -> np.ndarray:
    return np.ones((cells, cells), np.uint8)
