"""Emptying a bin or a table, one action after another."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from loky import cpu_count

from grasp_envs.attempt import Attempt
from grasp_envs.errors import InputError, require
from grasp_envs.grasp import Action, Outcome, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box
from grasp_envs.planning.inputs import as_grippers, observe
from grasp_envs.setup.workspace import Workspace
from grasping.planner.lookahead import Decision, Lookahead
from grasping.planner.memory import Memory
from grasping.planner.policy import Policy, why_no_target, with_remains
from grasping.planner.search import MIN_SCORE, Patience, Request, Tool
from grasping.replay.logbook import ReplayBuffer, append, outcome_of

# A log is cut into episodes this long, since validation holds out whole episodes and a Picker may run all day.
_STEPS_PER_EPISODE = 10


class Picker:
    """Gives the next action, and remembers those that failed until the scene around them changes.

    `max_tilt`, `min_score`, `clearance` and `reachable` are as for `Policy.predict`. `log` names a replay folder for
    the attempts. With `pushes` it may push to make room. With `dig` it is after what the views' target masks mark,
    and may move whatever else is not marked as an obstacle.
    """

    def __init__(
        self,
        policy: Policy,
        gripper: Gripper | Sequence[Gripper],
        workspace: Workspace | None = None,
        *,
        max_tilt: float = 0.0,
        min_score: float = MIN_SCORE,
        clearance: float = 0.0,
        reachable: Callable[[Any], object] | None = None,
        pushes: bool = False,
        dig: bool = False,
        log: str | os.PathLike[str] | None = None,
    ) -> None:
        require(isinstance(policy, Policy), f"policy must come from Policy.load(), but is {policy!r}.")
        self._policy, self._grippers, self._workspace = policy, as_grippers(gripper), workspace
        has_hand = any(not each.is_cup for each in self._grippers)
        require(has_hand or not pushes, "pushes need a hand: a suction cup's soft lip cannot push.")
        self._pushes, self._digs, self._memory = bool(pushes), bool(dig), Memory()
        self._request = Request(
            max_tilt=max_tilt, min_score=min_score, clearance=clearance, reachable=reachable, memory=self._memory
        )
        self._log = None if log is None else ReplayBuffer.open(log).path
        self._unreported: tuple[Capture, Decision] | None = None
        self._episode, self._step = secrets.randbits(63), 0
        # Why `next` gave None. It starts with "empty" or with "stuck".
        self.reason: str | None = None
        # After None: a box around each thing that remains, and around each patch of floor that was not seen.
        self.left: list[Box] = []
        # What looked wrong with the last views, and with the path of the last action.
        self.warnings: list[str] = []
        # When digging with learned values: how many it expects until the target is out, the last action included.
        self.motions_needed: float | None = None

    def set_patience(self, patience: Patience) -> None:
        """For a `Cell`, whose answers to `reachable` take long."""
        self._request = replace(self._request, patience=patience)

    def next(self, views: DepthView | Sequence[DepthView]) -> Action | None:
        """The action to run now, or None if there is none."""
        capture, warnings = observe(views, self._grippers, self._workspace, self._digs)
        action = self.decide(capture, self._policy.tools(self._grippers), cpu_count())
        self.warnings = [*warnings, *(action.warnings if action else ())]
        return action

    def decide(self, capture: Capture, tools: Sequence[Tool], threads: int = 1) -> Action | None:
        """The part of `next` that real cameras and the simulator share."""
        capture = capture.with_clearance(self._request.clearance)
        if not capture.refusal:
            self._memory.look(capture.top)
        decision = self._decision(capture, tools, replace(self._request, threads=threads))
        capture.top.forget_derived()  # The memory and the caller may keep many captures.
        self._unreported, self.motions_needed = (capture, decision), decision.motions_needed
        self.reason, self.left = None, []
        if decision.action is None:
            reason, self.left = with_remains(decision.why_none or "", capture)
            self.reason = f"{'stuck' if self.left or capture.has_invisible_target else 'empty'}: {reason}"
        return decision.action

    def _decision(self, capture: Capture, tools: Sequence[Tool], request: Request) -> Decision:
        if reason := why_no_target(capture):
            return Decision(None, reason)
        if capture.wanted is not None:
            return Lookahead(self._policy, capture, tools, request, self._pushes).dig(capture.wanted)
        if self._pushes:
            return Lookahead(self._policy, capture, tools, request, pushes=True).clear()
        grasps = self._policy.choose(capture, tools, request)
        return Decision(grasps[0] if grasps else None, grasps.reason)

    def report(self, success: bool) -> None:
        """Say whether the last grasp lifted something, or the last push ran to its end.

        With a `log`, the attempt is on disk on return. If it cannot be written, nothing has changed: report again.
        """
        outcome = outcome_of(success)
        if self._unreported is None or (action := self._unreported[1].action) is None:
            raise InputError("there is no action to report on: call next first, and report each action once.")
        capture, decision = self._unreported
        if self._log:
            attempt = Attempt.of(
                capture,
                next(each for each in self._grippers if each.name == action.gripper),
                action,
                outcome=Outcome.PUSHED if success and isinstance(action, Push) else outcome,
                source="real",
                episode=self._episode + self._step // _STEPS_PER_EPISODE,
                step=self._step % _STEPS_PER_EPISODE,
                labels=decision.labels or {},
            )
            append(self._log, attempt)
        self._memory.add(action, capture.top, success)
        self._unreported, self._step = None, self._step + 1
