"""One decision: score a scene's actions, and turn the best of them into grasps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from grasp_envs.errors import require
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.capture import MAX_TILT, Capture
from grasp_envs.planning.actions import Actions, within_reach
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.path import Hull, with_standoff, with_warnings
from grasping.models.calibration import ScoreCalibration
from grasping.models.scorer import Forecaster, Scorer
from grasping.planner.candidates import (
    Candidate,
    Nearness,
    Poses,
    Scored,
    best_of,
    best_on_each_object,
    leave_out_copies,
)
from grasping.planner.memory import Memory
from grasping.planner.passes import Options, passes, tilts_for
from grasping.planner.reach import reachable_form

MAX_TOP_K = 1000
_CONFIDENT, _CONFIDENT_WITH_TILTS = 0.85, 0.75
"""The search ends once it has a grasp this likely to hold. Tilted passes cost more, and seldom better a fair grasp."""
_WORTH_OFFERING = 0.25
"""Another object's best grasp comes before more grasps on the first only if it is this likely to hold."""
_WORTH_RETRYING = 0.03
"""An object that grasps have failed on is left alone once none is this likely to hold, those failures counted in."""
_UNREACHABLE_TOO = Nearness(0.009, math.radians(5))
"""What is this near to an unreachable grasp is not asked about."""
_MOST_REFUSALS = 2000


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the caller wants of a decision. The arguments of `Policy.predict` have the same meanings."""

    top_k: int = 1
    max_tilt: float = 0.0
    min_score: float = 0.0
    reachable: Callable[[Any], object] | None = None
    memory: Memory = field(default_factory=Memory)
    threads: int = 1

    def __post_init__(self) -> None:
        is_count = isinstance(self.top_k, int | np.integer) and 1 <= self.top_k <= MAX_TOP_K
        require(is_count, f"top_k must be a whole number from 1 to {MAX_TOP_K}, not {self.top_k}.")
        for name, most, meaning in (("max_tilt", MAX_TILT, "radians"), ("min_score", 1, "(a probability)")):
            value = getattr(self, name)
            is_valid = isinstance(value, int | float | np.number) and 0 <= value <= most
            require(is_valid, f"{name} must be from 0 to {most} {meaning}, not {value!r}.")
        require(self.reachable is None or callable(self.reachable), "reachable must be a function of one grasp.")


class Search:
    def __init__(
        self, scorer: Scorer, calibration: ScoreCalibration | None, capture: Capture, request: Request
    ) -> None:
        self._scorer, self._calibration, self._capture, self._request = scorer, calibration, capture, request
        self.terrain = Terrain(capture.top)
        self._found: list[Scored] = []
        self._hulls: dict[tuple[Gripper, float], Hull] = {}
        self._accepted: dict[Candidate, Grasp] = {}
        self._refusals = 0

    def run(self, options: Options, grid: ActionGrid) -> list[Grasp]:
        """Best first."""
        self.look(options, grid)
        return [self.finished(each) for each in sorted(self._spread_over_objects(), key=lambda each: -each.merit)]

    def look(self, options: Options, grid: ActionGrid) -> bool:
        """Score one pass after another. True if that ended early, with a grasp that is good enough."""
        request = self._request
        enough = self._logit(_CONFIDENT_WITH_TILTS if request.max_tilt else _CONFIDENT) if self._calibration else 0.0
        tilts = tilts_for(self.terrain, options, request.max_tilt, request.memory)
        for each_pass in passes(self._capture, self.terrain, options, grid, tilts, request.threads):
            self._found += [self.score(gripper, actions) for gripper, actions in each_pass]
            if (best := self._best_reachable(None)) and best.merit >= enough:
                return True
        return False

    def best_on_each_object(self, most: int) -> list[Candidate]:
        """Best first, of those that were looked at and are reachable."""
        return best_on_each_object(self._found, most, self._best_reachable)

    def finished(self, candidate: Candidate) -> Grasp:
        """A reachable one, with its forecast and its warnings."""
        return with_warnings(self._with_forecast(candidate), self._hull(candidate), self._capture)

    def why_none(self) -> str:
        best = max((scored.logits.max(initial=-np.inf) for scored in self._found), default=-np.inf)
        if best == -np.inf:
            return self._why_no_action()
        if self._refusals:
            return f"none of the {self._refusals} grasps that were good enough is reachable"
        if self._calibration and best < self._logit(self._request.min_score):
            return f"the best grasp scores {self._calibration.probability(best):.2f}, which is below min_score"
        return "every grasp that is good enough has failed already"

    def _why_no_action(self) -> str:
        kinds = sorted({scored.gripper.is_cup for scored in self._found})
        faults = ["the cup cannot seal on" if is_cup else "the fingers cannot get around" for is_cup in kinds]
        return f"{' and '.join(faults)} any target within the workspace"

    def score(self, gripper: Gripper, actions: Actions) -> Scored:
        logits, poses = self._scorer.score(actions), Poses.of(actions, gripper, self._capture.top)
        merits = logits - self._request.memory.penalty(self.terrain, gripper, poses)
        merits[~within_reach(self._capture.top, poses.position[:, :2])] = -np.inf
        if self._calibration:
            is_hopeless = (merits < logits) & (merits < self._logit(_WORTH_RETRYING))
            merits[is_hopeless | (merits < self._logit(self._request.min_score))] = -np.inf
        return Scored(gripper, actions, poses, logits, merits, self.terrain.parts_under(poses.position))

    def grasp(self, candidate: Candidate) -> Grasp:
        scored, number = candidate
        score = float(self._calibration.probability(candidate.merit)) if self._calibration else math.nan
        return with_standoff(scored.actions.grasp(number, scored.gripper, score), self._hull(candidate), self._capture)

    def _spread_over_objects(self) -> list[Candidate]:
        """Each object's best grasp, and then the best that are no near-copies."""
        distinct = [np.ones(len(scored.actions), bool) for scored in self._found]
        on_new_objects = [scored.logits >= self._logit(_WORTH_OFFERING) for scored in self._found]
        chosen: list[Candidate] = []
        while len(chosen) < self._request.top_k:
            fresh = [one & other for one, other in zip(distinct, on_new_objects, strict=True)]
            best = (self._best_reachable(fresh) if chosen else None) or self._best_reachable(distinct)
            if best is None:
                break
            chosen.append(best)
            leave_out_copies(self._found, distinct, best)
            for mask, scored in zip(on_new_objects, self._found, strict=True):
                mask &= scored.objects != best.scored.objects[best.number]
        return chosen

    def _with_forecast(self, candidate: Candidate) -> Grasp:
        grasp = self._accepted[candidate]
        if not (self._calibration and isinstance(self._scorer, Forecaster)):
            return grasp
        forecast = self._scorer.forecast(candidate.scored.actions, np.array([candidate.number]))
        heads = self._calibration.probability(candidate.merit + forecast.disagreement)
        outcomes = {name: float(values[0]) for name, values in forecast.outcomes(np.array([grasp.score])).items()}
        return replace(grasp, uncertainty=float(heads.std()), outcomes=outcomes)

    def _best_reachable(self, masks: list[np.ndarray] | None) -> Candidate | None:
        while (best := best_of(self._found, masks)) and best not in self._accepted:
            if self._refusals >= _MOST_REFUSALS:
                return None
            if grasp := reachable_form(self.grasp(best), best.scored.gripper, self._request.reachable):
                self._accepted[best] = grasp
                break
            self._refusals += 1
            best.scored.merits[best.scored.poses.near(*best.pose, _UNREACHABLE_TOO)] = -np.inf
        return best

    def _hull(self, candidate: Candidate) -> Hull:
        scored, number = candidate
        key = (scored.gripper, scored.actions.openings[scored.actions.opening[number]].width)
        if key not in self._hulls:
            self._hulls[key] = Hull(*key)
        return self._hulls[key]

    def _logit(self, probability: float) -> float:
        return float((self._calibration or ScoreCalibration()).logit(probability))
