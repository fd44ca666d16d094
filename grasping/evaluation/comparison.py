"""The difference between two policies that played the same scenes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from grasp_envs.grasp import Outcome

Records = Sequence[dict[str, Any]]


def compare(own: Records, rival: Records) -> dict[str, Any]:
    """For each rate, the first policy's less the rival's, with its paired 95% interval. Scenes are in one order."""
    own_counts, rival_counts = _counts(own), _counts(rival)
    return {rate: paired_difference(own_counts[rate], rival_counts[rate]) for rate in own_counts}


def _counts(records: Records) -> dict[str, np.ndarray]:
    outcomes = [[attempt["outcome"] for attempt in record["attempts"]] for record in records]
    totals = {
        "success_rate": [sum(not each.get("displacement") for each in record["attempts"]) for record in records],
        "motion_success_rate": [len(each) - each.count(Outcome.DECLINED) for each in outcomes],
        "cleared_rate": [len(record["targets"]) for record in records],
    }
    successes = [each.count(Outcome.SUCCESS) for each in outcomes]
    return {rate: np.column_stack([successes, total]) for rate, total in totals.items()}


def paired_difference(own: np.ndarray, rival: np.ndarray) -> dict[str, Any]:
    """Each is (scenes, 2): successes, and out of how many. Student's interval, with the scene as the unit."""
    (own_rate, own_shares), (rival_rate, rival_shares) = _rate(own), _rate(rival)
    difference, scenes = own_rate - rival_rate, len(own)
    if scenes < 2:
        return {"difference": difference, "ci95": [-1.0, 1.0]}
    error = np.sqrt(np.sum((own_shares - rival_shares) ** 2) * scenes / (scenes - 1))
    half = float(stdtrit(scenes - 1, 0.975) * error)
    return {"difference": difference, "ci95": [max(difference - half, -1.0), min(difference + half, 1.0)]}


def _rate(counts: np.ndarray) -> tuple[float, np.ndarray]:
    """The rate over all scenes, and how far each scene pulls it up or down."""
    successes, tries = counts.T
    total = max(int(tries.sum()), 1)
    rate = float(successes.sum() / total)
    return rate, (successes - rate * tries) / total
