"""The flags that say which arm a command plans for."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import pose
from grasp_envs.grippers.gripper import Gripper
from grasping.cell.arm import Arm
from grasping.installs import require_arm_extra

Origin = tuple[float, float, float, float, float, float]  # x, y, z, roll, pitch and yaw, as in a URDF.


@dataclass(frozen=True, kw_only=True)
class ArmFlags:
    arm: Path | None = None
    """The arm's URDF, xacro or MJCF file."""
    xacro_args: tuple[str, ...] = ()
    """The arguments of its xacro, each as NAME:=VALUE."""
    tool_link: str | None = None
    """The link that --gripper goes on. By default tool0, flange or ee_link."""
    tool_pose: Origin | None = None
    """The pose of the gripper's base link on that link: x y z [m], and roll pitch yaw [rad] as in a URDF."""

    def load_arm(self, gripper: Gripper | None, base_pose: Origin | None = None) -> Arm:
        """Load the arm, and log its warnings. Without a gripper, the hand is the one in its file."""
        assert self.arm is not None
        require_arm_extra()
        require(gripper or not self.tool_pose, "--tool_pose is for a hand from another file, so it needs --gripper.")
        for each in self.xacro_args:
            require(":=" in each, f"each of --xacro_args must be NAME:=VALUE, unlike {each}.")
        arm = Arm.load(
            self.arm,
            gripper,
            tool_link=self.tool_link,
            T_tool_gripper=_matrix(self.tool_pose),
            T_world_base=_matrix(base_pose),
            xacro_args=dict(each.split(":=", 1) for each in self.xacro_args),
        )
        for warning in arm.warnings:
            logging.getLogger("grasping").warning("%s: %s", self.arm.name, warning)
        return arm


def _matrix(origin: Origin | None) -> np.ndarray | None:
    return None if origin is None else pose(Rotation.from_euler("xyz", origin[3:]).as_matrix(), origin[:3])
