"""One push: come down, slide, and go back up."""

import math

import numpy as np

from grasp_envs.grasp import Outcome, Push
from grasp_envs.sim.bullet import STEP
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.trial import COLLISION_FORCE, DESCENT_SPEED, Execution
from grasp_envs.sim.world import World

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
