"""The few grasps and pushes that a scene's values choose from."""

from collections.abc import Callable, Sequence

import numpy as np

from grasp_envs.attempt import planned_with
from grasp_envs.geometry.transforms import DOWN
from grasp_envs.grasp import Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.capture import Capture
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.path import Hull, with_standoff, with_warnings
from grasp_envs.planning.pushes import Pushes, PushPlanner
from grasping.models.calibration import ScoreCalibration
from grasping.models.values.choices import Choices
from grasping.planner.candidates import Candidate
from grasping.planner.reach import reachable_form

MOST_GRASPS, _MOST_PUSHES = 12, 64


class Menu:
    """Its choices are numbered with the grasps first."""

    def __init__(self, capture: Capture, terrain: Terrain, grasps: Sequence[Candidate]) -> None:
        self.grasps, self._capture, self._terrain = grasps, capture, terrain
        self._pushes = Pushes.none()
        self._pusher: Gripper | None = None

    def add_pushes(self, hand: Gripper, is_wanted: Callable[[Pushes], np.ndarray] | None = None) -> None:
        """An even sample of those that are allowed, and that pass this test."""
        closed = planned_with(hand, self._capture, self._capture.top.rotation @ DOWN).opening(hand.min_width)
        pushes = PushPlanner(self._terrain, closed).allowed()
        numbers = np.flatnonzero(is_wanted(pushes)) if is_wanted else np.arange(len(pushes.yaw))
        even = np.linspace(0, len(numbers) - 1, min(len(numbers), _MOST_PUSHES)).astype(int)
        self._pushes, self._pusher = pushes.only(numbers[even]), hand

    def __len__(self) -> int:
        return len(self.grasps) + len(self._pushes.yaw)

    def choices(self, calibration: ScoreCalibration | None) -> Choices:
        pushes, count = self._pushes, len(self.grasps)
        shoves = pushes.shove[:, None] * np.column_stack([np.cos(pushes.direction), np.sin(pushes.direction)])
        scores = (calibration or ScoreCalibration()).probability(np.array([each.merit for each in self.grasps]))
        return Choices(
            contact=np.vstack([*(each.pose[0][:2] for each in self.grasps), pushes.contact]),
            shove=np.vstack([np.zeros((count, 2)), shoves]),
            depth=np.append(np.zeros(count), pushes.depth),
            score=np.append(scores, np.zeros(len(shoves))),
        )

    def push(self, number: int, reachable: Callable[[Push], object] | None = None) -> Push | None:
        """That choice, or a symmetric hand's half-turned twin. None if neither is reachable."""
        hand, capture = self._pusher, self._capture
        assert hand is not None
        push = self._pushes.push(number - len(self.grasps), hand, capture.top)
        hull = Hull(hand, push.width)
        form = reachable_form(with_standoff(push, hull, capture), hand, reachable)
        return with_warnings(form, hull, capture) if form else None
