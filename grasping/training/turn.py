"""One step of a training episode, from choosing its grasps to their results. A worker runs all of it, without torch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from grasp_envs.attempt import Attempt
from grasp_envs.perception.capture import Capture
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import Job, Result, effort_of
from grasping.models.scorer import Preparer
from grasping.planner.policy import Policy
from grasping.training.exploration import choose_grasps
from grasping.training.leading import choose_lead
from grasping.training.preparing import examples_for

_CHOOSING_EFFORT = 100
"""In the units of `effort_of`. It allows for loading the compiled kernels."""


class Played(NamedTuple):
    episode: Episode
    """To go on with."""
    attempts: list[Attempt]
    """None were made if no grasp was possible."""
    examples: list[Any]
    """One for each attempt, if the scorer is of a kind that learns."""
    decide_seconds: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Turn:
    episode: Episode
    max_tilt: float
    digs: bool
    policy: Policy
    epsilon: float
    count: int
    """How many grasps to try from the same state."""
    pushes: bool
    learns_values: bool

    @property
    def effort(self) -> float:
        return _CHOOSING_EFFORT + effort_of(self.episode.scene, self.count, drops=self.episode.capture is None)

    def run(self, bullet: Bullet) -> Played:
        return self.play(partial(Job.run, bullet=bullet))

    def play(self, run: Callable[[Job], Result]) -> Played:
        episode, attempts = self.episode, []
        if episode.capture is None:
            episode.record(_lightened(run(episode.first_job())))
        began = time.process_time()
        lead = choose_lead(self.policy, episode, self.epsilon, self.pushes, self.digs) if self.learns_values else None
        grasps, explored = choose_grasps(self.policy, episode, self.count - bool(lead), self.epsilon, self.max_tilt)
        actions, explored = ([lead.action, *grasps], [lead.explores, *explored]) if lead else ([*grasps], explored)
        seconds = time.process_time() - began
        if actions:
            attempts = episode.record(_lightened(run(episode.try_actions(episode.grippers[0], actions, explored))))
        if lead:
            attempts[0] = lead.recorded_in(attempts[0], episode)
        episode.forget_steps()
        scorer = self.policy.scorer
        return Played(
            episode, attempts, examples_for(scorer, attempts) if isinstance(scorer, Preparer) else [], seconds
        )


def _lightened(result: Result) -> Result:
    """Without the depth images, which only warnings need, and which would go to the learner and back."""
    return replace(result, capture=result.capture and Capture(result.capture.seen, result.capture.fixtures))
