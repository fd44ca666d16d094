"""Choosing the grasps to try in training."""

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.tilts import propose_tilts
from grasp_envs.sim.episode import Episode
from grasping.inference.candidates import Candidate, Scored, best_distinct, best_of
from grasping.inference.passes import passes, tilted_pass
from grasping.inference.policy import Policy
from grasping.inference.search import Request, Search

_TILTED_SHARE, _TILTS_TRIED = 0.45, 3
"""Where tilts are allowed: the share of steps that try them, and how many approaches each of those looks along."""
_TEMPERATURES = (0.5, 5.0)
"""An exploring attempt draws its temperature from this range: from nearly greedy to nearly uniform."""


def choose_grasps(
    policy: Policy, episode: Episode, count: int, epsilon: float, max_tilt: float = 0.0
) -> tuple[list[Grasp], list[bool]]:
    """Up to `count` different grasps for the episode's scene, and whether each explores."""
    assert episode.capture is not None
    capture, rng, options = episode.capture, episode.rng, policy.options(episode.grippers)
    search, terrain = Search(policy.scorer, policy.calibration, capture, Request()), Terrain(capture.top)
    found = []
    if max_tilt and rng.random() < _TILTED_SHARE:
        tilts = list(propose_tilts(terrain, max_tilt))
        for number in rng.permutation(len(tilts))[:_TILTS_TRIED]:
            found += [search.score(*each) for each in tilted_pass(capture, tilts[number], options, policy.grid)]
    if best_of(found) is None:
        found = [search.score(*each) for each in next(passes(capture, terrain, options, policy.grid, 0.0, threads=1))]
    chosen = epsilon_greedy(found, count, epsilon, rng)
    return [search.grasp(candidate) for candidate, _ in chosen], [explores for _, explores in chosen]


def epsilon_greedy(
    found: list[Scored], count: int, epsilon: float, rng: np.random.Generator
) -> list[tuple[Candidate, bool]]:
    """Up to `count` different actions, each with whether it explores. Exploring draws by tempered score."""
    untried = [scored.merits.copy() for scored in found]

    def highest(values: list[np.ndarray]) -> Candidate:
        part = int(np.argmax([each.max(initial=-np.inf) for each in values]))
        return Candidate(found[part], int(values[part].argmax()))

    greedy = (each for each in best_distinct(found) if np.isfinite(untried[found.index(each.scored)][each.number]))
    chosen = []
    for _ in range(min(count, sum(int(np.isfinite(merits).sum()) for merits in untried))):
        explores = bool(rng.random() < epsilon)
        if explores:
            temperature = np.exp(rng.uniform(*np.log(_TEMPERATURES)))
            candidate = highest([merits / temperature + rng.gumbel(size=len(merits)) for merits in untried])
        else:
            candidate = next(greedy, None) or highest(untried)
        untried[found.index(candidate.scored)][candidate.number] = -np.inf
        chosen.append((candidate, explores))
    return chosen
