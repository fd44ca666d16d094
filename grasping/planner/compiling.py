"""Getting numba's work done at install time."""

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import HeightMap, Kind
from grasping.planner.policy import Policy


def compile_kernels(policy: Policy | None = None) -> None:
    """numba compiles on first use and keeps the result on disk, so one decision on a made-up block does it."""
    maps = np.zeros((3, 64, 64), np.int16)
    maps[0, 24:40, 24:40], maps[2, 24:40, 24:40] = 60, Kind.TARGET
    policy = policy or Policy.load()
    policy.choose(Capture(HeightMap(np.zeros(3), maps)), policy.options([Gripper.load("parallel_80")]))
