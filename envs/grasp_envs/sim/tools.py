"""Putting a gripper of any kind on the simulator's arm."""

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.hand import Hand


def mount(bullet: Bullet, gripper: Gripper, tilts: bool = False) -> Hand:
    """`tilts` says whether any of its grasps will be tilted."""
    return Hand(bullet, gripper, tilts)
