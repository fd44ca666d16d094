"""Space that something hides from a camera."""

from collections.abc import Sequence

import cv2
import numpy as np

from grasp_envs.sensing.fusion.holes import Holes, pixel_size
from grasp_envs.sensing.images import SMALL_HOLE, Image
from grasp_envs.sensing.sights import Sight

_STEP, _COARSE_STEP = 0.003, 0.008
"""Between the heights that are tried: among the objects, and above them [m]."""
_HIGHEST = 1.0
_SIGHT_STRIDE = 2
"""A `Sight` keeps every second pixel, since it travels through the workers' pipes."""
_SIGHT_SLACK = 0.008
"""A point this little behind a surface counts as in front of it. The height map guards what is that close [m]."""


def shadow_heights(images: Sequence[Image], depths: Sequence[np.ndarray], cells: np.ndarray, top: float) -> np.ndarray:
    """For cells (N, 2) whose floor no view shows: the height above which some view shows them to be free.

    `top` is that of the tallest thing on the grid. Cells out of all views are taken to be that high.
    """
    heights = np.full(len(cells), np.inf, np.float32)
    low = np.arange(0, top + _STEP, _STEP, dtype=np.float32)
    for image, depth in zip(images, depths, strict=True):
        left = np.flatnonzero(heights > 0)
        own = _hidden_up_to(image, depth, cells[left], low, _STEP)
        # Something off the grid may throw a higher shadow.
        tall = np.flatnonzero((own > low[-1]) & (own < np.inf))
        high = np.arange(low[-1] + _COARSE_STEP, min(image.eye[2], _HIGHEST), _COARSE_STEP, dtype=np.float32)
        own[own < np.inf] = np.minimum(own[own < np.inf], top)
        if len(tall) and len(high):
            above = _hidden_up_to(image, depth, cells[left[tall]], np.append(low[:1], high), _COARSE_STEP)
            own[tall] = np.maximum(above, top)
        heights[left] = np.minimum(heights[left], own)
    return np.where(heights < np.inf, heights, np.float32(top))


def _hidden_up_to(image: Image, depth: np.ndarray, cells: np.ndarray, levels: np.ndarray, step: float) -> np.ndarray:
    """A step above the highest of the levels that is hidden; infinite where the first is out of view."""
    projection = _projection(image)
    slack = np.float32(0.001 + 3 * image.table.noise)
    limits = np.empty(len(cells), np.float32)
    chunk = 200_000 // len(levels) + 1
    for start in range(0, len(cells), chunk):
        feet = cells[start : start + chunk] @ projection[:, :2].T + projection[:, 3]
        u, v, distance = (feet[:, axis, None] + projection[axis, 2] * levels for axis in range(3))
        distance = np.maximum(distance, np.float32(1e-3))
        column, row = np.rint(u / distance).astype(np.int32), np.rint(v / distance).astype(np.int32)
        in_view = (column >= 0) & (column < depth.shape[1]) & (row >= 0) & (row < depth.shape[0])
        hidden = in_view & (distance > depth.take(row * depth.shape[1] + column, mode="clip") + slack)
        limits[start : start + chunk] = np.where(in_view[:, 0], (hidden * (levels + step)).max(axis=1), np.inf)
    return limits


def sight_of(image: Image, holes: Holes | None) -> Sight:
    """Like holes, shadows narrower than `SMALL_HOLE` are taken to be empty."""
    every = np.s_[::_SIGHT_STRIDE, ::_SIGHT_STRIDE]
    side = 2 * int(np.clip(np.ceil(SMALL_HOLE / 2 / (_SIGHT_STRIDE * pixel_size(image))), 1, 32)) + 1
    reach = cv2.dilate(np.ascontiguousarray(image.depth[every]), np.ones((side, side), np.uint8))
    reach += _SIGHT_SLACK + 3 * image.table.noise
    if holes:
        reach[holes.blind[every]] = 0
    return Sight(reach, _projection(image) / np.array([[_SIGHT_STRIDE], [_SIGHT_STRIDE], [1]], np.float32))


def _projection(image: Image) -> np.ndarray:
    return (image.view.intrinsics @ np.linalg.inv(image.T_grid_camera)[:3]).astype(np.float32)
