"""Playing episodes to their end with a policy's best grasp, many at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice

from grasp_envs.grasp import Grasp
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import Job, Result
from grasp_envs.workers.pool import Pool
from grasping.inference.policy import Policy

Player = Callable[[Episode], Grasp | None]
"""Gives an episode's next grasp from its capture, or None to decline."""


def best_grasp(policy: Policy, episode: Episode, random_opening: bool = False) -> Grasp | None:
    assert episode.capture is not None
    options = policy.options(episode.grippers)
    if random_opening:
        options = [(gripper, [openings[int(episode.rng.integers(len(openings)))]]) for gripper, openings in options]
    return next(iter(policy.choose(episode.capture, options)), None)


def play(episodes: Iterable[Episode], player: Player, pool: Pool, at_once: int) -> Iterator[Episode]:
    """Each episode as it ends, in no fixed order."""
    waiting = iter(episodes)
    running: dict[Future[Result], Episode] = {}
    while True:
        running |= {pool.submit(episode.first_job()): episode for episode in islice(waiting, at_once - len(running))}
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            episode = running.pop(future)
            episode.record(future.result())
            if episode.is_over:
                yield episode
            else:
                running[pool.submit(_next_job(episode, player(episode)))] = episode


def _next_job(episode: Episode, grasp: Grasp | None) -> Job:
    gripper = next(each for each in episode.grippers if grasp is None or each.name == grasp.gripper)
    return episode.try_grasps(gripper, [grasp] if grasp else [])
