"""Emptying a bin or a table, one action after another."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

from grasp_envs.attempt import Attempt
from grasp_envs.errors import InputError, require
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.observing import as_grippers, observe
from grasp_envs.sensing.capture import Capture
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace
from grasp_envs.workers.pool import core_count
from grasping.inference.memory import Memory
from grasping.inference.passes import Options
from grasping.inference.policy import Policy, is_empty
from grasping.inference.search import Request
from grasping.replay.logbook import ReplayBuffer, append, outcome_of

_STEPS_PER_EPISODE = 10
"""A log is cut into episodes this long, since validation holds out whole episodes and a Picker may run all day."""


class Picker:
    """Gives the next action, and remembers those that failed until the scene around them changes.

    `max_tilt`, `min_score` and `reachable` are as for `Policy.predict`. `log` names a replay folder for the attempts.
    """

    def __init__(
        self,
        policy: Policy,
        gripper: Gripper | Sequence[Gripper],
        workspace: Workspace | None = None,
        *,
        max_tilt: float = 0.0,
        min_score: float = 0.0,
        reachable: Callable[[Grasp], object] | None = None,
        log: str | os.PathLike[str] | None = None,
    ) -> None:
        require(isinstance(policy, Policy), f"policy must come from Policy.load(), but is {policy!r}.")
        self._policy, self._grippers, self._workspace = policy, as_grippers(gripper), workspace
        self._memory = Memory()
        self._request = Request(max_tilt=max_tilt, min_score=min_score, reachable=reachable, memory=self._memory)
        self._log = None if log is None else ReplayBuffer.open(log).path
        self._unreported: tuple[Capture, Grasp] | None = None
        self._episode, self._step = secrets.randbits(63), 0
        self.reason: str | None = None
        """Why `next` gave None. It starts with "empty" or with "stuck"."""
        self.warnings: list[str] = []
        """What looked wrong with the last views, and with the path of the last action."""

    def next(self, views: DepthView | Sequence[DepthView]) -> Grasp | None:
        """The action to run now, or None if there is none."""
        capture, warnings = observe(views, self._grippers, self._workspace)
        action = self.decide(capture, self._policy.options(self._grippers), core_count())
        self.warnings = [*warnings, *(action.warnings if action else ())]
        return action

    def decide(self, capture: Capture, options: Options, threads: int = 1) -> Grasp | None:
        """The part of `next` that real cameras and the simulator share."""
        self._memory.look(capture.top)
        grasps = self._policy.choose(capture, options, replace(self._request, threads=threads))
        self._unreported = (capture, grasps[0]) if grasps else None
        self.reason = None if grasps else f"{'empty' if is_empty(capture) else 'stuck'}: {grasps.reason}"
        return grasps[0] if grasps else None

    def report(self, success: bool) -> None:
        """Say whether the last action worked. With a `log`, the attempt is on disk on return."""
        outcome = outcome_of(success)
        if self._unreported is None:
            raise InputError("there is no action to report on: call next first, and report each action once.")
        (capture, grasp), self._unreported = self._unreported, None
        if not success:
            self._memory.add(grasp, capture.top)
        if self._log:
            gripper = next(each for each in self._grippers if each.name == grasp.gripper)
            place = {
                "episode": self._episode + self._step // _STEPS_PER_EPISODE,
                "step": self._step % _STEPS_PER_EPISODE,
            }
            append(self._log, Attempt.of(capture, gripper, grasp, outcome=outcome, source="real", **place))
        self._step += 1
