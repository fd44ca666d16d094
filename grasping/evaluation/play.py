"""`play` takes many episodes to their end at once, always with a policy's best action.

The policy decides in this process, while the pool's workers simulate.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice

from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import Job, Result
from grasp_envs.workers.pool import Pool
from grasping.planner.picker import Picker
from grasping.planner.policy import Policy
from grasping.planner.search import MIN_SCORE, Tool


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a policy may play. Policies that are compared get the same rules."""

    max_tilt: float = 0.0  # [rad] How far from straight down a grasp may come in.
    min_score: float = MIN_SCORE  # The policy declines if no grasp scores this much.
    memory: bool = False  # Report each result to the Picker, and stop when it does, as a robot would.
    random_opening: bool = False  # Draw each attempt's opening, and do not let the policy choose it.
    pushes: bool = False


class Player:
    """Chooses one policy's actions in one episode."""

    def __init__(self, policy: Policy, episode: Episode, rules: Rules) -> None:
        self.episode = episode
        self._policy = policy
        self._rules = rules
        self._picker = Picker(
            policy, episode.grippers, max_tilt=rules.max_tilt, min_score=rules.min_score, pushes=rules.pushes
        )

    def next_job(self) -> Job:
        """Decide on the episode's latest capture, and return the simulator's job of trying that action."""
        episode, rules = self.episode, self._rules
        assert episode.capture is not None
        if rules.memory and episode.steps:
            self._picker.report(episode.steps[-1].trial.outcome.is_as_planned)
        tools = self._policy.tools(episode.grippers)
        if rules.random_opening:
            tools = [Tool(hand, [openings[int(episode.rng.integers(len(openings)))]]) for hand, openings in tools]
        action = self._picker.decide(episode.capture, tools)
        if action is None:
            if rules.memory:  # A robot would stop here, so this declined step is the last.
                episode.max_steps = len(episode.steps) + 1
            return episode.try_actions(episode.grippers[0], [])
        gripper = next(each for each in episode.grippers if each.name == action.gripper)
        return episode.try_actions(gripper, [action])


def play(
    episodes: Iterable[Episode], policy_for: Callable[[Episode], Policy], rules: Rules, pool: Pool, at_once: int
) -> Iterator[Episode]:
    """Keep up to `at_once` episodes going, and yield each as it ends, in no fixed order."""
    waiting = (Player(policy_for(episode), episode, rules) for episode in episodes)
    running: dict[Future[Result], Player] = {}
    while True:
        for player in islice(waiting, at_once - len(running)):
            running[pool.submit(player.episode.first_job())] = player
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            player = running.pop(future)
            player.episode.record(future.result())
            if player.episode.is_over:
                yield player.episode
            else:
                running[pool.submit(player.next_job())] = player
