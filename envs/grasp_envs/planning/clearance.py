"""How low an open gripper can go without touching anything that was observed, or the table while it closes.

The gripper's underside is a set of points, its footprint. `lowest_heights` lowers it onto the height map.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind

GAP = 0.002  # [m] Left between the gripper and whatever is beneath it, for noise in the depth.
_TABLE_REACH = 30  # [cells] Real tables are uneven, so the one under a grasp is the highest bare cell this near.
_CLOSED_REACH = 6  # [cells] Where the table is a slope, closed fingers must clear it this far around the grasp.
_CAUTIOUS_STRIDE = 3  # On a map where everything is a cell wider, every third point of the footprint is enough.

# Columns of a footprint's points and blocks. All three are measured from the grasp point.
X, Y, UNDERSIDE = range(3)
_XY_UNIT = 0.25  # [cells] Every point and every block's centre lies on a multiple of this, so int16 holds them.
_BLOCK_SIDE = 4  # [cells] Points are grouped in square blocks, so that most can be skipped at once.
_BLOCK_REACH = 3  # [cells] A block's points lie this close to its centre, however it is turned.

_FRACTION_BITS = 16  # The inner loops use fixed-point positions, in which they are several times faster.
_ONE_CELL = 1 << _FRACTION_BITS
_HALF_CELL = _ONE_CELL // 2


class _Surface(NamedTuple):
    """What a gripper comes down on, in `HEIGHT_UNIT`s."""

    ceiling: np.ndarray
    block_ceiling: np.ndarray  # The highest that a block of the footprint can meet when it is centred on each cell.
    table: np.ndarray
    top: int  # The highest point of the ceiling.


class Footprint(NamedTuple):
    """The open gripper's underside. x and y are in `_XY_UNIT`s, and heights in `HEIGHT_UNIT`s."""

    blocks: np.ndarray  # (B, 3) int16: each block's centre and lowest underside, the lowest first.
    starts: np.ndarray  # (B + 1,): where each block's points begin.
    points: np.ndarray  # (P, 3) int16.


def lowest_heights(
    height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray, useful_below: np.ndarray | None = None
) -> np.ndarray:
    """The lowest safe height of the grasp point [m], for positions (N, 2) and yaws (N,).

    A result above `useful_below`, (N,), may be too low: it is not worked out to the end.
    """
    as_seen, _ = height_map.derived(_surfaces)
    return _lowest(height_map, as_seen, opening, xy, yaw, stride=1, limits=useful_below)[0]


def cautious_heights(height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """(2, N): the lowest heights if everything were 2 mm wider, and if it were about 6 mm wider."""
    _, widened = height_map.derived(_surfaces)
    return _lowest(height_map, widened, opening, xy, yaw, stride=_CAUTIOUS_STRIDE)


def apron_for(openings: Sequence[Opening]) -> float:
    """How far from a grasp any of these can reach [m]. The apron, the map's margin around the workspace, covers it."""
    points = np.vstack([opening.derived(footprint_of).points for opening in openings])
    return float(np.hypot(points[:, X], points[:, Y]).max()) * _XY_UNIT * CELL


def grown(image: np.ndarray, cells: int) -> np.ndarray:
    """Each cell's largest value within so many cells."""
    return cv2.dilate(image, np.ones((2 * cells + 1,) * 2, np.uint8))


def _surfaces(height_map: HeightMap) -> list[_Surface]:
    """The surface as it was seen, and with everything a cell wider. Both are widened by the map's clearance."""
    ceiling = grown(height_map.ceiling, math.ceil(height_map.clearance / CELL - 1e-6))
    top = int(ceiling.max())
    if height_map.is_tilted:
        table = grown(height_map.table_height, _CLOSED_REACH)
    else:
        table = grown(np.where(height_map.kind == Kind.FREE, height_map.height, np.int16(0)), _TABLE_REACH)
    return [_Surface(grown(ceiling, margin), grown(ceiling, margin + _BLOCK_REACH), table, top) for margin in (0, 1)]


def _lowest(
    height_map: HeightMap,
    surface: _Surface,
    opening: Opening,
    xy: np.ndarray,
    yaw: np.ndarray,
    stride: int,
    limits: np.ndarray | None = None,
) -> np.ndarray:
    dip = math.ceil(opening.dip / HEIGHT_UNIT - 1e-2)  # A rounding error must not cost a whole unit.
    limits = np.full(len(yaw), np.inf) if limits is None else limits / HEIGHT_UNIT
    units = _descend(surface, opening.derived(footprint_of), dip, stride, height_map.cell(xy), yaw, limits)
    # A cup's body must come close to what its lip touches, so it keeps its clearance only to the sides.
    return units * HEIGHT_UNIT + (GAP if opening.is_cup else max(GAP, height_map.clearance))


def footprint_of(opening: Opening) -> Footprint:
    underside = opening.undersides[0]
    points = _centres_and_corners(underside)
    block_xy = (points[:, :UNDERSIDE] // _BLOCK_SIDE).astype(np.int32)
    block_numbers = block_xy[:, Y] * len(underside) + block_xy[:, X]
    _, first_point, block_of_point = np.unique(block_numbers, return_index=True, return_inverse=True)
    lowest = np.full(len(first_point), np.inf)
    np.minimum.at(lowest, block_of_point, points[:, UNDERSIDE])
    blocks = np.column_stack([block_xy[first_point] * _BLOCK_SIDE + (_BLOCK_SIDE - 0.5) / 2, lowest])

    order = np.argsort(lowest, kind="stable")
    rank_of_point = np.argsort(order).astype(np.int16)[block_of_point]
    middle, units = np.array([1, 1, 0]) * (len(underside) - 1) / 2, np.array([_XY_UNIT, _XY_UNIT, 1])
    return Footprint(
        blocks=((blocks[order] - middle) / units).astype(np.int16),
        starts=np.concatenate([[0], np.cumsum(np.bincount(rank_of_point))]),
        points=((points[np.argsort(rank_of_point, kind="stable")] - middle) / units).astype(np.int16),
    )


def _centres_and_corners(under: np.ndarray) -> np.ndarray:
    """(P, 3), in cells of the image. Together they lie so close that no cell fits between them at any yaw."""
    corners = np.maximum(np.maximum(under[:-1, :-1], under[1:, 1:]), np.maximum(under[:-1, 1:], under[1:, :-1]))
    parts = []
    for image, shift in ((under, 0.0), (corners, 0.5)):
        rows, columns = np.nonzero(image != NOTHING)
        parts.append(np.column_stack([columns + shift, rows + shift, image[rows, columns]]))
    return np.vstack(parts)


@kernel
def _descend(
    surface: _Surface,
    footprint: Footprint,
    dip: int,
    stride: int,
    cells: np.ndarray,
    yaws: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    """(2, N): both results of `_resting_height` for each grasp. Grasps of one yaw should come together."""
    heights = np.empty((2, len(yaws)))
    blocks, points = np.empty(footprint.blocks.shape, np.int32), np.empty(footprint.points.shape, np.int32)
    for i in range(len(yaws)):
        if i == 0 or yaws[i] != yaws[i - 1]:
            _turn(footprint.blocks, yaws[i], blocks)
            _turn(footprint.points, yaws[i], points)
        turned = Footprint(blocks, footprint.starts, points)
        column, row = fixed(cells[i, X]), fixed(cells[i, Y])
        heights[0, i], heights[1, i] = _resting_height(surface, turned, dip, stride, column, row, limits[i])
    return heights


@kernel
def _turn(points: np.ndarray, yaw: float, out: np.ndarray) -> None:
    """Fill `out` with the turned points, whose x and y are then `fixed`."""
    cos, sin = math.cos(yaw) * _XY_UNIT, math.sin(yaw) * _XY_UNIT
    for p in range(len(points)):
        x, y = points[p, X], points[p, Y]
        out[p, X], out[p, Y] = fixed(cos * x - sin * y), fixed(sin * x + cos * y)
        out[p, UNDERSIDE] = points[p, UNDERSIDE]


@kernel(inline="always")
def _resting_height(
    surface: _Surface, turned: Footprint, dip: int, stride: int, column: int, row: int, limit: float
) -> tuple[int, int]:
    """The height at which every `stride`th point clears the surface, and the higher one that whole blocks need."""
    blocks, starts, points = turned
    shape = surface.ceiling.shape
    z = z_of_blocks = surface.table[nearest_cell(shape, column, row)] + dip
    for b in range(len(blocks)):
        if surface.top - blocks[b, UNDERSIDE] <= z:  # This block clears everything, and so do the higher ones after it.
            break
        if z > limit:
            break
        cell = nearest_cell(shape, column + blocks[b, X], row + blocks[b, Y])
        at_worst = surface.block_ceiling[cell] - blocks[b, UNDERSIDE]
        if at_worst > z:
            z_of_blocks = max(z_of_blocks, at_worst)
            for p in range(np.uint64(starts[b]), np.uint64(starts[b + 1]), np.uint64(stride)):
                cell = nearest_cell(shape, column + points[p, X], row + points[p, Y])
                z = max(z, surface.ceiling[cell] - points[p, UNDERSIDE])
    return z, z_of_blocks


@kernel(fastmath=False)  # Or it would take this option from whichever caller is compiled first.
def fixed(cells: float) -> int:
    """A position on the map as a fixed-point integer."""
    return int(cells * _ONE_CELL)


@kernel
def nearest_cell(shape: tuple[int, int], column: int, row: int) -> tuple[np.uint64, np.uint64]:
    """Row and column of a `fixed` position in a map of this shape. The border stands for what lies beyond it.

    Unsigned indices spare numba its check for negative ones.
    """
    row, column = (row + _HALF_CELL) >> _FRACTION_BITS, (column + _HALF_CELL) >> _FRACTION_BITS
    return np.uint64(min(max(row, 0), shape[0] - 1)), np.uint64(min(max(column, 0), shape[1] - 1))
