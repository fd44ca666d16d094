"""One decision: find a scene's candidates, score them, and turn the best into grasps.

A search goes in passes. Each finds the candidates along one approach, and adds them to the ranking. The first comes
straight down, and more follow only while the best grasp is poor. Robots, evaluation and training all use this class;
training picks its own passes and rows, in order to explore.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from grasp_envs.attempt import planned_with
from grasp_envs.errors import require
from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.capture import MAX_TILT, Capture
from grasp_envs.perception.height_map import APRON, HeightMap
from grasp_envs.perception.remains import unseen_beside_targets
from grasp_envs.perception.tilting import Region
from grasp_envs.planning.candidates import STRIDE, Candidates, find_candidates, within_border
from grasp_envs.planning.clearance import apron_for
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.held import held_box
from grasp_envs.planning.path import obstruction, reachable_form, with_standoff
from grasp_envs.planning.regions import regions_of
from grasp_envs.planning.segments import parts_under
from grasp_envs.planning.tilts import Tilt, propose_faces, propose_tilts
from grasping.models.scorer import Forecaster, Refiner, ScoreCalibration, Scorer
from grasping.planner.memory import Memory
from grasping.planner.ranking import Block, GraspPoses, Nearness, Ranking
from grasping.planner.shortlist import Costs, leaders, look_closer

MAX_TOP_K = 1000  # Each grasp that is offered has its path checked, so this bounds the time.
MIN_SCORE = 0.05  # By default no grasp is offered that is less likely to hold. Trying one mostly shoves things about.
MAX_CLEARANCE = 0.03  # [m] A calibration that is off by more misses what it aims at, however much room the hand has.

_CONFIDENT = 0.85  # The search ends once it has a grasp this likely to hold.
_CONFIDENT_WITH_TILTS = 0.75  # Tilted passes cost more, and seldom better a fair grasp.
_FAIR_LOGIT = 0.0  # A scorer without probabilities ends it here instead. To the rule, this is a fair grasp.
_WORTH_OFFERING = 0.25  # Another object's best grasp goes before more on the first only if it is this likely to hold.
_WORTH_RETRYING = 0.03  # An object that grasps have failed on is left alone once none is this likely to hold.

_ENOUGH_REGIONS = 2  # Of a large bin's regions, so many are searched, unless they have no grasp at all.
_MAX_FACES = 3  # How many sloping faces one decision may try a cup on. This and the next two bound its time.
_MAX_TILTS = 6  # How many tilted approaches it may try in all.
_SHIFTS_AFTER_TILTS = 2  # How many of the shifts below it may try after those. Polished grasps gain nothing by them.
# Shifts of the lattice, to find a tight fit between its points: in strides along the yaw, and in steps of rotation.
_SHIFTS = ((0.5, 0.5), (0.5, 0.0), (0.0, 0.5), (0.25, 0.25), (0.75, 0.75), (0.75, 0.25), (0.25, 0.75))
_LATE_LEADERS = 12  # When the shortlist is used up, so many more candidates get the second stage's look at a time.

_OBSTRUCTED_TOO = Nearness(0.013, math.radians(15))  # The neighbours of a grasp whose path is blocked are not tried.
_MAX_OBSTRUCTED = 200  # After this many blocked paths the search gives up, which bounds its time.


class Tool(NamedTuple):
    """A hand or cup that the search may use."""

    gripper: Gripper
    openings: Sequence[Opening]


class Pass(NamedTuple):
    """Where to look for candidates. By default that is straight down, on all targets and at every opening."""

    tilt: Tilt | None = None  # Look along this approach instead, only on its object, and at every second opening.
    shift: tuple[float, float] | None = None  # Or look on a shifted lattice, fully open.
    region: np.ndarray | None = None  # From straight above, look only in this mask of cells.


class Patience(NamedTuple):
    """How long `reachable` is asked. Each question may cost the caller an inverse-kinematics search."""

    refusals: int = 2000  # After so many, the search gives up.
    refused_too: Nearness = Nearness(0.009, math.radians(5))  # It is not asked about such neighbours of a refusal.


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the caller wants of a decision. The arguments of `Policy.predict` have the same meanings."""

    top_k: int = 1
    max_tilt: float = 0.0
    min_score: float = 0.0
    clearance: float = 0.0
    reachable: Callable[[Any], object] | None = None
    patience: Patience = field(default_factory=Patience)
    memory: Memory = field(default_factory=Memory)
    threads: int = 1

    def __post_init__(self) -> None:
        is_count = isinstance(self.top_k, int | np.integer) and 1 <= self.top_k <= MAX_TOP_K
        require(is_count, f"top_k must be a whole number from 1 to {MAX_TOP_K}, not {self.top_k}.")
        for name, most, meaning in (
            ("max_tilt", MAX_TILT, "radians"),
            ("min_score", 1, "(a probability)"),
            ("clearance", MAX_CLEARANCE, "metres"),
        ):
            value = getattr(self, name)
            is_valid = isinstance(value, int | float | np.number) and 0 <= value <= most
            require(is_valid, f"{name} must be from 0 to {most} {meaning}, not {value!r}.")
        require(self.reachable is None or callable(self.reachable), "reachable must be a function of one grasp.")


class Search:
    """Make one with `Policy.search`."""

    def __init__(
        self,
        scorer: Scorer,
        calibration: ScoreCalibration | None,
        grid: ActionGrid,
        capture: Capture,
        tools: Sequence[Tool],
        request: Request,
    ) -> None:
        self.scorer, self._calibration, self._grid = scorer, calibration, grid
        self._capture, self._tools, self._request = capture, tools, request
        self.ranking = Ranking()
        self._accepted: dict[int, Grasp] = {}  # By row: the grasps whose path is clear, and that the arm can reach.
        self._refusals = 0
        self._obstructions: list[str] = []  # Where each path that was not clear is blocked.

    # Looking.

    def run(self) -> bool:
        """Score one pass after another. True if that ended early, with a grasp that is good enough."""
        confident = _CONFIDENT_WITH_TILTS if self._request.max_tilt else _CONFIDENT
        enough = self._logit(confident) if self._calibration else _FAIR_LOGIT
        for found in self._each_pass():
            self._rank(found)
            best = self.best()
            if best is not None and self.ranking.merits[best] >= enough:
                return True
        return False

    def look(self, where: Pass) -> None:
        """Score one pass of the caller's choice."""
        self._rank(self.find(where))

    def tilts(self) -> Iterator[Tilt]:
        """The most promising first: for a cup, square to steep faces; and then those for any tool."""
        top, max_tilt = self._capture.top, self._request.max_tilt
        grippers = [tool.gripper for tool in self._tools]
        if radii := [each.max_width / 2 for each in grippers if each.is_cup]:
            yield from propose_faces(top, min(radii), max_tilt)[:_MAX_FACES]
        stroke = math.inf if radii else max(each.max_width for each in grippers)
        failures = sum(self._request.memory.failures_by_segment(top, each) for each in grippers)
        yield from propose_tilts(top, max_tilt, stroke, np.asarray(failures))

    def _each_pass(self) -> Iterator[list[tuple[Gripper, Candidates]]]:
        regions = regions_of(self._capture.top)
        for number, region in enumerate(regions):
            if number >= _ENOUGH_REGIONS and self.best() is not None:
                break
            yield self.find(Pass(region=region), self._request.threads)
        tilted = [Pass(tilt=tilt) for tilt in islice(self.tilts(), _MAX_TILTS)]
        after_tilts = 0 if isinstance(self.scorer, Refiner) else _SHIFTS_AFTER_TILTS
        shifts = _SHIFTS[:after_tilts] if tilted or len(regions) > 1 else _SHIFTS
        shifted = [Pass(shift=shift, region=regions[0]) for shift in shifts]
        if self._request.threads == 1:
            yield from map(self.find, tilted + shifted)
            return
        helper = ThreadPoolExecutor(1)  # It finds the next passes' candidates while the caller scores this one's.
        try:
            yield from helper.map(self.find, tilted + shifted)
        finally:
            helper.shutdown(wait=False, cancel_futures=True)

    def find(self, where: Pass, threads: int = 1) -> list[tuple[Gripper, Candidates]]:
        """Each tool's candidates in one pass."""
        capture, tilt = self._capture, where.tilt
        approach = tilt.approach if tilt else -capture.top.rotation[:, 2]
        tools = []
        for gripper, openings in self._tools:
            if tilt and tilt.only_cups and not gripper.is_cup:
                continue
            if tilt:
                openings = openings[::-2][::-1]  # Every second one, counted from the widest.
            elif where.shift:
                openings = openings[-1:]
            planned = planned_with(gripper, capture, approach)
            tools.append(Tool(gripper, [planned.opening(each.width) for each in openings]))

        height_map, focus = self._tilted_view(tilt, tools) if tilt else (capture.top, where.region)
        strides, steps = where.shift or (0.0, 0.0)
        found = []
        for gripper, openings in tools:
            yaws = self._grid.yaws(openings) + steps * self._grid.yaw_step
            found.append((gripper, find_candidates(height_map, openings, yaws, strides * STRIDE, threads, focus)))
        return found

    def _tilted_view(self, tilt: Tilt, tools: Sequence[Tool]) -> tuple[HeightMap, np.ndarray]:
        """The height map around the tilt's object as a tilted hand sees it, and a mask of that object."""
        margin = apron_for([tool.openings[-1] for tool in tools]) + STRIDE
        view = self._capture.project(tilt.approach, Region(tilt.points, max(margin, APRON)))
        T_view_top = inverse(view.T_world_grid) @ self._capture.top.T_world_grid
        focus = np.zeros(view.height.shape, bool)
        focus[view.nearest_cells(apply(T_view_top, tilt.points)[:, :2])] = True
        return view, focus

    def _rank(self, found: Sequence[tuple[Gripper, Candidates]]) -> None:
        for gripper, candidates in found:
            if not len(candidates):
                continue
            logits = self.scorer.score(candidates)
            if isinstance(self.scorer, Refiner):
                scored = look_closer(self.scorer, candidates, logits, partial(self.costs, gripper))
                candidates, costs = scored.candidates.raised(scored.lifts), scored.costs
                logits = self._aligned(scored.logits, gripper)
                is_final, merits = scored.is_refined, np.where(scored.is_replaced, -np.inf, self._merits(logits, costs))
                # The rest keep their order, but come after the better half of the shortlist.
                if len(shortlist := merits[is_final & np.isfinite(merits)]):
                    merits[~is_final] -= max(merits[~is_final].max(initial=-np.inf) - np.median(shortlist), 0)
            else:
                costs = self.costs(gripper, candidates)
                is_final, merits = np.ones(len(logits), bool), self._merits(logits, costs)
            block = Block(gripper, candidates, GraspPoses.of(candidates, self._capture.top), len(self.ranking))
            self.ranking.add(block, logits, merits, costs.objects, is_final)

    def costs(self, gripper: Gripper, candidates: Candidates) -> Costs:
        top = self._capture.top
        poses = GraspPoses.of(candidates, top)
        objects = parts_under(top, poses.position)
        penalty = self._request.memory.penalty(top, gripper, poses, objects)
        return Costs(np.where(within_border(top, poses.position), penalty, np.inf), objects)

    def _aligned(self, logits: np.ndarray, gripper: Gripper) -> np.ndarray:
        return self._calibration.aligned(logits, gripper.is_cup) if self._calibration else logits

    def _merits(self, logits: np.ndarray, costs: Costs) -> np.ndarray:
        merits = logits - costs.penalty
        if self._calibration:
            is_hopeless = (costs.penalty > 0) & (merits < self._logit(_WORTH_RETRYING))
            merits[is_hopeless | (merits < self._logit(self._request.min_score))] = -np.inf
        return np.asarray(merits)

    def _refine(self, row: int, among: np.ndarray) -> None:
        """Give the second stage's look to a row that has had none, and to the next best of its pass in this mask."""
        ranking = self.ranking
        assert isinstance(self.scorer, Refiner)
        block, number = ranking.locate(row)
        merits = np.where((among & ~ranking.is_final)[block.rows], ranking.merits[block.rows], -np.inf)
        numbers = np.union1d(number, leaders(block.candidates, merits, ranking.objects[block.rows])[:_LATE_LEADERS])
        some, rows = block.candidates.only(numbers), block.first_row + numbers
        logits, lifts, _ = self.scorer.refine(some)
        logits = self._aligned(logits, block.gripper)
        block.candidates.position[numbers, 2] += lifts
        ranking.logits[rows], ranking.is_final[rows] = logits, True
        ranking.merits[rows] = self._merits(logits, self.costs(block.gripper, some))

    # Choosing among what was found.

    def best_grasps(self) -> list[Grasp]:
        """Up to `top_k`, best first. They are each object's best grasp, and then the best that are no near copies."""
        ranking, rows = self.ranking, list[int]()
        is_distinct = np.ones(len(ranking), bool)
        is_on_new_object = ranking.logits >= self._logit(_WORTH_OFFERING)
        while len(rows) < self._request.top_k:
            best = self.best(is_distinct & is_on_new_object) if rows else None
            if best is None:
                best = self.best(is_distinct)
            if best is None:
                break
            rows.append(best)
            is_distinct[ranking.near_copies(best)] = False
            is_on_new_object &= ranking.objects != ranking.objects[best]
        return [self.finished(row) for row in sorted(rows, key=lambda row: -ranking.merits[row])]

    def best_on_each_object(self, most: int) -> list[int]:
        """The rows of those grasps, best first."""
        rows, is_on_new_object = list[int](), np.ones(len(self.ranking), bool)
        while len(rows) < most and (best := self.best(is_on_new_object)) is not None:
            rows.append(best)
            is_on_new_object &= self.ranking.objects != self.ranking.objects[best]
        return rows

    def why_none(self) -> str:
        best = self.ranking.logits[self.ranking.is_final].max(initial=-np.inf)
        if not len(self.ranking):
            kinds = sorted({tool.gripper.is_cup for tool in self._tools})
            faults = ["the cup cannot seal on" if is_cup else "the fingers cannot get around" for is_cup in kinds]
            return f"{' and '.join(faults)} any target within the workspace{unseen_beside_targets(self._capture)}"
        if self._refusals:
            return f"none of the {self._refusals} grasps that were good enough is reachable"
        if self._obstructions:
            return (
                f"no grasp is safe to run: the path of the best {self._obstructions[0]}. Let a camera see there, or "
                "say with clear_above how high things stand"
            )
        if self._calibration and -np.inf < best < self._logit(self._request.min_score):
            return (
                f"the best grasp scores {self._calibration.probability(best):.2g}, which is below the min_score of "
                f"{self._request.min_score:g}{unseen_beside_targets(self._capture)}"
            )
        return "every grasp that is good enough has failed already"

    def best(self, among: np.ndarray | None = None) -> int | None:
        """The best row in a mask whose path is clear, and that the arm can reach. Those that fail are ruled out."""
        among = np.ones(len(self.ranking), bool) if among is None else among
        while (row := self.ranking.best(among)) is not None:
            if not self.ranking.is_final[row]:
                self._refine(row, among)
            if (row := self.ranking.best(among & self.ranking.is_final)) is None:
                break
            if row in self._accepted:
                return row
            if self._refusals >= self._request.patience.refusals or len(self._obstructions) >= _MAX_OBSTRUCTED:
                break
            block, grasp = self.ranking.locate(row)[0], self.grasp(row)
            if self._request.reachable:  # The arm must also know what it is to carry.
                grasp = self._with_held(grasp)
            if blocked := obstruction(grasp, block.gripper, self._capture):
                self._obstructions.append(blocked)
                alike = _OBSTRUCTED_TOO
            elif form := reachable_form(grasp, block.gripper, self._request.reachable):
                self._accepted[row] = form
                return row
            else:
                self._refusals += 1
                alike = self._request.patience.refused_too
            self.ranking.merits[block.first_row + block.poses.near(*self.ranking.pose(row), alike)] = -np.inf
        return None

    # From a row to a grasp.

    def grasp(self, row: int, candidate: Candidates | None = None) -> Grasp:
        """The grasp in the world frame, with its score and the start of its straight move.

        Exploring may give the row's `candidate` at another height.
        """
        gripper, candidate = self.ranking.locate(row)[0].gripper, candidate or self.ranking.candidate(row)
        score = float(self._calibration.probability(self.ranking.merits[row])) if self._calibration else math.nan
        return with_standoff(candidate.grasp(0, gripper, score), gripper, self._capture)

    def finished(self, row: int) -> Grasp:
        """The grasp as a user gets it: turned the way that the arm accepted, with its forecast."""
        grasp = self._with_held(self._accepted.get(row) or self.grasp(row))
        if self._calibration and isinstance(self.scorer, Forecaster):
            forecast = self.scorer.forecast(self.ranking.candidate(row))
            by_head = self._calibration.probability(float(self.ranking.merits[row]) + forecast.disagreement)
            outcomes = {name: float(values[0]) for name, values in forecast.outcomes(np.array([grasp.score])).items()}
            grasp = replace(grasp, uncertainty=float(by_head.std()), outcomes=outcomes)
        return grasp

    def _with_held(self, grasp: Grasp) -> Grasp:
        return grasp if grasp.held else replace(grasp, held=held_box(grasp, self._capture.top))

    def _logit(self, probability: float) -> float:
        return float((self._calibration or ScoreCalibration()).logit(probability))
