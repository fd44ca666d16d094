"""`CellSession`: a Cell on the server."""

from collections.abc import Callable, Sequence

from grasp_envs.io.views import DepthView
from grasping.cell.running import Joints, Runner
from grasping.serve.messages import Motion, Move, Plan
from grasping.serve.sessions import Session


class CellSession(Session):
    def __init__(self, cell: Runner, show: Callable[..., None]) -> None:
        """`show(views, actions, notes)` is told of each decision."""
        super().__init__(cell.report)
        self.cell, self._show = cell, show

    def plan(self, views: Sequence[DepthView], joints: Joints) -> Plan:
        cell, number = self.cell, self._start_answer()
        plan = cell.plan(views, joints)
        self._has_action = plan is not None
        self._show(views, [plan.grasp] if plan else [], [cell.reason or "", *cell.warnings])
        return Plan(
            number=number,
            grasp=Motion.of(plan.grasp) if plan else None,
            steps=[Move.of(step) for step in plan.steps] if plan else [],
            reason=cell.reason,
            left=cell.left,
            warnings=cell.warnings,
        )
