"""The outer joints of underactuated fingers, which bend on once a link before them is stopped."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.bullet import Bullet

HOLDING_EFFORT = 1e3
"""Enough to keep any joint of a hand where it is [N or N m]."""
GEAR_EFFORT = 1e4
"""Enough that no gear between two joints ever slips."""
_FREE_SPEED = 100.0
"""As good as no limit [rad/s]."""
_STOPPED = 2.0
"""A link that presses this hard overcomes the springs that keep its finger straight [N]."""
_FORCE_SHARE = 0.5
"""Of the finger's force, at the tip. The rest of the motor's torque keeps the inner link pressed on."""


@dataclass(frozen=True, eq=False)
class Knuckle:
    link: int
    before: frozenset[int]
    """The finger's links between the palm and this one."""
    range: float
    """How far it can bend from open [rad]."""
    reach: float
    """From its axis to the fingertip [m]."""


def find_knuckles(gripper: Gripper, palm: int) -> list[Knuckle]:
    """`palm` is the link number of the mechanism's body 0."""
    bodies, opened = gripper.mechanism.bodies, gripper.joints_at(0.0)
    poses, knuckles = gripper.mechanism.poses(opened), []
    for finger, group in enumerate(gripper.finger_bodies):
        for place, body in enumerate(group):
            if (joint := bodies[body].joint) and joint.name in gripper.wrap_limits:
                tip = apply(inverse(gripper.T_hand_base @ poses[body]), gripper.stroke.pads[0, finger])
                knuckle = Knuckle(
                    link=body + palm,
                    before=frozenset(other + palm for other in group[:place]),
                    range=gripper.wrap_limits[joint.name] - opened[joint.name],
                    reach=float(np.linalg.norm(np.cross(joint.axis, tip))),
                )
                knuckles.append(knuckle)
    return knuckles


class Wrapping:
    """Until it is released, a knuckle follows the finger's motor through its gear, or with no gear stays straight."""

    def __init__(
        self, bullet: Bullet, body: int, knuckles: list[Knuckle], gears: Mapping[int, int], force: float, speed: float
    ) -> None:
        """`gears` has the constraint of each geared link. `force` [N] and `speed` [m/s] are the fingertips'."""
        self._bullet, self._body, self._knuckles, self._gears = bullet, body, knuckles, gears
        self._force, self._speed = force, speed
        self._released: set[Knuckle] = set()
        self.seconds = max((abs(knuckle.range) * knuckle.reach / speed for knuckle in knuckles), default=0.0)
        """The longest that a knuckle takes to bend all the way."""

    def straighten(self) -> None:
        bullet = self._bullet
        self._released.clear()
        for link in (knuckle.link for knuckle in self._knuckles):
            if link in self._gears:
                bullet.changeConstraint(self._gears[link], maxForce=GEAR_EFFORT)
                bullet.setJointMotorControl2(self._body, link, bullet.VELOCITY_CONTROL, force=0)
            else:
                bullet.resetJointState(self._body, link, 0.0, 0.0)
                self._drive(link, 0.0, HOLDING_EFFORT, _FREE_SPEED)

    def bend(self) -> list[float]:
        """Release the knuckles behind stopped links. Returns how far each knuckle could still move its tip [m]."""
        if not self._knuckles:
            return []
        bullet, pressure = self._bullet, dict[int, float]()
        for contact in bullet.getContactPoints(self._body):
            pressure[contact[3]] = pressure.get(contact[3], 0.0) + contact[9]
        stopped = {link for link, force in pressure.items() if force > _STOPPED}
        for knuckle in self._knuckles:
            if knuckle.before & stopped and knuckle not in self._released:
                self._release(knuckle)
        states = bullet.getJointStates(self._body, [knuckle.link for knuckle in self._knuckles])
        return [abs(each.range - state[0]) * each.reach for each, state in zip(self._knuckles, states, strict=True)]

    def _release(self, knuckle: Knuckle) -> None:
        self._released.add(knuckle)
        if knuckle.link in self._gears:
            self._bullet.changeConstraint(self._gears[knuckle.link], maxForce=0)
        lower, upper = sorted([0.0, knuckle.range])  # End stops, so that a load cannot bend it backwards.
        self._bullet.changeDynamics(self._body, knuckle.link, jointLowerLimit=lower, jointUpperLimit=upper)
        effort = _FORCE_SHARE * self._force * knuckle.reach
        self._drive(knuckle.link, knuckle.range, effort, self._speed / knuckle.reach)

    def _drive(self, link: int, target: float, effort: float, speed: float) -> None:
        bullet = self._bullet
        bullet.setJointMotorControl2(
            self._body, link, bullet.POSITION_CONTROL, target, positionGain=0.5, force=effort, maxVelocity=speed
        )
