"""Which of a pass's thousands of candidates get a closer look, from a scorer that has a second stage.

First come the leaders: the best of each small group of candidates, spread over the objects. Then the best few are
polished. They leave the lattice, to sit squarely on what they grip, and are tried a little to each side.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from grasp_envs.planning.candidates import STRIDE, Candidates, allowed_candidates
from grasping.models.scorer import Refinement, Refiner

_GROUP_SIDE = 2  # [lattice cells] Candidates of one yaw in such a square are much alike, and form a group.
_SPREAD = 0.7  # An object's nth group waits by this many logits times log(n), so that other objects get a look.
_CANDIDATES_PER_LEADER = 30  # The more candidates a pass has, the more leaders are looked at, within these limits.
_LEADERS = (14, 56)
_LEADERS_PER_POLISHED = 10  # Of so many leaders, one is polished in the first round.
_LATER_ROUNDS = 2  # Each of these polishes only the best grasp so far, if it has not been polished yet.
_STEP = STRIDE / 2  # [m] How far to each side a grasp is tried.
_MOST_MISFIT = np.array([0.012, 0.35])  # [m], [rad] A larger correction would make it another grasp.
# A rough grasp gives way to its polished form unless it is this much better [logits]. Where both are sure to hold, the
# difference between them is mere noise.
_ROUGH_LEAD = 0.4


class Costs(NamedTuple):
    """What the search knows of N candidates, beside their logits."""

    penalty: np.ndarray  # [logits] What earlier failures cost. Infinite rules one out.
    objects: np.ndarray  # The part of the view from above that each is on.


class Scored(NamedTuple):
    """A pass's candidates, and after them any polished ones."""

    candidates: Candidates  # They are all as low as geometry puts them.
    logits: np.ndarray  # The second stage's where it has looked, and otherwise the first's.
    lifts: np.ndarray  # [m] What the second stage adds to each one's z.
    is_refined: np.ndarray  # Whether it has looked.
    is_replaced: np.ndarray  # Whether a polished form stands for it.
    costs: Costs


def look_closer(
    scorer: Refiner, candidates: Candidates, logits: np.ndarray, costs_of: Callable[[Candidates], Costs]
) -> Scored:
    """`logits` are the first stage's."""
    costs = costs_of(candidates)
    count = int(np.clip(len(candidates) // _CANDIDATES_PER_LEADER, *_LEADERS))
    numbers = leaders(candidates, logits - costs.penalty, costs.objects)[:count]
    none = np.zeros(len(candidates), bool)
    scored = Scored(candidates, logits.copy(), np.zeros(len(candidates)), none.copy(), none.copy(), costs)
    if not len(numbers):
        return scored
    misfit = np.zeros((len(candidates), 2))
    scored.logits[numbers], scored.lifts[numbers], misfit[numbers] = scorer.refine(candidates.only(numbers))
    scored.is_refined[numbers] = True

    is_rough = scored.is_refined.copy()
    for polished in [-(-count // _LEADERS_PER_POLISHED), *[1] * _LATER_ROUNDS]:
        is_open = scored.is_refined & ~scored.is_replaced
        merits = np.where(is_open, scored.logits - scored.costs.penalty, -np.inf)
        best = np.argsort(-merits, kind="stable")[:polished]
        best = best[best < len(candidates)]
        if not len(best := best[is_rough[best]]):
            break
        is_rough[best] = False
        variants, parents = _variants(candidates.only(best), misfit[best])
        if len(variants):
            scored = _with_variants(scored, variants, best[parents], scorer.refine(variants), costs_of(variants))
    return scored


def leaders(candidates: Candidates, merits: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """The best candidate of each group that is not ruled out, in the order in which they deserve a look."""
    order = np.argsort(-merits, kind="stable")[: np.isfinite(merits).sum()]
    places = candidates.position[order, :2] @ [1, 1j] * np.exp(-1j * candidates.yaw[order]) / STRIDE
    x, y = (np.floor((each + 0.1) / _GROUP_SIDE) for each in (places.real, places.imag))
    groups = x + 1000 * y + 1j * candidates.yaw[order]  # As complex numbers, all three can be sorted at once.
    best_first = order[np.sort(np.unique(groups, return_index=True)[1])]

    parts = objects[best_first]
    by_part, ranks = np.argsort(parts, kind="stable"), np.empty(len(parts))
    ranks[by_part] = np.arange(len(parts)) - np.searchsorted(parts[by_part], parts[by_part])
    return np.asarray(best_first[np.argsort(_SPREAD * np.log1p(ranks) - merits[best_first], kind="stable")])


def _variants(rough: Candidates, misfit: np.ndarray) -> tuple[Candidates, np.ndarray]:
    """The polished forms of some candidates that geometry allows, and which of those each comes from."""
    tool, widest = rough.openings[0], len(rough.openings) - 1
    if tool.is_cup:
        misfit, wider = np.zeros_like(misfit), np.zeros(6, int)
        steps = 1.5 * _STEP * np.exp(1j * np.pi * (np.arange(6) + 0.5) / 3)
    else:
        misfit = misfit.clip(-_MOST_MISFIT, _MOST_MISFIT) * [tool.fixed_jaw is None, 1]  # A fixed jaw is not centred.
        steps, wider = _STEP * np.array([0, 0, 0, 1j, -1j, 0.6, -0.6]), np.array([0, 1, -1, 0, 0, 0, 0])
    opening = rough.opening[:, None] + wider
    parents, kinds = np.nonzero((opening >= 0) & (opening <= widest))
    yaw = (rough.yaw + misfit[:, 1])[parents]
    centres = rough.position[:, :2] @ [1, 1j] + misfit[:, 0] * np.exp(1j * rough.yaw)
    places = centres[parents] + steps[kinds] * np.exp(1j * yaw)
    variants, kept = allowed_candidates(
        rough, opening[parents, kinds], np.column_stack([places.real, places.imag]), yaw
    )
    return variants, parents[kept]


def _with_variants(scored: Scored, variants: Candidates, parents: np.ndarray, fine: Refinement, costs: Costs) -> Scored:
    is_as_good = fine.logits - costs.penalty > (scored.logits - scored.costs.penalty)[parents] - _ROUGH_LEAD
    is_replaced = np.append(scored.is_replaced, np.zeros(len(variants), bool))
    is_replaced[parents[is_as_good]] = True
    return Scored(
        candidates=scored.candidates.joined(variants),
        logits=np.append(scored.logits, fine.logits),
        lifts=np.append(scored.lifts, fine.lifts),
        is_refined=np.append(scored.is_refined, np.ones(len(variants), bool)),
        is_replaced=is_replaced,
        costs=Costs(*map(np.append, scored.costs, costs)),
    )
