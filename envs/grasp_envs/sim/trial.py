"""What every attempt has in common: the way in, watching the walls, and the record of what happened."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Action, Outcome
from grasp_envs.sim.bullet import STEP
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.scene import Poses, is_tilted
from grasp_envs.sim.world import World

COLLISION_FORCE = 20.0
HIT_FORCE = 1.0
"""More than this on a wall is a hit [N]."""
DESCENT_SPEED = 0.4
_FRAME_STEPS = 16
_OVERLAP = 0.001
"""A hand that starts this deep in anything starts in collision [m]."""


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
    gripped: int | None = None
    """The object that the fingers closed on or the cup sealed on; of several, the one nearest to the grasp."""
    raised: float = 0.0
    turned: float = 0.0
    """How far that object rose [m] and turned [rad] for as long as the hand touched or held it."""
    moved: np.ndarray | None = None
    """How far each other object ended from where it had been [m]."""
    hit_fixture: bool = False
    """Whether the hand or the wrist pressed on a wall."""
    steps: int = 0
    frames: list[Frame] = field(default_factory=list)


class Execution(ABC):
    """Runs an action exactly as given: nothing is clipped, snapped, stopped on contact or attached to fingers."""

    def __init__(self, world: World, hand: Hand | Cup, action: Action, film: bool = False) -> None:
        self._world, self._bullet, self._hand, self._action, self._film = world, world.bullet, hand, action, film
        self._before = world.poses()
        self._is_tilted = is_tilted(action)
        self._wall_force = 0.0  # In the last step.
        self._numbers = {body: number for number, body in world.bodies.items()}
        self.trial = Trial(object=self._nearest(self._before))

    def _nearest(self, numbers: Iterable[int]) -> int | None:
        return min(numbers, key=lambda n: math.dist(self._before[n][:2], self._action.position[:2]), default=None)

    def run(self) -> Trial:
        if self._bullet.gui:
            self._draw_grasp()
        self.trial.outcome = self._outcome()
        self._world.bring_back()
        self._record()
        if isinstance(self._hand, Cup):
            self._hand.release()
        own = self.trial.object if self.trial.gripped is None else self.trial.gripped
        others, after = [number for number in self._before if number != own], self._world.poses()
        self.trial.moved = np.array([np.linalg.norm(after[n][:3] - self._before[n][:3]) for n in others], np.float32)
        return self.trial

    @abstractmethod
    def _outcome(self) -> Outcome:
        """Make the motions."""

    def descend(self) -> bool:
        """Along the line of approach. False if the gripper starts in anything, or presses on it too hard."""
        from_pregrasp = self._is_tilted or bool(self._world.walls)
        start = self._action.standoff if from_pregrasp else self._just_above_the_pile()
        self._hand.place(self._action, start)
        if from_pregrasp and (overlapped := self._overlapped()):
            self.trial.hit_fixture = not overlapped.isdisjoint(self._world.walls)
            return False
        for back in [*np.arange(start, 0, -DESCENT_SPEED * STEP)[1:], 0.0, 0.0]:
            self._hand.move(0.0, back)
            self._step()
            if self._greatest_force() > COLLISION_FORCE:
                return False
        return True

    def _greatest_force(self) -> float:
        """With which the hand presses on any one body [N]."""
        forces: dict[int, float] = {}
        for contact in self._bullet.getContactPoints(self._hand.id):
            forces[contact[2]] = forces.get(contact[2], 0.0) + contact[9]
        return max(forces.values(), default=0.0)

    def _just_above_the_pile(self) -> float:
        """Straight down onto an open table, the move before this can touch nothing."""
        above = max(self._world.span(self._before)[1] - self._action.position[2], 0.0)
        return above + (0.1 if self._bullet.gui else 0.005)

    def _overlapped(self) -> set[int]:
        bodies = [self._world.table, *self._world.walls, *self._numbers]
        contacts = (contact for body in bodies for contact in self._bullet.getClosestPoints(self._hand.id, body, 0.0))
        return {contact[2] for contact in contacts if contact[8] < -_OVERLAP}

    def _step(self, count: int = 1) -> None:
        for _ in range(count):
            if self.trial.steps % _FRAME_STEPS == 0:
                self._record()
            self._bullet.step()
            self.trial.steps += 1
            if isinstance(self._hand, Cup):
                self._hand.bear_load()
            if self._world.walls:
                self._feel_walls()

    def _feel_walls(self) -> None:
        contacts = (self._bullet.getContactPoints(self._hand.id, wall) for wall in self._world.walls)
        self._wall_force = max(sum(contact[9] for contact in on_wall) for on_wall in contacts)
        self.trial.hit_fixture |= self._wall_force > HIT_FORCE

    def _record(self) -> None:
        if self._film:
            self.trial.frames.append(Frame(self._world.poses(), self._hand.joints(), self._hand.T_world_base()))

    def _draw_grasp(self) -> None:
        T_world_grasp = self._action.T_world_grasp
        opening = self._hand.gripper.opening(self._action.width)
        for x, y in [(0.0, 0.0)] if opening.is_cup else opening.fingers[:, :2]:
            points = apply(T_world_grasp, np.array([[x, y, 0], [x, y, 0.08], [0, 0, 0.08], [0, 0, 0.12]]))
            for start, end in pairwise(points):
                self._bullet.addUserDebugLine(start, end, (0.9, 0.1, 0.1), 3)
