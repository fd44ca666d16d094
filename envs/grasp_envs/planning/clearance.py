"""Grasp height: the lowest at which the open gripper clears everything observed, and the table while closing."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.fixed_point import fixed, nearest_cell
from grasp_envs.planning.footprint import BLOCK_REACH, UNDERSIDE, XY_UNIT, Footprint, X, Y, footprint_of
from grasp_envs.planning.relief import Relief
from grasp_envs.planning.segments import Segments

GAP = 0.002
"""Left between the gripper and whatever is beneath it [m]."""
_TABLE_REACH = 30
"""Cells. The table under a grasp is taken to be as high as the highest bare cell this near."""
_CLOSED_REACH = 6
"""Cells. Where the table is a slope, closed fingers must clear it this far around the grasp."""
_CAUTIOUS_STRIDE = 3
"""On a map where everything is a cell wider, every third point of the footprint is enough."""


def grown(image: np.ndarray, cells: int) -> np.ndarray:
    """Each cell's largest value within so many cells."""
    return cv2.dilate(image, np.ones((2 * cells + 1,) * 2, np.uint8))


class _Surface(NamedTuple):
    """What a gripper comes down on, in `HEIGHT_UNIT`s."""

    ceiling: np.ndarray
    block_ceiling: np.ndarray
    """The highest that a block of the footprint can meet when it is centred on each cell."""
    table: np.ndarray
    top: int
    """Of the whole ceiling."""


class Terrain:
    """An observation, prepared for many height queries. Positions are relative to its centre."""

    def __init__(self, observation: HeightMap) -> None:
        self.observation = observation
        ceiling, top = observation.ceiling, int(observation.ceiling.max())
        if observation.is_tilted:
            table = grown(observation.table_height, _CLOSED_REACH)
        else:
            table = grown(np.where(observation.kind == Kind.FREE, observation.height, np.int16(0)), _TABLE_REACH)
        self._as_seen, self._widened = (
            _Surface(grown(ceiling, margin), grown(ceiling, margin + BLOCK_REACH), table, top) for margin in (0, 1)
        )

    @cached_property
    def segments(self) -> Segments:
        return Segments.of(self.observation)

    @cached_property
    def relief(self) -> Relief:
        return Relief.of(self.observation, self.segments)

    @cached_property
    def normals(self) -> np.ndarray:
        """(H, W, 3) unit vectors."""
        smooth = cv2.GaussianBlur(self.observation.height * np.float32(HEIGHT_UNIT), (0, 0), 1.5)
        along_y, along_x = np.gradient(smooth, CELL)
        normals = np.dstack([-along_x, -along_y, np.ones_like(smooth)])
        return np.asarray(normals / np.linalg.norm(normals, axis=2, keepdims=True))

    def parts_under(self, positions: np.ndarray) -> np.ndarray:
        """The number of the segment that is nearest to each position, (N, 2 or 3)."""
        return np.asarray(self.segments.labels[0][self.observation.nearest_cells(positions[:, :2])])

    def heights(
        self, opening: Opening, xy: np.ndarray, yaw: np.ndarray, useful_below: np.ndarray | None = None
    ) -> np.ndarray:
        """The height of the grasp point above the table [m], for positions (N, 2) and yaws (N,).

        A result above `useful_below`, (N,), may be too low: it is not worked out to the end.
        """
        return self._lowest(self._as_seen, opening, xy, yaw, stride=1, limits=useful_below)[0]

    def cautious_heights(self, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
        """(2, N): the heights if everything were 2 mm wider, and about 6 mm wider."""
        return self._lowest(self._widened, opening, xy, yaw, stride=_CAUTIOUS_STRIDE)

    def _lowest(
        self,
        surface: _Surface,
        opening: Opening,
        xy: np.ndarray,
        yaw: np.ndarray,
        stride: int,
        limits: np.ndarray | None = None,
    ) -> np.ndarray:
        dip = math.ceil(opening.dip / HEIGHT_UNIT - 1e-2)  # A rounding error must not cost a whole unit.
        limits = np.full(len(yaw), np.inf) if limits is None else limits / HEIGHT_UNIT
        units = _descend(surface, opening.derived(footprint_of), dip, stride, self.observation.cell(xy), yaw, limits)
        return units * HEIGHT_UNIT + GAP


def apron_for(openings: Sequence[Opening]) -> float:
    """How far from a grasp any of these can reach [m]. The apron, the map's margin around the workspace, covers it."""
    points = np.vstack([opening.derived(footprint_of).points for opening in openings])
    return float(np.hypot(points[:, X], points[:, Y]).max()) * XY_UNIT * CELL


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
    cos, sin = math.cos(yaw) * XY_UNIT, math.sin(yaw) * XY_UNIT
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
