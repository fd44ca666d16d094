"""The space that a camera saw to be free."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Seen(NamedTuple):
    """For each of N points."""

    in_view: np.ndarray
    free: np.ndarray


@dataclass(frozen=True, eq=False)
class Sight:
    reach: np.ndarray
    """(H, W): the depth up to which each pixel's ray is free [m]."""
    projection: np.ndarray
    """(3, 4): from points in the capture's frame to column, row and 1, each times the depth."""

    def look_at(self, points: np.ndarray) -> Seen:
        u, v, depth = (points @ self.projection[:, :3].T + self.projection[:, 3]).T
        column, row = (np.rint(each / np.maximum(depth, 1e-3)).astype(np.int32) for each in (u, v))
        height, width = self.reach.shape
        in_view = (depth > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        return Seen(in_view, in_view & (depth < self.reach.take(row * width + column, mode="clip")))
