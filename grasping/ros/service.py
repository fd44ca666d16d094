"""The work of the ROS 2 node in deploy/ros2, which itself only subscribes, looks poses up and publishes."""

from array import array
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import SIZE
from grasp_envs.setup.workspace import Workspace
from grasping.formats import to_moveit
from grasping.planner.policy import Grasps, Policy
from grasping.planner.search import MIN_SCORE, Request
from grasping.reports.pictures import gripper_outline
from grasping.ros.messages import is_raw_topic, seconds_of, view_of


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """The node's parameters, named like the flags of `grasping predict`. ROS has no None, so 0 stands for it."""

    gripper: str = "parallel_80"
    load_checkpoint: str = "shipped"
    world_frame: str = "base_link"
    camera_frame: str = ""  # It is needed for a cloud that is in another frame than its camera's.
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

    def changed(self, values: Mapping[str, Any]) -> "Parameters":
        """With those of these values that are parameters. A whole number will do for any number."""
        plain = {name: list(value) if isinstance(value, array) else value for name, value in values.items()}
        try:
            return TypeAdapter(Parameters).validate_python(asdict(self) | plain)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]} is {fault['input']!r}. {fault['msg']}.") from None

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
        require(parameters.max_age > 0, f"max_age must be a positive number of seconds, not {parameters.max_age}.")
        self._limits = {name: getattr(parameters, name) for name in ("max_tilt", "min_score", "clearance")}
        Request(top_k=parameters.top_k, **self._limits)  # It checks them now, and not at the first request.
        self.parameters = parameters
        self._workspace = parameters.to_workspace()
        self._policy = Policy.load(parameters.load_checkpoint)
        self._gripper = Gripper.load(parameters.gripper)

    def check_fresh(self, message: Any, now: float) -> None:
        require(message is not None, "no message has come on the topics depth or points.")
        age = now - seconds_of(message)
        require(age <= self.parameters.max_age, f"the last image is {age:.1f} s old, which is more than max_age.")

    def predict(self, message: Any, camera_info: Any, look_up: Callable[[str, str], np.ndarray]) -> Grasps:
        """`look_up(a, b)` gives `T_a_b` at the message's time."""
        given, frame = self.parameters, message.header.frame_id
        viewpoint = look_up(frame, given.camera_frame)[:3, 3] if given.camera_frame else None
        view = view_of(message, camera_info, look_up(given.world_frame, frame), self._is_raw, viewpoint=viewpoint)
        return self._policy.predict(view, self._gripper, self._workspace, given.top_k, **self._limits)

    def answer(self, grasps: Grasps) -> dict[str, Any]:
        """Return what `grasping predict --json --formats moveit` would write."""
        return grasps.to_dict() | {"moveit": to_moveit(grasps, self.parameters.world_frame)}

    def marker(self, grasp: Grasp) -> Marker:
        lines = [line for line, _ in gripper_outline(self._gripper.opening(grasp.width))]
        # RViz wants separate segments, so each inner point both ends one and starts the next.
        ends = np.vstack([np.repeat(line, 2, axis=0)[1:-1] for line in lines])
        return Marker(apply(grasp.T_world_grasp, ends), (1 - grasp.score, grasp.score, 0.1))
