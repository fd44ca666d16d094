"""One grasp: approach, close, leave, shake, judge."""

import math

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.grasp import Grasp, Outcome
from grasp_envs.sim.bullet import STEP
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.trial import COLLISION_FORCE, Execution
from grasp_envs.sim.world import World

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
