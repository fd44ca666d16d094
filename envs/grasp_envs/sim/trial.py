"""Running one grasp or push in the simulator, and judging how it ended."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Action, Grasp, Outcome, Push
from grasp_envs.sim.bullet import STEP
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.scene import Poses, is_tilted
from grasp_envs.sim.world import World

# What every attempt has in common: the way in, watching the walls, and the record of what happened.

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


# One grasp: approach, close, leave, shake, judge.

LIFT, LIFT_SECONDS = 0.15, 0.4
SHAKE, SHAKE_HERTZ, SHAKE_SECONDS = 0.01, 4.0, 0.5
_RAISED = 0.05
"""An object that has risen this far counts as lifted, even if it still touches something [m]."""
_TOUCH = 0.0005
_WELL_ABOVE = 0.02
"""More than a dropped object falls between two looks at it [m]."""
_OVER_RIM = 0.02
"""How far the hand and its load are taken above a bin's rim [m]."""
_MORE_LIFTS = 3
"""For a load that swings down as it is lifted."""


def _ramp(length: float) -> list[float]:
    """The way covered after each step of a smooth move. Whatever its length, it accelerates as hard as a `LIFT`."""
    steps = max(math.floor(round(LIFT_SECONDS / STEP) * math.sqrt(length / LIFT)), 1)
    return [length * (1 - math.cos(math.pi * step / steps)) / 2 for step in range(1, steps + 1)]


class Lifting(Execution):
    def __init__(self, world: World, hand: Hand | Cup, grasp: Grasp, film: bool = False) -> None:
        super().__init__(world, hand, grasp, film)
        self._grasp = grasp
        self._dip = self._tilted_dip() if self._is_tilted else float(np.ptp(hand.gripper.stroke.point[:, 2]))
        self._rim = world.scene.bin[2] if world.scene.bin else -math.inf
        self._back = self._up = 0.0  # How far the hand has left the grasp: along its line, and then straight up.
        self._when_gripped = np.zeros(7)  # The gripped object's pose.

    def _outcome(self) -> Outcome:
        if not self.descend():
            return Outcome.COLLISION
        self.close()
        self.trial.gripped = self._nearest(self._touched())
        if self.trial.gripped is None:
            return Outcome.EMPTY
        self._when_gripped = self._world.pose(self.trial.gripped)
        if not self._leave():
            return self._why_stopped()
        if (outcome := self._judge()) != Outcome.SUCCESS:
            return outcome
        return self._judge() if self._shake() and self._clear_rim() else self._why_stopped()

    def _why_stopped(self) -> Outcome:
        return Outcome.COLLISION if self._wall_force > COLLISION_FORCE else Outcome.SLIPPED

    def close(self) -> None:
        """Until the fingers stall. A cup seals at once, or not at all."""
        if isinstance(self._hand, Cup):
            self._hand.suck(self._world, self._grasp)
            return
        remaining = self._hand.squeeze()
        for _ in range(2 * self._hand.closing_steps // 6 + 4):
            self._step(6)
            before, remaining = remaining, self._hand.squeeze()
            if np.abs(before - remaining).max() < 0.0002:
                break

    def _leave(self) -> bool:
        """Back along the line of approach, and then up. For a grasp from straight above that is one move."""
        if self._is_tilted and not self._carry([(0.0, back, 0.0) for back in _ramp(self._grasp.standoff)]):
            return False
        return self._lift(max(LIFT, self._depth_in_bin() + _OVER_RIM)) and self._clear_rim()

    def _clear_rim(self) -> bool:
        for _ in range(_MORE_LIFTS):
            if (depth := self._depth_in_bin()) > -_OVER_RIM / 2 and not self._lift(depth + _OVER_RIM):
                return False
        return True

    def _depth_in_bin(self) -> float:
        """How far below the rim the hand or its load reaches. On a table, minus infinity."""
        lows = (self._world.span([number])[0] for number in self._touched())
        return self._rim - min([self._grasp.position[2] + self._risen - self._dip, *lows])

    @property
    def _risen(self) -> float:
        return float(self._up - self._back * self._grasp.approach[2])

    def _lift(self, height: float) -> bool:
        return self._carry([(0.0, self._back, self._up + up) for up in _ramp(height)])

    def _shake(self) -> bool:
        times = STEP * np.arange(1, round(SHAKE_SECONDS / STEP) + 1)
        sways = (SHAKE * math.sin(2 * math.pi * SHAKE_HERTZ * time) for time in times)
        return self._carry([(sway, self._back, self._up) for sway in sways])

    def _carry(self, path: list[tuple[float, float, float]]) -> bool:
        """Go through these arguments of `Arm.move`. False as soon as the hand holds nothing, or rams a wall."""
        for step, (sway, back, up) in enumerate(path, 1):
            self._back, self._up = back, up
            self._hand.move(sway, back, up)
            self._step()
            if self._wall_force > COLLISION_FORCE:
                return False
            if step % 12 == 0:
                if isinstance(self._hand, Hand):
                    self._hand.squeeze()
                if not (touched := self._touched(0.003)):
                    return False
                self._follow_load(touched)
                self._spare_bystanders(touched, self._risen)
        return True

    def _follow_load(self, touched: set[int]) -> None:
        if self.trial.gripped in touched:
            before, now = self._when_gripped, self._world.pose(self.trial.gripped)
            self.trial.raised = max(self.trial.raised, float(now[2] - before[2]))
            self.trial.turned = max(self.trial.turned, 2 * math.acos(min(abs(now[3:] @ before[3:]), 1.0)))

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
        clear = {number for number in held if self._neighbours(self._world.bodies[number]) <= {self._hand.id}}
        lifted = self._raised() | clear
        if lifted & self._world.scene.obstacles:
            return Outcome.OBSTACLE
        if len(lifted) > 1:
            return Outcome.SEVERAL
        if not clear or self._world.span(clear)[0] < self._rim:
            return Outcome.SLIPPED
        (self.trial.object,) = clear
        return Outcome.SUCCESS

    def _neighbours(self, body: int, within: float = _TOUCH) -> set[int]:
        return {contact[2] for contact in self._bullet.getContactPoints(body) if contact[8] < within}

    def _touched(self, within: float = _TOUCH) -> set[int]:
        """The objects that the hand has hold of."""
        if isinstance(self._hand, Cup):
            return set() if self._hand.held is None else {self._hand.held}
        return {self._numbers[body] for body in self._neighbours(self._hand.id, within) if body in self._numbers}

    def _raised(self) -> set[int]:
        return {n for n, state in self._before.items() if self._world.height(n) > state[2] + _RAISED}

    def _tilted_dip(self) -> float:
        """How far below the grasp point the hand may reach, open or closed, in a shake [m]."""
        grasp, mechanism = self._grasp, self._hand.gripper.mechanism
        states = (mechanism.pieces(joints, grasp.T_world_base) for joints in (grasp.joints, grasp.joints_closed))
        lowest = all_vertices([piece for state in states for piece, _ in state])[:, 2].min()
        return float(grasp.position[2] - lowest) + SHAKE


# One push: come down, slide, and go back up.

SLIDE_SPEED = 0.15
CRUSH_FORCE = 60.0
"""The hand has jammed something if it presses on it this hard. Sliding 3 kg takes less than a third of it [N]."""
_JAMMED_STEPS = 3
"""The blow of meeting an object is over sooner."""
_RETREAT = 0.06
"""Enough to come free of what was pushed [m]."""
_OBSTACLE_MOVED = 0.005


class Pushing(Execution):
    def __init__(self, world: World, hand: Hand | Cup, push: Push, film: bool = False) -> None:
        super().__init__(world, hand, push, film)
        self._push = push

    def _outcome(self) -> Outcome:
        push, start = self._push, np.zeros(3)
        if not (self.descend() and self._move(start, push.displacement, SLIDE_SPEED)):
            return Outcome.COLLISION
        if not self._move(push.displacement, push.displacement - _RETREAT * push.approach, DESCENT_SPEED):
            return Outcome.COLLISION
        obstacles = self._world.scene.obstacles & self._before.keys()
        moved = (math.dist(self._world.pose(number)[:3], self._before[number][:3]) for number in obstacles)
        return Outcome.OBSTACLE if max(moved, default=0.0) > _OBSTACLE_MOVED else Outcome.PUSHED

    def _move(self, start: np.ndarray, end: np.ndarray, speed: float) -> bool:
        """Between two offsets from the push's pose. False as soon as the hand rams a wall or jams something."""
        jammed = 0
        for offset in np.linspace(start, end, math.ceil(math.dist(start, end) / (speed * STEP)) + 1)[1:]:
            self._hand.shift(offset)
            self._step()
            jammed = jammed + 1 if self._greatest_force() > CRUSH_FORCE else 0
            if self._wall_force > COLLISION_FORCE or jammed >= _JAMMED_STEPS:
                return False
        return True
