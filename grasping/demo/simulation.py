"""`SimulatedCell`: an arm, two bins and two cameras in PyBullet. It is a `Robot` and a camera for `Cell.run`.

The arm is under position control and the fingers hold by friction, as in evaluation. Nothing is attached to them.
A force sensor at its wrist stops it on contact, in the steps that ask for that.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations, count

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import Z, inverse, to_quaternion
from grasp_envs.io.views import DepthView
from grasp_envs.perception.fixtures import is_within
from grasp_envs.setup.workspace import Workspace
from grasp_envs.sim.bullet import (
    CONTACT_DISTANCE,
    CONTACT_FORCE,
    CONTACT_LINK,
    CONTACT_OTHER_BODY,
    STEP,
    Bullet,
    Part,
    force_of,
)
from grasp_envs.sim.cameras import photograph
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.scene import FIXTURE, Scene, box_piece
from grasp_envs.sim.world import World
from grasping.cell.arm import Arm
from grasping.cell.steps import Contact, Step
from grasping.demo.layout import Layout

ARM_LABEL, HAND_LABEL = FIXTURE + 1, FIXTURE + 2  # The ray caster's labels, beyond those of the objects and the bins.

_LINK_MASS = 3.0  # [kg] Every link has this mass, since the motors are strong enough for any.
_CHECK_STEPS = 6  # The fingers are driven on, and the links' contacts looked at, once in so many steps.
_HOLDING_GAP = 0.001  # [m] Fingers that have this much left to close have stopped on something.
_MOST_DROP = 0.2  # [m] A release is measured up to this height.
_REACTION = 0.02  # [s] The arm goes on for this long after it has felt a contact.


@dataclass
class Record:
    """What happened, as only the simulator knows it."""

    seconds: float = 0.0  # The time that the arm's steps took.
    lifted: int = 0  # How often the hand came out of the source with something.
    dropped: int = 0  # How often that was lost before the release.
    drops: list[float] = field(default_factory=list)  # [m] How far each thing that was released had to fall.
    touches: Counter[str] = field(default_factory=Counter)  # Steps in which a link touched a bin, the post or a link.
    forces: list[float] = field(default_factory=list)  # [N] The greatest on the hand in each pick.
    contacts: Counter[str] = field(default_factory=Counter)  # Steps that ended early, on contact.

    @property
    def picks(self) -> int:
        """How often the hand went down for a grasp."""
        return len(self.forces)


class SimulatedCell:
    def __init__(self, bullet: Bullet, arm: Arm, layout: Layout, scene: Scene, joints: np.ndarray) -> None:
        """`scene` fills the source. `watch`, if it is set, is called after each step of the physics."""
        self.arm, self.layout, self.record = arm, layout, Record()
        self.feels = True  # Without this, it makes each step to its end, like an arm that senses no force.
        self.watch: Callable[[], None] | None = None
        self._bullet, self.world = bullet, World(bullet, scene)
        self._others = [*layout.destination.fixtures, layout.post]
        self._fixed = {*self.world.walls, self.world.table, *(self.world.add_fixture(box) for box in self._others)}
        self._tool = (Cup if arm.gripper.is_cup else Hand)(bullet, arm.gripper, links=_links(arm))
        if isinstance(self._tool, Hand):
            self._tool.add_end_stops()
        self._motors = range(len(joints))
        bullet.resetBasePositionAndOrientation(
            self._tool.id, arm.T_world_base[:3, 3], to_quaternion(arm.T_world_base[:3, :3])
        )
        bullet.resetJointStatesMultiDof(self._tool.id, self._motors, joints[:, None].tolist())
        self._tool.drive(joints)
        self._open(arm.gripper.joints_at(0.0))
        self._is_closed, self._frames, self._load = False, 0, set[int]()
        links = range(-1, bullet.getNumJoints(self._tool.id))
        self._pairs = [(a, b) for a, b in combinations(links, 2) if b - a > 1 and a < self._tool.palm - 1]
        self._pairs = [pair for pair in self._pairs if not self._are_touching(*pair)]  # Some always overlap.

    # The three methods of a robot, and the camera.

    def joints(self) -> np.ndarray:
        return np.array([state[0] for state in self._bullet.getJointStates(self._tool.id, self._motors)])

    def execute(self, step: Step) -> None:
        if step.name == "grasp":
            self.record.forces.append(0.0)
        elif step.name == "close":
            self._close()
        elif step.name in ("release", "approach"):
            self._note_release()
            self._open(step.hand)
        has_felt = self._move(step)
        if step.name == "lift":
            self._load = self._held()
            self.record.lifted += bool(self._load)
        elif step.name == "carry" and self._load and not self._load & self._held():
            self.record.dropped += 1
        if has_felt:
            self.record.contacts[step.name] += 1
            raise Contact

    def is_holding(self) -> bool:
        """As a real hand knows it: by its vacuum, or by fingers that have stopped short."""
        if isinstance(self._tool, Cup):
            return self._tool.held is not None
        return self._is_closed and bool(self._tool.squeeze().min() > _HOLDING_GAP)

    def views(self) -> list[DepthView]:
        """One view of each bin, with the arm in it, once all has come to rest."""
        self.world.settle()
        scene, pieces, self._frames = self.world.scene, self.pieces(), self._frames + 1
        rng, (true, reported) = np.random.default_rng([scene.seed, 1, self._frames]), scene.cameras[0]
        return [
            photograph(pieces, (), T @ true, T @ reported, scene.noise, rng)
            for T in (np.eye(4), self.layout.T_destination_source)
        ]

    # What there is to see.

    def pieces(self) -> list[tuple[Convex, int]]:
        """All shapes in the world frame, each with its label."""
        own, hand = self.arm.pieces(self.joints(), self._tool.joints())
        labelled = [(own, ARM_LABEL), (hand, HAND_LABEL), (list(map(box_piece, self._others)), FIXTURE)]
        return self.world.scene.pieces(self.world.poses()) + [
            (piece, label) for group, label in labelled for piece in group
        ]

    def count_in(self, workspace: Workspace) -> int:
        """How many objects have their centre over this bin's floor."""
        assert workspace.inside is not None
        centres = np.array([state[:3] for state in self.world.poses().values()])
        return int(is_within(workspace.inside, centres, np.array([0, 0, 1.0])).sum())

    # Driving and watching.

    def _move(self, step: Step) -> bool:
        """Drive the arm along a step, and note what it met. True if it stopped on contact."""
        curve = CubicHermiteSpline(step.times, step.positions, step.velocities)  # As ros2_control joins the points.
        max_force = step.max_force if self.feels and step.max_force else math.inf
        end, has_felt, force_at_start = float(step.times[-1]), False, self._wrist_force()
        touched: set[str] = set()
        for number in count():
            time = (number + 1) * STEP
            self._tool.drive(curve(min(time, end)))
            if number % _CHECK_STEPS == 0:
                touched |= self._touches(with_links=number % (4 * _CHECK_STEPS) == 0)
                if self._is_closed and isinstance(self._tool, Hand):
                    self._tool.squeeze()
            self._step_physics()
            force = self._wrist_force()
            if forces := self.record.forces:
                forces[-1] = max(forces[-1], math.hypot(*force))
            if not has_felt and math.dist(force, force_at_start) > max_force:
                end, has_felt = min(time + _REACTION, end), True
            if time >= end + STEP:
                break
        self.record.seconds += end
        self.record.touches.update(f"{what} in {step.name}" for what in touched)
        return has_felt

    def _step_physics(self) -> None:
        self._bullet.step()
        if isinstance(self._tool, Cup):
            self._tool.bear_load()
        if self.watch:
            self.watch()

    def _open(self, joints: dict[str, float]) -> None:
        self._is_closed = False
        if isinstance(self._tool, Cup):
            self._tool.release()
        else:
            self._tool.open_to(joints)
            for body in self._held():
                self._bullet.forget_contacts(body)

    def _close(self) -> None:
        self._is_closed = True
        if isinstance(self._tool, Cup):
            T_world_grasp = self._tool.T_world_base() @ inverse(self.arm.gripper.T_grasp_base(0.0))
            self._tool.suck(self.world, T_world_grasp)

    def _held(self) -> set[int]:
        """The bodies of the objects in the hand."""
        if isinstance(self._tool, Cup):
            return set() if self._tool.held is None else {self.world.bodies[self._tool.held]}
        contacts = self._bullet.getContactPoints(self._tool.id)
        return {each[CONTACT_OTHER_BODY] for each in contacts if each[CONTACT_FORCE] > 0} - self._fixed

    def _note_release(self) -> None:
        """Lower each thing in the hand until it meets something, and put it back."""
        bullet = self._bullet
        for body in self._load & self._held() if self._is_closed else ():
            position, turn = bullet.getBasePositionAndOrientation(body)
            others = (self._fixed | set(self.world.bodies.values())) - self._held()
            for drop in np.arange(0, _MOST_DROP, 0.002):
                bullet.resetBasePositionAndOrientation(body, np.array(position) - drop * Z, turn)
                if any(bullet.getClosestPoints(body, other, 0.0) for other in others):
                    break
            bullet.resetBasePositionAndOrientation(body, position, turn)
            self.record.drops.append(float(drop))
        self._load = set()

    def _touches(self, with_links: bool) -> set[str]:
        """What the arm touches that it must not. The table is also each bin's floor."""
        names = set()
        for contact in self._bullet.getContactPoints(self._tool.id):
            if contact[CONTACT_OTHER_BODY] in self._fixed and contact[CONTACT_FORCE] > 0 and contact[CONTACT_LINK] > 0:
                part = "the hand" if contact[CONTACT_LINK] >= self._tool.palm else "a link"
                names.add(
                    f"{part} on {'the floor' if contact[CONTACT_OTHER_BODY] == self.world.table else 'a fixture'}"
                )
        return names | {f"link {a} on link {b}" for a, b in self._pairs if with_links and self._are_touching(a, b)}

    def _wrist_force(self) -> np.ndarray:
        """The sum of the forces that other things put on the hand [N]. Those of a grip cancel each other.

        Bullet's own joint sensor would also count the fingers' motors, and feel contacts where there are none.
        """
        force = -self._tool.force_on_load if isinstance(self._tool, Cup) else np.zeros(3)
        for contact in self._bullet.getContactPoints(self._tool.id):
            if contact[CONTACT_LINK] >= self._tool.palm:
                force += force_of(contact)
        return force

    def _are_touching(self, one: int, other: int) -> bool:
        points = self._bullet.getClosestPoints(self._tool.id, self._tool.id, 0.0, one, other)
        return any(each[CONTACT_DISTANCE] < 0 for each in points)


def _links(arm: Arm) -> list[Part]:
    """The arm's bodies, and then the palm."""
    base, *bodies = arm.mechanism.bodies
    inertia, parts = np.full(3, _LINK_MASS * 0.1**2), [Part(base.pieces, 0.0, np.zeros(3))]
    for body in bodies:
        assert body.joint is not None
        joint = body.joint
        parts.append(
            Part(
                body.pieces, _LINK_MASS, inertia, np.zeros(3), body.parent, joint.kind, joint.T_parent_child, joint.axis
            )
        )
    return [
        *parts,
        Part(arm.gripper.rigid_palm, _LINK_MASS, inertia, parent=len(bodies), T_parent_part=arm.T_last_gripper),
    ]
