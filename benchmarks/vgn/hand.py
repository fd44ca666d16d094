"""One attempt with the benchmark's floating Panda hand."""

import json
import math
import tempfile
from enum import StrEnum
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.vgn.world import RATE, World
from grasp_envs.geometry.transforms import Z
from grasping import Grasp, Gripper

URDF = "panda/hand.urdf"
STROKE = 0.08
_ARM_FORCE, _FINGER_FORCE = 300.0, 20.0
_GEAR_FORCE, _GEAR_ERP = 50.0, 0.1
"""The rules give no figures for the gear. These are those of PyBullet's own Panda example."""
_FINGERS = (0, 1)
_STANDOFF, _RETREAT, _SPEED = 0.05, 0.1, 0.1
"""[m], [m] and [m/s]"""
_CLOSING_SECONDS = 0.5
_SIDEWAYS = math.radians(60)
"""A hand that is further from vertical retreats upwards."""
_LEAST_OPENING = 0.008


class Ending(StrEnum):
    SUCCESS = "success"
    BLOCKED = "blocked"
    """The hand touched something where it appeared."""
    STOPPED = "stopped"
    """It touched something on its way in, and then lifted nothing."""
    LOST = "lost"
    """It got there, and lifted nothing."""


@cache
def load_gripper(files: Path) -> Gripper:
    """As its user would describe it: it always opens fully, and has no arm behind it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "panda.toml")
        urdf = json.dumps(str(files.absolute() / URDF), ensure_ascii=False)
        path.write_text(f"urdf = {urdf}\nmin_width = {STROKE}\nwrist_diameter = 0\n", encoding="utf-8")
        return Gripper.load(path)


def attempt(world: World, grasp: Grasp) -> Ending:
    """Run the grasp, take away the object that it holds, and let the rest settle."""
    hand = _Hand(world, grasp)
    ending = _pick(hand, grasp)
    if ending == Ending.SUCCESS:
        world.remove(max(hand.contacts(), key=lambda contact: contact[9])[2])  # The one that it presses hardest.
    world.bullet.removeBody(hand.body)
    world.settle()
    return ending


def _pick(hand: "_Hand", grasp: Grasp) -> Ending:
    if hand.contacts():
        return Ending.BLOCKED
    has_arrived = hand.move(_STANDOFF * grasp.approach, until_contact=True)
    hand.close()
    is_sideways = -grasp.approach[2] < math.cos(_SIDEWAYS) - 1e-9
    hand.move(_RETREAT * (Z if is_sideways else -grasp.approach), until_contact=False)
    if hand.contacts() and hand.opening() > _LEAST_OPENING:
        return Ending.SUCCESS
    return Ending.LOST if has_arrived else Ending.STOPPED


class _Hand:
    """It appears fully open, `_STANDOFF` before the grasp."""

    def __init__(self, world: World, grasp: Grasp) -> None:
        self.bullet = bullet = world.bullet
        start = grasp.T_world_base[:3, 3] - _STANDOFF * grasp.approach
        flags = bullet.URDF_IGNORE_VISUAL_SHAPES  # It is never seen, and they are slow to load.
        self.body = body = bullet.loadURDF(str(world.files / URDF), start, grasp.quaternion, flags=flags)
        self.target, self.turn = bullet.getBasePositionAndOrientation(body)  # Of its centre of mass.
        zero = (0, 0, 0)
        self.arm = bullet.createConstraint(
            body, -1, -1, -1, bullet.JOINT_FIXED, zero, zero, self.target, childFrameOrientation=self.turn
        )
        gear = bullet.createConstraint(body, _FINGERS[0], body, _FINGERS[1], bullet.JOINT_GEAR, (1, 0, 0), zero, zero)
        bullet.changeConstraint(gear, gearRatio=-1, erp=_GEAR_ERP, maxForce=_GEAR_FORCE)
        for finger in _FINGERS:
            bullet.resetJointState(body, finger, STROKE / 2)
        self._drive_fingers(STROKE)
        bullet.performCollisionDetection()

    def contacts(self) -> tuple[tuple, ...]:
        return self.bullet.getContactPoints(self.body)

    def opening(self) -> float:
        return sum(self.bullet.getJointState(self.body, finger)[0] for finger in _FINGERS)

    def move(self, displacement: np.ndarray, until_contact: bool) -> bool:
        """Whether it went all the way."""
        steps = round(np.linalg.norm(displacement) / _SPEED * RATE)
        for _ in range(steps):
            self.target = self.target + displacement / steps
            self.bullet.changeConstraint(self.arm, self.target, self.turn, maxForce=_ARM_FORCE)
            self.bullet.step()
            if until_contact and self.contacts():
                return False
        return True

    def close(self) -> None:
        self._drive_fingers(0.0)
        self.bullet.step(round(_CLOSING_SECONDS * RATE))

    def _drive_fingers(self, width: float) -> None:
        for finger in _FINGERS:
            self.bullet.setJointMotorControl2(
                self.body, finger, self.bullet.POSITION_CONTROL, width / 2, force=_FINGER_FORCE
            )
