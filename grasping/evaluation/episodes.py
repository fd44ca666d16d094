"""Playing scenes to their end, one attempt at a time."""

from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from grasp_envs.grasp import Grasp, Outcome
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sensing.observation import Observation
from grasp_envs.sim.jobs import Job, Result
from grasp_envs.sim.scene import Noise, Poses, Scene, episode_generators
from grasp_envs.sim.trial import Trial
from grasp_envs.workers.pool import Pool
from grasping.evaluation.choosers import Chooser
from grasping.stage import Stage

_RIVALS = 4
"""How many grippers of one family compete in `select_gripper` mode."""


@dataclass(frozen=True)
class Protocol:
    seed: int
    noise: Noise = "none"
    select_gripper: bool = False
    random_opening: bool = False
    film: bool = False
    """Keep each attempt's observation and frames, to draw them."""


@dataclass(eq=False)
class Step:
    gripper: Gripper
    grasp: Grasp | None
    """None if the policy declined."""
    poses: Poses
    observation: Observation | None
    trial: Trial


@dataclass(eq=False)
class Episode:
    number: int
    scene: Scene
    grippers: list[Gripper]
    most_steps: int
    rng: np.random.Generator
    steps: list[Step] = field(default_factory=list)
    lost: list[int] = field(default_factory=list)
    """Objects that left the workspace."""


def plan_episode(stage: Stage, protocol: Protocol, number: int) -> Episode:
    """It depends on the seed and its number alone. The scene does not depend on the grippers or the policy."""
    scene_rng, gripper_rng, choice_rng = episode_generators(protocol.seed, number)
    scene, grippers = stage.scene(protocol.noise, False, scene_rng), stage.grippers
    turns = range(len(grippers) if len(grippers) > 1 else _RIVALS) if protocol.select_gripper else [number]
    chosen = list(dict.fromkeys(grippers.pick(turn, gripper_rng) for turn in turns))
    return Episode(number, scene, chosen, stage.flags.seq_len or stage.flags.targets, choice_rng)


def play(
    episodes: Iterable[Episode], choose: Chooser, grid: ActionGrid, protocol: Protocol, pool: Pool, at_once: int
) -> Iterator[Episode]:
    """Each episode as it ends, in no fixed order."""
    waiting = iter(episodes)
    running: dict[Future[Result], Episode] = {}
    while True:
        running |= {pool.submit(Job(episode.scene)): episode for episode in islice(waiting, at_once - len(running))}
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            episode = running.pop(future)
            if job := _advance(episode, future.result(), choose, grid, protocol):
                running[pool.submit(job)] = episode
            else:
                yield episode


def _advance(episode: Episode, result: Result, choose: Chooser, grid: ActionGrid, protocol: Protocol) -> Job | None:
    """Note the result, and return the next job unless the episode is over."""
    episode.lost += result.lost
    if result.trials:
        episode.steps[-1].trial = result.trials[0]
    if result.observation is None:
        return None
    options = [(gripper, grid.openings(gripper)) for gripper in episode.grippers]
    if protocol.random_opening:
        options = [(gripper, [openings[episode.rng.integers(len(openings))]]) for gripper, openings in options]
    grasp = choose(result.observation, options, episode.rng)
    gripper = next(each for each in episode.grippers if grasp is None or each.name == grasp.gripper)
    declined = Trial(Outcome.DECLINED, episode.scene.targets(result.poses)[0])
    episode.steps.append(Step(gripper, grasp, result.poses, result.observation if protocol.film else None, declined))
    count = len(episode.steps)
    grasps = (grasp,) if grasp else ()
    return Job(episode.scene, result.poses, count, gripper, grasps, count < episode.most_steps, protocol.film)
