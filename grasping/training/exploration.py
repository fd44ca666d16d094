"""Choosing the actions to try in training. It is the robot's own search, with epsilon-greedy choices on top."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.grasp import Action, Grasp
from grasp_envs.planning.candidates import Candidates
from grasp_envs.planning.segments import distances_from
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.segmentation import covered_shares, owners
from grasping.models import inputs
from grasping.models.acting import NetworkScorer
from grasping.models.scorer import Forecaster
from grasping.planner.lookahead import ActionSet
from grasping.planner.policy import Policy
from grasping.planner.search import Pass, Request, Search
from grasping.training.hindsight import TrueState

_TILTED_SHARE = 0.55  # Where tilts are allowed, this share of the steps tries them. A robot tilts only when it must.
_TILTS_TRIED = 3  # How many approaches such a step looks along, which bounds its time.
_TEMPERATURES = (0.25, 2.5)  # [logits] An exploring attempt draws one from this range: nearly greedy to nearly uniform.
_RIVALS = 3  # It draws this many grasps, and tries the one on which the model's heads disagree most.

# An object's turn comes sooner the better its best grasp is, between these two limits.
_EASY = 0.5  # [logits] Better objects get no more turns, since their successes teach little.
_HOPELESS = -4.0  # [logits] Worse objects get no fewer, since the model may be wrong about them.
_FATIGUE = 0.6  # [logits] Each turn that an object has had puts its next one off by this much.

_PUSHING_SHARE = 0.6  # The share of exploring first actions that are pushes, where one is possible.
_DIGGING_SPREAD = 0.04  # [m] While digging, exploring grows less likely by a factor of e this far from the target.


class Chosen(NamedTuple):
    grasp: Grasp
    explores: bool
    candidate: Candidates  # The same grasp on the height map that it was found on.


class FirstAction(NamedTuple):
    """The action that moves an episode on, when values are learned."""

    action: Action
    explores: bool
    choices: dict[str, np.ndarray]  # What it was chosen from, as labels.
    state: TrueState

    def recorded_in(self, attempt: Attempt, episode: Episode) -> Attempt:
        """Its attempt, with all that the values learn from."""
        state = self.state._replace(lifted=episode.steps[-1].trial.object if attempt.success else None)
        return replace(attempt, labels={**attempt.labels, **self.choices, **state.to_labels()})


def choose_grasps(policy: Policy, episode: Episode, count: int, epsilon: float, max_tilt: float = 0.0) -> list[Chosen]:
    """Up to `count` different grasps for the episode's scene."""
    if episode.capture is None or not count:
        return []
    rng = episode.rng
    search = policy.search(episode.capture, policy.tools(episode.grippers), Request(max_tilt=max_tilt))
    if max_tilt and rng.random() < _TILTED_SHARE:
        tilts = list(search.tilts())
        for number in rng.permutation(len(tilts))[:_TILTS_TRIED]:
            search.look(Pass(tilt=tilts[number]))
    if search.ranking.best() is None:
        search.look(Pass())
    chosen = []
    for row, explores in epsilon_greedy(search, count, epsilon, rng):
        candidate = search.ranking.candidate(row)
        if explores and isinstance(search.scorer, NetworkScorer):
            candidate = at_any_height(candidate, rng)
        chosen.append(Chosen(search.grasp(row, candidate), explores, candidate))
    return chosen


def epsilon_greedy(
    search: Search, count: int, epsilon: float, rng: np.random.Generator, seeks_doubt: bool = True
) -> list[tuple[int, bool]]:
    """Up to `count` different rows of the search's ranking, each with whether it explores.

    The first, if it is greedy, is the best of all. The others go round the objects, since ten grasps on the easiest
    would teach little. With `seeks_doubt`, exploring favours the grasps that the model is least sure of.
    """
    ranking, chosen = search.ranking, list[tuple[int, bool]]()
    is_untried = np.isfinite(ranking.merits)
    is_distinct = is_untried.copy()
    for _ in range(min(count, int(is_untried.sum()))):
        explores = bool(rng.random() < epsilon)
        among = is_distinct if is_distinct.any() else is_untried
        if explores or chosen:
            among = among & (ranking.objects == _next_object(search, among, [row for row, _ in chosen], rng))
        row = _draw_row(search, among, rng, seeks_doubt) if explores else search.best(among)
        assert row is not None
        is_untried[row] = False
        is_distinct[ranking.near_copies(row)] = False
        chosen.append((row, explores))
    return chosen


def choose_first_action(
    policy: Policy, episode: Episode, epsilon: float, pushes: bool, digs: bool
) -> FirstAction | None:
    """A grasp or push from above, by the values. When it `digs`, the simulator marks a target as a user would."""
    if episode.capture is None:
        return None
    top, rng, hand = episode.capture.top, episode.rng, episode.grippers[0]
    search = policy.search(episode.capture, policy.tools([hand]))
    search.look(Pass())
    actions = ActionSet(episode.capture)
    actions.add_grasps(search)
    if pushes and not hand.is_cup:
        actions.add_pushes(hand)
    if not len(actions):
        return None

    state, choices = TrueState(owners(episode.scene, episode.poses, top)), actions.choices(policy.calibration)
    if digs and (episode.wanted is None or not state.visible(episode.wanted)):
        shares = covered_shares(episode.scene, episode.poses, top)
        episode.wanted = max(filter(state.visible, shares), key=shares.__getitem__, default=None)
    if episode.wanted is None:
        values, nearness = policy.value_function(pushes).lifts(top, choices), np.ones(len(actions))
    else:
        wanted = state.owners == episode.wanted
        values = -policy.value_function(pushes).motions(top, choices, wanted)
        nearness = np.exp(-distances_from(wanted)[top.nearest_cells(choices.contact)] / _DIGGING_SPREAD)

    explores = bool(rng.random() < epsilon)
    number = _draw_choice(choices.is_push, nearness, rng) if explores else int(values.argmax())
    action = actions.action(number)
    assert action is not None
    return FirstAction(action, explores, choices.to_labels(number), state._replace(wanted=episode.wanted))


def _next_object(search: Search, among: np.ndarray, tried: list[int], rng: np.random.Generator) -> int:
    objects = search.ranking.objects
    bests = np.full(objects.max() + 1, -np.inf)
    np.maximum.at(bests, objects[among], search.ranking.merits[among].clip(_HOPELESS, _EASY))
    fatigue = _FATIGUE * np.bincount(objects[tried], minlength=len(bests))
    return int(np.argmax(bests - fatigue + rng.gumbel(size=len(bests))))


def _draw_row(search: Search, among: np.ndarray, rng: np.random.Generator, seeks_doubt: bool) -> int:
    """Draw from the softmax of the tempered merits. Sorting them with Gumbel's noise added gives such draws."""
    ranking, rows = search.ranking, np.flatnonzero(among)
    temperature = np.exp(rng.uniform(*np.log(_TEMPERATURES)))
    drawn = rows[np.argsort(-(ranking.merits[rows] / temperature + rng.gumbel(size=len(rows))))]
    if not (seeks_doubt and isinstance(search.scorer, Forecaster)):
        return int(drawn[0])
    block, _ = ranking.locate(drawn[0])  # The rivals come from one pass, so that one forecast covers them.
    rivals = drawn[(drawn >= block.first_row) & (drawn < block.first_row + len(block.candidates))][:_RIVALS]
    forecast = search.scorer.forecast(block.candidates.only(rivals - block.first_row))
    return int(rivals[forecast.uncertainty(ranking.logits[rivals]).argmax()])


def at_any_height(candidates: Candidates, rng: np.random.Generator) -> Candidates:
    """If only the heights that the network likes were tried, the teacher would never learn that others are better."""
    lowest, _ = inputs.at_lowest(candidates)
    return lowest.raised(
        np.concatenate([rng.choice(row[np.isfinite(row)], 1) for row in inputs.height_offsets(lowest)])
    )


def _draw_choice(is_push: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> int:
    """The kind of action is drawn first, since there are many more pushes than grasps."""
    of_kind = is_push == (rng.random() < _PUSHING_SHARE)
    weights = weights * of_kind if of_kind.any() else weights
    return int(rng.choice(len(weights), p=weights / weights.sum()))
