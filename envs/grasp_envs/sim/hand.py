"""Fingers in the simulator, and the motors that drive them. Start reading at `Hand`.

Each motor drives one joint, and gears make the others follow it. In the simulator, every joint is at 0 when open.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from grasp_envs.geometry.convex import mass_properties
from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grasp import Action
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.arm import Arm
from grasp_envs.sim.bullet import CONTACT_FORCE, CONTACT_LINK, STEP, Bullet, Part

_FINGER_SPEED = 0.15  # [m/s] The speed of a pad. Datasheets give 0.05 to 0.2.
_DRIVE_MASS = 0.2  # [kg] This is added to each link, since a geared motor makes a finger feel far heavier than it is.
_DRIVE_RADIUS = 0.04  # [m] Each link's radius of gyration, for the same reason.
_HOLDING_EFFORT = 1e3  # [N or N m] Enough to keep any joint of a hand where it is.
_GEAR_EFFORT = 1e4  # [N or N m] Enough that no gear between two joints ever slips.
_LEAST_SPEED_SHARE = 0.2  # A pad counts as moving at this share of its top speed or more, so no limit is infinite.


@dataclass(frozen=True, eq=False)
class _Motor:
    link: int
    range: float
    """The joint's travel from open to closed [m or rad]."""
    efforts: list[float]
    """At each of the stroke's steps, the joint's effort that gives the gripper's force [N or N m]."""
    speeds: list[float]
    """At each of the stroke's steps, the joint's speed limit [m/s or rad/s]."""
    travel: float
    """How far the pads move from open to closed [m]."""
    seconds: float
    """How long closing takes with nothing in the way."""


class Hand(Arm):
    """A hand on the arm. Two fingers share one motor. With more, each has its own, unless mimic tags tie them."""

    def __init__(self, bullet: Bullet, gripper: Gripper, tilts: bool = False, links: Sequence[Part] = ()) -> None:
        super().__init__(bullet, gripper, tilts, links)
        self._opened = gripper.joints_at(0.0)
        closed = gripper.joints_at(1.0)
        bodies = gripper.mechanism.bodies
        self._joints = {i + self.palm: body.joint for i, body in enumerate(bodies) if body.joint}
        ranges = {link: closed[joint.name] - self._opened[joint.name] for link, joint in self._joints.items()}
        self._ranges = {link: value for link, value in ranges.items() if abs(value) > 1e-9}
        knuckles = find_knuckles(gripper, self.palm)
        self.load(self._parts(moving={*self._ranges, *(knuckle.link for knuckle in knuckles)}))
        self._gears: dict[int, int] = {}
        self._motors = [self._add_motor(links, fingers) for links, fingers in self._motor_groups()]
        self._wrapping = Wrapping(bullet, self.id, knuckles, self._gears, gripper.force, _FINGER_SPEED)

    def _parts(self, moving: set[int]) -> list[Part]:
        parts = []
        for link, body in enumerate(self.gripper.mechanism.bodies, self.palm):
            if body.joint is None:
                continue  # The palm is the arm's last link.
            kind = body.joint.kind if link in moving else "fixed"
            mass = _DRIVE_MASS + min(body.mass, _DRIVE_MASS / 2)
            centre = mass_properties(body.pieces)[1] if body.pieces else np.zeros(3)
            T_parent_part = body.joint.at(self._opened[body.joint.name])
            inertia = np.full(3, mass * _DRIVE_RADIUS**2)
            parent = body.parent + self.palm + 1
            parts.append(Part(body.pieces, mass, inertia, centre, parent, kind, T_parent_part, body.joint.axis))
        return parts

    def _motor_groups(self) -> list[tuple[list[int], list[int]]]:
        """Return, for each motor, the links that it moves and the numbers of the fingers among them."""
        fingers = [{i + self.palm for i in bodies} & set(self._ranges) for bodies in self.gripper.finger_bodies]
        links = {joint.name: link for link, joint in self._joints.items()}
        ties = [{link, links[joint.mimic[0]] if joint.mimic else link} for link, joint in self._joints.items()]
        groups: list[set[int]] = []
        for tie in [set(self._ranges)] if len(fingers) == 2 else fingers + ties:
            joined = tie.union(*(group for group in groups if group & tie)) & set(self._ranges)
            groups = [group for group in groups if not group & tie] + ([joined] if joined else [])
        return [(sorted(group), [f for f, finger in enumerate(fingers) if finger & group]) for group in groups]

    def _add_motor(self, links: list[int], fingers: list[int]) -> _Motor:
        """Gear these links to the first of them, and work out how its motor must drive."""
        bullet = self.bullet
        leader = links[0]
        zero = (0, 0, 0)
        for link in links[1:]:
            bullet.setJointMotorControl2(self.id, link, bullet.VELOCITY_CONTROL, force=0)
            gear = bullet.createConstraint(self.id, leader, self.id, link, bullet.JOINT_GEAR, (1, 0, 0), zero, zero)
            ratio = -self._ranges[leader] / self._ranges[link]
            bullet.changeConstraint(gear, gearRatio=ratio, erp=0.5, maxForce=_GEAR_EFFORT)
            self._gears[link] = gear
        stroke = self.gripper.stroke
        travel = (stroke.pads[..., :2] * stroke.directions).sum(axis=2)[:, fingers or slice(None)]
        speeds = np.abs(np.gradient(travel, stroke.closures, axis=0))  # Metres per unit of closure.
        speeds = np.maximum(speeds, _LEAST_SPEED_SHARE * speeds.max())
        span = self._ranges[leader]
        efforts = self.gripper.force * speeds.sum(axis=1) / abs(span)  # By virtual work.
        limits = _FINGER_SPEED * abs(span) / speeds.max(axis=1)
        seconds = speeds.max(axis=1).mean() / _FINGER_SPEED
        return _Motor(leader, span, efforts.tolist(), limits.tolist(), float(speeds.mean()), float(seconds))

    def add_end_stops(self) -> None:
        """Keep the fingers within their stroke, for an arm that goes on where an attempt would end as a collision."""
        for motor in self._motors:
            self.bullet.limit_joint(self.id, motor.link, motor.range)

    def place(self, grasp: Action, back: float) -> None:
        """Hold the gripper, opened as the grasp says, `back` metres before it on its line of approach."""
        super().place(grasp, back)
        bullet = self.bullet
        values = {link: grasp.joints[joint.name] - self._opened[joint.name] for link, joint in self._joints.items()}
        for link in self._ranges:
            bullet.resetJointState(self.id, link, values[link], 0.0)
        for motor in self._motors:
            bullet.setJointMotorControl2(
                self.id, motor.link, bullet.POSITION_CONTROL, values[motor.link], force=_HOLDING_EFFORT
            )
        self._wrapping.straighten()

    def open_to(self, joints: Mapping[str, float]) -> None:
        """Drive the fingers to these joint positions, with the speed and the force that they close with."""
        for motor in self._motors:
            name = self._joints[motor.link].name
            self.bullet.setJointMotorControl2(
                self.id,
                motor.link,
                self.bullet.POSITION_CONTROL,
                joints[name] - self._opened[name],
                positionGain=0.5,
                force=max(motor.efforts),
                maxVelocity=max(motor.speeds),
            )
        self._wrapping.straighten()

    def squeeze(self) -> np.ndarray:
        """Drive the fingers on, each pressing with the gripper's force. Returns how far each motor has to go [m]."""
        bullet = self.bullet
        remaining = []
        for motor in self._motors:
            closure = min(max(bullet.getJointState(self.id, motor.link)[0] / motor.range, 0), 1)
            step = round(closure * (len(motor.efforts) - 1))
            bullet.setJointMotorControl2(
                self.id,
                motor.link,
                bullet.POSITION_CONTROL,
                motor.range,
                positionGain=0.5,
                force=motor.efforts[step],
                maxVelocity=motor.speeds[step],
            )
            remaining.append((1 - closure) * motor.travel)
        return np.array(remaining + self._wrapping.bend())

    @property
    def closing_steps(self) -> int:
        """How many steps it takes to close with nothing in the way, and then to wrap."""
        return int((max(motor.seconds for motor in self._motors) + self._wrapping.seconds) / STEP)

    def joints(self) -> dict[str, float]:
        """Return the joints' present values, as the gripper's URDF counts them."""
        states = self.bullet.getJointStates(self.id, list(self._joints))
        pairs = zip(self._joints.values(), states, strict=True)
        return {joint.name: self._opened[joint.name] + state[0] for joint, state in pairs}


# --- The outer joints of underactuated fingers, which bend on once a link before them is stopped ---

_FREE_SPEED = 100.0  # [rad/s] As good as no limit.
_STOPPING_FORCE = 2.0  # [N] A link that presses this hard overcomes the springs that keep its finger straight.
_FORCE_SHARE = 0.5  # The share of the finger's force that goes to its tip. The rest keeps the inner link pressed on.


@dataclass(frozen=True, eq=False)
class Knuckle:
    """An outer joint of an underactuated finger."""

    link: int
    before: frozenset[int]
    """The finger's links between the palm and this one."""
    range: float
    """How far it can bend from open [rad]."""
    reach: float
    """The distance from its axis to the fingertip [m]."""


def find_knuckles(gripper: Gripper, palm: int) -> list[Knuckle]:
    """Return the knuckles of all fingers. `palm` is the link number of the mechanism's body 0."""
    bodies = gripper.mechanism.bodies
    opened = gripper.joints_at(0.0)
    poses = gripper.mechanism.poses(opened)
    knuckles = []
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
                bullet.changeConstraint(self._gears[link], maxForce=_GEAR_EFFORT)
                bullet.setJointMotorControl2(self._body, link, bullet.VELOCITY_CONTROL, force=0)
            else:
                bullet.resetJointState(self._body, link, 0.0, 0.0)
                self._drive(link, 0.0, _HOLDING_EFFORT, _FREE_SPEED)

    def bend(self) -> list[float]:
        """Release the knuckles behind stopped links. Returns how far each knuckle could still move its tip [m]."""
        if not self._knuckles:
            return []
        bullet = self._bullet
        forces: defaultdict[int, float] = defaultdict(float)
        for contact in bullet.getContactPoints(self._body):
            forces[contact[CONTACT_LINK]] += contact[CONTACT_FORCE]
        stopped = {link for link, force in forces.items() if force > _STOPPING_FORCE}
        for knuckle in self._knuckles:
            if knuckle.before & stopped and knuckle not in self._released:
                self._release(knuckle)
        states = bullet.getJointStates(self._body, [knuckle.link for knuckle in self._knuckles])
        return [abs(each.range - state[0]) * each.reach for each, state in zip(self._knuckles, states, strict=True)]

    def _release(self, knuckle: Knuckle) -> None:
        self._released.add(knuckle)
        if knuckle.link in self._gears:
            self._bullet.changeConstraint(self._gears[knuckle.link], maxForce=0)
        self._bullet.limit_joint(self._body, knuckle.link, knuckle.range)  # So that a load cannot bend it backwards.
        effort = _FORCE_SHARE * self._force * knuckle.reach
        self._drive(knuckle.link, knuckle.range, effort, self._speed / knuckle.reach)

    def _drive(self, link: int, target: float, effort: float, speed: float) -> None:
        bullet = self._bullet
        bullet.setJointMotorControl2(
            self._body, link, bullet.POSITION_CONTROL, target, positionGain=0.5, force=effort, maxVelocity=speed
        )
