"""Scoring the allowed actions of a scene, and taking the best distinct ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.planning.actions import STRIDE, Actions, allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sensing.capture import Capture
from grasping.models.scorer import Scorer

Options = Sequence[tuple[Gripper, Sequence[Opening]]]
"""The grippers to choose from, each with its openings."""
_SAME_PLACE, _SAME_YAW = 0.014, math.radians(30)
_FINER_GRIDS = ((0.5, 0.5), (0.5, 0.0), (0.0, 0.5), (0.25, 0.25), (0.75, 0.75), (0.75, 0.25), (0.25, 0.75))
"""Shifts of the grid, in strides along the closing direction and in steps of rotation."""


@dataclass(frozen=True, eq=False)
class Scored:
    gripper: Gripper
    actions: Actions
    logits: np.ndarray


def search(
    capture: Capture, options: Options, grid: ActionGrid, scorer: Scorer, good_enough: float, threads: int
) -> list[Scored]:
    """Score each gripper's grid. While nothing is good enough, look between its cells for a tight fit, fully open."""
    found: list[Scored] = []
    terrain = Terrain(capture.top)
    for stride, step in ((0.0, 0.0), *_FINER_GRIDS):
        for gripper, every_opening in options:
            openings = every_opening[-1:] if stride or step else every_opening
            yaws = grid.yaws(openings) + step * grid.yaw_step
            actions = allowed_actions(terrain, openings, yaws, stride * STRIDE, threads)
            found.append(Scored(gripper, actions, scorer.score(actions)))
        if max(scored.logits.max(initial=-np.inf) for scored in found) >= good_enough:
            break
    return found


def best_distinct(found: Sequence[Scored]) -> Iterator[tuple[Scored, int]]:
    """Actions from the best down, skipping those close in place and yaw to one already given."""
    logits = np.concatenate([scored.logits for scored in found]).astype(float)
    xy = np.concatenate([scored.actions.position[:, :2] for scored in found])
    yaw = np.concatenate([scored.actions.yaw for scored in found])
    starts = np.cumsum([0, *(len(scored.logits) for scored in found)])
    while np.isfinite(logits).any():
        best = int(logits.argmax())
        part = int(np.searchsorted(starts, best, side="right")) - 1
        yield found[part], int(best - starts[part])
        period = math.pi if found[part].gripper.fingers == 2 else 2 * math.pi
        near = np.flatnonzero((np.abs(xy - xy[best]) < _SAME_PLACE).all(axis=1))
        logits[near[np.abs((yaw[near] - yaw[best] + period / 2) % period - period / 2) < _SAME_YAW]] = -np.inf
