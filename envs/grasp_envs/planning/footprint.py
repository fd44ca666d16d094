"""The open gripper's underside as points, grouped in square blocks so that most can be skipped at once."""

from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.opening import NOTHING, Opening

X, Y, UNDERSIDE = range(3)
"""Columns of points and blocks. x and y start at the grasp point, and the underside is in `HEIGHT_UNIT`s above it."""
XY_UNIT = 0.25
"""Cells. Every point, and every block's centre, lies on a multiple of this."""
BLOCK_REACH = 3
"""Cells. A block's points lie this close to its centre, however it is turned."""
_BLOCK_SIDE = 4


class Footprint(NamedTuple):
    blocks: np.ndarray
    """(B, 3) int16: each block's centre and lowest underside. Lowest first."""
    starts: np.ndarray
    """(B + 1,): where each block's points begin."""
    points: np.ndarray
    """(P, 3) int16."""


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
    middle, units = np.array([1, 1, 0]) * (len(underside) - 1) / 2, np.array([XY_UNIT, XY_UNIT, 1])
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
