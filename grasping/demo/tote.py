"""`ToteRun`: a `Cell` that empties one simulated tote, through the loop that a real robot runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from grasp_envs.io.views import DepthView
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.scene import Scene
from grasping.cell.arm import Arm
from grasping.cell.cell import Cell
from grasping.demo.layout import Layout
from grasping.demo.simulation import SimulatedCell
from grasping.planner.policy import Policy

PICKS_PER_OBJECT = 2  # A tote allows as many as in evaluation.


class _OutOfPicks(Exception):
    pass


class ToteRun:
    def __init__(self, bullet: Bullet, policy: Policy, arm: Arm, scene: Scene, **options: Any) -> None:
        """The scene must be one of the arm's `Layout`. The options are the `Cell`'s."""
        self.layout = layout = Layout.of(arm)
        arm = replace(arm, T_world_base=layout.T_world_base)
        self.cell = Cell(policy, arm, layout.source, layout.destination, fixtures=[layout.post], **options)
        self.simulated = SimulatedCell(bullet, arm, layout, scene, self.cell.ready_joints())
        self.objects = len(scene.solids)
        self.reason = ""  # Why it ended.

    @property
    def moved(self) -> int:
        """How many objects lie in the destination."""
        return self.simulated.count_in(self.layout.destination)

    def play(self, on_frame: Callable[[], object] = lambda: None) -> None:
        """`on_frame` is called each time that the cameras have looked."""

        def camera() -> list[DepthView]:
            views = self.simulated.views()
            on_frame()
            is_spent = self.simulated.record.picks >= PICKS_PER_OBJECT * self.objects
            if is_spent and self.simulated.count_in(self.layout.source):
                raise _OutOfPicks
            return views

        try:
            self.cell.run(self.simulated, camera)
            self.reason = self.cell.reason or ""
        except _OutOfPicks:
            self.reason = f"stopped after {PICKS_PER_OBJECT} picks for each object"
