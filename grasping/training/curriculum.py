"""The episodes that training plays."""

from dataclasses import replace

import numpy as np

from grasp_envs.sim.episode import Episode
from grasp_envs.sim.scene import SceneSettings
from grasp_envs.sim.stage import Stage
from grasping.training.settings import Settings

_PILE_SHARE, _OBSTACLE_SHARE = 0.1, 0.15
_PILE_STEPS = 8
"""What is left of a mixed-in pile after this many steps is an ordinary scene, and slower to simulate."""


def training_episode(stage: Stage, flags: Settings, turn: int, rng: np.random.Generator) -> Episode:
    """Physical values stray from evaluation's, and so do the contents unless a flag fixes them."""
    settings = replace(stage.settings, noise=flags.noise, vary=True)
    if flags.target_num is None and flags.obstacle_num is None and not flags.pile:
        settings = _any_contents(settings, rng)
    scene = replace(stage, settings=settings).scene(rng)
    return Episode(scene, [stage.grippers.pick(turn, rng)], settings.most_steps, rng)


def _any_contents(settings: SceneSettings, rng: np.random.Generator) -> SceneSettings:
    kind = rng.random()
    if kind < _PILE_SHARE:
        return replace(settings, pile=True, targets=int(rng.integers(8, 16)), steps=settings.steps or _PILE_STEPS)
    targets = int(rng.integers(3, 7))
    return replace(settings, targets=targets, obstacles=int(rng.integers(1, 4)) if kind > 1 - _OBSTACLE_SHARE else 0)
