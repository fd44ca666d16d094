"""The episodes that training plays. Without a scene flag, it mixes tables, piles and bins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.episode import Episode, EpisodeSampler
from grasp_envs.sim.scene import Scene, SceneSettings, draw_scene, packed_blocks
from grasping.training.settings import Settings

_BIN_SHARE = 0.35  # The share of scenes that are bins. They are what users have, but are slow to simulate.
_BIN_SIZES = ((0.25, 0.2, 0.06), (0.55, 0.4, 0.2))  # [m] The smallest and the largest, around a common tote's size.
_PILE_SHARE = 0.12  # The share of tables that hold a pile.
_OBSTACLE_SHARE = 0.1  # The share of tables that hold obstacles too.
_LARGE_SHARE = 0.65  # The share of tables with only large or awkward objects. Small ones that lie apart are easy.
_LARGE_SHARE_OF_HEAPS = 0.3  # The same for piles and bins, where small objects are hard too.
_TILTING_TABLE_SHARE = 0.1  # The share of tables on which tilts are tried. They matter mostly in bins.
_MAX_TILT = 1.1  # [rad] A little more than evaluation allows.
_MAX_STEPS = 8  # A mixed-in pile or bin ends after so many. What is left is an ordinary scene, but slower to simulate.
_PACKED_SHARE = 0.35  # When values are learned, this share of the scenes are packed blocks, which need pushes.
_DIGGING_SHARE = 0.3  # And this share are piles to dig in. The rest are mixed as ever.


class Task(NamedTuple):
    """An episode, and how the policy is to play it."""

    episode: Episode
    max_tilt: float
    digs: bool = False


def draw_task(sampler: EpisodeSampler, flags: Settings, number: int, rng: np.random.Generator) -> Task:
    """The run's task of this number. Physical values stray from evaluation's, as do contents that no flag fixes."""
    settings, objects = replace(sampler.settings, noise=flags.noise, vary=True), sampler.objects
    tilts = flags.bin is not None
    is_mixed = flags.target_num is None and flags.obstacle_num is None and not flags.pile and not flags.bin
    if is_mixed and flags.learns_values and (kind := rng.random()) < _PACKED_SHARE + _DIGGING_SHARE:
        return _for_values(replace(sampler, settings=settings), number, rng, digs=kind >= _PACKED_SHARE)
    if is_mixed:
        # A user's own objects may be too large for any of our bins.
        in_bin = not (flags.narrow or objects.own) and rng.random() < _BIN_SHARE
        settings = _any_bin(settings, rng) if in_bin else _any_table(settings, rng)
        if not flags.narrow:
            is_large = rng.random() < (_LARGE_SHARE_OF_HEAPS if in_bin or settings.pile else _LARGE_SHARE)
            objects = replace(objects, wide=objects.wide or in_bin, large=is_large and not objects.own)
            tilts = in_bin or rng.random() < _TILTING_TABLE_SHARE
    scene = replace(sampler, settings=settings, objects=objects).scene(rng)
    episode = _episode(scene, sampler.grippers.pick(number, rng), settings.max_steps)
    max_tilt = flags.max_tilt
    if max_tilt is None:
        max_tilt = _MAX_TILT if tilts else 0.0
    return Task(episode, max_tilt, digs=not is_mixed and bool(flags.pile or flags.bin) and number % 2 == 0)


def _for_values(sampler: EpisodeSampler, number: int, rng: np.random.Generator, digs: bool) -> Task:
    """A pile to dig in, or packed blocks."""
    if digs:
        settings = replace(sampler.settings, pile=True, targets=int(rng.integers(10, 16)))
        scene = replace(sampler, settings=settings).scene(rng)
    else:
        blocks, arrangement = packed_blocks(rng)
        scene = replace(draw_scene(list(blocks), sampler.settings, rng), solids=blocks, arrangement=arrangement)
    return Task(_episode(scene, sampler.grippers.pick(number, rng), sampler.settings.steps or _MAX_STEPS), 0.0, digs)


def _episode(scene: Scene, gripper: Gripper, max_steps: int) -> Episode:
    return Episode(scene, [gripper], max_steps, np.random.default_rng([scene.seed, 2]))


def _any_table(settings: SceneSettings, rng: np.random.Generator) -> SceneSettings:
    kind = rng.random()
    if kind < _PILE_SHARE:
        return replace(settings, pile=True, targets=int(rng.integers(8, 16)), steps=settings.steps or _MAX_STEPS)
    targets = int(rng.integers(3, 7))
    return replace(settings, targets=targets, obstacles=int(rng.integers(1, 4)) if kind > 1 - _OBSTACLE_SHARE else 0)


def _any_bin(settings: SceneSettings, rng: np.random.Generator) -> SceneSettings:
    length, width, depth = rng.uniform(*_BIN_SIZES).round(3).tolist()
    targets = int(rng.integers(3, 11))
    return replace(
        settings, bin=(length, width, depth), targets=targets, steps=settings.steps or min(targets, _MAX_STEPS)
    )
