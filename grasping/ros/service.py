"""The work of the ROS 2 node in deploy/ros2, which itself only subscribes, looks poses up and publishes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import SIZE
from grasp_envs.setup.workspace import Workspace
from grasping.formats import to_moveit
from grasping.planner.policy import Grasps, Policy
from grasping.planner.search import MIN_SCORE
from grasping.reports.pictures import gripper_outline
from grasping.ros.messages import is_raw_topic, seconds_of, view_of


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """The node's parameters, named like the flags of `grasping predict`. ROS has no None, so 0 stands for it."""

    gripper: str = "parallel_80"
    load_checkpoint: str = "shipped"
    world_frame: str = "base_link"
    workspace_file: str = ""  # It takes the place of the next five.
    workspace: tuple[float, ...] = (0.0, 0.0, 0.0)
    workspace_size: tuple[float, ...] = (SIZE, SIZE)
    bin: tuple[float, ...] = (0.0, 0.0, 0.0)
    wall: float = 0.006
    yaw: float = 0.0
    clear_above: float = 0.0
    top_k: int = 5
    max_tilt: float = 0.0
    min_score: float = MIN_SCORE
    clearance: float = 0.0
    raw: bool = False  # Without this or the next, the name of the depth topic says which it is.
    rectified: bool = False
    max_age: float = 1.0  # [s] A request is refused if the image is older, since the scene may have changed.

    def to_workspace(self) -> Workspace:
        if self.workspace_file:
            return Workspace.load(self.workspace_file).with_declared((), self.clear_above or None)
        shared: dict[str, Any] = {"yaw": self.yaw, "clear_above": self.clear_above or None}
        if any(self.bin):
            return Workspace.bin(self.workspace, self.bin, self.wall, **shared)
        return Workspace(self.workspace, self.workspace_size, **shared)  # type: ignore[arg-type]


class Marker(NamedTuple):
    """A grasp as RViz draws it."""

    ends: np.ndarray  # [m] Each line has two rows of x, y and z in the world frame.
    colour: tuple[float, float, float]  # It goes from red for a score of 0 to green for 1.


class Service:
    def __init__(self, parameters: Parameters, depth_topic: str = "") -> None:
        require(not (parameters.raw and parameters.rectified), "raw and rectified exclude each other.")
        self._is_raw = parameters.raw if parameters.raw or parameters.rectified else is_raw_topic(depth_topic)
        self._parameters = parameters
        self._workspace = parameters.to_workspace()
        self._policy = Policy.load(parameters.load_checkpoint)
        self._gripper = Gripper.load(parameters.gripper)

    def check_fresh(self, message: Any, now: float) -> None:
        require(message is not None, "no message has come on the topics depth or points.")
        age = now - seconds_of(message)
        require(age <= self._parameters.max_age, f"the last image is {age:.1f} s old, which is more than max_age.")

    def predict(self, message: Any, camera_info: Any, T_world_sensor: np.ndarray) -> Grasps:
        given = self._parameters
        view = view_of(message, camera_info, T_world_sensor, self._is_raw)
        return self._policy.predict(
            view,
            self._gripper,
            self._workspace,
            given.top_k,
            max_tilt=given.max_tilt,
            min_score=given.min_score,
            clearance=given.clearance,
        )

    def answer(self, grasps: Grasps) -> dict[str, Any]:
        """Return what `grasping predict --json --formats moveit` would write."""
        return grasps.to_dict() | {"moveit": to_moveit(grasps, self._parameters.world_frame)}

    def marker(self, grasp: Grasp) -> Marker:
        lines = [line for line, _ in gripper_outline(self._gripper.opening(grasp.width))]
        # RViz wants separate segments, so each inner point both ends one and starts the next.
        ends = np.vstack([np.repeat(line, 2, axis=0)[1:-1] for line in lines])
        return Marker(apply(grasp.T_world_grasp, ends), (1 - grasp.score, grasp.score, 0.1))
