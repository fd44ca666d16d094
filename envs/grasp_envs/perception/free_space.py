"""The space that cameras saw to be free, and how high something could stand where they did not.

Things do not float. So the space above a surface that was seen is free, and on floor that was not seen a thing can
reach only as high as the first ray that passes over it. `shadow_heights` and `Surroundings.first_free_heights` work
that out for the height map's cells, and `Surroundings.blocks` for a hand that reaches beyond the map.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.height_map import MAX_HEIGHT, HeightMap
from grasp_envs.perception.images import SMALL_HOLE, Image

LID_HEIGHT = 0.03  # [m] A large hole is taken to hide something as tall as its surroundings, and at least this tall.

_SURROUNDINGS = 0.01  # [m] What lies this near to a hole sets the height of its lid.
_PIXEL_STRIDE = 2  # A `FreeSpace` keeps every second pixel, since it travels through the workers' pipes.
_SURFACE_SLACK = 0.008  # [m] A point this little behind a surface counts as free. The height map guards that space.
_FINE_STEP = 0.003  # [m] The step between the heights at which a shadow is tested, among the objects.
_COARSE_STEP = 0.008  # [m] The step between those heights above the tallest object.
_MAX_SHADOW_HEIGHT = 1.0  # [m] Shadows are followed no higher than this.
_FAR_CELL = 0.01  # [m] The side of a cell in the coarse map of what stands beyond the height map.
_FAR_REACH = 0.8  # [m] That map reaches this far beyond it, which is as far as a tilted hand and its wrist do.
_LEVELS_BENEATH = 12  # Under a hand that is beyond the map, a free ray is looked for at this many heights.
_CHUNK = 200_000  # How many points are projected at once, which bounds the memory that it takes.


class Seen(NamedTuple):
    """What a camera, or any of several, can say of each of N points."""

    in_view: np.ndarray
    free: np.ndarray
    in_hole: np.ndarray  # Whether it lies on a ray that gave no depth, in a hole that is large enough to be a thing.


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
        reach = self.reach.take(row * width + column, mode="clip")
        return Seen(in_view, in_view & (depth < reach), in_view & (reach == 0))


@dataclass(frozen=True, eq=False)
class Surroundings:
    """What the cameras say of the space that a height map leaves out. Points are in that map's frame."""

    free_space: tuple[FreeSpace, ...]
    clear_above: float | None
    """The height from which the user has declared space to be free, if it is out of view or outside the workspace."""
    tops: np.ndarray
    """A coarse, centred map of the highest points that lie beyond the height map's apron [m]."""

    @staticmethod
    def of(images: Sequence[Image], grid: HeightMap, clear_above: float | None) -> "Surroundings":
        """Keep the images' rays. `add` then fills `tops`."""
        columns, rows = 2 * np.ceil((grid.half_size + _FAR_REACH) / _FAR_CELL).astype(int)
        return Surroundings(tuple(map(free_space_of, images)), clear_above, np.zeros((rows, columns), np.float32))

    def add(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> None:
        cell, is_near = self._cells(x, y)
        np.maximum.at(self.tops.ravel(), cell[is_near], z[is_near])

    def look_at(self, points: np.ndarray) -> Seen:
        return Seen(*np.any([each.look_at(points) for each in self.free_space], axis=0))

    def first_free_heights(self, cells: np.ndarray, lowest: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
        """For unseen cells (N, 2), the first height from `lowest` up at which each is known to be free [m].

        It is `MAX_HEIGHT` where nothing says so. `is_inside` marks the cells in which things may be picked.
        """
        heights, open_cells = lowest.copy(), np.arange(len(cells))
        # Most cells are free at once, and many of the rest soon after.
        for first, last in ((0, 1), (1, 16), (16, round(_MAX_SHADOW_HEIGHT / _COARSE_STEP))):
            rises, unsettled = np.arange(first, last, dtype=np.float32) * np.float32(_COARSE_STEP), [open_cells[:0]]
            for some in np.array_split(open_cells, len(open_cells) * len(rises) // _CHUNK + 1):
                levels = lowest[some, None] + rises
                is_free = self._is_free(cells[some], levels, is_inside[some])
                found = np.take_along_axis(levels, is_free.argmax(axis=1)[:, None], axis=1)[:, 0]
                heights[some] = np.where(is_free.any(axis=1), found, MAX_HEIGHT)
                unsettled.append(some[~is_free.any(axis=1)])
            open_cells = np.concatenate(unsettled)
        return heights

    def blocks(self, points: np.ndarray) -> np.ndarray:
        """Those of some points beyond the height map that are where something stands, or could stand unseen."""
        points = points[np.argsort(points[:, 2])]
        cell, is_near = self._cells(points[:, 0], points[:, 1])
        cell, lowest = np.unique(cell, return_index=True)
        points, is_near = points[lowest], is_near[lowest]
        tops = cv2.dilate(self.tops, np.ones((3, 3), np.uint8)).take(cell, mode="clip")
        levels = points[:, 2:] * np.linspace(0, 1, _LEVELS_BENEATH, dtype=np.float32)
        is_free = self._is_free(points[:, :2], levels, np.zeros(len(points), bool)).any(axis=1)
        return np.asarray(points[~is_free | (is_near & (points[:, 2] < tops))])

    def _is_free(self, cells: np.ndarray, levels: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
        """For cells (N, 2) and heights (N, L) over them."""
        points = np.column_stack([cells.repeat(levels.shape[1], axis=0), levels.ravel()])
        in_view, is_free, _ = (each.reshape(levels.shape) for each in self.look_at(points))
        if self.clear_above is not None:
            is_free |= (levels >= self.clear_above) & ~(in_view & is_inside[:, None])
        return np.asarray(is_free)

    def _cells(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flat index in `tops` of each place, and whether it is on that map at all."""
        rows, columns = self.tops.shape
        column, row = (
            np.floor(each / _FAR_CELL).astype(np.int64) + side // 2 for each, side in ((x, columns), (y, rows))
        )
        return row * columns + column, (column >= 0) & (column < columns) & (row >= 0) & (row < rows)


def free_space_of(image: Image) -> FreeSpace:
    """What a levelled image shows to be free. Like holes, shadows narrower than `SMALL_HOLE` are taken to be empty."""
    kept = np.s_[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
    side = 2 * int(np.clip(np.ceil(SMALL_HOLE / 2 / (_PIXEL_STRIDE * image.pixel_size)), 1, 32)) + 1
    reach = cv2.dilate(np.ascontiguousarray(image.depth[kept]), np.ones((side, side), np.uint8))
    reach += _SURFACE_SLACK + 3 * image.support_plane.noise
    is_blind = np.ascontiguousarray((image.blind_holes | image.invisible_things)[kept])
    reach[cv2.dilate(is_blind.view(np.uint8), np.ones((3, 3), np.uint8)) > 0] = 0  # Its outline lies between pixels.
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
