"""Gathering attempts: one scene step in every simulator per epoch."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from grasp_envs.errors import require
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.actions import Actions, allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.sensing.observation import Observation
from grasp_envs.sim.jobs import Job, Result
from grasp_envs.sim.scene import Scene
from grasp_envs.workers.link import WorkerError
from grasp_envs.workers.pool import Pool
from grasping.baselines import random_grasp
from grasping.replay.records import Attempt
from grasping.selection import Scored, epsilon_greedy
from grasping.stage import Stage
from grasping.training.settings import Settings
from grasping.training.stopping import Stop

Scorer = Callable[[Actions], np.ndarray]
_FAILED_JOBS = 3
_BARREN_SCENES = 30
_PILE_STEPS = 8
log = logging.getLogger("grasping")


class Choice(NamedTuple):
    grasp: Grasp
    explored: bool
    logit: float


class Collected(NamedTuple):
    attempt: Attempt
    explored: bool
    logit: float
    """From before the attempt was made, and so fit to calibrate on."""


@dataclass(eq=False)
class _Episode:
    scene: Scene
    gripper: Gripper
    steps: int
    state: Future[Result]
    step: int = 0


class Collector:
    """All random choices are made here in a fixed order, so the timing of the workers changes nothing."""

    def __init__(self, settings: Settings, stage: Stage, pool: Pool, stop: Stop, rng: np.random.Generator) -> None:
        self._settings, self._stage, self._pool, self._stop, self._rng = settings, stage, pool, stop, rng
        self._turn = self._failures = 0
        self._episodes = [self._new_episode() for _ in range(settings.workers)]
        self._upcoming: list[_Episode] = []
        self._running: list[tuple[_Episode, Observation, list[Choice]]] = []

    def start(self, score: Scorer | None, epsilon: float) -> None:
        """Choose grasps and send them off. Without `score` they are random grasps on objects."""
        for number in range(len(self._episodes)):
            for _ in range(_BARREN_SCENES):
                episode = self._episodes[number]
                state = self._result(episode.state) if episode.step < episode.steps else None
                if self._stop.reason:
                    return
                observation = state and state.observation
                choices = self._choose(observation, episode.gripper, score, epsilon) if observation else []
                if state and observation and choices:
                    episode.step += 1
                    grasps, goes_on = tuple(choice.grasp for choice in choices), episode.step < episode.steps
                    job = Job(episode.scene, state.poses, episode.step, episode.gripper, grasps, observe=goes_on)
                    episode.state = self._pool.submit(job)
                    self._running.append((episode, observation, choices))
                    break
                self._episodes[number] = self._upcoming.pop(0) if self._upcoming else self._new_episode()
            require(
                choices, f"no grasp is possible in {_BARREN_SCENES} scenes in a row. Do the objects fit the gripper?"
            )
        if self._settings.gui:
            return
        # Drop the next scenes now, so that no decision has to wait for one.
        ending = sum(episode.step == episode.steps for episode in self._episodes)
        self._upcoming += [self._new_episode() for _ in range(ending + 1 - len(self._upcoming))]

    def finish(self) -> Iterator[list[Collected]]:
        """Each scene's attempts, in a fixed order."""
        running, self._running = self._running, []
        for episode, observation, choices in running:
            if (result := self._result(episode.state)) is None:
                episode.steps = episode.step
                continue
            self._failures = 0
            seen = (observation, episode.scene.seed, episode.gripper)
            yield [
                Collected(Attempt.of(*seen, choice.grasp, trial.outcome, "simulation"), choice.explored, choice.logit)
                for choice, trial in zip(choices, result.trials, strict=True)
            ]

    def _result(self, future: Future[Result]) -> Result | None:
        """None if the job failed, which costs its scene but gives no label, or if the run is stopping."""
        try:
            return self._stop.wait(future)
        except WorkerError as error:
            self._failures += 1
            if self._failures >= _FAILED_JOBS:
                raise
            log.warning("%s. Its scene is dropped.", error)
            return None

    def _choose(self, observation: Observation, gripper: Gripper, score: Scorer | None, epsilon: float) -> list[Choice]:
        grid, count, terrain = self._settings.grid, self._settings.attempts_per_scene, Terrain(observation)
        openings = grid.openings(gripper)
        if score is None:
            grasps = (random_grasp(terrain, gripper, openings, grid, self._rng) for _ in range(count))
            return [Choice(grasp, True, 0.0) for grasp in grasps if grasp]
        actions = allowed_actions(terrain, openings, grid.yaws(openings))
        logits = score(actions)
        return [
            Choice(actions.grasp(index, gripper, float("nan")), explored, float(logits[index]))
            for index, explored in epsilon_greedy(Scored(gripper, actions, logits), count, epsilon, self._rng)
        ]

    def _new_episode(self) -> _Episode:
        scene = self._stage.scene(self._settings.noise, True, self._rng)
        self._turn += 1
        targets = len(scene.solids) - len(scene.obstacles)
        # What is left of a mixed-in pile after a while is an ordinary scene, and slower to simulate.
        steps = self._settings.seq_len or (_PILE_STEPS if scene.pile and not self._settings.pile else targets)
        return _Episode(scene, self._stage.grippers.pick(self._turn, self._rng), steps, self._pool.submit(Job(scene)))
