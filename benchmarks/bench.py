"""A quick score for a ranker: the teacher's chance for the grasp that it chooses, in fixed states of totes.

Physics needs hundreds of totes to tell two policies apart, and this needs half a minute. So steer by it while
changing the network or the search. It is no success rate, and a winner must still be confirmed in physics. The objects
and hands are those of the `tune` split, which neither training nor any protocol uses.

    python -m benchmarks.bench geometric shipped my_run
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tyro

from benchmarks.data import TOTE
from benchmarks.policies import RULE, load_policy
from benchmarks.tote import CUP, MAX_TILT
from grasp_envs.grippers.catalog import GripperSet
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.perception.capture import Capture
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.sim.jobs import Job
from grasp_envs.sim.scene import Poses, Scene, SceneSettings
from grasping import Gripper, Policy
from grasping.models.checkpoint import read_checkpoint
from grasping.models.scorer import HELD
from grasping.planner.search import Request
from grasping.training.judging import Judge
from grasping.training.teacher import Teacher
from grasping.training.teacher_fitting import TeacherFit

_TOTES = 80
_OBJECTS_LEFT = (10, 6, 3, 2, 1)  # A tote's last objects are its hardest, so most states have few.
_DRAWS = 12  # Of the camera's error, for each chosen grasp.


class State(NamedTuple):
    scene: Scene
    poses: Poses
    capture: Capture
    grippers: list[Gripper]  # A jaw and a cup.


def make_states(totes: int = _TOTES) -> Iterator[State]:
    """Each tote is emptied from the top, with no grasps, so the states are the same for every policy."""
    settings = SceneSettings(targets=_OBJECTS_LEFT[0], bin=TOTE, noise="sensor", clear_above=0.1)
    objects = ObjectSet("tune", wide=True, stock_share=0.2)
    sampler, bullet = EpisodeSampler(GripperSet(["generated_two_finger"], "tune"), objects, settings), Bullet()
    for number in range(totes):
        episode, poses = replace(sampler, tools=[Gripper.load(CUP)]).episode(0, number), None
        for left in _OBJECTS_LEFT:
            if poses is not None:
                poses = dict(sorted(poses.items(), key=lambda item: item[1][2])[:left])
            result = Job(episode.scene, poses, step=left).run(bullet)
            poses = result.poses
            if result.capture is not None:
                yield State(episode.scene, poses, result.capture, episode.grippers)


def chance_of_choice(policy: Policy, teacher: Teacher, state: State) -> float:
    """It is 0 if the policy declines."""
    search = policy.search(state.capture, policy.tools(state.grippers), Request(max_tilt=MAX_TILT))
    search.run()
    state.capture.top.forget_derived()
    if (row := search.best()) is None:
        return 0.0
    force, judge = search.ranking.locate(row)[0].gripper.force, Judge(state.scene, state.poses)
    rng = np.random.default_rng(state.scene.seed)
    verdict = judge.verdict(teacher, search.ranking.candidate(row), force, np.zeros((1, 1)), _DRAWS, rng)
    return float(verdict.endings[0, 0, HELD])


def main(policies: tuple[str, ...] = (RULE, "shipped"), /, teacher: str = "shipped") -> None:
    """Score some policies on the bench, each beside the first.

    Args:
        policies: geometric, shipped, runs or files.
        teacher: The run or checkpoint whose teacher judges them all.
    """
    judge = TeacherFit(read_checkpoint(teacher).training["teachers"]).teacher()
    states, first = list(make_states()), None
    for name in policies:
        began = time.monotonic()
        chances = np.array([chance_of_choice(load_policy(name), judge, state) for state in states])
        first = chances if first is None else first
        gains = (chances - first)[: len(states) // len(_OBJECTS_LEFT) * len(_OBJECTS_LEFT)]
        by_tote = gains.reshape(-1, len(_OBJECTS_LEFT)).mean(axis=1)
        print(
            f"{name}: {chances.mean():.3f}, {gains.mean():+.3f} ± {2 * by_tote.std() / np.sqrt(len(by_tote)):.3f} "
            f"in {len(states)} states, {time.monotonic() - began:.0f} s"
        )


if __name__ == "__main__":
    tyro.cli(main, use_underscores=True)
