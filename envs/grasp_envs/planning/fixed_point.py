"""Positions on a map as integers, in which the inner loops are several times faster."""

import numpy as np

from grasp_envs.kernels import kernel

_BITS = 16
"""After the binary point."""
_ONE_CELL = 1 << _BITS
_HALF_CELL = _ONE_CELL // 2


@kernel(fastmath=False)  # Or it would take this option from whichever caller is compiled first.
def fixed(cells: float) -> int:
    return int(cells * _ONE_CELL)


@kernel
def nearest_cell(shape: tuple[int, int], column: int, row: int) -> tuple[np.uint64, np.uint64]:
    """Row and column of a `fixed` position in a map of this shape. The border stands for what lies beyond it.

    Unsigned indices spare numba its check for negative ones.
    """
    row, column = (row + _HALF_CELL) >> _BITS, (column + _HALF_CELL) >> _BITS
    return np.uint64(min(max(row, 0), shape[0] - 1)), np.uint64(min(max(column, 0), shape[1] - 1))
