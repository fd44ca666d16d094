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
from grasp_envs.perception.floor import SURE_FACTOR, faint_things, least_height
from grasp_envs.perception.free_space import LID_HEIGHT, Surroundings, shadow_heights
from grasp_envs.perception.hanging import find_hanging
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, MAX_HEIGHT, HeightMap, Kind, to_height_units
from grasp_envs.perception.images import SMALL_HOLE, Image, nearest_known, wider_than
from grasp_envs.perception.targets import ON_FIXTURE, Bounds, Tops, classify, specks

_OFF_THE_TABLE = 0.03  # [m] A fixture that begins this high has room beneath it, which its points must not fill.
_NOISE_PIXELS = 2  # A masked patch with nothing wider than this off the floor is a thing too thin to show.
_LEVEL_AROUND = 0.006  # [m] A cell that lies between pixels is like its neighbours, if those differ by less.

_SLIT_PIXELS = 2  # A slit is at most this wide. Wider ones show in the heights.
_SLIT_DEPTH = 0.003  # [m] It is at least this deep,
_SLIT_SIGMAS = 7  # and at least so many standard deviations of the noise.


def fuse(images: Sequence[Image], grid: HeightMap, bounds: Bounds, apron: float) -> Capture:
    """Fill a blank `grid` with what the images show. Things up to `apron` beyond it go into its outermost cells."""
    cells = grid.position(*np.indices(grid.height.shape)).astype(np.float32)
    surroundings = Surroundings.of(images, grid, bounds.clear_above)
    tops = _tops(images, grid, bounds.fixtures, apron, surroundings)
    least = max(map(least_height, images))
    height, kind, area, floor, other_things = classify(tops, grid, cells, bounds, least)

    is_unknown = kind == Kind.UNKNOWN
    gaps = is_unknown & _cells_under(images, [image.view.depth == 0 for image in images], grid)
    gaps |= (height > 0) & _cells_under(images, [_slits(image) for image in images], grid)
    if max(image.pixel_size for image in images) > CELL:
        _fill_between_pixels(height, kind)
    shadow = _unseen_heights(images, cells, height, kind, surroundings, area)

    base = bounds.background.height if bounds.background else 0.0
    is_masked = tops.target is not None
    # A speck is not offered for grasping, but is still in the way.
    kind[specks((height - base).clip(0), kind, SURE_FACTOR * least, is_masked)] = Kind.UNKNOWN
    if not is_masked and not (kind == Kind.TARGET).any():
        other_things |= faint_things(images, grid, floor & (kind != Kind.OBSTACLE), base)
    if bounds.background:  # What it showed is solid, whether this frame shows it or not.
        kind[(base > height + least) & (kind != Kind.TARGET)] = Kind.OBSTACLE
        height = np.maximum(height, base)

    planes = [image.support_plane.plane for image in images]
    table = np.max([cells @ plane[:2] + plane[2] for plane in planes], axis=0)
    surface, ceiling = (to_height_units(np.maximum(z, table).clip(0)) for z in (height, shadow))
    maps = np.empty_like(grid.maps)
    maps[:] = surface, np.maximum(ceiling - surface, 0), kind
    return Capture(
        replace(grid, maps=maps, gaps=gaps if gaps.any() else None),
        bounds.fixtures,
        rim=bounds.rim,
        surroundings=surroundings,
        floor=floor,
        other_things=other_things,
        has_invisible_target=any(image.invisible_targets.any() for image in images),
    )


def fuse_for_digging(images: Sequence[Image], grid: HeightMap, bounds: Bounds, apron: float) -> Capture:
    """Like `fuse`, but the target masks mark what is `wanted`, and all that is not an obstacle may be moved."""
    marked = fuse(images, grid, bounds, apron)
    unmarked = fuse([_without_target_mask(image) for image in images], grid, bounds, apron)
    wanted = (marked.top.kind == Kind.TARGET) & (unmarked.top.kind == Kind.TARGET)
    return replace(unmarked, wanted=wanted, has_invisible_target=marked.has_invisible_target)


def _without_target_mask(image: Image) -> Image:
    view = copy.copy(image.view)
    view.target_mask = None
    return replace(image, view=view)


def _tops(
    images: Sequence[Image], grid: HeightMap, fixtures: Sequence[Box], apron: float, surroundings: Surroundings
) -> Tops:
    """Drop every pixel into its cell. Those beyond the apron go to the `surroundings`."""
    is_seen = np.zeros(grid.height.size, bool)
    tops = np.zeros((4, grid.height.size), np.float32)
    rows, columns = grid.height.shape
    half_x, half_y = grid.half_size.astype(np.float32)
    for image in images:
        x, y, z = (image.coordinate(axis) for axis in range(3))
        a, b, c = image.support_plane.plane.astype(np.float32)
        raised = z - (a * x + b * y + c) > least_height(image)
        raised |= _flat_targets(image, raised)
        is_hanging, is_robot = find_hanging(image, z) or (None, False)
        used = (image.view.depth > 0) & ~np.asarray(is_robot)
        if image.view.robot_mask is not None:
            used &= ~image.view.robot_mask
        for box in fixtures:
            if box.bottom > _OFF_THE_TABLE:
                used[raised] &= ~is_within(box, np.column_stack([x[raised], y[raised], z[raised]]), ON_FIXTURE)

        beyond_grid = np.maximum(np.abs(x) - half_x, np.abs(y) - half_y)
        is_far = used & raised & (beyond_grid >= apron)
        surroundings.add(x[is_far], y[is_far], z[is_far])
        used &= (beyond_grid < 0) | (raised & (beyond_grid < apron))

        column = ((x[used] + half_x) / np.float32(CELL)).astype(np.int32).clip(0, columns - 1)
        row = ((y[used] + half_y) / np.float32(CELL)).astype(np.int32).clip(0, rows - 1)
        cell = row * columns + column
        is_seen[cell] = True
        cell = cell[raised[used]]
        raised &= used
        heights = z[raised].clip(HEIGHT_UNIT, MAX_HEIGHT)
        np.maximum.at(tops[0], cell, heights)
        for mask, masked_tops in zip(
            (image.view.target_mask, image.view.obstacle_mask, is_hanging), tops[1:], strict=True
        ):
            if mask is not None:
                is_masked = mask[raised]
                np.maximum.at(masked_tops, cell[is_masked], heights[is_masked])
    highest, target, obstacle, hanging = tops.reshape(4, rows, columns)
    has_target_mask = any(image.view.target_mask is not None for image in images)
    return Tops(is_seen.reshape(rows, columns), highest, target if has_target_mask else None, obstacle, hanging)


def _flat_targets(image: Image, raised: np.ndarray) -> np.ndarray | bool:
    """The pixels of masked targets that are too thin to stand out. Floor in a loose mask around a thing is not one."""
    mask, is_known = image.view.target_mask, image.view.depth > 0
    if mask is None or (mask | ~is_known).all():
        return False
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    is_on_thing = wider_than(mask & raised, _NOISE_PIXELS)
    return np.asarray(mask & (np.bincount(labels[is_on_thing], minlength=count) == 0)[labels])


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


# Cells that no pixel fell into.


def _fill_between_pixels(height: np.ndarray, kind: np.ndarray) -> None:
    """Fill the cells on smooth surfaces that a far camera's pixels skip, which spares tracing their shadows."""
    is_unknown, around = kind == Kind.UNKNOWN, np.ones((5, 5), np.uint8)
    spread = cv2.dilate(height, around) - cv2.erode(np.where(is_unknown, np.float32(MAX_HEIGHT), height), around)
    between = is_unknown & ~wider_than(is_unknown, 2) & (spread < _LEVEL_AROUND)
    if between.any():
        nearest = nearest_known(is_unknown)[between]
        height[between], kind[between] = height.flat[nearest], kind.flat[nearest]


def _unseen_heights(
    images: Sequence[Image],
    cells: np.ndarray,
    height: np.ndarray,
    kind: np.ndarray,
    surroundings: Surroundings,
    area: np.ndarray,
) -> np.ndarray:
    """How high something could stand in each cell that was not seen [m]. Narrow gaps in the maps are filled instead."""
    shadow, is_unknown = np.zeros_like(height), kind == Kind.UNKNOWN
    if is_unknown.any():
        tallest = max(float(height[1:-1, 1:-1].max()), LID_HEIGHT)  # The outermost cells stand for the apron.
        shadow[is_unknown] = shadow_heights(images, cells[is_unknown], tallest)
        _fill_small_gaps(height, kind, shadow, _under_blind_holes(images, cells))
        wide = kind == Kind.UNKNOWN
        shadow[wide] = surroundings.first_free_heights(cells[wide], shadow[wide], area[wide])
    return shadow


def _under_blind_holes(images: Sequence[Image], cells: np.ndarray) -> np.ndarray:
    """A mask of the cells whose floor is behind a thing that gave no depth."""
    is_behind = np.zeros(cells.shape[:-1], bool)
    for image in images:
        if image.blind_holes.any():
            pixels = image.project(np.dstack([cells, np.zeros_like(cells[..., 0])]))[1]
            is_behind |= (pixels >= 0) & image.blind_holes.take(pixels)
    return is_behind


def _fill_small_gaps(height: np.ndarray, kind: np.ndarray, shadow: np.ndarray, is_kept: np.ndarray) -> None:
    """Make unseen cells in narrow strips like their nearest seen cell, but no higher than their shadow."""
    is_unknown = kind == Kind.UNKNOWN
    small = is_unknown & ~wider_than(is_unknown, round(SMALL_HOLE / CELL)) & ~is_kept
    if small.any() and not is_unknown.all():
        nearest = nearest_known(is_unknown)[small]
        height[small] = np.minimum(height.flat[nearest], shadow[small])
        kind[small] = np.where(height[small] > 0, kind.flat[nearest], Kind.FREE)
        shadow[small] = 0
