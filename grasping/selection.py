"""Choosing among scored actions: the best distinct ones, or epsilon-greedy."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.planning.actions import STRIDE, Actions, allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid

_SAME_PLACE, _SAME_YAW = 0.014, math.radians(30)
_TEMPERATURES = (0.5, 5.0)
_FINER_GRIDS = ((0.5, 0.5), (0.5, 0.0), (0.0, 0.5), (0.25, 0.25), (0.75, 0.75), (0.75, 0.25), (0.25, 0.75))
"""Shifts of the grid, in strides along the closing direction and in steps of rotation."""


@dataclass(frozen=True, eq=False)
class Scored:
    gripper: Gripper
    actions: Actions
    logits: np.ndarray


def search(
    terrain: Terrain,
    options: Sequence[tuple[Gripper, Sequence[Opening]]],
    grid: ActionGrid,
    score: Callable[[Actions], np.ndarray],
    good_enough: float,
) -> list[Scored]:
    """Score each gripper's grid. While nothing is good enough, look between its cells for a tight fit, fully open."""
    found: list[Scored] = []
    for stride, step in ((0.0, 0.0), *_FINER_GRIDS):
        for gripper, every_opening in options:
            openings = every_opening[-1:] if stride or step else every_opening
            actions = allowed_actions(terrain, openings, grid.yaws(openings) + step * grid.yaw_step, stride * STRIDE)
            found.append(Scored(gripper, actions, score(actions)))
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


def epsilon_greedy(scored: Scored, count: int, epsilon: float, rng: np.random.Generator) -> list[tuple[int, bool]]:
    """Up to `count` different actions, each with whether it explores. Exploring draws by tempered score."""
    untried = scored.logits.astype(float)
    greedy = (index for _, index in best_distinct([scored]) if np.isfinite(untried[index]))
    chosen = []
    for _ in range(min(count, len(untried))):
        explores = bool(rng.random() < epsilon)
        if explores:
            temperature = np.exp(rng.uniform(*np.log(_TEMPERATURES)))
            index = int((untried / temperature + rng.gumbel(size=len(untried))).argmax())
        else:
            index = next(greedy, int(untried.argmax()))
        untried[index] = -np.inf
        chosen.append((index, explores))
    return chosen
