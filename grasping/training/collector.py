"""Gathering attempts: one step of every episode under way, in each epoch."""

import copy
import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from grasp_envs.errors import require
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.workers.link import WorkerError
from grasp_envs.workers.pool import Pool
from grasping.planner.compiling import compile_kernels
from grasping.planner.policy import Policy
from grasping.training.curriculum import Lesson, draw_lesson
from grasping.training.settings import Settings
from grasping.training.stopping import Stop
from grasping.training.turn import Played, Turn

_FAILED_TURNS = 3
_BARREN_SCENES = 30
_ENDING_SHARE = 0.35
"""Of the episodes, in one epoch. It is seldom more."""
_MOST_THREADS = 32
"""That act for the workers, when these cannot."""
log = logging.getLogger("grasping")


@dataclass
class Timing:
    """Of one epoch's collection."""

    decide_seconds: float = 0.0
    """Processor time spent on choosing grasps, by all workers together."""
    collect_seconds: float = 0.0
    """The learner's time in sending the work off, and in waiting for it."""


class Collector:
    """Every random choice follows from a seed that is drawn here in a fixed order, so timing changes nothing."""

    def __init__(
        self, settings: Settings, stage: EpisodeSampler, pool: Pool, stop: Stop, rng: np.random.Generator
    ) -> None:
        self._settings, self._stage, self._pool, self._stop, self._rng = settings, stage, pool, stop, rng
        self._lessons = self._failures = self._barren = 0
        self._unfinished: list[Lesson] = []
        self._upcoming: list[Lesson] = []
        self._running: list[tuple[Lesson, Future[Played]]] = []
        self._threads = ThreadPoolExecutor(min(settings.workers, _MOST_THREADS), "actor")
        self._portable: Policy | None = None
        self._policy: Policy | None = None
        self._epsilon = 0.0
        self.timing = Timing()

    def start(self, policy: Policy, epsilon: float) -> None:
        """Send the workers off with this policy as it is now."""
        began = time.monotonic()
        if self._policy is None:
            compile_kernels(policy)  # Once, and not in every worker at the same time.
        self._portable, self._epsilon = _portable(policy), epsilon
        self._policy = copy.deepcopy(self._portable or policy)
        self._send()
        self.timing = Timing(collect_seconds=time.monotonic() - began)

    def finish(self) -> Iterator[Played]:
        """Each step that held attempts, in a fixed order. There is at least one, unless the run is stopping."""
        began, is_fruitful = time.monotonic(), False
        while self._running:
            if played := self._wait(*self._running.pop(0)):
                is_fruitful = True
                yield played
            if not (self._running or is_fruitful or self._stop.reason):
                self._send()
        self.timing.collect_seconds += time.monotonic() - began

    def _send(self) -> None:
        assert self._policy is not None
        wanted = self._settings.scenes - len(self._unfinished)
        self._draw_lessons(wanted)
        lessons, self._unfinished, self._upcoming = (
            self._unfinished + self._upcoming[:wanted],
            [],
            self._upcoming[wanted:],
        )
        turn = partial(
            Turn,
            policy=self._policy,
            epsilon=self._epsilon,
            count=self._settings.attempts_per_scene,
            pushes=self._settings.pushes,
            learns_values=self._settings.learns_values,
        )
        turns = {lesson: turn(**lesson._asdict()) for lesson in lessons}
        for lesson in sorted(lessons, key=lambda each: -turns[each].effort):  # So that no long one is left for last.
            self._running.append((lesson, self._submit(turns[lesson])))
        self._draw_lessons(int(_ENDING_SHARE * len(lessons)))  # Now, so that no worker will have to wait for it.

    def _draw_lessons(self, count: int) -> None:
        """Until so many are upcoming."""
        while len(self._upcoming) < count:
            self._lessons += 1
            self._upcoming.append(draw_lesson(self._stage, self._settings, self._lessons, self._rng))

    def _submit(self, turn: Turn) -> Future[Played]:
        if self._portable:
            return self._pool.submit(turn)
        return self._threads.submit(turn.play, lambda job: self._pool.submit(job).result())

    def _wait(self, lesson: Lesson, future: Future[Played]) -> Played | None:
        """A turn that failed, or that a stop cut short, ends its episode unlabelled."""
        seen_before = lesson.episode.capture if self._portable else None
        try:
            played = self._stop.wait(future)
        except WorkerError as error:
            self._failures += 1
            if self._failures >= _FAILED_TURNS:
                raise
            log.warning("%s. Its scene is dropped.", error)
            return None
        if played is None:
            return None
        self.timing.decide_seconds += played.decide_seconds
        self._barren = 0 if played.attempts else self._barren + 1
        require(
            self._barren < _BARREN_SCENES,
            f"no grasp is possible in {_BARREN_SCENES} scenes in a row. Do the objects fit the gripper?",
        )
        if not played.attempts:
            return None
        self._failures = 0
        if not played.episode.is_over:
            self._unfinished.append(lesson._replace(episode=played.episode))
        if seen_before:  # The worker sent back a copy, which a shard would store a second time.
            played = played._replace(attempts=[replace(each, capture=seen_before) for each in played.attempts])
        return played


def _portable(policy: Policy) -> Policy | None:
    """In a form that workers can act with. A scorer that does not learn is in one already."""
    scorer = policy.scorer.portable() if hasattr(policy.scorer, "portable") else policy.scorer
    return None if scorer is None else replace(policy, scorer=scorer)
