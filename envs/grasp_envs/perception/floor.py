"""What counts as floor. It follows the noise that was measured, so a good camera sees thinner things than a poor one.

`least_height` is the threshold for a single point. `faint_things` looks again, more closely, where that found nothing.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from grasp_envs.perception.height_map import CELL, HeightMap
from grasp_envs.perception.images import Image

SURE_FACTOR = 1.35  # A patch is a thing only if it somewhere reaches this many times the threshold. Ripples do not.

_SIGMAS = 4.5  # A point is off the floor if it is this many standard deviations of the noise above it.
_FINEST = 0.0005  # [m] The threshold for exact depth, which is the unit of a height map.
_UNFITTED = 0.003  # [m] The least threshold where too little floor was seen to say just where it is.
_COARSEST_STEP = 0.01  # [m] A depth_scale up to this is the step of an integer image.

_BLUR = 5  # [cells] Heights are averaged over such a square before steps are looked for.
_STEP_SIGMAS = 5.5  # A step is an edge if it is this many standard deviations of all steps.
_MIN_EDGE_AREA = 2e-4  # [m²] Blurred, the edge of a thing that is 2 cm long covers about this.
_CLEAR_OF_WALLS = 10  # [cells] Nearer than this to a wall, the floor may already curve up.


def least_height(image: Image) -> float:
    """How far above the floor a point of this image must be to belong to a thing [m]."""
    least = _FINEST if image.table and image.table.is_broad else _UNFITTED
    step = image.view.depth_scale if image.view.depth_scale <= _COARSEST_STEP else 0.0
    return max(_SIGMAS * image.support_plane.noise, least, 1.1 * step)


def faint_things(images: Sequence[Image], grid: HeightMap, floor: np.ndarray, base: np.ndarray | float) -> np.ndarray:
    """A mask of the edges of things that are too thin to stand out from the noise, point by point.

    An edge is long, and sharper than a ripple. `floor` is a mask of the cells to search, and `base` is their height.
    """
    edges = np.zeros(floor.shape, bool)
    is_open = cv2.erode(floor.view(np.uint8), np.ones((2 * _CLEAR_OF_WALLS + 1,) * 2, np.uint8)) > 0
    # The edge of a rib in the floor never lies exactly where it was pictured, so it leaves a step too.
    rib_steps = [np.abs(np.subtract(*_sides(np.broadcast_to(base, floor.shape), axis))) for axis in (0, 1)]
    for image in images:
        relief = _mean_relief(image, grid, base)
        for axis in (0, 1):
            before, after = _sides(relief, axis)
            steps = np.abs(before - after)
            is_known = is_open & np.isfinite(steps)
            if is_known.any():
                # The standard deviation of Gaussian noise is 1.48 times its median absolute value.
                noise = 1.48 * float(np.median(steps[is_known]))
                least = max(_STEP_SIGMAS * noise, least_height(image) / 3, _FINEST)
                is_raised = np.maximum(before, after) > 0  # Otherwise it is the edge of a dent.
                edges |= is_known & (steps > least + rib_steps[axis]) & is_raised
    _, labels, stats, _ = cv2.connectedComponentsWithStats(edges.view(np.uint8))
    return edges & (stats[:, cv2.CC_STAT_AREA] * CELL**2 > _MIN_EDGE_AREA)[labels]


def _sides(heights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The heights on the two sides of each cell, just beyond the blur."""
    return np.roll(heights, _BLUR // 2 + 1, axis), np.roll(heights, -_BLUR // 2, axis)


def _mean_relief(image: Image, grid: HeightMap, base: np.ndarray | float) -> np.ndarray:
    """The mean height above the floor of the low points around each cell, or NaN where there are few [m]."""
    points = np.dstack([image.coordinate(axis) for axis in range(3)])[image.view.depth > 0]
    points = points[(np.abs(points[:, :2]) < grid.half_size).all(axis=1)]
    rows, columns = grid.nearest_cells(points[:, :2])
    relief = image.support_plane.above(points) - np.broadcast_to(base, grid.height.shape)[rows, columns]
    is_low = np.abs(relief) < 2 * least_height(image)
    cell = (rows * grid.height.shape[1] + columns)[is_low]
    total, count = (
        cv2.blur(np.bincount(cell, each, grid.height.size).reshape(grid.height.shape).astype(float), (_BLUR, _BLUR))
        for each in (relief[is_low], None)
    )
    is_dense = count > 0.5 * np.median(count[count > 1e-6]) if len(cell) else np.zeros(count.shape, bool)
    return np.where(is_dense, total / np.maximum(count, 1e-6), np.nan)
