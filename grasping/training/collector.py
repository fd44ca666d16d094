"""Gathering attempts and labels. In each epoch, a worker plays one `TrainingStep` of every episode that is under way.

Once the teacher is ready, others run a `LabellingJob` each. Workers import this module, so it must not import torch.
"""

import copy
import logging
import time
from collections.abc import Callable, Iterator, Sequence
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
from grasp_envs.workers.link import Reply, WorkerError
from grasp_envs.workers.pool import Pool
from grasping.models.scorer import Trainable, examples_of_attempts
from grasping.planner.policy import Policy
from grasping.training.curriculum import Task, draw_lone_object, draw_task, for_one_scene
from grasping.training.exploration import Chosen, choose_first_action, choose_grasps
from grasping.training.judging import Judge
from grasping.training.labelling import LabellingJob, SceneLabels
from grasping.training.settings import Settings
from grasping.training.stopping import Stop
from grasping.training.teacher import Teacher
from grasping.training.verdict import Duel, play_duel

_CHOOSING_EFFORT = 100  # What a step's deadline allows, in the units of `effort_of`, for loading the compiled kernels.
_MAX_FAILED_STEPS = 3  # So many steps in a row that no worker can finish are a fault of the setup, and end the run.
_MAX_BARREN_STEPS = 30  # So many in a row without any possible grasp mean that the objects do not fit the gripper.
_DUEL_SHARE = 0.5  # In fine-tuning, this share of the steps begins with a duel, which takes a third of a step's time.
_MANY_OBJECTS = 20  # The deadline for a scene that is not drawn yet allows for at least so many.
_MAX_THREADS = 32  # The learner acts in at most so many threads, for a model that workers cannot run.

log = logging.getLogger("grasping")


class StepResult(NamedTuple):
    task: Task  # With its episode as the step left it.
    attempts: list[Attempt]  # There are none if no grasp was possible.
    examples: list[Any]  # One for each attempt, if the scorer is of a kind that learns.
    decide_seconds: float
    duel: Duel | None


class NewTask(NamedTuple):
    """What a worker draws a task from."""

    sampler: EpisodeSampler
    number: int | None  # None stands for a lone object.
    seed: int

    def draw(self, settings: Settings) -> Task:
        rng = np.random.default_rng(self.seed)
        if self.number is None:
            return draw_lone_object(self.sampler, settings, rng)
        return draw_task(self.sampler, settings, self.number, rng)


@dataclass(frozen=True, eq=False)
class TrainingStep:
    """Choose some actions in a scene, try each from the same state, and prepare the attempts for the learner."""

    task: Task | NewTask
    policy: Policy
    epsilon: float
    settings: Settings
    rival: Policy | None = None  # With one, the step begins with a duel.

    @property
    def effort(self) -> float:
        if isinstance(self.task, NewTask):
            is_lone = self.task.number is None
            objects, drops = 1 if is_lone else max(self.task.sampler.settings.count, _MANY_OBJECTS), True
        else:
            objects, drops = len(self.task.episode.scene.solids), False
        return _CHOOSING_EFFORT + effort_of(objects, self.settings.attempts_per_scene + 2 * bool(self.rival), drops)

    def run(self, bullet: Bullet) -> StepResult:
        """Play the whole step in a worker."""
        return self.play(lambda job: job.run(bullet))

    def play(self, simulate: Callable[[Job], Result]) -> StepResult:
        task, scorer = self.task, self.policy.scorer
        if isinstance(task, NewTask):
            task = task.draw(self.settings)
            task.episode.record(_without_free_space(simulate(task.episode.first_job())))
        episode, (gripper,) = task.episode, task.episode.grippers
        duel = None
        if self.rival and episode.capture:
            duel = play_duel(self.policy, self.rival, episode, task.max_tilt, simulate)

        began, first = time.process_time(), None
        if self.settings.learns_values:
            first = choose_first_action(self.policy, episode, self.epsilon, self.settings.pushes, task.digs)
        count = self.settings.attempts_per_scene - (1 if first else 0)
        chosen = choose_grasps(self.policy, episode, count, self.epsilon, task.max_tilt)
        decide_seconds = time.process_time() - began

        actions: list[Action] = [each.grasp for each in chosen]
        explored, labels = [each.explores for each in chosen], _true_contacts(episode, chosen)
        if first:
            actions, explored, labels = [first.action, *actions], [first.explores, *explored], [{}, *labels]
        attempts = []
        if actions:
            attempts = episode.record(_without_free_space(simulate(episode.try_actions(gripper, actions, explored))))
            attempts = [
                replace(each, labels={**each.labels, **more}) for each, more in zip(attempts, labels, strict=True)
            ]
        if first:
            attempts[0] = first.recorded_in(attempts[0], episode)
        episode.forget_steps()
        examples = examples_of_attempts(scorer, attempts) if isinstance(scorer, Trainable) else []
        return StepResult(task, attempts, examples, decide_seconds, duel)


def _true_contacts(episode: Episode, chosen: Sequence[Chosen]) -> list[dict[str, np.ndarray]]:
    """What each grasp will meet, as labels for the teacher to learn from."""
    if not chosen:
        return []
    judge, force = Judge(episode.scene, episode.poses), episode.grippers[0].force
    return [judge.true_contacts(each.candidate, force).to_labels(0) for each in chosen]


@dataclass
class Timing:
    """What one epoch's collection cost."""

    decide_seconds: float = 0.0  # Processor time spent on choosing grasps, by all workers together.
    collect_seconds: float = 0.0  # The learner's time in sending the work off, and in waiting for it.
    labels: int = 0  # How many dense labels were made.
    label_seconds: float = 0.0  # The processor time that this took, scenes and all.


class Collector:
    """Keeps the workers supplied with steps.

    Every random choice follows from a seed that is drawn here in a fixed order, so timing changes nothing.
    """

    def __init__(
        self,
        settings: Settings,
        sampler: EpisodeSampler,
        pool: Pool,
        stop: Stop,
        rng: np.random.Generator,
        rival: Policy | None = None,
    ) -> None:
        """`rival` is the policy that a fine-tuning run started from."""
        self._settings, self._sampler, self._pool, self._stop, self._rng = settings, sampler, pool, stop, rng
        self._rival = rival and _for_workers(rival)
        self._threads = ThreadPoolExecutor(min(settings.workers, _MAX_THREADS), "actor")
        self._unfinished: list[Task] = []
        self._running: list[tuple[Task | NewTask, Future[StepResult]]] = []
        self._labelling: list[Future[SceneLabels]] = []
        self._tasks_drawn = 0
        self._failed_in_a_row = 0
        self._barren_in_a_row = 0
        self._policy: Policy | None = None
        self._epsilon = 0.0
        self._lone_steps = 0
        self.timing = Timing()

    def start(self, policy: Policy, epsilon: float, teacher: Teacher | None = None) -> None:
        """Send the workers off with a copy of this policy as it is now. With a teacher, some label scenes."""
        began = time.monotonic()
        if self._policy is None:
            policy.warm_up()  # Kernels are then compiled once, and not in every worker at the same time.
        self._policy, self._epsilon = _for_workers(policy), epsilon
        grippers = self._sampler.grippers
        self._lone_steps = self._settings.lone_scenes if teacher and grippers.has_hands else 0
        self._send()
        if teacher and ((grippers.has_hands and teacher.fingers) or (grippers.has_cups and teacher.cups)):
            for _ in range(self._settings.labelled):
                sampler = for_one_scene(self._sampler, self._rng)
                job = LabellingJob(sampler, self._settings, self._policy, teacher, self._seed())
                self._labelling.append(self._pool.submit(job))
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

    def labels(self) -> Iterator[SceneLabels]:
        """Each labelled scene, in a fixed order."""
        began = time.monotonic()
        while self._labelling:
            if labels := self._finished(self._labelling.pop(0)):
                self._failed_in_a_row = 0
                self.timing.labels += labels.count
                self.timing.label_seconds += labels.seconds
                yield labels
        self.timing.collect_seconds += time.monotonic() - began

    def _send(self) -> None:
        assert self._policy is not None
        tasks: list[Task | NewTask] = [*self._unfinished]
        while len(tasks) < self._settings.scenes - self._lone_steps:
            self._tasks_drawn += 1
            tasks.append(NewTask(for_one_scene(self._sampler, self._rng), self._tasks_drawn, self._seed()))
        self._unfinished = []
        steps = []
        for task in tasks:
            rival = self._rival if self._rival and self._rng.random() < _DUEL_SHARE else None
            steps.append(TrainingStep(task, self._policy, self._epsilon, self._settings, rival))
        for _ in range(self._settings.scenes - len(steps)):
            lone = NewTask(for_one_scene(self._sampler, self._rng), None, self._seed())
            steps.append(TrainingStep(lone, self._policy, self._epsilon, self._settings))
        for step in sorted(steps, key=lambda each: -each.effort):  # So that no long one is left for last.
            self._running.append((step.task, self._submit(step)))

    @property
    def _workers_act(self) -> bool:
        """Otherwise the scorer needs torch. The learner then chooses the actions, and workers only simulate."""
        return self._policy is not None and not hasattr(self._policy.scorer, "portable")

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _submit(self, step: TrainingStep) -> Future[StepResult]:
        if self._workers_act:
            return self._pool.submit(step)
        return self._threads.submit(step.play, lambda job: self._pool.submit(job).result())

    def _finished(self, future: Future[Reply]) -> Reply | None:
        """None for a job that failed, or was cut short by a stop."""
        try:
            return self._stop.wait(future)
        except WorkerError as error:
            self._failed_in_a_row += 1
            if self._failed_in_a_row >= _MAX_FAILED_STEPS:
                raise
            log.warning("%s. Its scene is dropped.", error)
            return None

    def _wait(self, task: Task | NewTask, future: Future[StepResult]) -> StepResult | None:
        """A step that did not finish, or held no attempt, gives None and ends its episode."""
        sent_capture = task.episode.capture if self._workers_act and isinstance(task, Task) else None
        result = self._finished(future)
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
        if not result.task.episode.is_over:
            self._unfinished.append(result.task)
        if sent_capture:  # The worker sent back a copy, which a shard would store a second time.
            result = result._replace(attempts=[replace(each, capture=sent_capture) for each in result.attempts])
        return result


def _for_workers(policy: Policy) -> Policy:
    """A copy that later gradient steps do not change, and that needs no torch if its scorer can do without."""
    portable = policy.scorer.portable() if hasattr(policy.scorer, "portable") else None
    return copy.deepcopy(replace(policy, scorer=portable or policy.scorer))


def _without_free_space(result: Result) -> Result:
    """Keep only the maps and the bin. The cameras' rays would go to the learner and back."""
    capture = result.capture
    return replace(result, capture=capture and Capture(capture.seen, capture.fixtures, capture.rim))
