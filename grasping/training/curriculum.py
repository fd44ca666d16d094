"""The episodes that training plays. Without a scene flag, it mixes tables, piles, bins and tubs.

Workers draw them, since building objects and grippers takes time. So this module must not import torch.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.objects.generated import PACKED_KINDS
from grasp_envs.sim.cameras import DepthFaults, miscalibrated, place_oblique_camera
from grasp_envs.sim.episode import Episode, EpisodeSampler
from grasp_envs.sim.layouts import packed_blocks, packed_goods, stacked_goods, tub_lining
from grasp_envs.sim.scene import Scene, SceneSettings, draw_scene
from grasping.training.settings import Settings

# The kinds of scene.
_BIN_SHARE = 0.6  # The share of scenes that are bins, which are what users have.
_BIN_SIZES = ((0.28, 0.22, 0.07), (0.52, 0.38, 0.19))  # [m] The smallest and the largest, around a common tote's size.
_TUB_SHARE = 0.15  # The share of bins that have sloping walls and fillets, which are not declared.
_PILE_SHARE = 0.3  # The share of tables that hold a pile.
_MAX_IN_PILE = 15  # No mixed-in scene draws more objects.
_OBSTACLE_SHARE = 0.1  # The share of tables that hold obstacles too.
_TIDY_SHARE_OF_BINS = 0.15  # The share of square bins in which goods lie in rows or in a stack.
_TIDY_SHARE_OF_TABLES = 0.45  # The same for tables without a pile or obstacles.
_STACK_SHARE = 0.45  # The share of those scenes that have a stack.
_BAR_SHARE = 0.45  # The share of them that hold only bars, of which a hand so easily takes two.
_MAX_IN_STACK = 3  # A stack has up to so many articles.
_MAX_ON_TIDY = 2  # Up to so many other things are dropped onto rows or a stack.
_TABLE_ROOM = (0.24, 0.24)  # [m] On a table, they stay within this.

# What they hold.
_STOCK_SHARE = 0.3  # The share of objects that are a warehouse's goods.
_LARGE_SHARE = 0.7  # The share of tables with only large or awkward objects. Small ones that lie apart are easy.
_LARGE_SHARE_OF_HEAPS = 0.25  # The same for piles and bins, where small objects are hard too.

_ROUGH_SHARE = 0.5  # The share of objects that have uneven faces and seams.
_LONE_DRAWS = 2  # A lone object is the heaviest of so many, since light ones seldom slip.

# How they are seen, with --noise mixed.
_NOISIER_SHARE_OF_BINS = 0.6  # This share of the bins has the sensor's noise for sure, as cameras over totes are far.
_OBLIQUE_SHARE = 0.15  # The share of tables that one camera sees from well to the side.
_FAULT_SHARE = 0.3  # Each kind of `DepthFaults` comes in this share of the scenes.
_GAP_SHARE_OF_TIDY = 0.6  # Gaps give no depth in more of the tidy scenes, where it matters.
_GAP_PIXELS = (3, 16)  # The range of the widest gap that gives no depth.
_RIPPLES = (0.0003, 0.002)  # [m] The range of the ripples' RMS.

# How they are played.
_TILTING_TABLE_SHARE = 0.35  # The share of tables on which tilts are tried. They matter mostly in bins.
_MAX_TILT = 1.1  # [rad] A little more than evaluation allows.
_MAX_STEPS = 8  # A mixed-in pile or bin ends after so many. What is left is an ordinary scene, but slower to simulate.
_PACKED_SHARE = 0.35  # When values are learned, this share of the scenes are packed blocks, which need pushes.
_DIGGING_SHARE = 0.3  # And this share are piles to dig in. The rest are mixed as ever.


class Task(NamedTuple):
    """An episode, and how the policy is to play it."""

    episode: Episode
    max_tilt: float
    digs: bool = False


def for_one_scene(sampler: EpisodeSampler, rng: np.random.Generator) -> EpisodeSampler:
    """The sampler with no more of a user's objects than a scene can hold, so that it is small to send to a worker."""
    if len(sampler.objects.own) <= sampler.settings.count:
        return sampler
    fitting = sampler.objects.own_that_fit(sampler.settings.bin)
    own = [fitting[number] for number in rng.permutation(len(fitting))[: max(sampler.settings.count, _MAX_IN_PILE)]]
    return replace(sampler, objects=replace(sampler.objects, own=own))


def draw_task(sampler: EpisodeSampler, flags: Settings, number: int, rng: np.random.Generator) -> Task:
    """The run's task of this number, with one tool."""
    if flags.mixes_scenes and flags.learns_values and (kind := rng.random()) < _PACKED_SHARE + _DIGGING_SHARE:
        varied = replace(sampler, settings=replace(sampler.settings, noise=flags.noise, vary=True))
        return _for_values(varied, number, rng, digs=kind >= _PACKED_SHARE)
    scene, max_steps, max_tilt = draw_training_scene(sampler, flags, rng)
    digs = not flags.mixes_scenes and bool(flags.pile or flags.bin) and number % 2 == 0
    return Task(_episode(scene, sampler.grippers.pick(number, rng), max_steps), max_tilt, digs)


def draw_lone_object(sampler: EpisodeSampler, flags: Settings, rng: np.random.Generator) -> Task:
    """One step with a hand and one large object, from which the teacher learns what makes a grasp slip.

    That needs no clutter, and without any, the physics is three times as fast.
    """
    objects = replace(sampler.objects, large=True, rough_share=_ROUGH_SHARE)
    heaviest = max(objects.draw(_LONE_DRAWS, rng), key=lambda each: each.mass)
    settings = replace(sampler.settings, targets=1, cameras=flags.num_cam or 1, noise=flags.noise, vary=True)
    hand = sampler.grippers.one_of_each_kind(rng)[0]
    max_tilt = _MAX_TILT * (rng.random() < _TILTING_TABLE_SHARE) if flags.max_tilt is None else flags.max_tilt
    return Task(_episode(draw_scene([heaviest], settings, rng), hand, max_steps=1), max_tilt)


def draw_training_scene(sampler: EpisodeSampler, flags: Settings, rng: np.random.Generator) -> tuple[Scene, int, float]:
    """A scene, how many steps it allows, and how far grasps may tilt in it.

    Physical values stray from evaluation's, as do the contents that no flag fixes.
    """
    settings, objects = replace(sampler.settings, noise=flags.noise, vary=True), sampler.objects
    is_free = flags.mixes_scenes and not (flags.narrow or objects.own)  # A user's objects may not fit our bins.
    if flags.mixes_scenes:
        settings = _any_bin(settings, rng) if is_free and rng.random() < _BIN_SHARE else _any_table(settings, rng)
    if is_free:
        is_large = rng.random() < (_LARGE_SHARE_OF_HEAPS if settings.bin or settings.pile else _LARGE_SHARE)
        objects = replace(objects, wide=objects.wide or bool(settings.bin), large=is_large)
    if not flags.narrow:
        objects = replace(objects, stock_share=_STOCK_SHARE, rough_share=_ROUGH_SHARE)
    sampler = replace(sampler, settings=settings, objects=objects)
    scene = sampler.scene(rng)
    if is_free:
        scene = _with_any_layout(scene, sampler, rng)
    if flags.noise == "mixed":
        scene = _with_any_faults(scene, rng, may_move_camera=flags.num_cam is None)

    tilts = bool(scene.bin) or (flags.mixes_scenes and not flags.narrow and rng.random() < _TILTING_TABLE_SHARE)
    return scene, settings.max_steps, _MAX_TILT * tilts if flags.max_tilt is None else flags.max_tilt


def _for_values(sampler: EpisodeSampler, number: int, rng: np.random.Generator, digs: bool) -> Task:
    """A pile to dig in, or packed blocks."""
    if digs:
        settings = replace(sampler.settings, pile=True, targets=int(rng.integers(10, _MAX_IN_PILE + 1)))
        scene = replace(sampler, settings=settings).scene(rng)
    else:
        blocks, arrangement = packed_blocks(rng)
        scene = replace(draw_scene(list(blocks), sampler.settings, rng), solids=blocks, arrangement=arrangement)
    return Task(_episode(scene, sampler.grippers.pick(number, rng), sampler.settings.steps or _MAX_STEPS), 0.0, digs)


def _episode(scene: Scene, gripper: Gripper, max_steps: int) -> Episode:
    # The gripper is copied, so that its openings are not kept for as long as the worker keeps the gripper.
    return Episode(scene, [copy.copy(gripper)], max_steps, np.random.default_rng([scene.seed, 2]))


def _any_table(settings: SceneSettings, rng: np.random.Generator) -> SceneSettings:
    kind = rng.random()
    if kind < _PILE_SHARE:
        return replace(
            settings, pile=True, targets=int(rng.integers(5, _MAX_IN_PILE + 1)), steps=settings.steps or _MAX_STEPS
        )
    targets = int(rng.integers(3, 7))
    return replace(settings, targets=targets, obstacles=int(rng.integers(1, 4)) if kind > 1 - _OBSTACLE_SHARE else 0)


def _any_bin(settings: SceneSettings, rng: np.random.Generator) -> SceneSettings:
    length, width, depth = rng.uniform(*_BIN_SIZES).round(3).tolist()
    targets = int(rng.integers(4, 13))
    noise = "sensor" if settings.noise == "mixed" and rng.random() < _NOISIER_SHARE_OF_BINS else settings.noise
    steps = settings.steps or min(targets, _MAX_STEPS)
    return replace(settings, bin=(length, width, depth), targets=targets, steps=steps, noise=noise)


def _with_any_layout(scene: Scene, sampler: EpisodeSampler, rng: np.random.Generator) -> Scene:
    """The scene as it is, or in a tub, or with goods in rows or a stack under a few of its objects."""
    if scene.bin and rng.random() < _TUB_SHARE:
        return replace(scene, lining=tub_lining(scene.bin, rng))
    if scene.pile or scene.obstacles or rng.random() >= (_TIDY_SHARE_OF_BINS if scene.bin else _TIDY_SHARE_OF_TABLES):
        return scene
    kinds = ("bar",) if rng.random() < _BAR_SHARE else PACKED_KINDS
    article, room = sampler.objects.draw_packable(rng, kinds), scene.bin or _TABLE_ROOM
    if rng.random() < _STACK_SHARE:
        above = rng.integers(1, _MAX_IN_STACK)
        goods = [
            article,
            *(sampler.objects.draw_packable(rng, kinds) if rng.random() < 0.5 else article for _ in range(above)),
        ]
        poses = stacked_goods(goods, room, rng)
    else:
        poses = packed_goods(article, room, rng)
        goods = [article] * len(poses)
    if not poses:
        return scene
    others = scene.solids[: rng.integers(_MAX_ON_TIDY + 1)]
    return replace(scene, solids=(*goods[: len(poses)], *others), arrangement=poses)


def _with_any_faults(scene: Scene, rng: np.random.Generator, may_move_camera: bool) -> Scene:
    if may_move_camera and not scene.bin and rng.random() < _OBLIQUE_SHARE:
        T_world_camera = place_oblique_camera(rng)
        scene = replace(scene, cameras=((T_world_camera, miscalibrated(T_world_camera, min(scene.noise, 1), rng)),))
    has_gaps = rng.random() < (_GAP_SHARE_OF_TIDY if scene.arrangement else _FAULT_SHARE)
    has_ripples, loses_grazing = rng.random(2) < _FAULT_SHARE
    faults = DepthFaults(
        gap_pixels=int(rng.integers(*_GAP_PIXELS)) if has_gaps else 0,
        ripple=rng.uniform(*_RIPPLES) if has_ripples and scene.noise else 0.0,
        loses_grazing=bool(loses_grazing),
    )
    return replace(scene, faults=faults)
