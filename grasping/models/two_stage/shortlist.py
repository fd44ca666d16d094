"""Which actions the second stage looks at."""

from collections.abc import Callable

import numpy as np

from grasp_envs.planning.actions import Actions

_LOOKS = np.array([24, 56, 24])
"""How many actions each of the three rounds takes."""
_MANY_ACTIONS, _LEAST_LOOK = 2500, 8
"""Among fewer actions, as in a search's later passes, the rounds shrink in proportion down to this many."""
_GROUP_SIDE = 2
"""A group is the actions of one rotation in a square of this many lattice cells, at any opening."""
_SPREAD = 2.0
"""How far an object's tenth group falls behind another's first, in logits over log(10)."""


def rescored(actions: Actions, coarse: np.ndarray, fine: Callable[[np.ndarray], np.ndarray], sure: float) -> np.ndarray:
    """A logit for each action, of which the highest have all had the second stage's look: `fine(numbers)`.

    It looks first at the leaders of the best groups, and stops if one of them is `sure`. Otherwise it looks at more
    leaders, and then closer within the groups that it liked.
    """
    groups = _groups(actions)
    first, second, closer = (_LOOKS * len(coarse) // _MANY_ACTIONS).clip(_LEAST_LOOK, _LOOKS)
    leaders = _spread_over_objects(actions, coarse, _leaders(groups, coarse))
    logits, is_fine = coarse.copy(), np.zeros(len(coarse), bool)

    def look_at(numbers: np.ndarray) -> None:
        if len(numbers):
            logits[numbers], is_fine[numbers] = fine(numbers), True

    look_at(leaders[:first])
    if logits[is_fine].max() < sure:
        look_at(leaders[first:][:second])
        corrections = np.full(len(leaders), -np.inf)
        corrections[groups[is_fine]] = (logits - coarse)[is_fine]
        hopes = np.where(is_fine, -np.inf, coarse + corrections[groups])
        best = np.argsort(-hopes, kind="stable")[:closer]
        look_at(best[np.isfinite(hopes[best])])
    # The rest keep their order, for when the shortlist is all out of reach, but come after the better half of it.
    logits[~is_fine] -= max(coarse[~is_fine].max(initial=-np.inf) - np.median(logits[is_fine]), 0)
    return logits


def _groups(actions: Actions) -> np.ndarray:
    """Each action's, numbered from 0 without gaps."""
    x, y = ((actions.cell - actions.cell.min(axis=0)) // _GROUP_SIDE).T
    return np.unique((actions.rotation * (x.max() + 1) + x) * (y.max() + 1) + y, return_inverse=True)[1]


def _leaders(groups: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The best action of each group, best first."""
    order = np.argsort(-logits, kind="stable")
    return order[np.sort(np.unique(groups[order], return_index=True)[1])]


def _spread_over_objects(actions: Actions, logits: np.ndarray, best_first: np.ndarray) -> np.ndarray:
    """The same actions, reordered so that one easy object does not fill the list."""
    parts = actions.terrain.parts_under(actions.position[best_first])
    by_part = np.argsort(parts, kind="stable")
    ranks = np.empty(len(parts))
    ranks[by_part] = np.arange(len(parts)) - np.searchsorted(parts[by_part], parts[by_part])
    return best_first[np.argsort(_SPREAD * np.log1p(ranks) - logits[best_first], kind="stable")]
