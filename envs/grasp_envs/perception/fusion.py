"""Fusing levelled images into one `Capture`, for simulated and real cameras alike. Start at `fuse`.

Images and boxes are in the frame of the height map's grid, which has z = 0 on the table.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box, is_within
from grasp_envs.perception.free_space import LID_HEIGHT, free_space_of, shadow_heights
from grasp_envs.perception.hanging import find_hanging
from grasp_envs.perception.height_map import CELL, MAX_HEIGHT, HeightMap, Kind, to_height_units
from grasp_envs.perception.images import SMALL_HOLE, Image, nearest_known, wider_than

_RAISED_SIGMAS = 4.5  # A point is off the table if it is this many standard deviations of the noise above it.
_RAISED_LIMITS = (0.003, 0.012)  # [m] The least and the most that this threshold may be.
_MAX_TARGET_HEIGHT = 0.3  # [m] A taller thing is an obstacle.
_ON_FIXTURE = np.array([0.008, 0.008, 0.004])  # [m] Points this near to a fixture are on it: no calibration is exact.
_OFF_THE_TABLE = 0.03  # [m] A fixture that begins this high has room beneath it, which its points must not fill.
_OBSTACLE_SLACK = 0.003  # [m] A masked obstacle this little below a cell's highest point makes the cell an obstacle.
_TARGET_SLACK = 0.005  # [m] A masked target this little below a cell's highest point keeps the cell a target.

_SLIT_PIXELS = 2  # A slit is at most this wide. Wider ones show in the heights.
_SLIT_DEPTH = 0.003  # [m] It is at least this deep,
_SLIT_SIGMAS = 7  # and at least so many standard deviations of the noise.

# A speck is a patch of target cells that is likelier to be the sensor's noise than an object.
_MIN_OBJECT_CELLS = 6  # A patch of fewer cells is always a speck.
_DOUBTFUL_VOLUME = 1.6e-6  # [m³] A smaller patch is a speck too, if a far larger one is in view and it has no flat top.
_FAR_LARGER = 5  # A patch is far larger than another if it has this many times its volume.
_FLAT_TOP_CELLS = 12  # A patch with a flat top, which noise seldom has, covers at least this many cells.
_FLAT_TOP_HEIGHT = 0.008  # [m] It is at least this tall.
_FLAT_TOP_SHARE = 0.7  # At least this share of its cells are near its top.
_NEAR_TOP = 0.8  # A cell is near the top if it reaches this share of the patch's height.


def fuse(
    images: Sequence[Image], grid: HeightMap, fixtures: tuple[Box, ...], inside: Box | None, apron: float
) -> Capture:
    """Fill a blank `grid` with what the images show. `inside` is the inner volume of a bin, if there is one.

    Things up to `apron` beyond the grid go into its outermost cells.
    """
    cells = grid.position(*np.indices(grid.height.shape)).astype(np.float32)
    height, kind = _surface(images, grid, fixtures, inside, apron)

    is_unknown = kind == Kind.UNKNOWN
    gaps = is_unknown & _cells_under(images, [image.view.depth == 0 for image in images], grid)
    gaps |= (height > 0) & _cells_under(images, [_slits(image) for image in images], grid)
    shadow = np.zeros_like(height)
    if is_unknown.any():
        tallest = max(float(height[1:-1, 1:-1].max()), LID_HEIGHT)  # The outermost cells stand for the apron.
        shadow[is_unknown] = shadow_heights(images, cells[is_unknown], tallest)
        _fill_small_gaps(height, kind, shadow)
    kind[_specks(height, kind)] = Kind.UNKNOWN  # A speck is not offered for grasping, but is still in the way.

    planes = [image.support_plane.plane for image in images]
    floor = np.max([cells @ plane[:2] + plane[2] for plane in planes], axis=0)
    surface, ceiling = (to_height_units(np.maximum(z, floor).clip(0)) for z in (height, shadow))
    maps = np.empty_like(grid.maps)
    maps[:] = surface, np.maximum(ceiling - surface, 0), kind
    return Capture(
        replace(grid, maps=maps, gaps=gaps if gaps.any() else None),
        fixtures,
        free_space=tuple(free_space_of(image) for image in images),
        has_invisible_target=any(image.invisible_targets.any() for image in images),
    )


def fuse_for_digging(
    images: Sequence[Image], grid: HeightMap, fixtures: tuple[Box, ...], inside: Box | None, apron: float
) -> Capture:
    """Like `fuse`, but the target masks mark what is `wanted`, and all that is not an obstacle may be moved."""
    marked = fuse(images, grid, fixtures, inside, apron)
    unmarked = fuse([_without_target_mask(image) for image in images], grid, fixtures, inside, apron)
    wanted = (marked.top.kind == Kind.TARGET) & (unmarked.top.kind == Kind.TARGET)
    return replace(unmarked, wanted=wanted, has_invisible_target=marked.has_invisible_target)


def _without_target_mask(image: Image) -> Image:
    view = copy.copy(image.view)
    view.target_mask = None
    return replace(image, view=view)


def _surface(
    images: Sequence[Image], grid: HeightMap, fixtures: Sequence[Box], inside: Box | None, apron: float
) -> tuple[np.ndarray, np.ndarray]:
    """The height of each cell's highest point off the table [m], and the cell's `Kind`."""
    seen = np.zeros(grid.height.size, bool)
    tops = np.zeros((3, grid.height.size), np.float32)
    for image in images:
        _add_points(image, grid, fixtures, apron, seen, tops)
    highest, target, obstacle = tops.reshape(3, *grid.height.shape)

    is_obstacle = ((obstacle > 0) & (obstacle > highest - _OBSTACLE_SLACK)) | _is_too_tall(highest)
    if any(image.view.target_mask is not None for image in images):
        is_obstacle |= (target == 0) | (target < highest - _TARGET_SLACK)
    if fixtures or inside:
        rows, columns = np.nonzero(highest)
        points = np.column_stack([grid.position(rows, columns), highest[rows, columns]])
        is_obstacle[rows, columns] |= _is_on_fixture_or_outside(points, fixtures, inside)
    return highest, np.select(
        [~seen.reshape(highest.shape), highest == 0, is_obstacle], [Kind.UNKNOWN, Kind.FREE, Kind.OBSTACLE], Kind.TARGET
    )


def _add_points(
    image: Image, grid: HeightMap, fixtures: Sequence[Box], apron: float, seen: np.ndarray, tops: np.ndarray
) -> None:
    """Mark the cells that an image shows in `seen`, and raise `tops` to its points.

    The three rows of `tops` hold each cell's highest point of all, on a masked target, and on a masked obstacle.
    """
    rows, columns = grid.height.shape
    half_x, half_y = grid.half_size.astype(np.float32)
    x, y, z = (image.coordinate(axis) for axis in range(3))
    table = image.support_plane
    a, b, c = table.plane.astype(np.float32)
    raised = z - (a * x + b * y + c) > np.clip(_RAISED_SIGMAS * table.noise, *_RAISED_LIMITS)
    beyond_grid = np.maximum(np.abs(x) - half_x, np.abs(y) - half_y)
    used = (image.view.depth > 0) & ((beyond_grid < 0) | (raised & (beyond_grid < apron)))

    obstacle_mask = image.view.obstacle_mask
    if masks := find_hanging(image, z):
        is_hanging, is_robot = masks
        used &= ~is_robot
        obstacle_mask = is_hanging if obstacle_mask is None else obstacle_mask | is_hanging
    for box in fixtures:
        if box.bottom > _OFF_THE_TABLE:
            used[raised] &= ~is_within(box, np.column_stack([x[raised], y[raised], z[raised]]), _ON_FIXTURE)

    column = ((x[used] + half_x) / np.float32(CELL)).astype(np.int32).clip(0, columns - 1)
    row = ((y[used] + half_y) / np.float32(CELL)).astype(np.int32).clip(0, rows - 1)
    cell = row * columns + column
    seen[cell] = True

    cell = cell[raised[used]]
    raised &= used
    heights = z[raised].clip(0, MAX_HEIGHT)
    np.maximum.at(tops[0], cell, heights)
    for mask, masked_tops in ((image.view.target_mask, tops[1]), (obstacle_mask, tops[2])):
        if mask is not None:
            is_masked = mask[raised]
            np.maximum.at(masked_tops, cell[is_masked], heights[is_masked])


def _slits(image: Image) -> np.ndarray:
    """A mask of the pixels that look into a slit. A cell keeps its highest point, so the heights would hide it."""
    below_rim = cv2.morphologyEx(image.depth, cv2.MORPH_TOPHAT, np.ones((_SLIT_PIXELS + 1,) * 2, np.uint8))
    return np.asarray(below_rim > max(_SLIT_DEPTH, _SLIT_SIGMAS * image.support_plane.noise))


def _cells_under(images: Sequence[Image], pixels: Sequence[np.ndarray], grid: HeightMap) -> np.ndarray:
    """A mask of the cells in which each image's masked pixels lie. One without depth is as far as its neighbours."""
    cells = np.zeros(grid.height.shape, bool)
    for image, mask in zip(images, pixels, strict=True):
        rows, columns = np.divmod(np.flatnonzero(mask), image.depth.shape[1])
        cells[grid.nearest_cells(image.points_at(rows, columns)[:, :2])] = True
    return cells


def _is_too_tall(highest: np.ndarray) -> np.ndarray:
    """The cells of things too tall for targets, with their lower stretches, which may only be where the view ends."""
    if highest.max() <= _MAX_TARGET_HEIGHT:
        return np.zeros(highest.shape, bool)
    _, labels = cv2.connectedComponents((highest > _MAX_TARGET_HEIGHT / 2).view(np.uint8))
    return np.isin(labels, labels[highest > _MAX_TARGET_HEIGHT])


def _is_on_fixture_or_outside(points: np.ndarray, fixtures: Sequence[Box], inside: Box | None) -> np.ndarray:
    ruled_out = [is_within(box, points, _ON_FIXTURE) for box in fixtures]
    if inside:
        ruled_out.append(~is_within(inside, points, np.array([0, 0, np.inf])))
    return np.any(ruled_out, axis=0)


def _fill_small_gaps(height: np.ndarray, kind: np.ndarray, shadow: np.ndarray) -> None:
    """Make unseen cells in narrow strips like their nearest seen cell, but no higher than their shadow."""
    is_unknown = kind == Kind.UNKNOWN
    small = is_unknown & ~wider_than(is_unknown, round(SMALL_HOLE / CELL))
    if small.any() and not is_unknown.all():
        nearest = nearest_known(is_unknown)[small]
        height[small] = np.minimum(height.flat[nearest], shadow[small])
        kind[small] = np.where(height[small] > 0, kind.flat[nearest], Kind.FREE)
        shadow[small] = 0


def _specks(height: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """A mask of the target cells that are taken for noise. `height` is in metres."""
    is_target = kind == Kind.TARGET
    count, labels = cv2.connectedComponents(is_target.view(np.uint8))
    members, heights = labels[is_target], height[is_target]
    volumes = np.bincount(members, heights, count) * CELL**2
    is_speck = np.bincount(members, minlength=count) < _MIN_OBJECT_CELLS
    for label in np.flatnonzero(~is_speck & (volumes < min(_DOUBTFUL_VOLUME, volumes.max() / _FAR_LARGER))):
        is_speck[label] = not _has_flat_top(heights[members == label])
    return np.asarray(is_target & is_speck[labels])


def _has_flat_top(heights: np.ndarray) -> bool:
    top = heights.max()
    is_large = len(heights) >= _FLAT_TOP_CELLS and top >= _FLAT_TOP_HEIGHT
    return is_large and np.mean(heights > _NEAR_TOP * top) >= _FLAT_TOP_SHARE
