"""A quick bound on where fingers can take hold, which spares most actions the costly steps."""

import math

import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.contacts.lanes import LANE, MIDDLE, Paths, cell_at, lay_lane, paths_of

_TARGET = int(Kind.TARGET)


def highest_grip(observation: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """(N,): with the grasp point above this height [m], every pad would close over the top of every target."""
    return _highest_grip(observation.height, observation.kind, opening.derived(paths_of), observation.cell(xy), yaw)


@kernel(fastmath=True)
def _highest_grip(
    height: np.ndarray, kind: np.ndarray, paths: Paths, cells: np.ndarray, yaws: np.ndarray
) -> np.ndarray:
    highest, lane = np.full(len(yaws), -1.0), np.empty(1, LANE)[0]
    for i in range(len(yaws)):
        cos, sin = math.cos(yaws[i]), math.sin(yaws[i])
        for f in range(len(paths.fingers)):
            for number in range(MIDDLE - 1, MIDDLE + 2):
                lay_lane(lane, number, paths.fingers[f], cells[i, 0], cells[i, 1], cos, sin)
                for t in range(paths.steps[f]):
                    cell = cell_at(height, lane, t)
                    if kind[cell] == _TARGET:
                        highest[i] = max(highest[i], height[cell] * HEIGHT_UNIT - paths.tips[f, t])
    return highest
