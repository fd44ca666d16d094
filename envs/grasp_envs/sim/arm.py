"""A rigid, position-controlled arm: a chain of slides that any tool rides on, or the links of a real arm."""

from collections.abc import Sequence

import numpy as np

from grasp_envs.geometry.transforms import Z, from_quaternion, pose, to_rpy
from grasp_envs.grasp import Action
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.bullet import SURFACE_FRICTION, Bullet, Part
from grasp_envs.sim.scene import is_tilted

_ARM_FORCE = 5000.0  # [N] Far more than any contact that an attempt allows, so that the arm never gives way.
_PALM_MASS = 10.0  # [kg] Every palm has this mass, whatever its file says, since it moves as part of the arm.
_PARKED = (0.0, 0.0, 10.0)  # [m] Where the arm waits, clear of everything.
# The directions of the two sideways slides, in the hand frame. A shake pulls both along the pads and against them.
_SWAY_DIRECTION = np.array([1.0, 1.0, 0.0]) / np.sqrt(2)
_ACROSS_DIRECTION = np.cross(Z, _SWAY_DIRECTION)


class Arm:
    """The slides and the tool's palm. A tool extends it, and calls `load` with the parts that move on the palm."""

    id: int
    """The id of the one simulated body that the arm and its tool make."""

    def __init__(self, bullet: Bullet, gripper: Gripper, tilts: bool = False, links: Sequence[Part] = ()) -> None:
        """`tilts` adds a third slide, which a tilted tool needs to go straight up, and a push to go any way.

        `links` take the place of the slides: a real arm's base, its moving links, and the palm. Use `drive` on those.
        """
        self.bullet, self.gripper = bullet, gripper
        self._slides = np.array([_SWAY_DIRECTION, _ACROSS_DIRECTION, Z] if tilts else [_SWAY_DIRECTION, Z])
        self._R_hand_world = np.eye(3)
        self._up = Z
        self._links = links or self._slides_and_palm()
        self.palm = len(self._links) - 2
        """The link number of the mechanism's body 0. As a `Part.parent` it is one more."""

    def load(self, moving: Sequence[Part] = ()) -> None:
        """Put the arm into the simulator, parked. `moving` become the links after the palm."""
        bullet = self.bullet
        self.id = bullet.load([*self._links, *moving], fixed=True)
        for link in range(self.palm, self.palm + 1 + len(moving)):
            bullet.changeDynamics(self.id, link, lateralFriction=SURFACE_FRICTION)
            if bullet.gui:
                shade = (0.25, 0.3, 0.4, 1) if link == self.palm else (0.65, 0.68, 0.72, 1)
                bullet.changeVisualShape(self.id, link, rgbaColor=shade)
        bullet.resetBasePositionAndOrientation(self.id, _PARKED, (0, 0, 0, 1))

    def _slides_and_palm(self) -> list[Part]:
        R_base_hand = self.gripper.T_hand_base[:3, :3].T
        parts = [Part((), 0.0, np.zeros(3))]
        for parent, slide in enumerate(self._slides[:-1]):
            parts.append(Part((), 1.0, np.ones(3), parent=parent, kind="prismatic", axis=R_base_hand @ slide))
        pieces = self.gripper.rigid_palm
        return [
            *parts,
            Part(pieces, _PALM_MASS, np.ones(3), parent=len(parts) - 1, kind="prismatic", axis=R_base_hand @ Z),
        ]

    def place(self, grasp: Action, back: float) -> None:
        """Hold the tool `back` metres before the grasp on its line of approach."""
        bullet, T = self.bullet, grasp.T_world_base
        bullet.resetBasePositionAndOrientation(self.id, T[:3, 3], bullet.getQuaternionFromEuler(to_rpy(T[:3, :3])))
        self._R_hand_world = grasp.T_world_grasp[:3, :3].T
        self._up = grasp.T_world_grasp[2, :3] if is_tilted(grasp) else Z
        for link, value in enumerate(self._slides @ (back * Z)):
            bullet.resetJointState(self.id, link, value, 0.0)
        self.move(0.0, back)

    def move(self, sway: float, back: float, up: float = 0.0) -> None:
        """After the next step, be this far beside the grasp, back along its line of approach, and straight up."""
        targets = self._slides @ (back * Z + up * self._up)
        targets[0] += sway
        self.drive(targets)

    def shift(self, offset: np.ndarray) -> None:
        """After the next step, be `offset` away from the action's pose, in the world frame."""
        self.drive(self._slides @ self._R_hand_world @ offset)

    def drive(self, targets: np.ndarray) -> None:
        """After the next step, have the arm's joints at these positions."""
        count = len(targets)
        self.bullet.setJointMotorControlArray(
            self.id,
            range(count),
            self.bullet.POSITION_CONTROL,
            targetPositions=targets.tolist(),
            positionGains=[1.0] * count,
            forces=[_ARM_FORCE] * count,
        )

    def T_world_base(self) -> np.ndarray:
        state = self.bullet.getLinkState(self.id, self.palm, computeForwardKinematics=True)
        return pose(from_quaternion(state[5]), state[4])
