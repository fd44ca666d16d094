"""The loop that sends a cell's plans to a robot. A `Cell`, and a client's stand-in for one, both inherit it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import require
from grasp_envs.grasp import Push
from grasp_envs.io.views import DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.setup.workspace import as_views
from grasping.cell.steps import Contact, Plan, Step

Joints = ArrayLike | Mapping[str, float]
Views = DepthView | Sequence[DepthView]

_IN_PLACE = 0.02  # [rad] A step is sent only if every joint is this near to where it starts.
_FROZEN = "the camera gave the very same image as before the last pick. Either it has frozen, or is_holding is wrong"


class Robot(Protocol):
    def joints(self) -> Joints:
        """The arm's joint positions now: in the order of its `joint_names`, or by name."""

    def execute(self, step: Step) -> object:
        """Make the step, and return once it has ended. Raise any error if it failed.

        If the force on the hand changes by the step's `max_force`, stop there and raise `Contact`.
        """

    def is_holding(self) -> bool:
        """Whether the fingers have stopped on something, or the cup has its vacuum."""


class _OutOfPlace(Exception):
    """The arm is not where a step starts."""


class Runner(ABC):
    joint_names: list[str]
    reason: str | None  # Why there is no plan, or why `run` ended. It starts with "empty", "stuck" or "stopped".
    left: list[Box]  # With a reason, what remains in the source.
    warnings: list[str]  # What looked wrong with the last views.

    @abstractmethod
    def plan(self, views: Views, joints: Joints) -> Plan | None: ...

    @abstractmethod
    def report(self, held: bool) -> None: ...

    @abstractmethod
    def after_contact(self, step_name: str, joints: Joints) -> list[Step]: ...

    @abstractmethod
    def step_aside(self, joints: Joints) -> list[Step]: ...

    def run(self, robot: Robot, camera: Callable[[], Views]) -> int:
        """Pick and place until there is no plan, and return how many things were moved. `reason` says why it ended.

        A robot's error, or Ctrl-C, is passed on at once and nothing more is sent. What was learned by then is logged.
        """
        missing = [name for name in ("joints", "execute", "is_holding") if not callable(getattr(robot, name, None))]
        require(
            not missing, f"a robot needs the methods joints, execute and is_holding, but lacks {', '.join(missing)}."
        )
        require(callable(camera), f"camera must be a function that gives views, not {camera!r}.")
        moved, has_cleared_view = 0, False
        outdated: list[bytes] | None = None  # The last frame's depths, if something has been taken out of it since.
        try:
            while True:
                views = as_views(camera())
                depths = [view.depth.tobytes() for view in views]
                if depths == outdated:
                    self.reason = f"stopped: {_FROZEN}"
                    return moved
                if plan := self.plan(views, robot.joints()):
                    has_moved = self._follow(plan, robot)
                    moved += has_moved
                    has_cleared_view, outdated = False, depths if has_moved else None
                    continue
                aside = [] if has_cleared_view or self._is_empty() else self.step_aside(robot.joints())
                if not any(step.name == "retreat" for step in aside):
                    return moved
                self._send_all(aside, robot)  # It may have been the arm that hid what is left.
                has_cleared_view = True
        except _OutOfPlace as error:
            self.reason = f"stopped: {error}"
            return moved
        except BaseException as error:
            self.reason = f"stopped: {str(error) or type(error).__name__}"
            raise

    def _is_empty(self) -> bool:
        return (self.reason or "").startswith("empty")

    def _follow(self, plan: Plan, robot: Robot) -> bool:
        """Send a plan's steps, and report it. True if something was moved."""
        held: bool | None = None  # It stays None for as long as it is not known.
        try:
            for step in plan.steps:
                try:
                    self._send(step, robot)
                except Contact:
                    if step.max_force is None:
                        raise
                    held = bool(held)  # A load that has landed was held. A grasp or a push that is blocked has failed.
                    self._send_all(self.after_contact(step.name, robot.joints()), robot)
                    break
                if step.name == "push":
                    held = True
                elif step.name in ("lift", "carry") and not (held := bool(robot.is_holding())):
                    break
        finally:
            if held is not None:
                self.report(held)
        if not held:
            self._send_all(self.step_aside(robot.joints()), robot)
        return bool(held) and not isinstance(plan.grasp, Push)

    def _send_all(self, steps: Sequence[Step], robot: Robot) -> None:
        for step in steps:
            self._send(step, robot)

    def _send(self, step: Step, robot: Robot) -> None:
        now: Any = robot.joints()
        errors = np.abs(
            ([now[name] for name in self.joint_names] if isinstance(now, Mapping) else now) - step.positions[0]
        )
        if not (errors <= _IN_PLACE).all():  # NaN fails too.
            raise _OutOfPlace(
                f"the arm is not where the step '{step.name}' starts: {self.joint_names[errors.argmax()]} is "
                f"{errors.max():.3f} away, so nothing was sent"
            )
        robot.execute(step)
