"""`CellSession`: a Cell on the server."""

from collections.abc import Sequence

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.setup.workspace import Workspace
from grasping.cell.running import Joints, Runner
from grasping.serve.board import Board
from grasping.serve.messages import Motion, Move, Plan
from grasping.serve.sessions import Session


class CellSession(Session):
    def __init__(self, cell: Runner, board: Board, gripper: Gripper, source: Workspace) -> None:
        super().__init__(cell.report, board, [gripper], source)
        self.cell = cell

    def plan(self, views: Sequence[DepthView], joints: Joints) -> Plan:
        cell, number = self.cell, self._start_answer()
        plan = cell.plan(views, joints)
        self._decided(views, plan.grasp if plan else None, cell.reason, cell.warnings)
        return Plan(
            number=number,
            grasp=Motion.of(plan.grasp) if plan else None,
            steps=[Move.of(step) for step in plan.steps] if plan else [],
            reason=cell.reason,
            left=cell.left,
            warnings=cell.warnings,
        )
