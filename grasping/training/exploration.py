"""Choosing the grasps to try in training."""

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.sim.episode import Episode
from grasping.models.scorer import Forecaster, Scorer
from grasping.planner.candidates import Candidate, Scored, best_of, leave_out_copies
from grasping.planner.memory import Memory
from grasping.planner.passes import straight_pass, tilted_pass, tilts_for
from grasping.planner.policy import Policy
from grasping.planner.search import Request, Search

_TILTED_SHARE, _TILTS_TRIED = 0.55, 3
"""Where tilts are allowed: the share of steps that try them, and how many approaches each of those looks along."""
_TEMPERATURES = (0.25, 2.5)
"""An exploring attempt draws its temperature from this range: from nearly greedy to nearly uniform."""
_RIVALS = 3
"""An exploring attempt draws this many actions, and tries the one on which the model's heads disagree most."""
_EASY, _HOPELESS, _FATIGUE = -0.5, -4.0, 0.6
"""In logits. An object's turn comes sooner the better its best grasp is, between these two; and later by the third for
each turn that it has had."""


def choose_grasps(
    policy: Policy, episode: Episode, count: int, epsilon: float, max_tilt: float = 0.0
) -> tuple[list[Grasp], list[bool]]:
    """Up to `count` different grasps for the episode's scene, and whether each explores."""
    if episode.capture is None or not count:
        return [], []
    capture, rng, options = episode.capture, episode.rng, policy.options(episode.grippers)
    search = Search(policy.scorer, policy.calibration, capture, Request())
    found = []
    if max_tilt and rng.random() < _TILTED_SHARE:
        tilts = list(tilts_for(search.terrain, options, max_tilt, Memory()))
        for number in rng.permutation(len(tilts))[:_TILTS_TRIED]:
            found += [search.score(*each) for each in tilted_pass(capture, tilts[number], options, policy.grid)]
    if best_of(found) is None:
        found = [search.score(*each) for each in straight_pass(capture, search.terrain, options, policy.grid)]
    chosen = epsilon_greedy(found, count, epsilon, rng, policy.scorer)
    return [search.grasp(candidate) for candidate, _ in chosen], [explores for _, explores in chosen]


def epsilon_greedy(
    found: list[Scored], count: int, epsilon: float, rng: np.random.Generator, scorer: Scorer | None = None
) -> list[tuple[Candidate, bool]]:
    """Up to `count` different actions, each with whether it explores.

    The first, if it is greedy, is the best of all. The others go round the objects, since ten grasps on the easiest
    would teach little.
    """
    untried, distinct = ([np.isfinite(scored.merits) for scored in found] for _ in range(2))
    chosen: list[tuple[Candidate, bool]] = []
    had_turns: list[int] = []
    for _ in range(min(count, sum(int(mask.sum()) for mask in untried))):
        explores = bool(rng.random() < epsilon)
        masks = distinct if any(mask.any() for mask in distinct) else untried
        if explores or chosen:
            label = _next_object(found, masks, had_turns, rng)
            masks = [mask & (scored.objects == label) for scored, mask in zip(found, masks, strict=True)]
        candidate = _exploring(found, masks, rng, scorer) if explores else best_of(found, masks)
        assert candidate is not None
        untried[found.index(candidate.scored)][candidate.number] = False
        leave_out_copies(found, distinct, candidate)
        had_turns.append(candidate.scored.objects[candidate.number])
        chosen.append((candidate, explores))
    return chosen


def _next_object(found: list[Scored], masks: list[np.ndarray], had_turns: list[int], rng: np.random.Generator) -> int:
    bests = np.full(max(scored.objects.max(initial=0) for scored in found) + 1, -np.inf)
    for scored, mask in zip(found, masks, strict=True):
        np.maximum.at(bests, scored.objects[mask], scored.merits[mask].clip(_HOPELESS, _EASY))
    fatigue = _FATIGUE * np.bincount(had_turns, minlength=len(bests))
    return int(np.argmax(bests - fatigue + rng.gumbel(size=len(bests))))


def _exploring(
    found: list[Scored], masks: list[np.ndarray], rng: np.random.Generator, scorer: Scorer | None
) -> Candidate:
    """Drawn by tempered merit: the highest sum with Gumbel's noise is such a draw."""
    temperature = np.exp(rng.uniform(*np.log(_TEMPERATURES)))
    parts = np.concatenate([np.full(mask.sum(), part) for part, mask in enumerate(masks)])
    numbers = np.concatenate([np.flatnonzero(mask) for mask in masks])
    merits = np.concatenate([scored.merits[mask] for scored, mask in zip(found, masks, strict=True)])
    drawn = np.argsort(-(merits / temperature + rng.gumbel(size=len(merits))))
    scored, rivals = found[parts[drawn[0]]], numbers[drawn[parts[drawn] == parts[drawn[0]]][:_RIVALS]]
    if not isinstance(scorer, Forecaster):
        return Candidate(scored, int(rivals[0]))
    doubts = scorer.forecast(scored.actions, rivals).uncertainty(scored.logits[rivals])
    return Candidate(scored, int(rivals[doubts.argmax()]))
