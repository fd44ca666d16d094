"""A gripper in the simulator, on a rigid, position-controlled arm."""

from dataclasses import dataclass

import numpy as np

from grasp_envs.geometry.convex import mass_properties
from grasp_envs.geometry.transforms import Z, from_quaternion, pose, to_rpy
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.bullet import STEP, SURFACE, Bullet, Part
from grasp_envs.sim.scene import is_tilted

FINGER_SPEED = 0.15
"""m/s at the pad. Datasheets give 0.05 to 0.2."""
_ARM_FORCE = 5000.0
_SWAY_DIRECTION = np.array([1.0, 1.0, 0.0]) / np.sqrt(2)
"""In the hand frame: a shake pulls both along the pads and against them."""
_ACROSS_DIRECTION = np.cross(Z, _SWAY_DIRECTION)
_PARKED = (0.0, 0.0, 10.0)
# A geared motor makes a finger feel far heavier than it is.
_DRIVE_MASS, _DRIVE_RADIUS = 0.2, 0.04


@dataclass(frozen=True, eq=False)
class _Motor:
    link: int
    range: float
    """The joint's travel from open to closed. In the simulator every joint is 0 when open."""
    efforts: list[float]
    speeds: list[float]
    """At each of the stroke's steps: the joint's effort that gives the gripper's force, and its speed limit."""
    travel: float
    """Of the pads, from open to closed [m]."""
    seconds: float
    """That closing takes."""


class Hand:
    """Two fingers move as one mechanism. With more, each has a motor, unless mimic tags tie them together."""

    def __init__(self, bullet: Bullet, gripper: Gripper, tilts: bool = False) -> None:
        """The arm is a chain of slides. Only with `tilts` has it the third, which a tilted hand needs to go up."""
        self._bullet, self.gripper = bullet, gripper
        self._slides = np.array([_SWAY_DIRECTION, *[_ACROSS_DIRECTION] * tilts, Z])  # In the hand frame.
        self._palm = len(self._slides) - 1  # The link number of the mechanism's body 0.
        self._up = Z
        self._opened, closed = gripper.joints_at(0.0), gripper.joints_at(1.0)
        bodies = gripper.mechanism.bodies
        self._joints = {i + self._palm: body.joint for i, body in enumerate(bodies) if body.joint}
        ranges = {link: closed[joint.name] - self._opened[joint.name] for link, joint in self._joints.items()}
        self._ranges = {link: value for link, value in ranges.items() if abs(value) > 1e-9}
        self.id = bullet.load(self._parts(), fixed=True)
        for link in range(self._palm, self._palm + len(bodies)):
            bullet.changeDynamics(self.id, link, lateralFriction=SURFACE)
            if bullet.gui:
                shade = (0.25, 0.3, 0.4, 1) if link == self._palm else (0.65, 0.68, 0.72, 1)
                bullet.changeVisualShape(self.id, link, rgbaColor=shade)
        self._motors = [self._couple(links, fingers) for links, fingers in self._groups()]
        self.park()

    def _parts(self) -> list[Part]:
        R_base_hand = self.gripper.T_hand_base[:3, :3].T
        parts = [Part((), 0.0, np.zeros(3))]
        for parent, slide in enumerate(self._slides[:-1]):
            parts.append(Part((), 1.0, np.ones(3), parent=parent, kind="prismatic", axis=R_base_hand @ slide))
        for number, body in enumerate(self.gripper.mechanism.bodies):
            if body.joint is None:
                axis = R_base_hand @ Z
                parts.append(Part(body.pieces, 10.0, np.ones(3), parent=self._palm, kind="prismatic", axis=axis))
                continue
            kind = body.joint.kind if number + self._palm in self._ranges else "fixed"
            mass = _DRIVE_MASS + min(body.mass, _DRIVE_MASS / 2)
            centre = mass_properties(body.pieces)[1] if body.pieces else np.zeros(3)
            T_parent_part = body.joint.at(self._opened[body.joint.name])
            inertia = np.full(3, mass * _DRIVE_RADIUS**2)
            parent = body.parent + self._palm + 1
            parts.append(Part(body.pieces, mass, inertia, centre, parent, kind, T_parent_part, body.joint.axis))
        return parts

    def _groups(self) -> list[tuple[list[int], list[int]]]:
        """The links that each motor moves, and the fingers among them."""
        fingers = [{i + self._palm for i in bodies} & set(self._ranges) for bodies in self.gripper.finger_bodies]
        links = {joint.name: link for link, joint in self._joints.items()}
        ties = [{link, links[joint.mimic[0]] if joint.mimic else link} for link, joint in self._joints.items()]
        groups: list[set[int]] = []
        for tie in [set(self._ranges)] if len(fingers) == 2 else fingers + ties:
            joined = tie.union(*(group for group in groups if group & tie)) & set(self._ranges)
            groups = [group for group in groups if not group & tie] + ([joined] if joined else [])
        return [(sorted(group), [f for f, finger in enumerate(fingers) if finger & group]) for group in groups]

    def _couple(self, links: list[int], fingers: list[int]) -> _Motor:
        bullet, leader, zero = self._bullet, links[0], (0, 0, 0)
        for link in links[1:]:
            bullet.setJointMotorControl2(self.id, link, bullet.VELOCITY_CONTROL, force=0)
            gear = bullet.createConstraint(self.id, leader, self.id, link, bullet.JOINT_GEAR, (1, 0, 0), zero, zero)
            ratio = -self._ranges[leader] / self._ranges[link]
            bullet.changeConstraint(gear, gearRatio=ratio, erp=0.5, maxForce=1e4)
        stroke = self.gripper.stroke
        travel = (stroke.pads[..., :2] * stroke.directions).sum(axis=2)[:, fingers or slice(None)]
        speeds = np.abs(np.gradient(travel, stroke.closures, axis=0))
        speeds, span = np.maximum(speeds, 0.2 * speeds.max()), self._ranges[leader]  # Metres per unit of closure.
        efforts = self.gripper.force * speeds.sum(axis=1) / abs(span)  # By virtual work.
        limits, seconds = FINGER_SPEED * abs(span) / speeds.max(axis=1), speeds.max(axis=1).mean() / FINGER_SPEED
        return _Motor(leader, span, efforts.tolist(), limits.tolist(), float(speeds.mean()), float(seconds))

    def park(self) -> None:
        self._bullet.resetBasePositionAndOrientation(self.id, _PARKED, (0, 0, 0, 1))

    def place(self, grasp: Grasp, back: float) -> None:
        """Hold the gripper, opened as the grasp says, `back` metres before it on its line of approach."""
        bullet, T = self._bullet, grasp.T_world_base
        bullet.resetBasePositionAndOrientation(self.id, T[:3, 3], bullet.getQuaternionFromEuler(to_rpy(T[:3, :3])))
        values = {link: grasp.joints[joint.name] - self._opened[joint.name] for link, joint in self._joints.items()}
        self._up = grasp.T_world_grasp[2, :3] if is_tilted(grasp) else Z
        slides = dict(enumerate(self._slides @ (back * Z)))
        for link, value in (slides | {link: values[link] for link in self._ranges}).items():
            bullet.resetJointState(self.id, link, value, 0.0)
        for motor in self._motors:
            bullet.setJointMotorControl2(self.id, motor.link, bullet.POSITION_CONTROL, values[motor.link], force=1e3)
        self.move(0.0, back)

    def move(self, sway: float, back: float, up: float = 0.0) -> None:
        """After the next step, be this far beside the grasp, back along its line of approach, and straight up."""
        count, targets = len(self._slides), self._slides @ (back * Z + up * self._up)
        targets[0] += sway
        self._bullet.setJointMotorControlArray(
            self.id,
            range(count),
            self._bullet.POSITION_CONTROL,
            targetPositions=targets.tolist(),
            positionGains=[1.0] * count,
            forces=[_ARM_FORCE] * count,
        )

    def squeeze(self) -> np.ndarray:
        """Drive the fingers on, each pressing with the gripper's force. Returns how far each motor has to go [m]."""
        bullet, remaining = self._bullet, []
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
        return np.array(remaining)

    @property
    def closing_steps(self) -> int:
        """How long closing takes with nothing in the way."""
        return int(max(motor.seconds for motor in self._motors) / STEP)

    def joints(self) -> dict[str, float]:
        """The joint values now, as the gripper's URDF counts them."""
        states = self._bullet.getJointStates(self.id, list(self._joints))
        pairs = zip(self._joints.values(), states, strict=True)
        return {joint.name: self._opened[joint.name] + state[0] for joint, state in pairs}

    def T_world_base(self) -> np.ndarray:
        state = self._bullet.getLinkState(self.id, self._palm, computeForwardKinematics=True)
        return pose(from_quaternion(state[5]), state[4])
