"""Cutting the targets of a large bin into regions, so that one decision need not search them all."""

import numpy as np

from grasp_envs.perception.height_map import CELL, HeightMap, Kind

_MAX_AREA = 0.16  # [m²] Targets that cover less, as those of any tote do, are searched all at once.
_SIDE = 150  # [cells] Otherwise the map is cut into squares of at most this side.
_TOP_PERCENTILE = 90  # A region is as high as this percentile of its targets' heights.


def regions_of(top: HeightMap) -> list[np.ndarray]:
    """Masks that together hold all targets. The highest come first, since what lies on top is freest."""
    is_target = top.kind == Kind.TARGET
    if is_target.sum() * CELL**2 <= _MAX_AREA:
        return [is_target]
    rows, columns = (np.arange(side) * -(-side // _SIDE) // side for side in is_target.shape)
    squares = rows[:, None] * (columns[-1] + 1) + columns
    regions = [is_target & (squares == square) for square in np.unique(squares[is_target])]
    return sorted(regions, key=lambda region: -np.percentile(top.height[region], _TOP_PERCENTILE))
