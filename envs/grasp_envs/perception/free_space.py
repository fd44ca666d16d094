"""The space that a camera saw to be free, and the holes and shadows that it could not see into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.images import SMALL_HOLE, Image

# The space that a camera saw to be free.


class Seen(NamedTuple):
    """For each of N points."""

    in_view: np.ndarray
    free: np.ndarray


@dataclass(frozen=True, eq=False)
class FreeSpace:
    reach: np.ndarray
    """(H, W): the depth up to which each pixel's ray is free [m]."""
    projection: np.ndarray
    """(3, 4): from points in the capture's frame to column, row and 1, each times the depth."""

    def look_at(self, points: np.ndarray) -> Seen:
        u, v, depth = (points @ self.projection[:, :3].T + self.projection[:, 3]).T
        column, row = (np.rint(each / np.maximum(depth, 1e-3)).astype(np.int32) for each in (u, v))
        height, width = self.reach.shape
        in_view = (depth > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        return Seen(in_view, in_view & (depth < self.reach.take(row * width + column, mode="clip")))


# Where a camera gave no depth. Small holes are dropouts, but a wide one may be a clear, black or shiny thing.

LID_HEIGHT = 0.03
"""A hole is taken to hide something as tall as what surrounds it, and at least this tall [m]."""
_SURROUNDINGS = 0.01
_BLIND_AREA = 8e-4
"""A hole that covers this much of the table is no mere dropout [m²]."""
_INVISIBLE_SHARE = 0.5
"""A masked thing is invisible if this share of it has no depth."""


class Holes(NamedTuple):
    """Masks over an image."""

    blind: np.ndarray
    """Nothing along these rays counts as seen."""
    invisible_targets: np.ndarray
    solid: np.ndarray
    """A mask says that something is there, so all along these rays is in the way."""


def find_holes(image: Image) -> Holes | None:
    masks = (image.view.target_mask, image.view.obstacle_mask)
    if image.large_holes is None:
        return None
    _, labels, stats, _ = cv2.connectedComponentsWithStats(image.large_holes.view(np.uint8))
    is_blind = stats[:, cv2.CC_STAT_AREA] * pixel_size(image) ** 2 > _BLIND_AREA
    is_blind[0] = False
    blind = is_blind[labels] if is_blind.any() else np.zeros(labels.shape, bool)
    targets, obstacles = (np.zeros_like(blind) if mask is None else _invisible(image, mask, blind) for mask in masks)
    return Holes(blind | targets | obstacles, targets, targets | obstacles)


def _invisible(image: Image, mask: np.ndarray, blind: np.ndarray) -> np.ndarray:
    missing = mask & (image.view.depth == 0)
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    shares = np.bincount(labels[missing], minlength=count) / np.maximum(np.bincount(labels[mask], minlength=count), 1)
    return missing & (blind | (shares > _INVISIBLE_SHARE)[labels])


def pixel_size(image: Image) -> float:
    """On the scene [m]."""
    return float(np.median(image.depth[::8, ::8])) / image.view.intrinsics[0, 0]


def covered_depth(image: Image, holes: Holes | None) -> np.ndarray:
    """The depth image with a lid over each large hole, and with solid rays ending at the camera."""
    if holes is None or image.large_holes is None:
        return image.depth
    depth = image.depth.copy()
    if image.large_holes.any():
        around = np.ones((2 * int(np.clip(_SURROUNDINGS / pixel_size(image), 1, 64)) + 1,) * 2, np.uint8)
        known_heights = np.where(image.view.depth > 0, image.coordinate(2), np.float32(0))
        lid = np.maximum(cv2.dilate(known_heights, around), LID_HEIGHT)[image.large_holes]
        depth[image.large_holes] = (lid - image.eye[2]) / np.minimum(image.along(2)[image.large_holes], -1e-3)
    depth[holes.solid] = 0
    return depth


# Space that something hides from a camera.

_STEP, _COARSE_STEP = 0.003, 0.008
"""Between the heights that are tried: among the objects, and above them [m]."""
_HIGHEST = 1.0
_SIGHT_STRIDE = 2
"""A `FreeSpace` keeps every second pixel, since it travels through the workers' pipes."""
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


def free_space_of(image: Image, holes: Holes | None) -> FreeSpace:
    """Like holes, shadows narrower than `SMALL_HOLE` are taken to be empty."""
    every = np.s_[::_SIGHT_STRIDE, ::_SIGHT_STRIDE]
    side = 2 * int(np.clip(np.ceil(SMALL_HOLE / 2 / (_SIGHT_STRIDE * pixel_size(image))), 1, 32)) + 1
    reach = cv2.dilate(np.ascontiguousarray(image.depth[every]), np.ones((side, side), np.uint8))
    reach += _SIGHT_SLACK + 3 * image.table.noise
    if holes:
        reach[holes.blind[every]] = 0
    return FreeSpace(reach, _projection(image) / np.array([[_SIGHT_STRIDE], [_SIGHT_STRIDE], [1]], np.float32))


def _projection(image: Image) -> np.ndarray:
    return (image.view.intrinsics @ np.linalg.inv(image.T_grid_camera)[:3]).astype(np.float32)
