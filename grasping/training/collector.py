"""Gathering attempts: one step of an episode in every simulator per epoch."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.errors import InputError
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import Result
from grasp_envs.sim.stage import Stage
from grasp_envs.workers.link import WorkerError
from grasp_envs.workers.pool import Pool
from grasping.inference.policy import Policy
from grasping.training.curriculum import draw_lesson
from grasping.training.exploration import choose_grasps
from grasping.training.settings import Settings
from grasping.training.stopping import Stop

_FAILED_JOBS = 3
_BARREN_SCENES = 30
log = logging.getLogger("grasping")


@dataclass
class Timing:
    """The learner's time in one epoch's collection."""

    decide_seconds: float = 0.0
    collect_seconds: float = 0.0
    """Deciding, and waiting for the workers."""


@dataclass(eq=False)
class _Slot:
    episode: Episode
    max_tilt: float
    job: Future[Result] | None
    """The one under way."""


class Collector:
    """All random choices are made here in a fixed order, so the timing of the workers changes nothing."""

    def __init__(self, settings: Settings, stage: Stage, pool: Pool, stop: Stop, rng: np.random.Generator) -> None:
        self._settings, self._stage, self._pool, self._stop, self._rng = settings, stage, pool, stop, rng
        self._turn = self._failures = 0
        self._slots = [self._drop_scene() for _ in range(settings.workers)]
        self._upcoming: list[_Slot] = []
        self._running: list[_Slot] = []
        self.timing = Timing()

    def start(self, policy: Policy, epsilon: float) -> None:
        """Choose grasps in every simulator's scene, and send them off."""
        began = time.monotonic()
        for number in range(len(self._slots)):
            self._slots[number] = self._send_grasps(self._slots[number], policy, epsilon)
        if not (self._settings.gui or self._stop.reason):
            # Drop the next scenes now, so that no decision has to wait for one.
            ending = sum(slot.episode.is_over for slot in self._slots)
            self._upcoming += [self._drop_scene() for _ in range(ending + 1 - len(self._upcoming))]
        seconds = time.monotonic() - began
        self.timing = Timing(decide_seconds=seconds, collect_seconds=seconds)

    def finish(self) -> Iterator[list[Attempt]]:
        """Each scene's attempts, in a fixed order."""
        began, running, self._running = time.monotonic(), self._running, []
        for slot in running:
            if attempts := self._wait(slot):
                self._failures = 0
                yield attempts
        self.timing.collect_seconds += time.monotonic() - began

    def _send_grasps(self, slot: _Slot, policy: Policy, epsilon: float) -> _Slot:
        """In this slot's episode or, if that has nothing left to try, in a new one."""
        for _ in range(_BARREN_SCENES):
            self._wait(slot)
            if self._stop.reason:
                return slot
            episode, count = slot.episode, self._settings.attempts_per_scene
            if episode.capture and not episode.is_over:
                grasps, explored = choose_grasps(policy, episode, count, epsilon, slot.max_tilt)
                if grasps:
                    slot.job = self._pool.submit(episode.try_grasps(episode.grippers[0], grasps, explored))
                    self._running.append(slot)
                    return slot
            slot = self._upcoming.pop(0) if self._upcoming else self._drop_scene()
        raise InputError(f"no grasp is possible in {_BARREN_SCENES} scenes in a row. Do the objects fit the gripper?")

    def _wait(self, slot: _Slot) -> list[Attempt]:
        """Record the job under way, if any. One that failed, or that a stop cut short, ends its episode unlabelled."""
        job, slot.job = slot.job, None
        if job is None:
            return []
        try:
            if result := self._stop.wait(job):
                return slot.episode.record(result)
        except WorkerError as error:
            self._failures += 1
            if self._failures >= _FAILED_JOBS:
                raise
            log.warning("%s. Its scene is dropped.", error)
        slot.episode.most_steps = 0
        return []

    def _drop_scene(self) -> _Slot:
        self._turn += 1
        episode, max_tilt = draw_lesson(self._stage, self._settings, self._turn, self._rng)
        return _Slot(episode, max_tilt, self._pool.submit(episode.first_job()))
