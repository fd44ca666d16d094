"""Which actions are allowed in a scene."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import BORDER, HeightMap, Kind
from grasp_envs.planning.clearance import Terrain, grown
from grasp_envs.planning.contacts import FINGER_FEATURES, GRASP_FEATURES, find_contacts, highest_grip
from grasp_envs.planning.fixed_jaws import near_fixed_jaw
from grasp_envs.planning.seals import SEAL_FEATURES, cup_heights, seal_features

STRIDE = 0.008
_NEAR_TARGET = 3
"""Cells. A grasp is centred on a target or this close to one."""


class Placement(NamedTuple):
    """One action in an observation's own frame, on its lattices or off them."""

    opening: Opening
    position: np.ndarray
    yaw: float


@dataclass(frozen=True, eq=False)
class Actions:
    """N allowed actions. Each rotation has its own lattice of cells, turned with it about the observation's centre."""

    terrain: Terrain
    openings: Sequence[Opening]
    yaws: np.ndarray
    shift: float
    """Of every lattice along its closing direction [m]."""
    opening: np.ndarray
    rotation: np.ndarray
    cell: np.ndarray
    """(N, 2) whole x and y on the rotation's lattice, counted from the centre."""
    position: np.ndarray
    """(N, 3) relative to the observation's centre."""
    fingers: np.ndarray
    summary: np.ndarray
    """These two are `Contacts.fingers` and `Contacts.grasp`. A cup has no fingers, and a summary of 0."""
    seal: np.ndarray
    """(N, SEAL_FEATURES) for a cup, and 0 for fingers."""

    def __len__(self) -> int:
        return len(self.opening)

    @property
    def is_cup(self) -> bool:
        return self.openings[0].is_cup

    @property
    def observation(self) -> HeightMap:
        return self.terrain.observation

    @property
    def yaw(self) -> np.ndarray:
        return self.yaws[self.rotation]

    def grasp(self, index: int, gripper: Gripper, score: float) -> Grasp:
        """In the world frame."""
        position, yaw, approach = self.observation.to_world(self.position[index], self.yaws[self.rotation[index]])
        return gripper.grasp(position, yaw, self.openings[self.opening[index]].width, score, approach=approach)

    def placement(self, index: int) -> Placement:
        return Placement(self.openings[self.opening[index]], self.position[index], self.yaws[self.rotation[index]])


def lattice_points(cells: np.ndarray, yaw: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """x and y, relative to the observation's centre, of lattice cells (..., 2)."""
    along, across = cells[..., 0] * STRIDE + shift, cells[..., 1] * STRIDE
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.stack([cos * along - sin * across, sin * along + cos * across], axis=-1)


def within_reach(observation: HeightMap, xy: np.ndarray) -> np.ndarray:
    return (np.abs(xy) <= observation.half_size - BORDER + 1e-9).all(axis=-1)


def allowed_actions(
    terrain: Terrain,
    openings: Sequence[Opening],
    yaws: np.ndarray,
    shift: float = 0.0,
    threads: int = 1,
    focus: np.ndarray | None = None,
) -> Actions:
    """At least two fingers would meet something, one of them a target and none an obstacle. A cup would reach a target.

    `focus` is a mask of the cells to look at, by default those of all targets.
    """
    observation = terrain.observation
    near_target = grown((observation.kind == Kind.TARGET if focus is None else focus).view(np.uint8), _NEAR_TARGET)
    radius = math.ceil(np.linalg.norm(observation.half_size - BORDER) / STRIDE)
    lattice = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).T
    points = lattice_points(lattice, yaws[:, None], shift)
    rotation, index = np.nonzero(within_reach(observation, points))
    column, row = np.rint(observation.cell(points[rotation, index])).astype(int).T
    rotation, index = (array[near_target[row, column] > 0] for array in (rotation, index))
    xy, yaw = points[rotation, index], yaws[rotation]

    def at_opening(number: int) -> tuple[np.ndarray, ...]:
        if openings[number].is_cup:
            z, kept = cup_heights(terrain, openings[number], xy, yaw)
            fingers, summary = _no_fingers(int(kept.sum()))
        else:
            limits = highest_grip(observation, openings[number], xy, yaw)
            z = terrain.heights(openings[number], xy, yaw, useful_below=limits)
            kept = z <= limits
            kept[kept.copy()], fingers, summary = find_contacts(terrain, openings[number], xy[kept], z[kept], yaw[kept])
        position = np.column_stack([xy[kept], z[kept]])
        return np.full(len(position), number), rotation[kept], lattice[index[kept]], position, fingers, summary

    with ThreadPoolExecutor(threads) as executor:
        parts = list(executor.map(at_opening, range(len(openings))))
    columns = [np.concatenate(part) for part in zip(*parts, strict=True)]
    kept = near_fixed_jaw(openings, fingers=columns[-2])
    opening, turn, cell, position, fingers, summary = (column[kept] for column in columns)
    seal = _seal(terrain, openings[0], position, yaws[turn])  # A cup has only the one opening.
    return Actions(terrain, openings, yaws, shift, opening, turn, cell, position, fingers, summary, seal)


def grasp_heights(terrain: Terrain, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """How high fingers or a cup stop [m], at positions (N, 2) and yaws (N,) that need not be allowed."""
    return cup_heights(terrain, opening, xy, yaw)[0] if opening.is_cup else terrain.heights(opening, xy, yaw)


def features_of(terrain: Terrain, placements: Sequence[Placement]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`fingers`, `summary` and `seal` as `Actions` has them, for placements of one opening that need not be allowed."""
    opening = placements[0].opening
    position = np.array([each.position for each in placements], float)
    yaw = np.array([each.yaw for each in placements], float)
    if opening.is_cup:
        fingers, summary = _no_fingers(len(yaw))
    else:
        xy, z = position[:, :2].copy(), position[:, 2].copy()
        _, fingers, summary = find_contacts(terrain, opening, xy, z, yaw, keep_all=True)
    return fingers, summary, _seal(terrain, opening, position, yaw)


def _no_fingers(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((count, 0, FINGER_FEATURES), np.float32), np.zeros((count, GRASP_FEATURES), np.float32)


def _seal(terrain: Terrain, opening: Opening, position: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    if opening.is_cup:
        return seal_features(terrain, opening, position[:, :2], position[:, 2], yaw)
    return np.broadcast_to(np.float32(0), (len(yaw), SEAL_FEATURES))
