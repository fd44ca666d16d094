"""The space that cameras saw to be free, and the shadows that they could not see into.

`free_space_of` keeps one camera's rays, to check a hand's path against. `shadow_heights` tells the height map how high
something could stand on floor that was not seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.images import SMALL_HOLE, Image

LID_HEIGHT = 0.03  # [m] A large hole is taken to hide something as tall as its surroundings, and at least this tall.

_SURROUNDINGS = 0.01  # [m] What lies this near to a hole sets the height of its lid.
_PIXEL_STRIDE = 2  # A `FreeSpace` keeps every second pixel, since it travels through the workers' pipes.
_SURFACE_SLACK = 0.008  # [m] A point this little behind a surface counts as free. The height map guards that space.
_FINE_STEP = 0.003  # [m] The step between the heights at which a shadow is tested, among the objects.
_COARSE_STEP = 0.008  # [m] The step between those heights above the tallest object.
_MAX_SHADOW_HEIGHT = 1.0  # [m] Shadows are followed no higher than this.
_CHUNK = 200_000  # How many points are projected at once, which bounds the memory that it takes.


class Seen(NamedTuple):
    """For each of N points, whether it is in a camera's view, and whether that camera saw it to be free."""

    in_view: np.ndarray
    free: np.ndarray


@dataclass(frozen=True, eq=False)
class FreeSpace:
    """The space that one camera saw to be free."""

    reach: np.ndarray
    """The depth (H, W) up to which each pixel's ray is free [m]."""
    projection: np.ndarray
    """The matrix (3, 4) from points in the capture's frame to column, row and 1, each times the depth."""

    def look_at(self, points: np.ndarray) -> Seen:
        u, v, depth = (points @ self.projection[:, :3].T + self.projection[:, 3]).T
        column, row = (np.rint(each / np.maximum(depth, 1e-3)).astype(np.int32) for each in (u, v))
        height, width = self.reach.shape
        in_view = (depth > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        return Seen(in_view, in_view & (depth < self.reach.take(row * width + column, mode="clip")))


def free_space_of(image: Image) -> FreeSpace:
    """What a levelled image shows to be free. Like holes, shadows narrower than `SMALL_HOLE` are taken to be empty."""
    kept = np.s_[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
    side = 2 * int(np.clip(np.ceil(SMALL_HOLE / 2 / (_PIXEL_STRIDE * image.pixel_size)), 1, 32)) + 1
    reach = cv2.dilate(np.ascontiguousarray(image.depth[kept]), np.ones((side, side), np.uint8))
    reach += _SURFACE_SLACK + 3 * image.support_plane.noise
    reach[(image.blind_holes | image.invisible_things)[kept]] = 0
    return FreeSpace(reach, _projection(image) / np.array([[_PIXEL_STRIDE], [_PIXEL_STRIDE], [1]], np.float32))


def shadow_heights(images: Sequence[Image], cells: np.ndarray, top: float) -> np.ndarray:
    """For cells (N, 2) whose floor no view shows, the height above which some view shows them to be free.

    `top` is the height of the tallest thing on the grid. Cells that are out of all views are taken to be that high.
    """
    heights = np.full(len(cells), np.inf, np.float32)
    low_levels = np.arange(0, top + _FINE_STEP, _FINE_STEP, dtype=np.float32)
    for image in images:
        depth = _depth_with_lids(image)
        shaded = np.flatnonzero(heights > 0)
        shadow = _hidden_up_to(image, depth, cells[shaded], low_levels, _FINE_STEP)
        in_view = shadow < np.inf
        tall = np.flatnonzero(in_view & (shadow > low_levels[-1]))
        shadow[in_view] = np.minimum(shadow[in_view], top)

        # Something off the grid may throw a shadow that is higher than all that is on it.
        highest = min(image.eye[2], _MAX_SHADOW_HEIGHT)
        high_levels = np.arange(low_levels[-1] + _COARSE_STEP, highest, _COARSE_STEP, dtype=np.float32)
        if len(tall) and len(high_levels):
            levels = np.append(low_levels[:1], high_levels)
            shadow[tall] = np.maximum(_hidden_up_to(image, depth, cells[shaded[tall]], levels, _COARSE_STEP), top)
        heights[shaded] = np.minimum(heights[shaded], shadow)
    return np.where(heights < np.inf, heights, np.float32(top))


def _depth_with_lids(image: Image) -> np.ndarray:
    """The depth with a lid over each large hole. The rays to an invisible thing end at the camera."""
    holes = image.large_holes
    depth = image.depth.copy()
    if holes.any():
        side = 2 * int(np.clip(_SURROUNDINGS / image.pixel_size, 1, 64)) + 1
        known_heights = np.where(image.view.depth > 0, image.coordinate(2), np.float32(0))
        lid = np.maximum(cv2.dilate(known_heights, np.ones((side, side), np.uint8))[holes], LID_HEIGHT)
        depth[holes] = (lid - image.eye[2]) / np.minimum(image.ray_component(2)[holes], -1e-3)
    depth[image.invisible_things] = 0
    return depth


def _hidden_up_to(image: Image, depth: np.ndarray, cells: np.ndarray, levels: np.ndarray, step: float) -> np.ndarray:
    """For each cell, a step above the highest level that is hidden, or infinity if its first level is out of view."""
    projection = _projection(image)
    slack = np.float32(0.001 + 3 * image.support_plane.noise)
    height, width = depth.shape
    limits = np.empty(len(cells), np.float32)
    chunk = _CHUNK // len(levels) + 1
    for start in range(0, len(cells), chunk):
        feet = cells[start : start + chunk] @ projection[:, :2].T + projection[:, 3]
        u, v, distance = (feet[:, axis, None] + projection[axis, 2] * levels for axis in range(3))
        distance = np.maximum(distance, np.float32(1e-3))
        column, row = np.rint(u / distance).astype(np.int32), np.rint(v / distance).astype(np.int32)
        in_view = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        hidden = in_view & (distance > depth.take(row * width + column, mode="clip") + slack)
        limits[start : start + chunk] = np.where(in_view[:, 0], (hidden * (levels + step)).max(axis=1), np.inf)
    return limits


def _projection(image: Image) -> np.ndarray:
    return (image.view.intrinsics @ np.linalg.inv(image.T_grid_camera)[:3]).astype(np.float32)
