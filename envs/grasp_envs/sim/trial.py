"""Running one grasp or push in the simulator, and judging how it ended.

`Execution` holds what the two share: the way in, watching the walls, and filling in the `Trial`. Start reading at
`GraspExecution._outcome` for a grasp, or at `PushExecution._outcome`. docs/evaluation.md fixes the speeds,
distances and forces.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Action, Grasp, Outcome, Push
from grasp_envs.sim.bullet import CONTACT_DISTANCE, CONTACT_FORCE, CONTACT_OTHER_BODY, STEP
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.scene import Poses, is_tilted
from grasp_envs.sim.world import World

_COLLISION_FORCE = 20.0  # [N] Pressing harder on anything on the way in, or on a wall on the way out, is a collision.
_HIT_FORCE = 1.0  # [N] Pressing harder on a wall is recorded as a hit, but does not end the attempt.
_OVERLAP = 0.001  # [m] A hand that starts this deep in anything starts in collision.
_DESCENT_SPEED = 0.4  # [m/s] The speed of the hand on its way in.
_START_GAP = 0.005  # [m] Over an open table, the hand starts this far above the highest object, which saves steps.
_GUI_START_GAP = 0.1  # [m] In a window it starts higher, so that the approach can be seen.
_FRAME_STEPS = 16  # The steps between two frames of a film, which gives 15 frames a second.


@dataclass(frozen=True, eq=False)
class Frame:
    """A moment of an attempt, to draw."""

    poses: Poses
    joints: dict[str, float]
    T_world_base: np.ndarray


@dataclass(eq=False)
class Trial:
    """The record of how one action went in the simulator."""

    outcome: Outcome = Outcome.EMPTY
    object: int | None = None
    """The object that was lifted, or else the one nearest to the grasp."""
    gripped: int | None = None
    """The object that the fingers closed on or the cup sealed on; of several, the one nearest to the grasp."""
    raised: float = 0.0
    """How far that object rose while the hand touched or held it [m]."""
    turned: float = 0.0
    """How far it turned in that time [rad]."""
    moved: np.ndarray | None = None
    """How far each other object ended from where it had been [m]."""
    hit_fixture: bool = False
    """Whether the hand or the wrist pressed on a wall."""
    steps: int = 0
    frames: list[Frame] = field(default_factory=list)


class Execution(ABC):
    """Runs an action exactly as given: nothing is clipped, snapped, stopped on contact or attached to fingers."""

    def __init__(self, world: World, hand: Hand | Cup, action: Action, film: bool = False) -> None:
        self._world = world
        self._bullet = world.bullet
        self._hand = hand
        self._action = action
        self._film = film
        self._before = world.poses()
        self._is_tilted = is_tilted(action)
        self._wall_force = 0.0  # The greatest force on any one wall in the last step.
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
        others = [number for number in self._before if number != own]
        after = self._world.poses()
        self.trial.moved = np.array([np.linalg.norm(after[n][:3] - self._before[n][:3]) for n in others], np.float32)
        return self.trial

    @abstractmethod
    def _outcome(self) -> Outcome:
        """Make the action's motions, and judge how they ended."""

    def descend(self) -> bool:
        """Come in along the line of approach. Return False if the hand starts in anything, or presses too hard."""
        from_pregrasp = self._is_tilted or bool(self._world.walls)
        start = self._action.standoff if from_pregrasp else self._just_above_the_pile()
        self._hand.place(self._action, start)
        if from_pregrasp and (overlapped := self._overlapped()):
            self.trial.hit_fixture = not overlapped.isdisjoint(self._world.walls)
            return False
        for back in [*np.arange(start, 0, -_DESCENT_SPEED * STEP)[1:], 0.0, 0.0]:
            self._hand.move(0.0, back)
            self._step()
            if self._greatest_force() > _COLLISION_FORCE:
                return False
        return True

    def _greatest_force(self) -> float:
        """Return the greatest force with which the hand presses on any one body [N]."""
        forces: defaultdict[int, float] = defaultdict(float)
        for contact in self._bullet.getContactPoints(self._hand.id):
            forces[contact[CONTACT_OTHER_BODY]] += contact[CONTACT_FORCE]
        return max(forces.values(), default=0.0)

    def _just_above_the_pile(self) -> float:
        """Return how far back to start a move straight down onto an open table. Above that, nothing is in the way."""
        above = max(self._world.span(self._before)[1] - self._action.position[2], 0.0)
        return above + (_GUI_START_GAP if self._bullet.gui else _START_GAP)

    def _overlapped(self) -> set[int]:
        bodies = [self._world.table, *self._world.walls, *self._numbers]
        contacts = (contact for body in bodies for contact in self._bullet.getClosestPoints(self._hand.id, body, 0.0))
        return {contact[CONTACT_OTHER_BODY] for contact in contacts if contact[CONTACT_DISTANCE] < -_OVERLAP}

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
        self._wall_force = max(sum(contact[CONTACT_FORCE] for contact in on_wall) for on_wall in contacts)
        self.trial.hit_fixture |= self._wall_force > _HIT_FORCE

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


# --- One grasp: approach, close, leave, shake, judge ---

LIFT = 0.15  # [m] How far the hand goes up, at the least.
_LIFT_SECONDS = 0.4  # [s] How long a lift of that height takes.
_SHAKE = 0.01  # [m] The amplitude of the sideways shake that a grasp must survive.
_SHAKE_HERTZ = 4.0  # [Hz]
_SHAKE_SECONDS = 0.5  # [s]
_OVER_RIM = 0.02  # [m] How far the hand and its load are taken above a bin's rim.
_MORE_LIFTS = 3  # How often the hand may go up again, for a load that swings down as it is lifted.
_RAISED = 0.05  # [m] An object that has risen this far counts as lifted, even if it still touches something.
_TOUCH = 0.0005  # [m] Two bodies touch if they are nearer than this.
_CLOSING_CHECK_STEPS = 6  # The steps between two looks at the fingers while they close.
_STALLED = 0.0002  # [m] The fingers have stalled if none moves this far between two such looks.
_CARRY_CHECK_STEPS = 12  # The steps between two looks at the load while it is carried.
_STILL_HELD = 0.003  # [m] The hand goes on carrying for as long as an object is nearer to it than this.
_WELL_ABOVE = 0.02  # [m] More than a dropped object falls between two such looks.


class GraspExecution(Execution):
    """Runs a grasp."""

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
        return Outcome.COLLISION if self._wall_force > _COLLISION_FORCE else Outcome.SLIPPED

    def close(self) -> None:
        """Close the fingers until they stall. A cup seals at once, or not at all."""
        if isinstance(self._hand, Cup):
            self._hand.suck(self._world, self._grasp.T_world_grasp)
            return
        remaining = self._hand.squeeze()
        for _ in range(2 * self._hand.closing_steps // _CLOSING_CHECK_STEPS + 4):
            self._step(_CLOSING_CHECK_STEPS)
            before, remaining = remaining, self._hand.squeeze()
            if np.abs(before - remaining).max() < _STALLED:
                break

    def _leave(self) -> bool:
        """Go back along the line of approach, and then up. For a grasp from straight above, that is one move."""
        if self._is_tilted and not self._carry([(0.0, back, 0.0) for back in _ramp(self._grasp.standoff)]):
            return False
        return self._lift(max(LIFT, self._depth_in_bin() + _OVER_RIM)) and self._clear_rim()

    def _clear_rim(self) -> bool:
        for _ in range(_MORE_LIFTS):
            if (depth := self._depth_in_bin()) > -_OVER_RIM / 2 and not self._lift(depth + _OVER_RIM):
                return False
        return True

    def _depth_in_bin(self) -> float:
        """Return how far below the rim the hand or its load reaches. On a table, this is minus infinity."""
        lows = (self._world.span([number])[0] for number in self._touched())
        return self._rim - min([self._grasp.position[2] + self._risen - self._dip, *lows])

    @property
    def _risen(self) -> float:
        return float(self._up - self._back * self._grasp.approach[2])

    def _lift(self, height: float) -> bool:
        return self._carry([(0.0, self._back, self._up + up) for up in _ramp(height)])

    def _shake(self) -> bool:
        times = STEP * np.arange(1, round(_SHAKE_SECONDS / STEP) + 1)
        sways = (_SHAKE * math.sin(2 * math.pi * _SHAKE_HERTZ * time) for time in times)
        return self._carry([(sway, self._back, self._up) for sway in sways])

    def _carry(self, path: list[tuple[float, float, float]]) -> bool:
        """Go through these arguments of `Arm.move`. Return False as soon as the hand is empty, or rams a wall."""
        for step, (sway, back, up) in enumerate(path, 1):
            self._back, self._up = back, up
            self._hand.move(sway, back, up)
            self._step()
            if self._wall_force > _COLLISION_FORCE:
                return False
            if step % _CARRY_CHECK_STEPS == 0:
                if isinstance(self._hand, Hand):
                    self._hand.squeeze()
                if not (touched := self._touched(_STILL_HELD)):
                    return False
                self._follow_load(touched)
                self._set_bystanders_aside(touched, self._risen)
        return True

    def _follow_load(self, touched: set[int]) -> None:
        if self.trial.gripped in touched:
            before, now = self._when_gripped, self._world.pose(self.trial.gripped)
            self.trial.raised = max(self.trial.raised, float(now[2] - before[2]))
            self.trial.turned = max(self.trial.turned, 2 * math.acos(min(abs(now[3:] @ before[3:]), 1.0)))

    def _set_bystanders_aside(self, touched: set[int], lift: float) -> None:
        """Save time while the hand and its one object are well above the rest, which then cannot matter."""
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
        contacts = self._bullet.getContactPoints(body)
        return {contact[CONTACT_OTHER_BODY] for contact in contacts if contact[CONTACT_DISTANCE] < within}

    def _touched(self, within: float = _TOUCH) -> set[int]:
        """Return the objects that the hand has hold of."""
        if isinstance(self._hand, Cup):
            return set() if self._hand.held is None else {self._hand.held}
        return {self._numbers[body] for body in self._neighbours(self._hand.id, within) if body in self._numbers}

    def _raised(self) -> set[int]:
        return {n for n, state in self._before.items() if self._world.height(n) > state[2] + _RAISED}

    def _tilted_dip(self) -> float:
        """Return how far below the grasp point the hand may reach, open or closed, in a shake [m]."""
        grasp, mechanism = self._grasp, self._hand.gripper.mechanism
        states = (mechanism.pieces(joints, grasp.T_world_base) for joints in (grasp.joints, grasp.joints_closed))
        lowest = all_vertices([piece for state in states for piece, _ in state])[:, 2].min()
        return float(grasp.position[2] - lowest) + _SHAKE


def _ramp(length: float) -> list[float]:
    """Return the way covered after each step of a smooth move. At any length, it accelerates as hard as a `LIFT`."""
    steps = max(math.floor(round(_LIFT_SECONDS / STEP) * math.sqrt(length / LIFT)), 1)
    return [length * (1 - math.cos(math.pi * step / steps)) / 2 for step in range(1, steps + 1)]


# --- One push: come down, slide, and go back up ---

_SLIDE_SPEED = 0.15  # [m/s]
_CRUSH_FORCE = 60.0  # [N] The hand has jammed what it presses this hard. Sliding 3 kg takes less than a third of it.
_JAMMED_STEPS = 3  # That force must last this many steps, since the blow of meeting an object is over sooner.
_RETREAT = 0.06  # [m] Enough to come free of what was pushed.
_OBSTACLE_MOVED = 0.005  # [m] A push fails if it moves an obstacle further than this.


class PushExecution(Execution):
    """Runs a push."""

    def __init__(self, world: World, hand: Hand | Cup, push: Push, film: bool = False) -> None:
        super().__init__(world, hand, push, film)
        self._push = push

    def _outcome(self) -> Outcome:
        push = self._push
        if not (self.descend() and self._move(np.zeros(3), push.displacement, _SLIDE_SPEED)):
            return Outcome.COLLISION
        if not self._move(push.displacement, push.displacement - _RETREAT * push.approach, _DESCENT_SPEED):
            return Outcome.COLLISION
        obstacles = self._world.scene.obstacles & self._before.keys()
        moved = (math.dist(self._world.pose(number)[:3], self._before[number][:3]) for number in obstacles)
        return Outcome.OBSTACLE if max(moved, default=0.0) > _OBSTACLE_MOVED else Outcome.PUSHED

    def _move(self, start: np.ndarray, end: np.ndarray, speed: float) -> bool:
        """Move between two offsets from the push's pose. Return False if the hand rams a wall or jams something."""
        jammed = 0
        for offset in np.linspace(start, end, math.ceil(math.dist(start, end) / (speed * STEP)) + 1)[1:]:
            self._hand.shift(offset)
            self._step()
            jammed = jammed + 1 if self._greatest_force() > _CRUSH_FORCE else 0
            if self._wall_force > _COLLISION_FORCE or jammed >= _JAMMED_STEPS:
                return False
        return True
