"""Depth views into one `Observation`."""

from collections.abc import Sequence

import cv2
import numpy as np

from grasp_envs.sensing.images import SMALL_HOLE, Image, nearest_known, wider_than
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Kind, Observation
from grasp_envs.sensing.survey import Survey, survey
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace

APRON = 0.13
"""How far beyond the workspace things are noted, since a gripper's body can reach out there [m]."""
_HOLE_HEIGHT = 0.03
"""A large hole in an image is taken to hide something as tall as what surrounds it, and at least this tall [m]."""
_SIGHT_STEP = 0.003
_MAX_HEIGHT = 2.0
_MAX_TARGET_HEIGHT = 0.3
_MIN_TARGET_CELLS = 6


def fuse(views: Sequence[DepthView], workspace: Workspace | None, apron: float = APRON) -> Observation:
    return height_map(survey(views, workspace), apron)


def height_map(surveyed: Survey, apron: float = APRON) -> Observation:
    images, T_world_grid = surveyed.images, surveyed.T_world_grid
    columns, rows = np.round(surveyed.workspace.sides / CELL).astype(int)
    observation = Observation(T_world_grid[:3, 3], np.zeros((3, rows, columns), np.int16), T_world_grid[:3, :3])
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
        small = unseen & ~wider_than(unseen, round(SMALL_HOLE / CELL)) & ~unseen.all()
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


def _highest_points(images: Sequence[Image], grid: Observation, apron: float) -> tuple[np.ndarray, np.ndarray]:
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


def _sight_line(image: Image, cells: np.ndarray, top: float) -> np.ndarray:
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
