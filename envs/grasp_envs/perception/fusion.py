"""The steps from surveyed images to a `Capture`, for simulated and real cameras alike."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box, bottom, is_within
from grasp_envs.perception.free_space import LID_HEIGHT, covered_depth, find_holes, free_space_of, shadow_heights
from grasp_envs.perception.hanging import find_hanging
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, MAX_HEIGHT, HeightMap, Kind
from grasp_envs.perception.images import SMALL_HOLE, Image, nearest_known, wider_than

# Telling sensor noise from small objects.

_LEAST_CELLS = 6
_DOUBTFUL_VOLUME = 1.6e-6
"""Less than this may be noise [m³]. It is taken to be so while something this many times as large is in view:"""
_FAR_LARGER = 5
_CRISP_CELLS, _CRISP_HEIGHT, _CRISP_SHARE = 12, 0.008, 0.7
"""Unless it is this wide and tall [m], and this share of it is nearly as high as its top, which noise seldom is."""
_NEARLY = 0.8


def find_specks(height: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """A mask over the cells. `height` is in metres."""
    is_target = kind == Kind.TARGET
    count, labels = cv2.connectedComponents(is_target.view(np.uint8))
    members, heights = labels[is_target], height[is_target]
    cells, volumes = np.bincount(members, minlength=count), np.bincount(members, heights, count) * CELL**2
    is_speck = cells < _LEAST_CELLS
    for label in np.flatnonzero(~is_speck & (volumes < min(_DOUBTFUL_VOLUME, volumes.max() / _FAR_LARGER))):
        is_speck[label] = not _is_crisp(heights[members == label])
    return np.asarray(is_target & is_speck[labels])


def _is_crisp(heights: np.ndarray) -> bool:
    top = heights.max()
    return len(heights) >= _CRISP_CELLS and top >= _CRISP_HEIGHT and np.mean(heights > _NEARLY * top) >= _CRISP_SHARE


# Each cell's highest point, and what kind of thing it belongs to.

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
    T_world_grid: np.ndarray
    sides: np.ndarray
    clear_above: float | None


def highest_points(
    images: Sequence[Image], grid: HeightMap, declared: Declared, apron: float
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
    image: Image, grid: HeightMap, declared: Declared, apron: float, seen: np.ndarray, tops: np.ndarray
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


# The steps from surveyed images to a `Capture`, for simulated and real cameras alike.


def fuse(images: Sequence[Image], declared: Declared, apron: float) -> Capture:
    columns, rows = np.round(declared.sides / CELL).astype(int)
    grid = HeightMap(
        declared.T_world_grid[:3, 3], np.zeros((3, rows, columns), np.int16), declared.T_world_grid[:3, :3]
    )
    cells = grid.position(*np.indices((rows, columns))).astype(np.float32)
    holes = [find_holes(image) for image in images]

    height, kind = highest_points(images, grid, declared, apron)
    unseen, shadow = kind == Kind.UNKNOWN, np.zeros_like(height)
    if unseen.any():
        depths = [covered_depth(*pair) for pair in zip(images, holes, strict=True)]
        shadow[unseen] = shadow_heights(images, depths, cells[unseen], max(float(height[1:-1, 1:-1].max()), LID_HEIGHT))
        _fill_small_gaps(height, kind, shadow)
    kind[find_specks(height, kind)] = Kind.UNKNOWN  # Not offered for grasping, but still in the way.

    floor = np.max([cells @ image.table.plane[:2] + image.table.plane[2] for image in images], axis=0)
    surface, ceiling = (np.ceil(np.maximum(z, floor).clip(0) / HEIGHT_UNIT - 0.2) for z in (height, shadow))
    grid.maps[:] = surface, np.maximum(ceiling - surface, 0), kind
    return Capture(
        grid,
        declared.fixtures,
        free_space=tuple(free_space_of(*pair) for pair in zip(images, holes, strict=True)),
        clear_above=declared.clear_above,
        has_invisible_target=any(each.invisible_targets.any() for each in holes if each),
    )


def fuse_for_digging(images: Sequence[Image], declared: Declared, apron: float) -> Capture:
    """The target masks mark what is `wanted`, and all that is not marked as an obstacle may be moved."""
    unmasked = []
    for image in images:
        view = copy.copy(image.view)
        view.target_mask = None
        unmasked.append(replace(image, view=view))
    marked, capture = fuse(images, declared, apron), fuse(unmasked, declared, apron)
    wanted = (marked.top.kind == Kind.TARGET) & (capture.top.kind == Kind.TARGET)
    return replace(capture, wanted=wanted, has_invisible_target=marked.has_invisible_target)


def _fill_small_gaps(height: np.ndarray, kind: np.ndarray, shadow: np.ndarray) -> None:
    """Unseen cells in narrow strips become like their nearest seen one, but no higher than their shadow."""
    unseen = kind == Kind.UNKNOWN
    small = unseen & ~wider_than(unseen, round(SMALL_HOLE / CELL)) & ~unseen.all()
    if small.any():
        nearest = nearest_known(unseen)[small]
        height[small] = np.minimum(height.flat[nearest], shadow[small])
        kind[small] = np.where(height[small] > 0, kind.flat[nearest], Kind.FREE)
        shadow[small] = 0
