"""All the candidates that a search has scored, from every tool and approach, as the rows of one table."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grippers.cups import is_round
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.candidates import Candidates


class Nearness(NamedTuple):
    """Two grasps with one approach are near if they differ by less than both of these."""

    place: float  # [m] Along x, and along y.
    angle: float  # [rad] In yaw.


NEAR_COPY = Nearness(0.014, math.radians(30))  # Grasps this near grip the same spot, so only one is offered.
_SAME_APPROACH = math.cos(math.radians(11))  # The search keeps its approaches at least 12° apart.
_ANY_TURN = 1e-3  # [rad] The period of a round cup, which no turn changes.


@dataclass(frozen=True, eq=False)
class GraspPoses:
    """Candidates of one approach in the frame of the view from above, where they can be compared with any others."""

    position: np.ndarray
    yaw: np.ndarray
    approach: np.ndarray
    period: float  # [rad] After this turn the tool is much as it was.

    @staticmethod
    def of(candidates: Candidates, top: HeightMap) -> "GraspPoses":
        opening = candidates.openings[0]
        period = math.pi if len(opening.fingers) == 2 else 2 * math.pi
        if opening.derived(is_round):
            period = _ANY_TURN
        if candidates.height_map is top:
            return GraspPoses(candidates.position, candidates.yaw, np.array([0.0, 0.0, -1.0]), period)
        T_top_map = inverse(top.T_world_grid) @ candidates.height_map.T_world_grid
        x, y = T_top_map[:2, :2] @ (np.cos(candidates.yaw), np.sin(candidates.yaw))
        return GraspPoses(apply(T_top_map, candidates.position), np.arctan2(y, x), -T_top_map[:3, 2], period)

    def near(self, position: np.ndarray, yaw: float, approach: np.ndarray, within: Nearness) -> np.ndarray:
        """The numbers of those that are near this pose."""
        if self.approach @ approach < _SAME_APPROACH:
            return np.zeros(0, int)
        close = np.flatnonzero(np.abs(self.position[:, 0] - position[0]) < within.place)
        close = close[np.abs(self.position[close, 1] - position[1]) < within.place]
        turns = (self.yaw[close] - yaw + self.period / 2) % self.period - self.period / 2
        return close[np.abs(turns) < within.angle]


class Block(NamedTuple):
    """The rows that one pass of the search added for one tool."""

    gripper: Gripper
    candidates: Candidates
    poses: GraspPoses
    first_row: int

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + len(self.candidates))


class Ranking:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.logits = np.zeros(0)  # The scorer's, on the scale that all tools share.
        self.merits = np.zeros(0)  # The logits less what earlier failures cost, and -inf for what is ruled out.
        self.objects = np.zeros(0, int)  # The part of the view from above that each is on.
        self.is_final = np.zeros(0, bool)  # False where a scorer's second stage has not looked yet.

    def __len__(self) -> int:
        return len(self.logits)

    def add(
        self, block: Block, logits: np.ndarray, merits: np.ndarray, objects: np.ndarray, is_final: np.ndarray
    ) -> None:
        self.blocks.append(block)
        self.logits = np.append(self.logits, logits)
        self.merits = np.append(self.merits, merits)
        self.objects = np.append(self.objects, objects)
        self.is_final = np.append(self.is_final, is_final)

    def best(self, among: np.ndarray | None = None) -> int | None:
        """The row with the highest merit, of those that are in the mask and not ruled out."""
        merits = self.merits if among is None else np.where(among, self.merits, -np.inf)
        return int(merits.argmax()) if merits.max(initial=-np.inf) > -np.inf else None

    def locate(self, row: int) -> tuple[Block, int]:
        """A row's block, and its number among that block's candidates."""
        block = next(each for each in reversed(self.blocks) if each.first_row <= row)
        return block, row - block.first_row

    def candidate(self, row: int) -> Candidates:
        block, number = self.locate(row)
        return block.candidates.only([number])

    def pose(self, row: int) -> tuple[np.ndarray, float, np.ndarray]:
        """Its position, yaw and approach, as `GraspPoses` has them."""
        block, number = self.locate(row)
        return block.poses.position[number], float(block.poses.yaw[number]), block.poses.approach

    def near_copies(self, row: int) -> np.ndarray:
        """The rows that are much the same grasp as this one, which is among them."""
        pose = self.pose(row)
        return np.concatenate([block.first_row + block.poses.near(*pose, NEAR_COPY) for block in self.blocks])
