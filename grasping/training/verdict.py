"""Did fine-tuning help? A run that loaded a policy measures itself against that one, on what it has not learned from.

With a simulator, both policies choose a grasp in the same new state, and physics tries each: a `Duel`. With
--learn_only, both score the same held-out attempts. Workers play the duels, so nothing here needs torch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.grasp import Outcome
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import Job, Result
from grasping.evaluation.summary import paired_difference
from grasping.planner.policy import Policy
from grasping.planner.search import Request

_MIN_SCENES = 5  # With fewer, the scenes say too little about their own spread for any interval to be believed.


class Duel(NamedTuple):
    episode: int  # States of one episode tend to end alike, so the interval counts episodes.
    own_held: int  # 1 or 0.
    loaded_held: int


def play_duel(
    own: Policy, loaded: Policy, episode: Episode, max_tilt: float, simulate: Callable[[Job], Result]
) -> Duel:
    """Each chooses as it would on a robot, and one that declines has failed. The episode stays as it is."""
    assert episode.capture is not None
    request = Request(max_tilt=max_tilt)
    choices = [each.choose(episode.capture, each.tools(episode.grippers), request) for each in (own, loaded)]
    held: Iterator[bool] = iter(())
    if grasps := [each[0] for each in choices if each]:
        result = simulate(replace(episode.job_for(episode.grippers[0], grasps), observe=False))
        held = (trial.outcome == Outcome.SUCCESS for trial in result.trials)
    return Duel(episode.scene.seed, *(int(bool(each) and next(held)) for each in choices))


def verdict_of_duels(duels: Sequence[Duel]) -> str:
    """Only the later half counts, since the earlier ones were played by weights that had hardly changed."""
    episodes, own, loaded = np.array(duels[len(duels) // 2 :], np.uint64).reshape(-1, 3).T
    if len(set(episodes)) < _MIN_SCENES:
        return "The run is too short to tell whether it beats the policy that it started from."
    word, interval = _compared(episodes, own, loaded, least_step=1.0)
    return (
        f"It is {word} the policy that it started from. In {len(own)} new states, {own.mean():.1%} of its best grasps "
        f"held, and {loaded.mean():.1%} of that policy's: {interval}."
    )


def verdict_of_scores(episodes: np.ndarray, held: np.ndarray, own: np.ndarray, loaded: np.ndarray) -> str:
    """For held-out attempts: their episodes, whether they held, and the probability that each policy gave that."""
    if len(set(episodes)) < _MIN_SCENES:
        return "Too few attempts are held out to tell whether it beats the policy that it started from."
    own_errors, loaded_errors = (own - held) ** 2, (loaded - held) ** 2
    word, interval = _compared(episodes, 1 - own_errors, 1 - loaded_errors, least_step=0.0)
    return (
        f"It is {word} the policy that it started from. On {len(held)} held-out attempts, its scores have a mean "
        f"squared error of {own_errors.mean():.1%}, and that policy's {loaded_errors.mean():.1%}: {interval}."
    )


def _compared(episodes: np.ndarray, own: np.ndarray, loaded: np.ndarray, least_step: float) -> tuple[str, str]:
    """The verdict in words, and the gain with its interval. Each trial has a merit from 0 to 1 for each policy."""
    numbers = np.unique(episodes, return_inverse=True)[1]
    own_sums, loaded_sums = (
        np.column_stack([np.bincount(numbers, each.astype(float)), np.bincount(numbers)]) for each in (own, loaded)
    )
    result = paired_difference(own_sums, loaded_sums, least_step)
    gain, low, high = (100 * each for each in (result["difference"], *result["ci95"]))
    word = "better than" if low > 0 else "worse than" if high < 0 else "not clearly better or worse than"
    return word, f"a gain of {gain:+.1f} points (paired 95% interval {low:+.1f} to {high:+.1f})"
