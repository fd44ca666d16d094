"""A depth view, cleaned and placed in the frame of a grid on the table."""

import copy
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from grasp_envs.geometry.raycast import pixel_rays
from grasp_envs.geometry.transforms import apply
from grasp_envs.io.views import DepthView
from grasp_envs.perception.table import Table

SMALL_HOLE = 0.008
"""Holes up to this wide are filled from their surroundings [m]."""
SAMPLES = 3000
"""Enough points to fit a plane."""
_CORNER = 0.008
"""What a median filter would move further than this is a corner or a thin thing, not noise [m]."""


@dataclass(frozen=True, eq=False)
class Image:
    view: DepthView
    """For its intrinsics, its masks and its known pixels. Its pose is as given, without corrections."""
    depth: np.ndarray
    """Denoised, with every hole filled from its nearest pixel."""
    large_holes: np.ndarray | None
    T_grid_camera: np.ndarray
    table: Table

    @staticmethod
    def of(view: DepthView) -> "Image":
        """With the view's world as the grid, and a table at z = 0."""
        depth, missing, large = view.depth, view.depth == 0, None
        if missing.any():
            depth = depth.ravel()[nearest_known(missing)]
            pixel = float(np.median(depth[::8, ::8])) / view.intrinsics[0, 0]
            large = wider_than(missing, int(np.clip(SMALL_HOLE / pixel, 2, 64)))
        smooth = cv2.medianBlur(depth, 3)
        depth = np.where(np.abs(smooth - depth) < _CORNER, smooth, depth)
        return Image(view, depth, large, view.T_world_camera, Table(np.zeros(3)))

    @property
    def eye(self) -> np.ndarray:
        """Where the camera is."""
        return self.T_grid_camera[:3, 3]

    def moved(self, T_new_grid: np.ndarray) -> "Image":
        """The same image in another frame. Its table is left as it is."""
        return replace(self, T_grid_camera=T_new_grid @ self.T_grid_camera)

    def rescaled(self, factor: float) -> "Image":
        view = copy.copy(self.view)
        view.depth, view.depth_scale = view.depth * np.float32(factor), view.depth_scale * factor
        return replace(self, view=view, depth=self.depth * np.float32(factor))

    def along(self, axis: int) -> np.ndarray:
        """The change in one grid coordinate per metre of depth, for each pixel."""
        x, y = pixel_rays(self.view.intrinsics, self.depth.shape)
        row = self.T_grid_camera[axis].astype(np.float32)
        return row[0] * x + (row[1] * y + row[2])

    def coordinate(self, axis: int) -> np.ndarray:
        return self.along(axis) * self.depth + np.float32(self.T_grid_camera[axis, 3])

    def stride(self, count: int) -> int:
        """The step between pixels that leaves at least `count` of them."""
        return max(int(math.sqrt(self.depth.size / count)), 1)

    def points_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(..., 3) in the grid's frame."""
        x, y = pixel_rays(self.view.intrinsics, self.depth.shape)
        z = self.depth[rows, columns]
        return apply(self.T_grid_camera, np.stack([x[0, columns] * z, y[rows, 0] * z, z], axis=-1).astype(float))

    def lattice(self, count: int = SAMPLES) -> tuple[np.ndarray, np.ndarray]:
        """About `count` evenly spread points, (rows, columns, 3), and which of them were really seen."""
        step, (height, width) = self.stride(count), self.depth.shape
        return self.points_at(*np.ogrid[:height:step, :width:step]), self.view.depth[::step, ::step] > 0

    def points(self, count: int = SAMPLES) -> np.ndarray:
        """(N, 3): the points of `lattice` that were seen."""
        points, known = self.lattice(count)
        return points[known]

    def surface(self, count: int = SAMPLES) -> tuple[np.ndarray, np.ndarray]:
        """`points`, and their unit normals, which face the camera."""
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


def wider_than(mask: np.ndarray, width: int) -> np.ndarray:
    """The parts of `mask` that a square of more than `width` pixels fits into."""
    side = width + 1 + width % 2
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)).view(bool)


def nearest_known(unknown: np.ndarray) -> np.ndarray:
    """For each pixel, the flat index of the nearest that is known."""
    labels = cv2.distanceTransformWithLabels(unknown.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
    return np.flatnonzero(~unknown)[labels - 1]
