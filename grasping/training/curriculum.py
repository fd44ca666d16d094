"""The episodes that training plays."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.episode import Episode, EpisodeSampler
from grasp_envs.sim.scene import Scene, SceneSettings, draw_scene, packed_blocks
from grasping.training.settings import Settings

_BIN_SHARE = 0.35
_PILE_SHARE, _OBSTACLE_SHARE = 0.12, 0.1
"""Of the scenes on a table."""
_LARGE_SHARE, _LARGE_SHARE_OF_HEAPS = 0.65, 0.3
"""Of the scenes whose objects are all large or awkward. Small ones that lie apart are soon learned."""
_TILTING_TABLE_SHARE = 0.1
_BIN_SIZES = ((0.25, 0.2, 0.06), (0.55, 0.4, 0.2))
_MOST_STEPS = 8
"""In a mixed-in pile or bin. What is left after that is an ordinary scene, and slower to simulate."""
_MAX_TILT = 1.1
_PACKED_SHARE, _DIGGING_SHARE = 0.35, 0.3
"""Of the scenes, when values are learned. The rest are mixed as ever."""


class Lesson(NamedTuple):
    episode: Episode
    max_tilt: float
    digs: bool = False


def draw_lesson(stage: EpisodeSampler, flags: Settings, turn: int, rng: np.random.Generator) -> Lesson:
    """Physical values stray from evaluation's, and so do the contents unless a flag fixes them."""
    settings, objects = replace(stage.settings, noise=flags.noise, vary=True), stage.objects
    tilts = flags.bin is not None
    is_mixed = flags.target_num is None and flags.obstacle_num is None and not flags.pile and not flags.bin
    if is_mixed and flags.learns_values and (kind := rng.random()) < _PACKED_SHARE + _DIGGING_SHARE:
        return _for_values(replace(stage, settings=settings), turn, rng, digs=kind >= _PACKED_SHARE)
    if is_mixed:
        # A user's own objects may be too large for any of our bins.
        in_bin = not (flags.narrow or objects.own) and rng.random() < _BIN_SHARE
        settings = _any_bin(settings, rng) if in_bin else _any_table(settings, rng)
        if not flags.narrow:
            is_large = rng.random() < (_LARGE_SHARE_OF_HEAPS if in_bin or settings.pile else _LARGE_SHARE)
            objects = replace(objects, wide=objects.wide or in_bin, large=is_large and not objects.own)
            tilts = in_bin or rng.random() < _TILTING_TABLE_SHARE
    scene = replace(stage, settings=settings, objects=objects).scene(rng)
    episode = _episode(scene, stage.grippers.pick(turn, rng), settings.most_steps)
    max_tilt = _MAX_TILT * tilts if flags.max_tilt is None else flags.max_tilt
    return Lesson(episode, max_tilt, digs=not is_mixed and bool(flags.pile or flags.bin) and turn % 2 == 0)


def _for_values(stage: EpisodeSampler, turn: int, rng: np.random.Generator, digs: bool) -> Lesson:
    """A pile to dig in, or packed blocks."""
    if digs:
        settings = replace(stage.settings, pile=True, targets=int(rng.integers(10, 16)))
        scene = replace(stage, settings=settings).scene(rng)
    else:
        blocks, arrangement = packed_blocks(rng)
        scene = replace(draw_scene(list(blocks), stage.settings, rng), solids=blocks, arrangement=arrangement)
    return Lesson(_episode(scene, stage.grippers.pick(turn, rng), stage.settings.steps or _MOST_STEPS), 0.0, digs)


def _episode(scene: Scene, gripper: Gripper, most_steps: int) -> Episode:
    return Episode(scene, [gripper], most_steps, np.random.default_rng([scene.seed, 2]))


def _any_table(settings: SceneSettings, rng: np.random.Generator) -> SceneSettings:
    kind = rng.random()
    if kind < _PILE_SHARE:
        return replace(settings, pile=True, targets=int(rng.integers(8, 16)), steps=settings.steps or _MOST_STEPS)
    targets = int(rng.integers(3, 7))
    return replace(settings, targets=targets, obstacles=int(rng.integers(1, 4)) if kind > 1 - _OBSTACLE_SHARE else 0)


def _any_bin(settings: SceneSettings, rng: np.random.Generator) -> SceneSettings:
    length, width, depth = rng.uniform(*_BIN_SIZES).round(3).tolist()
    targets = int(rng.integers(3, 11))
    return replace(
        settings, bin=(length, width, depth), targets=targets, steps=settings.steps or min(targets, _MOST_STEPS)
    )
