"""Grasp height: the lowest at which the open gripper clears everything observed, and the table while closing."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numba
import numpy as np

from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.planning.segments import Segments
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Kind, Observation

GAP = 0.002
"""Left between the gripper and whatever is beneath it [m]."""
_BLOCK = 4


def grown(image: np.ndarray, cells: int) -> np.ndarray:
    return cv2.dilate(image, np.ones((2 * cells + 1,) * 2, np.uint8))


class Terrain:
    """An observation, prepared for many height queries. Positions are relative to its centre."""

    def __init__(self, observation: Observation) -> None:
        self.observation = observation
        self._table = grown(np.where(observation.kind == Kind.FREE, observation.height, np.int16(0)), 30)
        # A block's points lie within three cells of its centre, however it is turned.
        self._maps = [(grown(observation.ceiling, margin), grown(observation.ceiling, margin + 3)) for margin in (0, 1)]
        self._top = int(observation.ceiling.max())

    @cached_property
    def segments(self) -> Segments:
        return Segments.of(self.observation)

    def heights(self, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
        """The height of the grasp point above the table [m], for positions (N, 2) and yaws (N,)."""
        return self._lowest(opening, xy, yaw, 0)[0]

    def cautious_heights(self, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
        """(2, N): the heights if everything were 2 mm wider, and about 6 mm wider."""
        return self._lowest(opening, xy, yaw, 1)

    def _lowest(self, opening: Opening, xy: np.ndarray, yaw: np.ndarray, margin: int) -> np.ndarray:
        cells, dip = self.observation.cell(xy), math.ceil(opening.dip / HEIGHT_UNIT - 1e-2)
        every = 3 if margin else 1  # A widened map needs fewer points.
        units = _descend(*self._maps[margin], self._table, self._top, dip, every, _footprint(opening), cells, yaw)
        return units * HEIGHT_UNIT + GAP


class _Footprint(NamedTuple):
    blocks: np.ndarray
    """(B, 3): x and y in cells, and the lowest underside in the block. Lowest first."""
    starts: np.ndarray
    """(B + 1,): where each block's points begin."""
    points: np.ndarray
    """(P, 3): x, y and underside."""


@lru_cache(maxsize=256)
def _footprint(opening: Opening) -> _Footprint:
    """Cell centres and corners together lie so close that no cell of the scene fits between them at any yaw."""
    under = opening.undersides[0]
    corners = np.maximum(np.maximum(under[:-1, :-1], under[1:, 1:]), np.maximum(under[:-1, 1:], under[1:, :-1]))
    parts = []
    for image, shift in ((under, 0.0), (corners, 0.5)):
        rows, columns = np.nonzero(image != NOTHING)
        parts.append(np.column_stack([columns + shift, rows + shift, image[rows, columns]]))
    points = np.vstack(parts)
    block_xy = (points[:, :2] // _BLOCK).astype(np.int32)
    _, first, member = np.unique(block_xy[:, 1] * 4096 + block_xy[:, 0], return_index=True, return_inverse=True)
    lows = np.full(len(first), np.inf)
    np.minimum.at(lows, member, points[:, 2])
    order = np.argsort(lows, kind="stable")
    rank = np.argsort(order).astype(np.int16)[member]
    middle = np.array([1, 1, 0]) * (len(under) - 1) / 2
    blocks = np.column_stack([block_xy[first] * _BLOCK + (_BLOCK - 0.5) / 2, lows])[order] - middle
    starts = np.concatenate([[0], np.cumsum(np.bincount(rank))])
    return _Footprint(blocks.astype("f4"), starts, (points[np.argsort(rank, kind="stable")] - middle).astype("f4"))


@numba.njit
def fixed(cells: float) -> int:
    """Fixed point, with 16 bits after it. The inner loops are several times faster in integers."""
    return int(cells * 65536)


@numba.njit
def nearest_cell(image: np.ndarray, column: int, row: int) -> tuple[np.uint64, np.uint64]:
    """Row and column of a `fixed` position. The border stands for what lies beyond it."""
    row, column = (row + 32768) >> 16, (column + 32768) >> 16
    return np.uint64(min(max(row, 0), image.shape[0] - 1)), np.uint64(min(max(column, 0), image.shape[1] - 1))


@numba.njit(cache=True, nogil=True)
def _turn(points: np.ndarray, yaw: float, out: np.ndarray) -> None:
    cos, sin = math.cos(yaw), math.sin(yaw)
    for p in range(len(points)):
        x, y = points[p, 0], points[p, 1]
        out[p, 0], out[p, 1], out[p, 2] = fixed(cos * x - sin * y), fixed(sin * x + cos * y), points[p, 2]


@numba.njit(cache=True, nogil=True)
def _descend(
    ceiling: np.ndarray,
    block_ceiling: np.ndarray,
    table: np.ndarray,
    top: int,
    dip: int,
    every: int,
    footprint: _Footprint,
    cells: np.ndarray,
    yaws: np.ndarray,
) -> np.ndarray:
    """(2, N): the height that every so many points give, and the bound that whole blocks give."""
    heights = np.empty((2, len(yaws)))
    blocks, points = np.empty(footprint.blocks.shape, np.int32), np.empty(footprint.points.shape, np.int32)
    for i in range(len(yaws)):
        if i == 0 or yaws[i] != yaws[i - 1]:
            _turn(footprint.blocks, yaws[i], blocks)
            _turn(footprint.points, yaws[i], points)
        column, row = fixed(cells[i, 0]), fixed(cells[i, 1])
        z = bound = table[nearest_cell(table, column, row)] + dip
        for b in range(len(blocks)):
            if top - blocks[b, 2] <= z:
                break
            worst = block_ceiling[nearest_cell(ceiling, column + blocks[b, 0], row + blocks[b, 1])] - blocks[b, 2]
            if worst > z:
                bound = max(bound, worst)
                for p in range(np.uint64(footprint.starts[b]), np.uint64(footprint.starts[b + 1]), np.uint64(every)):
                    z = max(z, ceiling[nearest_cell(ceiling, column + points[p, 0], row + points[p, 1])] - points[p, 2])
        heights[0, i], heights[1, i] = z, bound
    return heights


def apron_for(openings: list[Opening]) -> float:
    """How far from a grasp any of these can reach [m]."""
    return max(float(np.hypot(*_footprint(opening).points[:, :2].T).max()) * CELL for opening in openings)
