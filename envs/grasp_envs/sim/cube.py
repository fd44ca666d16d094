"""The first thing to try with a new gripper."""

import numpy as np

from grasp_envs.geometry.convex import box
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import DIRECTION_X, NOTHING
from grasp_envs.objects.solid import Solid
from grasp_envs.perception.height_map import HEIGHT_UNIT
from grasp_envs.planning.clearance import GAP
from grasp_envs.sim.jobs import Job
from grasp_envs.sim.scene import Scene

_SIDE = 0.04  # [m] A cube that most hands span.
_BESIDE = 0.005  # [m] The gap between a fixed jaw and the cube. It is the widest that the planner allows.


def cube_side(gripper: Gripper) -> float:
    """40 mm, or less where the stroke needs it. Three fingers must clear the cube's corners. A cup needs more."""
    if gripper.is_cup:
        return round(max(_SIDE, 1.5 * gripper.max_width), 3)
    return round(min(_SIDE, gripper.max_width * (0.75 if gripper.fingers == 2 else 0.6)), 3)


def centred_grasp(gripper: Gripper, side: float) -> Grasp:
    """Fully open, and as low as the table and the cube's top allow. A fixed jaw comes down close beside the cube."""
    if gripper.is_cup:
        return gripper.grasp((0, 0, side), 0.0, gripper.max_width)
    opening = gripper.opening(gripper.max_width)
    x = 0.0
    if (jaw := opening.fixed_jaw) is not None:
        x = float(opening.fingers[jaw, DIRECTION_X]) * max((gripper.max_width - side) / 2 - _BESIDE, 0.0)
    over = np.ix_(np.abs(opening.coordinates) < side / 2, np.abs(opening.coordinates + x) < side / 2)
    overhead = opening.undersides[0][over].min(initial=NOTHING) * HEIGHT_UNIT
    return gripper.grasp((x, 0, max(opening.dip, side - overhead) + GAP), 0.0, gripper.max_width)


def cube_job(gripper: Gripper, side: float, mass: float | None = None, grasp: Grasp | None = None) -> Job:
    scene = Scene((Solid.of("cube", [box([side] * 3)], mass),))
    poses = {0: np.array([0, 0, side / 2, 0, 0, 0, 1])}
    return Job(scene, poses, 1, gripper, (grasp or centred_grasp(gripper, side),), observe=False, film=True)
