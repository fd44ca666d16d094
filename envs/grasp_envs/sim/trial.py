"""One attempt: descend, close, lift, shake, judge."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from grasp_envs.geometry.transforms import Z, apply, pose, rotation_about
from grasp_envs.grasp import Grasp, Outcome
from grasp_envs.sim.bullet import STEP
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.scene import Poses
from grasp_envs.sim.world import World

COLLISION_FORCE = 20.0
LIFT, LIFT_SECONDS = 0.15, 0.4
SHAKE, SHAKE_HERTZ, SHAKE_SECONDS = 0.01, 4.0, 0.5
DESCENT_SPEED = 0.4
_RAISED = 0.05
"""An object that has risen this far counts as lifted, even if it still touches something [m]."""
_TOUCH = 0.0005
_WELL_ABOVE = 0.02
"""More than a dropped object falls between two looks at it [m]."""
_FRAME_STEPS = 16


@dataclass(frozen=True, eq=False)
class Frame:
    """A moment of an attempt, to draw."""

    poses: Poses
    joints: dict[str, float]
    T_world_base: np.ndarray


@dataclass(eq=False)
class Trial:
    outcome: Outcome = Outcome.EMPTY
    object: int | None = None
    """The object that was lifted, or else the one nearest to the grasp."""
    moved: np.ndarray | None = None
    """How far each other object ended from where it had been [m]."""
    steps: int = 0
    frames: list[Frame] = field(default_factory=list)


class Execution:
    """Runs the grasp exactly as given: nothing is clipped, snapped, stopped on contact or attached."""

    def __init__(self, world: World, hand: Hand, grasp: Grasp, film: bool = False) -> None:
        self._world, self._bullet, self._hand, self._grasp, self._film = world, world.bullet, hand, grasp, film
        self._before = world.poses()
        heights = hand.gripper.stroke.point[:, 2]
        self._dip = float(np.ptp(heights))
        self._numbers = {body: number for number, body in world.bodies.items()}
        distances = {n: np.linalg.norm(state[:2] - grasp.position[:2]) for n, state in self._before.items()}
        self.trial = Trial(object=min(distances, key=lambda n: float(distances[n]), default=None))

    def run(self) -> Trial:
        if self._bullet.gui:
            self._draw_grasp()
        self.trial.outcome = self._outcome()
        self._world.bring_back()
        self._record()
        others, after = [number for number in self._before if number != self.trial.object], self._world.poses()
        self.trial.moved = np.array([np.linalg.norm(after[n][:3] - self._before[n][:3]) for n in others], np.float32)
        return self.trial

    def _outcome(self) -> Outcome:
        if not self.descend():
            return Outcome.COLLISION
        self.close()
        if not self._touched():
            return Outcome.EMPTY
        if not self._lift():
            return Outcome.SLIPPED
        if (outcome := self._judge()) != Outcome.SUCCESS:
            return outcome
        return self._judge() if self._shake() else Outcome.SLIPPED

    def descend(self) -> bool:
        """From just above the pile. False if the gripper presses on anything too hard."""
        above = max(self._world.span(self._before)[1] - self._grasp.position[2], 0.0) + (
            0.1 if self._bullet.gui else 0.005
        )
        self._hand.place(self._grasp, above)
        for height in [*np.arange(above, 0, -DESCENT_SPEED * STEP)[1:], 0.0, 0.0]:
            self._hand.move(0.0, height)
            self._step()
            forces: dict[int, float] = {}
            for contact in self._bullet.getContactPoints(self._hand.id):
                forces[contact[2]] = forces.get(contact[2], 0.0) + contact[9]
            if max(forces.values(), default=0.0) > COLLISION_FORCE:
                return False
        return True

    def close(self) -> None:
        """Until the fingers stall."""
        remaining = self._hand.squeeze()
        for _ in range(2 * self._hand.closing_steps // 6 + 4):
            self._step(6)
            before, remaining = remaining, self._hand.squeeze()
            if np.abs(before - remaining).max() < 0.0002:
                break

    def _lift(self) -> bool:
        steps = round(LIFT_SECONDS / STEP)
        return self._carry([(0.0, LIFT * (1 - math.cos(math.pi * step / steps)) / 2) for step in range(1, steps + 1)])

    def _shake(self) -> bool:
        times = STEP * np.arange(1, round(SHAKE_SECONDS / STEP) + 1)
        return self._carry([(SHAKE * math.sin(2 * math.pi * SHAKE_HERTZ * time), LIFT) for time in times])

    def _carry(self, path: list[tuple[float, float]]) -> bool:
        """Move through these sways and lifts. False as soon as the fingers hold nothing."""
        for step, (sway, lift) in enumerate(path, 1):
            self._hand.move(sway, lift)
            self._step()
            if step % 12 == 0:
                self._hand.squeeze()
                if not (touched := self._touched(0.003)):
                    return False
                self._spare_bystanders(touched, lift)
        return True

    def _spare_bystanders(self, touched: set[int], lift: float) -> None:
        """While the gripper and its one object are well above the rest, nothing there can affect the outcome."""
        if lift < _RAISED or self._bullet.gui:
            return
        others = set(self._before) - touched
        lowest = min(self._grasp.position[2] + lift - self._dip, self._world.span(touched)[0])
        if len(touched) == 1 and self._raised() == touched and lowest > self._world.span(others)[1] + _WELL_ABOVE:
            self._world.set_aside(others)
        else:
            self._world.bring_back()

    def _judge(self) -> Outcome:
        held = self._touched()
        clear = {number for number in held if self._neighbours(self._world.bodies[number]) == {self._hand.id}}
        lifted = self._raised() | clear
        if lifted & self._world.scene.obstacles:
            return Outcome.OBSTACLE
        if len(lifted) > 1:
            return Outcome.SEVERAL
        if not clear:
            return Outcome.SLIPPED
        (self.trial.object,) = clear
        return Outcome.SUCCESS

    def _neighbours(self, body: int, within: float = _TOUCH) -> set[int]:
        return {contact[2] for contact in self._bullet.getContactPoints(body) if contact[8] < within}

    def _touched(self, within: float = _TOUCH) -> set[int]:
        return {self._numbers[body] for body in self._neighbours(self._hand.id, within) if body in self._numbers}

    def _raised(self) -> set[int]:
        return {n for n, state in self._before.items() if self._world.height(n) > state[2] + _RAISED}

    def _step(self, count: int = 1) -> None:
        for _ in range(count):
            if self.trial.steps % _FRAME_STEPS == 0:
                self._record()
            self._bullet.step()
            self.trial.steps += 1

    def _record(self) -> None:
        if self._film:
            self.trial.frames.append(Frame(self._world.poses(), self._hand.joints(), self._hand.T_world_base()))

    def _draw_grasp(self) -> None:
        T_world_grasp = pose(rotation_about(Z, self._grasp.yaw), self._grasp.position)
        for x, y in self._hand.gripper.opening(self._grasp.width).fingers[:, :2]:
            points = apply(T_world_grasp, np.array([[x, y, 0], [x, y, 0.08], [0, 0, 0.08], [0, 0, 0.12]]))
            for start, end in pairwise(points):
                self._bullet.addUserDebugLine(start, end, (0.9, 0.1, 0.1), 3)
