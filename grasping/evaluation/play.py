"""Playing episodes to their end with a policy's best action, many at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice

from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import Job, Result
from grasp_envs.workers.pool import Pool
from grasping.planner.picker import Picker
from grasping.planner.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a policy may play. The same go for all that are compared."""

    max_tilt: float = 0.0
    min_score: float = 0.0
    memory: bool = False
    """Report each result to the Picker, and stop when it does, as a robot would."""
    random_opening: bool = False
    pushes: bool = False


class Player:
    """One policy in one episode."""

    def __init__(self, policy: Policy, episode: Episode, rules: Rules) -> None:
        self.episode, self._policy, self._rules = episode, policy, rules
        self._picker = Picker(
            policy, episode.grippers, max_tilt=rules.max_tilt, min_score=rules.min_score, pushes=rules.pushes
        )

    def next_job(self) -> Job:
        episode, rules = self.episode, self._rules
        assert episode.capture is not None
        if rules.memory and episode.steps:
            self._picker.report(episode.steps[-1].trial.outcome.is_as_planned)
        options = self._policy.tools(episode.grippers)
        if rules.random_opening:
            options = [(each, [openings[int(episode.rng.integers(len(openings)))]]) for each, openings in options]
        action = self._picker.decide(episode.capture, options)
        if action is None and rules.memory:
            episode.most_steps = len(episode.steps) + 1
        gripper = next(each for each in episode.grippers if action is None or each.name == action.gripper)
        return episode.try_actions(gripper, [action] if action else [])


def play(
    episodes: Iterable[Episode], policy_for: Callable[[Episode], Policy], rules: Rules, pool: Pool, at_once: int
) -> Iterator[Episode]:
    """Each episode as it ends, in no fixed order."""
    waiting = (Player(policy_for(episode), episode, rules) for episode in episodes)
    running: dict[Future[Result], Player] = {}
    while True:
        running |= {pool.submit(each.episode.first_job()): each for each in islice(waiting, at_once - len(running))}
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            player = running.pop(future)
            player.episode.record(future.result())
            if player.episode.is_over:
                yield player.episode
            else:
                running[pool.submit(player.next_job())] = player
