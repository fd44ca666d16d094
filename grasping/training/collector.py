"""Gathering attempts. In each epoch, a worker plays one `TrainingStep` of every episode that is under way.

Workers import this module, so it must not import torch.
"""

import copy
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.errors import require
from grasp_envs.grasp import Action
from grasp_envs.perception.capture import Capture
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.episode import Episode, EpisodeSampler
from grasp_envs.sim.jobs import Job, Result, effort_of
from grasp_envs.workers.link import WorkerError
from grasp_envs.workers.pool import Pool
from grasping.models.scorer import Trainable, examples_of_attempts
from grasping.planner.policy import Policy
from grasping.training.curriculum import Task, draw_task
from grasping.training.exploration import choose_first_action, choose_grasps
from grasping.training.settings import Settings
from grasping.training.stopping import Stop

_CHOOSING_EFFORT = 100  # What a step's deadline allows, in the units of `effort_of`, for loading the compiled kernels.
_MAX_FAILED_STEPS = 3  # So many steps in a row that no worker can finish are a fault of the setup, and end the run.
_MAX_BARREN_STEPS = 30  # So many in a row without any possible grasp mean that the objects do not fit the gripper.
_ENDING_SHARE = 0.35  # Seldom more than this share of the episodes end in one epoch, so as many are drawn ahead.
_MAX_THREADS = 32  # The learner acts in at most so many threads, for a model that workers cannot run.

log = logging.getLogger("grasping")


class StepResult(NamedTuple):
    episode: Episode  # The episode as the step left it.
    attempts: list[Attempt]  # There are none if no grasp was possible.
    examples: list[Any]  # One for each attempt, if the scorer is of a kind that learns.
    decide_seconds: float


@dataclass(frozen=True, eq=False)
class TrainingStep:
    """Choose some actions in a scene, try each from the same state, and prepare the attempts for the learner."""

    task: Task
    policy: Policy
    epsilon: float
    settings: Settings

    @property
    def effort(self) -> float:
        episode = self.task.episode
        drops = episode.capture is None
        return _CHOOSING_EFFORT + effort_of(episode.scene, self.settings.attempts_per_scene, drops)

    def run(self, bullet: Bullet) -> StepResult:
        """Play the whole step in a worker."""
        return self.play(lambda job: job.run(bullet))

    def play(self, simulate: Callable[[Job], Result]) -> StepResult:
        episode, scorer = self.task.episode, self.policy.scorer
        if episode.capture is None:
            episode.record(_without_free_space(simulate(episode.first_job())))

        began, first = time.process_time(), None
        if self.settings.learns_values:
            first = choose_first_action(self.policy, episode, self.epsilon, self.settings.pushes, self.task.digs)
        count = self.settings.attempts_per_scene - (1 if first else 0)
        grasps, explored = choose_grasps(self.policy, episode, count, self.epsilon, self.task.max_tilt)
        actions: list[Action] = [*grasps]
        if first:
            actions, explored = [first.action, *grasps], [first.explores, *explored]
        decide_seconds = time.process_time() - began

        attempts = []
        if actions:
            job = episode.try_actions(episode.grippers[0], actions, explored)
            attempts = episode.record(_without_free_space(simulate(job)))
        if first:
            attempts[0] = first.recorded_in(attempts[0], episode)
        episode.forget_steps()
        examples = examples_of_attempts(scorer, attempts) if isinstance(scorer, Trainable) else []
        return StepResult(episode, attempts, examples, decide_seconds)


@dataclass
class Timing:
    """How long one epoch's collection took."""

    decide_seconds: float = 0.0  # Processor time spent on choosing grasps, by all workers together.
    collect_seconds: float = 0.0  # The learner's time in sending the work off, and in waiting for it.


class Collector:
    """Keeps the workers supplied with steps.

    Every random choice follows from a seed that is drawn here in a fixed order, so timing changes nothing.
    """

    def __init__(
        self, settings: Settings, sampler: EpisodeSampler, pool: Pool, stop: Stop, rng: np.random.Generator
    ) -> None:
        self._settings, self._sampler, self._pool, self._stop, self._rng = settings, sampler, pool, stop, rng
        self._threads = ThreadPoolExecutor(min(settings.workers, _MAX_THREADS), "actor")
        self._unfinished: list[Task] = []
        self._upcoming: list[Task] = []
        self._running: list[tuple[Task, Future[StepResult]]] = []
        self._tasks_drawn = 0
        self._failed_in_a_row = 0
        self._barren_in_a_row = 0
        self._policy: Policy | None = None
        self._workers_act = True  # Otherwise the learner chooses the actions, and workers only simulate.
        self._epsilon = 0.0
        self.timing = Timing()

    def start(self, policy: Policy, epsilon: float) -> None:
        """Send the workers off with a copy of this policy as it is now."""
        began = time.monotonic()
        if self._policy is None:
            policy.warm_up()  # Kernels are then compiled once, and not in every worker at the same time.
        # A scorer that does not learn needs no torch as it is.
        portable = policy.scorer.portable() if hasattr(policy.scorer, "portable") else policy.scorer
        self._workers_act, self._epsilon = portable is not None, epsilon
        self._policy = copy.deepcopy(replace(policy, scorer=portable or policy.scorer))
        self._send()
        self.timing = Timing(collect_seconds=time.monotonic() - began)

    def results(self) -> Iterator[StepResult]:
        """Each step that held attempts, in a fixed order. There is at least one, unless the run is stopping."""
        began, has_attempts = time.monotonic(), False
        while self._running:
            if result := self._wait(*self._running.pop(0)):
                has_attempts = True
                yield result
            if not (self._running or has_attempts or self._stop.reason):
                self._send()
        self.timing.collect_seconds += time.monotonic() - began

    def _send(self) -> None:
        assert self._policy is not None
        new = self._settings.scenes - len(self._unfinished)
        self._draw_tasks(new)
        tasks = self._unfinished + self._upcoming[:new]
        self._unfinished, self._upcoming = [], self._upcoming[new:]
        steps = [TrainingStep(task, self._policy, self._epsilon, self._settings) for task in tasks]
        for step in sorted(steps, key=lambda each: -each.effort):  # So that no long one is left for last.
            self._running.append((step.task, self._submit(step)))
        self._draw_tasks(int(_ENDING_SHARE * len(tasks)))  # Now, so that no worker will have to wait for it.

    def _draw_tasks(self, count: int) -> None:
        """Draw until so many are upcoming."""
        while len(self._upcoming) < count:
            self._tasks_drawn += 1
            self._upcoming.append(draw_task(self._sampler, self._settings, self._tasks_drawn, self._rng))

    def _submit(self, step: TrainingStep) -> Future[StepResult]:
        if self._workers_act:
            return self._pool.submit(step)
        return self._threads.submit(step.play, lambda job: self._pool.submit(job).result())

    def _wait(self, task: Task, future: Future[StepResult]) -> StepResult | None:
        """A step that failed, held no attempt, or was cut short by a stop gives None, and ends its episode."""
        sent_capture = task.episode.capture if self._workers_act else None
        try:
            result = self._stop.wait(future)
        except WorkerError as error:
            self._failed_in_a_row += 1
            if self._failed_in_a_row >= _MAX_FAILED_STEPS:
                raise
            log.warning("%s. Its scene is dropped.", error)
            return None
        if result is None:
            return None
        self.timing.decide_seconds += result.decide_seconds
        if not result.attempts:
            self._barren_in_a_row += 1
            require(
                self._barren_in_a_row < _MAX_BARREN_STEPS,
                f"no grasp is possible in {_MAX_BARREN_STEPS} scenes in a row. Do the objects fit the gripper?",
            )
            return None
        self._failed_in_a_row = self._barren_in_a_row = 0
        if not result.episode.is_over:
            self._unfinished.append(task._replace(episode=result.episode))
        if sent_capture:  # The worker sent back a copy, which a shard would store a second time.
            result = result._replace(attempts=[replace(each, capture=sent_capture) for each in result.attempts])
        return result


def _without_free_space(result: Result) -> Result:
    """Only warnings need the free space, and it would go to the learner and back."""
    return replace(result, capture=result.capture and Capture(result.capture.seen, result.capture.fixtures))
