"""Putting a gripper of any kind on the simulator's arm."""

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand


def mount(bullet: Bullet, gripper: Gripper, tilts: bool = False) -> Hand | Cup:
    """`tilts` says whether any of its grasps will be tilted."""
    return (Cup if gripper.is_cup else Hand)(bullet, gripper, tilts)
