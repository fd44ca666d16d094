"""Digging a target that is at least half covered out of a pile of 15, beside clearing that pile from the top down."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np
from loky import cpu_count
from threadpoolctl import threadpool_limits

from benchmarks.data import TWO_FINGER, gripper_files, objects
from benchmarks.policies import RULE, load_policy
from benchmarks.quality import Rows
from benchmarks.size import Size
from grasp_envs.perception.height_map import Kind
from grasp_envs.planning.inputs import observe
from grasp_envs.planning.segments import parts_of
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import run_job
from grasp_envs.sim.segmentation import covered_shares, owners
from grasping import Picker
from grasping.evaluation.summary import interval, paired_difference
from grasping.flags import WorldFlags
from grasping.simulators import load_sampler
from grasping.training.hindsight import TrueState

_SCENES, _LEAST_COVERED, _IN_TIME, _MOST_MOTIONS = 200, 0.5, 5, 15
"""A target that does not come out counts as taking the most motions."""
_TOP_DOWN = "from the top down"


def buried(_folder: Path, size: Size, rival: str = RULE) -> Rows:
    """Piles that hide no object by half, while some of it shows, are passed over."""
    scenes = size.of(_SCENES)
    rows, numbers, players = [], count(), ("shipped", rival, _TOP_DOWN)
    with ProcessPoolExecutor(cpu_count(), multiprocessing.get_context("spawn")) as pool:
        while len(rows) < scenes:
            rows += filter(None, pool.map(partial(motions_in, players), islice(numbers, scenes - len(rows))))
    motions, ones = dict(zip(players, np.transpose(rows), strict=True)), np.ones(scenes, int)
    for name, own in motions.items():
        in_time = (own <= _IN_TIME).astype(int)
        shares = (np.column_stack([each, _MOST_MOTIONS * ones]) for each in (motions["shipped"], own))
        difference = paired_difference(*shares)
        row = {"scenes": scenes, "in_time": in_time.mean(), "ci95": interval(in_time, ones), "motions": own.mean()}
        less = [_MOST_MOTIONS * each for each in (difference["difference"], *difference["ci95"])]
        yield name, row | {"shipped_motions_less_these": less[0], "motions_ci95": less[1:]}


def motions_in(players: tuple[str, ...], number: int) -> list[int] | None:
    """For each player, in the pile of this number."""
    sampler, bullet = _world()
    episode = sampler.episode(0, number)
    episode.record(dropped := run_job(bullet, episode.first_job()))
    scene, top = episode.scene, episode.capture.top
    state, shares = TrueState(owners(scene, episode.poses, top)), covered_shares(scene, episode.poses, top)
    targets = [each for each, share in shares.items() if share >= _LEAST_COVERED and state.visible(each)]
    if not targets:
        return None
    target, motions = int(episode.rng.choice(targets)), []
    for player in players:
        episode = sampler.episode(0, number)
        episode.record(dropped)
        motions.append(_motions_until_out(episode, target, player))
    return motions


def _motions_until_out(episode: Episode, target: int, player: str) -> int:
    """The target's mask is drawn anew for each image, as a user's detector would."""
    (gripper,), scene, digs = episode.grippers, episode.scene, player != _TOP_DOWN
    policy = load_policy(player if digs else "shipped")
    picker, tools = Picker(policy, gripper, pushes=digs, dig=digs), policy.tools([gripper])
    for step in range(_MOST_MOTIONS):
        views = scene.views(episode.poses, step, target if digs else None)
        episode.capture, _ = observe(views, [gripper], scene.workspace, digs)
        action = picker.decide(episode.capture, tools) if digs else _highest(picker, episode.capture, tools)
        if action is None:
            break
        (attempt,) = episode.record(
            run_job(_world()[1], replace(episode.try_actions(gripper, [action]), observe=False))
        )
        picker.report(attempt.outcome.is_as_planned)
        if target not in episode.poses:
            return _MOST_MOTIONS if target in episode.lost else step + 1
    return _MOST_MOTIONS


def _highest(picker: Picker, capture, tools):
    """The best grasp on the three things that reach highest, or else on any."""
    parts, is_target = parts_of(capture.top), capture.top.kind == Kind.TARGET
    tops = np.zeros(parts.max() + 1)
    np.maximum.at(tops, parts[is_target], capture.top.height[is_target])
    upper = capture.with_targets(np.isin(parts, np.argsort(-tops)[:3]))
    return picker.decide(upper, tools) or picker.decide(capture, tools)


@cache
def _world():
    cv2.setNumThreads(1)
    threadpool_limits(1)
    flags = WorldFlags(pile=True, objects=objects("ycb"), gripper_types=gripper_files(*TWO_FINGER))
    return load_sampler(flags, replace(flags.scene_settings(), clear_above=0.1), "test"), Bullet()
