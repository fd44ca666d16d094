"""Depth views into one `Observation`."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from grasp_envs.geometry.raycast import pixel_rays
from grasp_envs.geometry.transforms import pose
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Kind, Observation
from grasp_envs.sensing.table import Table, fit_table, sample_points
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace

APRON = 0.13
"""How far beyond the workspace things are noted, since a gripper's body can reach out there [m]."""
_SMALL_HOLE = 0.008
_HOLE_HEIGHT = 0.03
"""A large hole in an image is taken to hide something as tall as what surrounds it, and at least this tall [m]."""
_SIGHT_STEP = 0.003
_MAX_HEIGHT = 2.0
_MAX_TARGET_HEIGHT = 0.3
_MIN_TARGET_CELLS = 6
_SMALL_OFFSET, _SMALL_TILT = 0.01, 2.0


@dataclass(frozen=True, eq=False)
class _Image:
    view: DepthView
    depth: np.ndarray
    """Denoised, with every hole filled from its nearest pixel."""
    large_holes: np.ndarray | None
    T_grid_camera: np.ndarray
    table: Table

    def along(self, axis: int) -> np.ndarray:
        """The change in one grid coordinate per metre of depth, for each pixel."""
        x, y = pixel_rays(self.view.intrinsics, self.depth.shape)
        row = self.T_grid_camera[axis].astype(np.float32)
        return row[0] * x + (row[1] * y + row[2])

    def coordinate(self, axis: int) -> np.ndarray:
        return self.along(axis) * self.depth + np.float32(self.T_grid_camera[axis, 3])


def fuse(views: Sequence[DepthView], workspace: Workspace, apron: float = APRON) -> Observation:
    images, table_height = _level(views, workspace)
    columns, rows = np.round(workspace.sides / CELL).astype(int)
    observation = Observation(np.add(workspace.center, [0, 0, table_height]), np.zeros((3, rows, columns), np.int16))
    cells = observation.position(*np.indices((rows, columns))).astype(np.float32)
    floor = np.max([cells @ image.table.plane[:2] + image.table.plane[2] for image in images], axis=0)

    height, kind = _highest_points(images, observation, apron)
    unseen = kind == Kind.UNKNOWN
    sight = np.zeros_like(height)
    if unseen.any():
        top = max(float(height[1:-1, 1:-1].max()), _HOLE_HEIGHT)
        limits = np.full(unseen.sum(), top, np.float32)
        for image in images:
            open_cells = limits > 0
            limits[open_cells] = np.minimum(limits[open_cells], _sight_line(image, cells[unseen][open_cells], top))
        sight[unseen] = limits
        small = unseen & ~_wider_than(unseen, round(_SMALL_HOLE / CELL)) & ~unseen.all()
        if small.any():
            nearest = nearest_known(unseen)[small]
            height[small] = np.minimum(height.flat[nearest], sight[small])
            kind[small] = np.where(height[small] > 0, kind.flat[nearest], Kind.FREE)
            sight[small] = 0

    # A speck is more likely noise than an object. It is not offered for grasping, but stays in the way.
    _, parts, stats, _ = cv2.connectedComponentsWithStats((kind == Kind.TARGET).view(np.uint8))
    kind[(parts > 0) & (stats[parts, cv2.CC_STAT_AREA] < _MIN_TARGET_CELLS)] = Kind.UNKNOWN
    surface, ceiling = (np.ceil(np.maximum(z, floor).clip(0) / HEIGHT_UNIT - 0.2) for z in (height, sight))
    observation.maps[:] = surface, np.maximum(ceiling - surface, 0), kind
    return observation


def _level(views: Sequence[DepthView], workspace: Workspace) -> tuple[list[_Image], float]:
    """Clean each image, and take out small calibration errors by bringing the views' tables into one plane.

    That plane is never below the stated table, so neither a wrong statement nor a wrong camera drives the fingers
    into it. Also returns its height above the stated table.
    """
    cleaned = [_clean(view) for view in views]
    tables = [
        fit_table(sample_points(depth * (view.depth > 0), view.intrinsics), view.T_world_camera, workspace)
        or Table(np.zeros(3), 0.0)
        for view, (depth, _) in zip(views, cleaned, strict=True)
    ]
    common = np.mean([table.plane for table in tables], axis=0)
    if common[2] < 0 and Table(common, 0.0).tilt < _SMALL_TILT:
        common = np.zeros(3)
    table_height = max(float(common[2]), 0.0)
    images = []
    for view, (depth, holes), table in zip(views, cleaned, tables, strict=True):
        shift = Table(common - table.plane, 0.0)
        is_small = abs(shift.height) < _SMALL_OFFSET and shift.tilt < _SMALL_TILT
        correction = (shift.plane if is_small else np.zeros(3)) - [0, 0, table_height]
        shear = np.eye(4)
        shear[2, [0, 1, 3]] = correction
        T_grid_camera = shear @ pose(translation=-np.array(workspace.center)) @ view.T_world_camera
        images.append(_Image(view, depth, holes, T_grid_camera, Table(table.plane + correction, table.noise)))
    return images, table_height


def _clean(view: DepthView) -> tuple[np.ndarray, np.ndarray | None]:
    depth, missing, large = view.depth, view.depth == 0, None
    if missing.any():
        depth = depth.ravel()[nearest_known(missing)]
        pixel = float(np.median(depth[::8, ::8])) / view.intrinsics[0, 0]
        large = _wider_than(missing, int(np.clip(_SMALL_HOLE / pixel, 2, 64)))
    smooth = cv2.medianBlur(depth, 3)
    # What the median would move far is a corner or a thin thing, not noise.
    return np.where(np.abs(smooth - depth) < 0.008, smooth, depth), large


def _wider_than(mask: np.ndarray, width: int) -> np.ndarray:
    """The parts of `mask` that a square of more than `width` pixels fits into."""
    side = width + 1 + width % 2
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)).view(bool)


def nearest_known(unknown: np.ndarray) -> np.ndarray:
    """For each pixel, the flat index of the nearest that is known."""
    labels = cv2.distanceTransformWithLabels(unknown.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
    return np.flatnonzero(~unknown)[labels - 1]


def _highest_points(images: Sequence[_Image], grid: Observation, apron: float) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's highest point off the table [m], and its kind."""
    rows, columns = grid.height.shape
    seen = np.zeros(rows * columns, bool)
    highest, target, obstacle = np.zeros((3, rows * columns), np.float32)
    half_x, half_y = grid.half_size.astype(np.float32)
    for image in images:
        x, y, z = (image.coordinate(axis) for axis in range(3))
        a, b, c = image.table.plane.astype(np.float32)
        known = image.view.depth > 0
        raised = z - (a * x + b * y + c) > np.clip(4.5 * image.table.noise, 0.003, 0.012)
        beyond = np.maximum(np.abs(x) - half_x, np.abs(y) - half_y)
        used = known & ((beyond < 0) | (raised & (beyond < apron)))
        column = ((x[used] + half_x) / np.float32(CELL)).astype(np.int32).clip(0, columns - 1)
        cell = ((y[used] + half_y) / np.float32(CELL)).astype(np.int32).clip(0, rows - 1) * columns + column
        seen[cell] = True
        cell, raised = cell[raised[used]], raised & used
        heights = z[raised].clip(0, _MAX_HEIGHT)
        np.maximum.at(highest, cell, heights)
        for mask, tops in ((image.view.target_mask, target), (image.view.obstacle_mask, obstacle)):
            if mask is not None:
                np.maximum.at(tops, cell[mask[raised]], heights[mask[raised]])

    is_obstacle = (obstacle > 0) & (obstacle > highest - 0.003)
    if highest.max() > _MAX_TARGET_HEIGHT:  # With its lower stretches, which may only be where the view ends.
        tall = cv2.connectedComponents((highest > _MAX_TARGET_HEIGHT / 2).view(np.uint8).reshape(rows, columns))[
            1
        ].ravel()
        is_obstacle |= np.isin(tall, tall[highest > _MAX_TARGET_HEIGHT])
    if any(image.view.target_mask is not None for image in images):
        is_obstacle |= (target == 0) | (target < highest - 0.005)
    kind = np.select([~seen, highest == 0, is_obstacle], [Kind.UNKNOWN, Kind.FREE, Kind.OBSTACLE], Kind.TARGET)
    return highest.reshape(rows, columns), kind.reshape(rows, columns)


def _sight_line(image: _Image, cells: np.ndarray, top: float) -> np.ndarray:
    """For cells (N, 2), the height above which this view shows them to be free; `top` for those out of its view."""
    depth = image.depth
    if image.large_holes is not None and image.large_holes.any():
        pixel = float(np.median(depth[::8, ::8])) / image.view.intrinsics[0, 0]
        around = np.ones((2 * int(np.clip(0.01 / pixel, 1, 64)) + 1,) * 2, np.uint8)
        known_heights = np.where(image.view.depth > 0, image.coordinate(2), np.float32(0))
        lid = np.maximum(cv2.dilate(known_heights, around), _HOLE_HEIGHT)[image.large_holes]
        lid_depth = (lid - image.T_grid_camera[2, 3]) / np.minimum(image.along(2)[image.large_holes], -1e-3)
        depth = depth.copy()
        depth[image.large_holes] = lid_depth
    projection = (image.view.intrinsics @ np.linalg.inv(image.T_grid_camera)[:3]).astype(np.float32)
    levels = np.arange(0, top + _SIGHT_STEP, _SIGHT_STEP, dtype=np.float32)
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
        limits[start : start + chunk] = np.where(in_view[:, 0], (hidden * (levels + _SIGHT_STEP)).max(axis=1), top)
    return limits
