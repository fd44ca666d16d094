"""The scored actions of a scene, from all approaches, and taking them best first."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grippers.cups import is_round
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.actions import Actions


class Nearness(NamedTuple):
    """Two actions are near if they differ by less than this along x and y [m], and in yaw and approach [rad]."""

    place: float
    angle: float


NEAR_COPY = Nearness(0.014, math.radians(30))
_SAME_APPROACH = math.cos(math.radians(11))
_ANY_TURN = 1e-3
"""The period of a round cup, which no turn changes [rad]."""


@dataclass(frozen=True, eq=False)
class Poses:
    """Of N actions with one approach, in the frame of a view from straight above."""

    position: np.ndarray
    yaw: np.ndarray
    approach: np.ndarray
    period: float
    """The turn after which the hand is much as it was."""

    @staticmethod
    def of(actions: Actions, gripper: Gripper, top: HeightMap) -> "Poses":
        period = math.pi if gripper.fingers == 2 else 2 * math.pi
        if actions.openings[0].derived(is_round):
            period = _ANY_TURN
        if actions.observation is top:
            return Poses(actions.position, actions.yaw, np.array([0.0, 0.0, -1.0]), period)
        T_top_grid = inverse(top.T_world_grid) @ actions.observation.T_world_grid
        x, y = T_top_grid[:2, :2] @ (np.cos(actions.yaw), np.sin(actions.yaw))
        return Poses(apply(T_top_grid, actions.position), np.arctan2(y, x), -T_top_grid[:3, 2], period)

    def near(self, position: np.ndarray, yaw: float, approach: np.ndarray, within: Nearness) -> np.ndarray:
        """The numbers of those that are near this pose."""
        if self.approach @ approach < _SAME_APPROACH:
            return np.zeros(0, int)
        close = np.flatnonzero((np.abs(self.position[:, :2] - position[:2]) < within.place).all(axis=1))
        turns = (self.yaw[close] - yaw + self.period / 2) % self.period - self.period / 2
        return close[np.abs(turns) < within.angle]


@dataclass(frozen=True, eq=False)
class Scored:
    """One gripper's actions along one approach."""

    gripper: Gripper
    actions: Actions
    poses: Poses
    logits: np.ndarray
    merits: np.ndarray
    """What they are ranked and scored by: the logits less what failures cost, and -inf for those that are ruled out."""
    objects: np.ndarray
    """The number of the segment that each is on, as seen from straight above."""


class Candidate(NamedTuple):
    scored: Scored
    number: int

    @property
    def merit(self) -> float:
        return float(self.scored.merits[self.number])

    @property
    def pose(self) -> tuple[np.ndarray, float, np.ndarray]:
        poses = self.scored.poses
        return poses.position[self.number], float(poses.yaw[self.number]), poses.approach


def best_of(found: list[Scored], masks: list[np.ndarray] | None = None) -> Candidate | None:
    """Of those that are not ruled out, and that the masks leave in."""
    best = None
    for part, scored in enumerate(found):
        merits = np.where(masks[part], scored.merits, -np.inf) if masks else scored.merits
        if merits.max(initial=-np.inf) > (best.merit if best else -np.inf):
            best = Candidate(scored, int(merits.argmax()))
    return best


def leave_out_copies(found: list[Scored], masks: list[np.ndarray], of: Candidate) -> None:
    for scored, mask in zip(found, masks, strict=True):
        mask[scored.poses.near(*of.pose, NEAR_COPY)] = False


def best_on_each_object(
    found: list[Scored], most: int, best_in: Callable[[list[np.ndarray]], Candidate | None]
) -> list[Candidate]:
    """`best_in(masks)` is `best_of`, or a stricter form of it."""
    masks, chosen = [np.ones(len(scored.actions), bool) for scored in found], list[Candidate]()
    while len(chosen) < most and (best := best_in(masks)):
        chosen.append(best)
        for mask, scored in zip(masks, found, strict=True):
            mask &= scored.objects != best.scored.objects[best.number]
    return chosen
