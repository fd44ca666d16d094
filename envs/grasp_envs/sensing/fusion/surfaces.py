"""Each cell's highest point, and what kind of thing it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from grasp_envs.sensing.fixtures import bottom, is_within
from grasp_envs.sensing.fusion.hanging import find_hanging
from grasp_envs.sensing.images import Image
from grasp_envs.sensing.observation import CELL, MAX_HEIGHT, Kind, Observation
from grasp_envs.sensing.workspace import Box

_RAISED_SIGMAS, _RAISED_LIMITS = 4.5, (0.003, 0.012)
"""A point is off the table if it is this many of the table's standard deviations above it, within these limits [m]."""
_MAX_TARGET_HEIGHT = 0.3
_ON_FIXTURE = np.array([0.008, 0.008, 0.004])
"""Points this near to a fixture are taken to be on it, since no calibration is exact [m]."""
_OFF_THE_TABLE = 0.03
"""A fixture that begins this high has room beneath it, which its points must not fill [m]."""
_OBSTACLE_SLACK, _TARGET_SLACK = 0.003, 0.005
"""A masked point this little below a cell's highest still decides its kind [m]."""


@dataclass(frozen=True)
class Declared:
    """In the grid's frame."""

    fixtures: tuple[Box, ...]
    inside: Box | None


def highest_points(
    images: Sequence[Image], grid: Observation, declared: Declared, apron: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's highest point off the table [m], and its kind."""
    seen = np.zeros(grid.height.size, bool)
    tops = np.zeros((3, grid.height.size), np.float32)
    for image in images:
        _add_points(image, grid, declared, apron, seen, tops)
    highest, target, obstacle = tops.reshape(3, *grid.height.shape)

    is_obstacle = ((obstacle > 0) & (obstacle > highest - _OBSTACLE_SLACK)) | _too_tall(highest)
    if any(image.view.target_mask is not None for image in images):
        is_obstacle |= (target == 0) | (target < highest - _TARGET_SLACK)
    if declared.fixtures or declared.inside:
        rows, columns = np.nonzero(highest)
        points = np.column_stack([grid.position(rows, columns), highest[rows, columns]])
        is_obstacle[rows, columns] |= _is_ruled_out(points, declared)
    return highest, np.select(
        [~seen.reshape(highest.shape), highest == 0, is_obstacle], [Kind.UNKNOWN, Kind.FREE, Kind.OBSTACLE], Kind.TARGET
    )


def _add_points(
    image: Image, grid: Observation, declared: Declared, apron: float, seen: np.ndarray, tops: np.ndarray
) -> None:
    """Mark the cells that are `seen`, and raise `tops`: of all points, of those on targets, and on obstacles."""
    rows, columns = grid.height.shape
    half_x, half_y = grid.half_size.astype(np.float32)
    x, y, z = (image.coordinate(axis) for axis in range(3))
    a, b, c = image.table.plane.astype(np.float32)
    raised = z - (a * x + b * y + c) > np.clip(_RAISED_SIGMAS * image.table.noise, *_RAISED_LIMITS)
    beyond = np.maximum(np.abs(x) - half_x, np.abs(y) - half_y)
    used = (image.view.depth > 0) & ((beyond < 0) | (raised & (beyond < apron)))
    obstacle_mask = image.view.obstacle_mask
    if hanging := find_hanging(image, z):
        used &= ~hanging.robot
        obstacle_mask = hanging.things if obstacle_mask is None else obstacle_mask | hanging.things
    for box in declared.fixtures:
        if bottom(box) > _OFF_THE_TABLE:
            used[raised] &= ~is_within(box, np.column_stack([x[raised], y[raised], z[raised]]), _ON_FIXTURE)

    column = ((x[used] + half_x) / np.float32(CELL)).astype(np.int32).clip(0, columns - 1)
    cell = ((y[used] + half_y) / np.float32(CELL)).astype(np.int32).clip(0, rows - 1) * columns + column
    seen[cell] = True
    cell, raised = cell[raised[used]], raised & used
    heights = z[raised].clip(0, MAX_HEIGHT)
    np.maximum.at(tops[0], cell, heights)
    for mask, own_tops in ((image.view.target_mask, tops[1]), (obstacle_mask, tops[2])):
        if mask is not None:
            np.maximum.at(own_tops, cell[mask[raised]], heights[mask[raised]])


def _too_tall(highest: np.ndarray) -> np.ndarray:
    """With their lower stretches, which may only be where the view ends."""
    if highest.max() <= _MAX_TARGET_HEIGHT:
        return np.zeros(highest.shape, bool)
    _, labels = cv2.connectedComponents((highest > _MAX_TARGET_HEIGHT / 2).view(np.uint8))
    return np.isin(labels, labels[highest > _MAX_TARGET_HEIGHT])


def _is_ruled_out(points: np.ndarray, declared: Declared) -> np.ndarray:
    """On a fixture, or outside the bin."""
    ruled_out = [is_within(box, points, _ON_FIXTURE) for box in declared.fixtures]
    if declared.inside:
        ruled_out.append(~is_within(declared.inside, points, np.array([0, 0, np.inf])))
    return np.any(ruled_out, axis=0)
