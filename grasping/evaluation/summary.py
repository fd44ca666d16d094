"""The figures of an evaluation, under the keys that docs/evaluation.md lists.

`scene_record` reduces an episode to plain values, `summarize` turns those records into rates, and `compare` sets two
policies against each other. Attempts in one scene tend to fail together, so every interval takes scenes into account.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from grasp_envs.grasp import Grasp, Outcome, Push
from grasp_envs.sim.episode import Episode, Step

Records = Sequence[dict[str, Any]]  # One result of `scene_record` for each scene.

_Z_95 = 1.959964  # [standard deviations] 95% of a normal distribution lies this near to its mean.


def scene_record(episode: Episode) -> dict[str, Any]:
    """Reduce an episode to all that the figures need, as plain values."""
    scene = episode.scene
    names = [solid.name for solid in scene.solids]
    return {
        "scene": episode.number,
        "targets": [name for number, name in enumerate(names) if number not in scene.obstacles],
        "obstacles": [names[number] for number in sorted(scene.obstacles)],
        "lost": [names[number] for number in episode.lost if number not in scene.obstacles],
        "attempts": [_attempt_record(step, names) for step in episode.steps],
    }


def summarize(records: Records) -> dict[str, Any]:
    """Count one policy's results. Its success rate leaves pushes out, and its motions leave declined steps out."""
    records = sorted(records, key=lambda record: record["scene"])
    attempts = [attempt | {"scene": record["scene"]} for record in records for attempt in record["attempts"]]
    grasps = [attempt for attempt in attempts if not attempt.get("displacement")]
    overall = _success_rate(grasps)
    motions = _success_rate(attempt for attempt in attempts if attempt["outcome"] != Outcome.DECLINED)
    cleared = [sum(attempt["outcome"] == Outcome.SUCCESS for attempt in record["attempts"]) for record in records]
    targets = [len(record["targets"]) for record in records]
    failures = Counter(attempt["outcome"] for attempt in attempts if not Outcome(attempt["outcome"]).is_as_planned)
    return overall | {
        "motions": motions["attempts"],
        "pushes": len(attempts) - len(grasps),
        "motion_success_rate": motions["success_rate"],
        "motion_ci95": motions["ci95"],
        "cleared_ci95": interval(cleared, targets),
        "warned": sum(bool(attempt.get("warnings")) for attempt in attempts),
        "scenes": len(records),
        "targets": sum(targets),
        "cleared_rate": overall["successes"] / max(sum(targets), 1),
        "lost": sum(len(record["lost"]) for record in records),
        "bin_hits": sum(attempt.get("hit_bin", False) for attempt in attempts),
        "failures": dict(failures.most_common()),
        "by_gripper": _success_rates_by("gripper", grasps),
        "by_fingers": _success_rates_by("fingers", grasps),
        "by_object": _success_rates_by("object", grasps),
        "records": records,
    }


def compare(own: Records, rival: Records) -> dict[str, Any]:
    """Subtract each of the rival's rates from the first policy's. Both must list the same scenes in the same order."""
    own_counts, rival_counts = _counts_per_scene(own), _counts_per_scene(rival)
    return {rate: paired_difference(own_counts[rate], rival_counts[rate]) for rate in own_counts}


def interval(successes: Sequence[int], attempts: Sequence[int]) -> list[float]:
    """Return Wilson's 95% interval from counts per scene, widened as far as attempts in one scene go together."""
    total, scenes = sum(attempts), len(attempts)
    if not total:
        return [0.0, 1.0]
    rate = sum(successes) / total
    n = float(total)  # The effective sample size: this many independent attempts would say as much.
    if 0 < rate < 1 and scenes > 1:
        variance = np.sum((np.array(successes) - rate * np.array(attempts)) ** 2) * scenes / (scenes - 1)
        design_effect = float(variance) / (total * rate * (1 - rate))
        n /= max(design_effect, 1.0)
    middle = (rate + _Z_95**2 / (2 * n)) / (1 + _Z_95**2 / n)
    half = _Z_95 * math.sqrt(rate * (1 - rate) / n + _Z_95**2 / (4 * n**2)) / (1 + _Z_95**2 / n)
    return [min(max(middle - half, 0.0), rate), max(min(middle + half, 1.0), rate)]


def paired_difference(own: np.ndarray, rival: np.ndarray, least_step: float = 1.0) -> dict[str, Any]:
    """Return the difference of two rates with Student's 95% interval, taking the scene as the unit.

    Each array has a row for each scene: its successes, and out of how many. Successes come in steps of `least_step`.
    """
    own_rate, own_residuals = _pooled_rate(own)
    rival_rate, rival_residuals = _pooled_rate(rival)
    difference = own_rate - rival_rate
    scenes = len(own)
    if scenes < 2:
        return {"difference": difference, "ci95": [-1.0, 1.0]}
    standard_error = np.sqrt(np.sum((own_residuals - rival_residuals) ** 2) * scenes / (scenes - 1))
    # A few scenes that all ended alike do not prove that none would differ, so the error is at least that of one step.
    standard_error = max(standard_error, least_step / max(own[:, 1].sum(), rival[:, 1].sum(), 1))
    half = float(stdtrit(scenes - 1, 0.975) * standard_error)  # stdtrit is the quantile of Student's t.
    return {"difference": difference, "ci95": [max(difference - half, -1.0), min(difference + half, 1.0)]}


def _attempt_record(step: Step, object_names: Sequence[str]) -> dict[str, Any]:
    action, trial = step.action, step.trial
    return {
        "gripper": step.gripper.name,
        "fingers": step.gripper.fingers,
        "object": None if trial.object is None else object_names[trial.object],
        "outcome": trial.outcome.value,
        "position": action.position.tolist() if action else None,
        "yaw": action.yaw if action else None,
        "width": action.width if action else None,
        "score": action.score if isinstance(action, Grasp) and math.isfinite(action.score) else None,
        "approach": action.approach.tolist() if action else None,
        "warnings": list(action.warnings) if action else [],
        "displacement": action.displacement.tolist() if isinstance(action, Push) else None,
        "hit_bin": trial.hit_fixture,
    }


def _success_rate(attempts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    tries, successes = Counter[int](), Counter[int]()
    for attempt in attempts:
        tries[attempt["scene"]] += 1
        if attempt["outcome"] == Outcome.SUCCESS:
            successes[attempt["scene"]] += 1
    return {
        "attempts": tries.total(),
        "successes": successes.total(),
        "success_rate": successes.total() / max(tries.total(), 1),
        "ci95": interval([successes[scene] for scene in tries], list(tries.values())),
    }


def _success_rates_by(key: str, attempts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[str(attempt[key])].append(attempt)
    return {name: _success_rate(groups[name]) for name in sorted(groups)}


def _counts_per_scene(records: Records) -> dict[str, np.ndarray]:
    """For each rate, make the array that `paired_difference` takes."""
    outcomes = [[attempt["outcome"] for attempt in record["attempts"]] for record in records]
    totals = {
        "success_rate": [sum(not each.get("displacement") for each in record["attempts"]) for record in records],
        "motion_success_rate": [len(each) - each.count(Outcome.DECLINED) for each in outcomes],
        "cleared_rate": [len(record["targets"]) for record in records],
    }
    successes = [each.count(Outcome.SUCCESS) for each in outcomes]
    return {rate: np.column_stack([successes, total]) for rate, total in totals.items()}


def _pooled_rate(counts: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the rate over all scenes, and how far each scene pulls it up or down."""
    successes, tries = counts.T
    total = max(int(tries.sum()), 1)
    rate = float(successes.sum() / total)
    return rate, (successes - rate * tries) / total
