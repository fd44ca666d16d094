"""The three policies behind one signature."""

from collections.abc import Callable, Sequence

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sensing.observation import Observation
from grasping.baselines import GEOMETRIC_GOOD_ENOUGH, geometric_score, random_grasp
from grasping.selection import best_distinct, search

Options = Sequence[tuple[Gripper, Sequence[Opening]]]
Chooser = Callable[[Observation, Options, np.random.Generator], Grasp | None]


def learned(choose: Callable[[Observation, Options], Sequence[Grasp]]) -> Chooser:
    return lambda observation, options, _: next(iter(choose(observation, options)), None)


def geometric(grid: ActionGrid) -> Chooser:
    def choose(observation: Observation, options: Options, _: np.random.Generator) -> Grasp | None:
        found = search(Terrain(observation), options, grid, geometric_score, GEOMETRIC_GOOD_ENOUGH)
        return next((scored.actions.grasp(i, scored.gripper, float("nan")) for scored, i in best_distinct(found)), None)

    return choose


def random(grid: ActionGrid) -> Chooser:
    def choose(observation: Observation, options: Options, rng: np.random.Generator) -> Grasp | None:
        return random_grasp(Terrain(observation), *options[int(rng.integers(len(options)))], grid, rng)

    return choose
