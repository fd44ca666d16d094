"""A suction cup in the simulator. It holds what it seals on, until the load is more than the vacuum bears."""

import math
from collections import deque

import numpy as np

from grasp_envs.geometry.transforms import apply, from_quaternion, inverse, pose, to_rpy
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.arm import Arm
from grasp_envs.sim.bullet import STEP, Bullet
from grasp_envs.sim.seal import find_seal
from grasp_envs.sim.world import World

LIP_FRICTION = 0.5
CUSHION_SECONDS = 0.05
"""The bellows spread a jolt over this long, so loads are averaged over it."""
_MOST_JOLT = 3.0
"""In any one step the cup passes on at most this many times its holding force, along each axis."""


def bears(force: np.ndarray, moment: np.ndarray, normal: np.ndarray, vacuum: float, radius: float) -> bool:
    """Whether a cup can put this force and moment on an object. `normal` points out of the object's surface.

    What the pull leaves of the vacuum's force presses the lip on. That must keep it from tipping about its edge, and
    its friction must keep it from sliding and twisting.
    """
    pull, twist = force @ normal, moment @ normal
    pressing = vacuum - pull
    peel, shear = np.linalg.norm(moment - twist * normal), np.linalg.norm(force - pull * normal)
    return bool(peel <= pressing * radius and math.hypot(shear, twist / radius) <= LIP_FRICTION * pressing)


class Cup(Arm):
    """Only its rigid parts collide. The bellows give way without pushing on anything."""

    def __init__(self, bullet: Bullet, gripper: Gripper, tilts: bool = False) -> None:
        super().__init__(bullet, gripper, tilts)
        self.load()
        self.held: int | None = None
        """The number of the object that it holds."""
        self._joint, self._normal, self._R_world_joint = -1, np.zeros(3), np.eye(3)
        self._loads: deque[tuple[float, ...]] = deque()

    def suck(self, world: World, grasp: Grasp) -> None:
        """Take hold of whatever the cup seals on at this grasp."""
        seal = find_seal(world.surfaces(), grasp.T_world_grasp, self.gripper.max_width)
        if seal is None or seal.body not in world.bodies:
            return
        bullet, body, state = self.bullet, world.bodies[seal.body], world.pose(seal.body)
        T_world_object, T_palm_world = pose(from_quaternion(state[3:]), state[:3]), inverse(self.T_world_base())
        points = [apply(T, seal.point) for T in (T_palm_world, inverse(T_world_object))]
        # The joint gets the object's own axes, since Bullet misreads any other frame on a body that has no links.
        self._R_world_joint = T_world_object[:3, :3]
        turn = bullet.getQuaternionFromEuler(to_rpy(T_palm_world[:3, :3] @ self._R_world_joint))
        bullet.changeDynamics(body, -1, activationState=bullet.ACTIVATION_STATE_WAKE_UP)
        self._joint = bullet.createConstraint(
            self.id, self.palm, body, -1, bullet.JOINT_FIXED, (0, 0, 0), *points, turn
        )
        bullet.changeConstraint(self._joint, maxForce=_MOST_JOLT * self.gripper.force)
        steps = round(CUSHION_SECONDS / STEP)
        self.held, self._normal, self._loads = seal.body, seal.normal, deque([(0.0,) * 6] * steps, steps)

    def bear_load(self) -> None:
        """Call after each step. The object is let go if it has become too much."""
        if self.held is None:
            return
        self._loads.append(self.bullet.getConstraintState(self._joint))
        load = -np.mean(self._loads, axis=0)  # Bullet gives what acts on the cup.
        force, moment = load[:3], self._R_world_joint @ load[3:]  # The arm never turns.
        if not bears(force, moment, self._normal, self.gripper.force, self.gripper.max_width / 2):
            self.release()

    def release(self) -> None:
        if self.held is not None:
            self.bullet.removeConstraint(self._joint)
            self.held = None

    def joints(self) -> dict[str, float]:
        return {}
