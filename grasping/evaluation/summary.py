"""From played episodes to rates with their intervals, and the paired differences between two policies."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from grasp_envs.grasp import Grasp, Outcome, Push
from grasp_envs.sim.episode import Episode

# From played episodes to figures.

_Z = 1.959964


def scene_record(episode: Episode) -> dict[str, Any]:
    """All that the figures need, as plain values."""
    scene = episode.scene
    names = [solid.name for solid in scene.solids]
    attempts = [
        {
            "gripper": step.gripper.name,
            "fingers": step.gripper.fingers,
            "object": None if step.trial.object is None else names[step.trial.object],
            "outcome": step.trial.outcome.value,
            "position": step.action and step.action.position.tolist(),
            "yaw": step.action and step.action.yaw,
            "width": step.action and step.action.width,
            "score": step.action.score if isinstance(step.action, Grasp) and math.isfinite(step.action.score) else None,
            "approach": step.action and step.action.approach.tolist(),
            "warnings": list(step.action.warnings) if step.action else [],
            "displacement": step.action.displacement.tolist() if isinstance(step.action, Push) else None,
            "hit_bin": step.trial.hit_fixture,
        }
        for step in episode.steps
    ]
    return {
        "scene": episode.number,
        "targets": [name for number, name in enumerate(names) if number not in scene.obstacles],
        "obstacles": [names[number] for number in sorted(scene.obstacles)],
        "lost": [names[number] for number in episode.lost if number not in scene.obstacles],
        "attempts": attempts,
    }


def interval(successes: Sequence[int], attempts: Sequence[int]) -> list[float]:
    """Wilson's 95% interval from counts per scene, widened as far as attempts in one scene go together."""
    total, scenes = sum(attempts), len(attempts)
    if not total:
        return [0.0, 1.0]
    rate = sum(successes) / total
    size = float(total)
    if 0 < rate < 1 and scenes > 1:
        spread = np.sum((np.array(successes) - rate * np.array(attempts)) ** 2) * scenes / (scenes - 1)
        size /= max(float(spread) / (total * rate * (1 - rate)), 1.0)
    middle = (rate + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * math.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return [min(max(middle - half, 0.0), rate), max(min(middle + half, 1.0), rate)]


def _rate(outcomes: Iterable[tuple[int, str]]) -> dict[str, Any]:
    """From pairs of scene number and outcome."""
    tried, won = Counter[int](), Counter[int]()
    for scene, outcome in outcomes:
        tried[scene] += 1
        won[scene] += outcome == Outcome.SUCCESS
    return {
        "attempts": tried.total(),
        "successes": won.total(),
        "success_rate": won.total() / max(tried.total(), 1),
        "ci95": interval([won[scene] for scene in tried], list(tried.values())),
    }


def summarize(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    records = sorted(records, key=lambda record: record["scene"])
    attempts = [(record["scene"], attempt) for record in records for attempt in record["attempts"]]
    grasps = [(scene, attempt) for scene, attempt in attempts if not attempt.get("displacement")]

    def by(key: str) -> dict[str, Any]:
        groups = defaultdict(list)
        for scene, attempt in grasps:
            groups[str(attempt[key])].append((scene, attempt["outcome"]))
        return {name: _rate(groups[name]) for name in sorted(groups)}

    overall = _rate((scene, attempt["outcome"]) for scene, attempt in grasps)
    motions = _rate(
        (scene, attempt["outcome"]) for scene, attempt in attempts if attempt["outcome"] != Outcome.DECLINED
    )
    cleared = [sum(attempt["outcome"] == Outcome.SUCCESS for attempt in record["attempts"]) for record in records]
    targets = sum(len(record["targets"]) for record in records)
    failures = Counter(attempt["outcome"] for _, attempt in attempts if not Outcome(attempt["outcome"]).is_as_planned)
    return overall | {
        "motions": motions["attempts"],
        "pushes": len(attempts) - len(grasps),
        "motion_success_rate": motions["success_rate"],
        "motion_ci95": motions["ci95"],
        "cleared_ci95": interval(cleared, [len(record["targets"]) for record in records]),
        "warned": sum(bool(attempt.get("warnings")) for _, attempt in attempts),
        "scenes": len(records),
        "targets": targets,
        "cleared_rate": overall["successes"] / max(targets, 1),
        "lost": sum(len(record["lost"]) for record in records),
        "bin_hits": sum(attempt.get("hit_bin", False) for _, attempt in attempts),
        "failures": dict(failures.most_common()),
        "by_gripper": by("gripper"),
        "by_fingers": by("fingers"),
        "by_object": by("object"),
        "records": records,
    }


# The difference between two policies that played the same scenes.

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
    (own_rate, own_shares), (rival_rate, rival_shares) = _pooled_rate(own), _pooled_rate(rival)
    difference, scenes = own_rate - rival_rate, len(own)
    if scenes < 2:
        return {"difference": difference, "ci95": [-1.0, 1.0]}
    error = np.sqrt(np.sum((own_shares - rival_shares) ** 2) * scenes / (scenes - 1))
    half = float(stdtrit(scenes - 1, 0.975) * error)
    return {"difference": difference, "ci95": [max(difference - half, -1.0), min(difference + half, 1.0)]}


def _pooled_rate(counts: np.ndarray) -> tuple[float, np.ndarray]:
    """The rate over all scenes, and how far each scene pulls it up or down."""
    successes, tries = counts.T
    total = max(int(tries.sum()), 1)
    rate = float(successes.sum() / total)
    return rate, (successes - rate * tries) / total
