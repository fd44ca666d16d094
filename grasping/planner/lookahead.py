"""A decision that looks beyond the next grasp: whether to push first, and what to move to get at a buried target."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.attempt import planned_with
from grasp_envs.geometry.transforms import DOWN
from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import Kind
from grasp_envs.planning.path import obstruction, reachable_form, with_standoff
from grasp_envs.planning.pushes import Pushes, PushPlanner
from grasp_envs.planning.segments import distances_from, parts_of
from grasping.models.scorer import ScoreCalibration
from grasping.models.values import Choices
from grasping.planner.policy import Policy
from grasping.planner.search import Request, Search, Tool

MAX_GRASPS = 12  # How many objects' best grasps are weighed. A heap seldom shows more objects.
_MAX_PUSHES = 64  # How many pushes are weighed. A scene allows hundreds, and neighbours among them are much alike.
_IN_THE_WAY = 0.03  # [m] While digging, what is this near to the wanted object may block a finger, and may be moved.


class _PushLimits(NamedTuple):
    pays_below: float  # A grasp with this score is taken without a look at pushes.
    in_a_row: int  # So many may follow each other with no successful grasp between them.


# A push and a sure grasp take two motions, so no grasp that is likelier than a half is worth a push first.
_ON_A_TABLE = _PushLimits(pays_below=0.5, in_a_row=4)
# Walls leave little room to spread things out. In totes of the `tune` objects, one push in three leads to a lift.
_IN_A_BIN = _PushLimits(pays_below=0.2, in_a_row=1)


class Decision(NamedTuple):
    action: Action | None
    why_none: str | None = None
    labels: dict[str, np.ndarray] | None = None  # What the action was chosen from, for a log.
    motions_needed: float | None = None


class ActionSet:
    """The few grasps and pushes that a value function chooses from. They are numbered with the grasps first."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.grasps: list[tuple[Search, int]] = []  # Each is a row of a search.
        self._pushes = Pushes.none()
        self._pusher: Gripper | None = None

    def __len__(self) -> int:
        return len(self.grasps) + len(self._pushes.yaw)

    def add_grasps(self, search: Search, most: int = MAX_GRASPS) -> None:
        self.grasps += [(search, row) for row in search.best_on_each_object(most)]

    def add_pushes(self, hand: Gripper, is_wanted: Callable[[Pushes], np.ndarray] | None = None) -> None:
        """Add an even sample of the pushes that are allowed, and that pass this test."""
        top = self._capture.top
        closed = planned_with(hand, self._capture, top.rotation @ DOWN).opening(hand.min_width)
        pushes = PushPlanner(top, closed).allowed()
        numbers = np.flatnonzero(is_wanted(pushes)) if is_wanted else np.arange(len(pushes.yaw))
        even = np.linspace(0, len(numbers) - 1, min(len(numbers), _MAX_PUSHES)).astype(int)
        self._pushes, self._pusher = pushes.only(numbers[even]), hand

    def choices(self, calibration: ScoreCalibration | None) -> Choices:
        """The actions as a value function takes them."""
        pushes, count = self._pushes, len(self.grasps)
        shoves = pushes.shove[:, None] * np.column_stack([np.cos(pushes.direction), np.sin(pushes.direction)])
        places = [search.ranking.pose(row)[0][:2] for search, row in self.grasps]
        merits = np.array([search.ranking.merits[row] for search, row in self.grasps])
        return Choices(
            contact=np.vstack([*places, pushes.contact]),
            shove=np.vstack([np.zeros((count, 2)), shoves]),
            depth=np.append(np.zeros(count), pushes.depth),
            score=np.append((calibration or ScoreCalibration()).probability(merits), np.zeros(len(shoves))),
        )

    def action(self, number: int, reachable: Callable[[Push], object] | None = None) -> Action | None:
        """None for a push that is blocked, or that the arm cannot make. The search has checked the grasps already."""
        if number < len(self.grasps):
            search, row = self.grasps[number]
            return search.finished(row)
        hand, capture = self._pusher, self._capture
        assert hand is not None
        push = with_standoff(self._pushes.push(number - len(self.grasps), hand, capture.top), hand, capture)
        return None if obstruction(push, hand, capture) else reachable_form(push, hand, reachable)


class Lookahead:
    """One decision in a capture that holds a target. A grasp that is good enough is taken without weighing pushes."""

    def __init__(self, policy: Policy, capture: Capture, tools: Sequence[Tool], request: Request, pushes: bool) -> None:
        self._policy, self._capture, self._tools, self._request = policy, capture, tools, request
        self._pusher = next((tool.gripper for tool in tools if not tool.gripper.is_cup), None) if pushes else None
        self._values = policy.value_function(pushes)
        self._actions = ActionSet(capture)
        self._why_none = ""

    def clear(self) -> Decision:
        """Choose the action that empties the scene soonest."""
        top, limits = self._capture.top, _IN_A_BIN if self._capture.fixtures or self._capture.rim else _ON_A_TABLE
        is_sure = self._add_grasps(self._capture, MAX_GRASPS)
        if calibration := self._policy.calibration:
            is_sure |= self._actions.choices(calibration).score.max(initial=0) >= limits.pays_below
        if not is_sure:
            self._add_pushes(top.kind == Kind.TARGET, limits.in_a_row)
        if not len(self._actions):
            return Decision(None, self._why_none)
        choices = self._actions.choices(self._policy.calibration)
        lifts = choices.score if is_sure else self._values.lifts(top, choices)
        return self._first_possible(choices, -lifts, on_targets=len(self._actions))

    def dig(self, wanted: np.ndarray) -> Decision:
        """Choose the action that gets the wanted object out soonest. Only it and the things beside it are touched."""
        top = self._capture.top
        parts, is_target = parts_of(top), top.kind == Kind.TARGET
        beside = np.isin(parts, parts[is_target & (distances_from(wanted) < _IN_THE_WAY)]) & is_target & ~wanted
        is_sure = self._add_grasps(self._capture.with_targets(wanted), 1)
        on_wanted = len(self._actions)
        if not is_sure:
            if beside.any():
                self._add_grasps(self._capture.with_targets(beside), MAX_GRASPS)
            self._add_pushes(wanted | beside, _ON_A_TABLE.in_a_row)  # Uncovering something needs no room.
        if not len(self._actions):
            return Decision(None, self._why_none)
        choices = self._actions.choices(self._policy.calibration)
        motions = self._values.motions(top, choices, wanted)
        is_learned = self._values is self._policy.values
        if is_learned and 0 < on_wanted < len(motions):
            # If the grasp on the wanted object fails, one of the other actions is still to come, at its full cost.
            motions[0] = max(motions[0], 1 + (1 - choices.score[0]) * motions[1:].min())
        decision = self._first_possible(choices, motions, on_targets=on_wanted)
        return decision._replace(motions_needed=float(motions.min()) if is_learned else None)

    def _add_grasps(self, capture: Capture, most: int) -> bool:
        """Add the best grasps on so many of its targets. True if one of them is good enough."""
        search = self._policy.search(capture, self._tools, self._request)
        is_sure = search.run()
        self._actions.add_grasps(search, most)
        if not self._why_none:
            self._why_none = search.why_none() + (", and no push is left to try" if self._pusher else "")
        return is_sure

    def _add_pushes(self, pushable: np.ndarray, most_in_a_row: int) -> None:
        memory, top = self._request.memory, self._capture.top

        def is_wanted(pushes: Pushes) -> np.ndarray:
            return np.asarray(pushable[top.nearest_cells(pushes.contact)] & ~memory.are_repeats(pushes, top))

        if self._pusher and memory.may_push(most_in_a_row):
            self._actions.add_pushes(self._pusher, is_wanted)

    def _first_possible(self, choices: Choices, costs: np.ndarray, on_targets: int) -> Decision:
        """The cheapest action that the arm can make. Grasps after the first `on_targets` only clear the way."""
        for number in np.argsort(costs, kind="stable").tolist():
            action = self._actions.action(number, self._request.reachable)
            if isinstance(action, Grasp):
                action = replace(action, clears_way=number >= on_targets)
            if action:
                return Decision(action, labels=choices.to_labels(number))
        return Decision(None, self._why_none)
