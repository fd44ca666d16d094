"""A decision that looks beyond the next grasp: whether to push first, and what to move to get at a buried target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.grasp import Action
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import Kind
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.pushes import Pushes
from grasping.models.values.choices import Choices
from grasping.models.values.features import IN_THE_WAY, distances_from
from grasping.models.values.learned import Values
from grasping.planner.candidates import Candidate
from grasping.planner.menu import MOST_GRASPS, Menu
from grasping.planner.passes import Options
from grasping.planner.policy import Policy
from grasping.planner.search import Request, Search


class Decision(NamedTuple):
    action: Action | None
    why_none: str | None = None
    labels: dict[str, np.ndarray] | None = None
    """What it was chosen from, for a log."""
    motions_needed: float | None = None


class Lookahead:
    """For a capture that holds a target. A grasp that is good enough is taken without weighing anything else."""

    def __init__(self, policy: Policy, capture: Capture, options: Options, request: Request, pushes: bool) -> None:
        self._policy, self._capture, self._options, self._request = policy, capture, options, request
        self._pusher = next((each for each, _ in options if not each.is_cup), None) if pushes else None
        self._foresight, self._terrain = policy.foresight(pushes), Terrain(capture.top)
        self._searches: dict[Candidate, Search] = {}
        self._why_none = ""

    def clear(self) -> Decision:
        is_sure = self._search(self._capture, MOST_GRASPS)
        menu = self._menu(None if is_sure else self._capture.top.kind == Kind.TARGET)
        if not len(menu):
            return Decision(None, self._why_none)
        choices = menu.choices(self._policy.calibration)
        worth = choices.score if is_sure else self._foresight.worth(self._terrain, choices)
        return self._first_possible(menu, choices, -worth)

    def dig(self, wanted: np.ndarray) -> Decision:
        """Only the wanted object and the things beside it are touched."""
        parts, is_target = self._terrain.segments.labels[0], self._capture.top.kind == Kind.TARGET
        beside = np.isin(parts, parts[is_target & (distances_from(wanted) < IN_THE_WAY)]) & is_target & ~wanted
        is_sure = self._search(self._capture.with_targets(wanted), 1)
        on_wanted = len(self._searches)
        if not is_sure and beside.any():
            self._search(self._capture.with_targets(beside), MOST_GRASPS)
        menu = self._menu(None if is_sure else wanted | beside)
        if not len(menu):
            return Decision(None, self._why_none)
        choices = menu.choices(self._policy.calibration)
        motions = self._foresight.motions(self._terrain, choices, wanted)
        decision = self._first_possible(menu, choices, motions, others_from=on_wanted)
        return decision._replace(motions_needed=float(motions.min()) if isinstance(self._foresight, Values) else None)

    def _search(self, capture: Capture, most: int) -> bool:
        """Note the best grasps on so many of its targets. True if one is good enough."""
        search = Search(self._policy.scorer, self._policy.calibration, capture, self._request)
        is_sure = search.look(self._options, self._policy.grid)
        self._searches |= dict.fromkeys(search.best_on_each_object(most), search)
        self._why_none = self._why_none or search.why_none() + ", and no push is left to try" * bool(self._pusher)
        return is_sure

    def _menu(self, pushable: np.ndarray | None) -> Menu:
        menu = Menu(self._capture, self._terrain, list(self._searches))
        memory, top = self._request.memory, self._capture.top
        if self._pusher and pushable is not None and memory.may_push:

            def is_wanted(pushes: Pushes) -> np.ndarray:
                return np.asarray(pushable[top.nearest_cells(pushes.contact)] & ~memory.are_repeats(pushes, top))

            menu.add_pushes(self._pusher, is_wanted)
        return menu

    def _first_possible(
        self, menu: Menu, choices: Choices, costs: np.ndarray, others_from: int = 2 * MOST_GRASPS
    ) -> Decision:
        """The grasps that are numbered from `others_from` on only clear the way."""
        for number in np.argsort(costs, kind="stable").tolist():
            action: Action | None
            if number < len(menu.grasps):
                grasp = self._searches[menu.grasps[number]].finished(menu.grasps[number])
                action = replace(grasp, clears_way=number >= others_from)
            else:
                action = menu.push(number, self._request.reachable)
            if action:
                return Decision(action, labels=choices.to_labels(number))
        return Decision(None, self._why_none)
