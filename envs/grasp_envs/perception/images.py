"""`Image`, the one type that carries a depth view from cleaning to fusion. Start at `Image.of`."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from grasp_envs.geometry.raycast import pixel_rays
from grasp_envs.geometry.transforms import apply
from grasp_envs.io.views import DepthView
from grasp_envs.perception.table import Table

SMALL_HOLE = 0.008  # [m] A hole up to this wide is a dropout, and is taken to be like its surroundings.
BLIND_AREA = 8e-4  # [m²] A hole that covers this much may be a clear, black or shiny thing.

_INVISIBLE_SHARE = 0.5  # A masked thing is invisible if more than this share of it has no depth.
_MAX_SMOOTHING = 0.008  # [m] What the median filter would move further is a corner or a thin thing, and not noise.
_STRAY_GAP = 0.015  # [m] A pixel is on its own if its neighbours' depths differ from it by more than this.
_STRAY_REACH = 4  # [pixels] Its neighbours are those this near to it.
_MOST_STRAYS = 4  # A speck of up to this many pixels in mid-air is a fault of the sensor. A wire has more in a row.
_MOST_STRAY_SHARE = 0.05  # An image with a larger share of them is sparse, or all noise, and is left as it is.
_SAMPLES = 3000  # This many points are enough to fit a plane.


@dataclass(frozen=True, eq=False)
class Image:
    """A cleaned depth image, the pose of its camera, and the table that it shows.

    The pose, the table and all points are in one frame, called the grid's. That is the view's world at first. Each
    step returns a copy in the frame that it needs, and the last is the frame of the height map.
    """

    view: DepthView
    """The view holds the intrinsics, the masks and the raw depth. Its own pose is never corrected."""
    depth: np.ndarray
    """The denoised depth, with every hole filled from its nearest known pixel [m]."""
    large_holes: np.ndarray
    """A mask of the holes that are wider than `SMALL_HOLE`."""
    T_grid_camera: np.ndarray
    table: Table | None = None
    """The table, or the bin's floor, once it has been fitted. It stays None if the image shows none."""
    is_floor_hidden: bool = False
    """Whether things cover the workspace's floor. Any `table` is then the one around the workspace."""
    fallback_noise: float = 0.0
    """The standard deviation of the depth, for an image that has no `table` to measure it on [m]."""
    turn: float = 0.0
    """How far the pose was turned to level the table [°]."""

    @staticmethod
    def of(view: DepthView) -> "Image":
        """Clean a view: drop its stray pixels, fill its holes, note the large ones, and smooth its noise."""
        view = _without_strays(view)
        depth, missing = view.depth, view.depth == 0
        large_holes = np.zeros(depth.shape, bool)
        if missing.any():
            depth = depth.ravel()[nearest_known(missing)]
            width = SMALL_HOLE / _pixel_size(depth, view.intrinsics)
            large_holes = wider_than(missing, int(np.clip(width, 2, 64)))
        smooth = cv2.medianBlur(depth, 3)
        depth = np.where(np.abs(smooth - depth) < _MAX_SMOOTHING, smooth, depth)
        return Image(view, depth, large_holes, view.T_world_camera)

    def moved(self, T_new_old: np.ndarray) -> "Image":
        """The same image, with its table, in another frame."""
        return replace(
            self, T_grid_camera=T_new_old @ self.T_grid_camera, table=self.table and self.table.moved(T_new_old)
        )

    @property
    def eye(self) -> np.ndarray:
        """The position of the camera."""
        return self.T_grid_camera[:3, 3]

    @property
    def support_plane(self) -> Table:
        """The table that was fitted, or else the stated one at z = 0."""
        return self.table or Table(np.zeros(3), self.fallback_noise)

    @cached_property
    def pixel_size(self) -> float:
        """The width of a pixel at the median depth [m]."""
        return _pixel_size(self.depth, self.view.intrinsics)

    # From pixels to points, and back.

    def ray_component(self, axis: int) -> np.ndarray:
        """For each pixel, the change in x, y or z per metre of depth."""
        x, y = pixel_rays(self.view.intrinsics, self.depth.shape)
        row = self.T_grid_camera[axis].astype(np.float32)
        return row[0] * x + (row[1] * y + row[2])

    def coordinate(self, axis: int) -> np.ndarray:
        """The x, y or z of each pixel's point."""
        return self.ray_component(axis) * self.depth + np.float32(self.T_grid_camera[axis, 3])

    def stride(self, count: int) -> int:
        """The step between pixels that leaves at least `count` of them."""
        return max(int(math.sqrt(self.depth.size / count)), 1)

    def points_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The points (..., 3) of these pixels."""
        x, y = pixel_rays(self.view.intrinsics, self.depth.shape)
        z = self.depth[rows, columns]
        return apply(self.T_grid_camera, np.stack([x[0, columns] * z, y[rows, 0] * z, z], axis=-1).astype(float))

    def lattice(self, count: int = _SAMPLES) -> tuple[np.ndarray, np.ndarray]:
        """About `count` evenly spread points, (rows, columns, 3), and a mask of those that were really seen."""
        step = self.stride(count)
        height, width = self.depth.shape
        return self.points_at(*np.ogrid[:height:step, :width:step]), self.view.depth[::step, ::step] > 0

    def points(self, count: int = _SAMPLES) -> np.ndarray:
        """The points (N, 3) of the `lattice` that were seen."""
        points, known = self.lattice(count)
        return points[known]

    def points_and_normals(self, count: int = _SAMPLES) -> tuple[np.ndarray, np.ndarray]:
        """The `points`, and their unit normals, which face the camera."""
        points, known = self.lattice(count)
        if min(known.shape) < 2:
            return np.empty((0, 3)), np.empty((0, 3))
        normals = np.cross(*np.gradient(points, axis=(0, 1)))[known]
        return points[known], normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For points (..., 3), their depth, and the flat index of their pixel or -1 if they are out of view."""
        x, y, z = np.moveaxis(apply(np.linalg.inv(self.T_grid_camera), points) @ self.view.intrinsics.T, -1, 0)
        column, row = (np.rint(each / np.maximum(z, 1e-6)) for each in (x, y))
        height, width = self.depth.shape
        in_view = (z > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        return z, np.where(in_view, row * width + column, -1).astype(int)

    # Holes that may hide something.

    @cached_property
    def blind_holes(self) -> np.ndarray:
        """A mask of the holes that are so large that nothing along their rays counts as seen."""
        if not self.large_holes.any():
            return self.large_holes
        _, labels, stats, _ = cv2.connectedComponentsWithStats(self.large_holes.view(np.uint8))
        is_blind = stats[:, cv2.CC_STAT_AREA] * self.pixel_size**2 > BLIND_AREA
        is_blind[0] = False  # Label 0 is all that is not a hole.
        if not is_blind.any():
            return np.zeros(labels.shape, bool)
        # A hole's sharp corners are narrow, but are as much a part of it as the rest.
        side = 2 * int(np.clip(SMALL_HOLE / self.pixel_size, 1, 64)) + 1
        is_near = cv2.dilate(is_blind[labels].view(np.uint8), np.ones((side, side), np.uint8)).view(bool)
        return np.asarray(is_near & (self.view.depth == 0))

    @cached_property
    def invisible_targets(self) -> np.ndarray:
        """A mask of the pixels where the target mask marks a thing that gave no depth."""
        return self._invisible(self.view.target_mask)

    @cached_property
    def invisible_things(self) -> np.ndarray:
        """A mask of the pixels where either mask marks a thing that gave no depth. It may be anywhere on their rays."""
        return self.invisible_targets | self._invisible(self.view.obstacle_mask)

    def _invisible(self, mask: np.ndarray | None) -> np.ndarray:
        if mask is None:
            return np.zeros(self.depth.shape, bool)
        missing = mask & (self.view.depth == 0)
        if not missing.any():
            return missing
        count, labels = cv2.connectedComponents(mask.view(np.uint8))
        sizes = np.maximum(np.bincount(labels[mask], minlength=count), 1)
        is_invisible = np.bincount(labels[missing], minlength=count) / sizes > _INVISIBLE_SHARE
        return missing & (self.blind_holes | is_invisible[labels])


def wider_than(mask: np.ndarray, width: int) -> np.ndarray:
    """The parts of `mask` that a square of more than `width` pixels fits into."""
    side = width + 1 + width % 2
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)).view(bool)


def nearest_known(unknown: np.ndarray) -> np.ndarray:
    """For each pixel, the flat index of the nearest pixel that is known."""
    labels = cv2.distanceTransformWithLabels(unknown.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
    return np.flatnonzero(~unknown)[labels - 1]


def _without_strays(view: DepthView) -> DepthView:
    """A copy of the view without the lone pixels that sensors leave in mid-air, or the view itself if it has none."""
    far = np.where(view.depth > 0, view.depth, np.float32(np.finfo(np.float32).max))
    padded = np.pad(far, _STRAY_REACH, constant_values=np.finfo(np.float32).max)
    usual = cv2.medianBlur(padded, 3)[_STRAY_REACH:-_STRAY_REACH, _STRAY_REACH:-_STRAY_REACH]
    rows, columns = np.nonzero(usual - far > _STRAY_GAP)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * _STRAY_REACH + 1,) * 2)
    is_stray = np.zeros(len(rows), bool)
    for start in range(0, len(rows), _SAMPLES):  # In parts, which bounds the memory that it takes.
        some = rows[start : start + _SAMPLES], columns[start : start + _SAMPLES]
        alike = np.abs(windows[some] - far[some][:, None, None]) < _STRAY_GAP
        is_stray[start : start + _SAMPLES] = alike.sum(axis=(1, 2)) <= _MOST_STRAYS
    if not is_stray.any() or is_stray.sum() > _MOST_STRAY_SHARE * np.count_nonzero(view.depth):
        return view
    cleaned = copy.copy(view)  # The caller's view must stay as it is.
    cleaned.depth = view.depth.copy()
    cleaned.depth[rows[is_stray], columns[is_stray]] = 0
    return cleaned


def _pixel_size(depth: np.ndarray, intrinsics: np.ndarray) -> float:
    return float(np.median(depth[::8, ::8])) / intrinsics[0, 0]
