"""Which pushes are allowed in a view from straight above.

The closed hand comes down beside a target and slides level. Only its *tips*, the parts near the approach axis, may
touch anything, and only targets. The rest of the hand clears all that is there.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.grasp import Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.actions import STRIDE, lattice_points, within_reach
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.shoving import free_travel

DIRECTIONS = 16
LONGEST = 0.096
"""Of a slide [m]."""
_LEAST_SHOVE, _LEAST_DEPTH = 0.016, 0.006
"""A push moves something at least this far, and its tips reach at least this far down that thing's side [m]."""
_TIP_LENGTH, _TIP_FLARE = 0.015, 0.012
"""The tips reach as far out as the hand's lowest stretch of this length does, and this much further [m]."""
_ROOM, _HEADROOM = 0.008, 0.008
"""Beside the tips as they come down; and under the rest of the hand, for what tips over as it is pushed [m]."""
_MOST_RISE = 0.004
"""A slide ends rather than have the hand stay higher than this above where it could start [m]."""
_STEPS = np.arange(0, LONGEST + 1e-9, STRIDE)
_LANES = np.array([-0.8, 0.0, 0.8])
"""Where what lies ahead is sampled, in radii of the tips beside their line."""


class Pushes(NamedTuple):
    """N of them, relative to the observation's centre."""

    position: np.ndarray
    """(N, 3): where the slide starts."""
    yaw: np.ndarray
    direction: np.ndarray
    """(N,): of the slide, as an angle."""
    length: np.ndarray
    contact: np.ndarray
    """(N, 2): where the tips first meet a target."""
    shove: np.ndarray
    depth: np.ndarray
    """How far they then take it, and how far they reach down its side."""

    @staticmethod
    def none() -> "Pushes":
        return Pushes(*(np.zeros((0, *shape)) for shape in ((3,), (), (), (), (2,), (), ())))

    def only(self, index: np.ndarray) -> "Pushes":
        return Pushes(*(column[index] for column in self))

    def push(self, number: int, gripper: Gripper, seen: HeightMap) -> Push:
        """In the world frame."""
        position, yaw, approach = seen.to_world(self.position[number], self.yaw[number])
        along = np.array([math.cos(self.direction[number]), math.sin(self.direction[number]), 0.0])
        return gripper.push(position, yaw, seen.rotation @ along * self.length[number], approach=approach)


class PushPlanner:
    def __init__(self, terrain: Terrain, closed: Opening) -> None:
        seen = terrain.observation
        self._terrain, self._closed, self._radius = terrain, closed, closed.derived(_tip_radius)
        self._hard = Terrain(replace(seen, maps=seen.maps * (seen.kind != Kind.TARGET)))
        self._targets = np.where(seen.kind == Kind.TARGET, seen.height, 0) * np.float32(HEIGHT_UNIT)

    def allowed(self) -> Pushes:
        """From beside every edge of a target, with the fingers side by side and one behind the other."""
        seen, side = self._terrain.observation, 2 * math.ceil((self._radius + _ROOM) / CELL) + 1
        under_tips = cv2.dilate(seen.ceiling, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))) * HEIGHT_UNIT
        found = []
        for direction in np.arange(DIRECTIONS) * (2 * math.pi / DIRECTIONS):
            starts = self._starts(under_tips, direction)
            yaws = direction + np.repeat([0, math.pi / 2], len(starts))
            found.append(self.planned(np.tile(starts, (2, 1)), yaws, direction))
        return Pushes(*map(np.concatenate, zip(*found, strict=True)))

    def planned(self, starts: np.ndarray, yaws: np.ndarray, direction: float, most: float = LONGEST) -> Pushes:
        """From these places, (N, 2), each as low and as long as is safe. Those that would move nothing are left out."""
        along = np.array([math.cos(direction), math.sin(direction)])
        path = starts[:, None] + _STEPS[:, None] * along
        needed = self._heights_needed(path, yaws)
        least = needed[:, np.searchsorted(_STEPS, _ROOM + STRIDE + _LEAST_SHOVE - 1e-9)]
        is_clear = (needed <= least[:, None] + _MOST_RISE) & within_reach(self._terrain.observation, path)
        last = np.cumprod(is_clear & (most >= _STEPS), axis=1).sum(axis=1).clip(1) - 1
        z = needed[np.arange(len(starts)), last]

        ahead = np.arange(0, LONGEST + self._radius, 2 * CELL)
        offsets = ahead[:, None, None] * along + _LANES[:, None] * self._radius * np.array([-along[1], along[0]])
        points = starts[:, None] + offsets.reshape(-1, 2)
        cells, reached_after = self._terrain.observation.nearest_cells(points), ahead.repeat(len(_LANES)) - self._radius
        depths = self._targets[cells] - z[:, None]
        travels = free_travel(self._terrain, direction)[self._terrain.segments.labels[0][cells]]
        length = np.minimum(_STEPS[last], np.where(depths > 0, reached_after + travels, np.inf).min(axis=1))

        is_gripped = depths >= _LEAST_DEPTH
        first = np.arange(len(starts)), is_gripped.argmax(axis=1)
        shove = length - reached_after[first[1]].clip(0)
        pushes = Pushes(
            np.column_stack([starts, z]), yaws, np.full(len(z), direction), length, points[first], shove, depths[first]
        )
        return pushes.only(is_gripped.any(axis=1) & (shove >= _LEAST_SHOVE))

    def _heights_needed(self, path: np.ndarray, yaws: np.ndarray) -> np.ndarray:
        """(N, steps): the lowest at which the hand can come down at the start of each path, and get that far."""
        xy, each_yaw = path.reshape(-1, 2), yaws.repeat(path.shape[1])
        body = self._terrain.heights(self._closed.derived(_without_tips), xy, each_yaw)
        hard = self._hard.heights(self._closed, xy, each_yaw)
        needed = np.where(body > hard, body + _HEADROOM, hard).reshape(path.shape[:2])
        needed[:, 0] = np.maximum(
            needed[:, 0], self._terrain.cautious_heights(self._closed, path[:, 0].copy(), yaws)[1]
        )
        return np.maximum.accumulate(needed, axis=1)

    def _starts(self, under_tips: np.ndarray, direction: float) -> np.ndarray:
        """(N, 2): on every second row of a turned lattice, the last places with room for the tips before a target."""
        seen = self._terrain.observation
        reach = math.ceil(np.linalg.norm(seen.half_size) / STRIDE)
        lattice = np.moveaxis(np.mgrid[-reach : reach + 1, -reach : reach + 1 : 2], 0, -1)
        points = lattice_points(lattice, np.array(direction))
        beyond = points + (self._radius + _ROOM + 1.5 * STRIDE) * np.array([math.cos(direction), math.sin(direction)])
        fits = self._targets[seen.nearest_cells(beyond)] > under_tips[seen.nearest_cells(points)] + _LEAST_DEPTH
        return points[:-1][fits[:-1] & ~fits[1:] & within_reach(seen, points[:-1])]


def _radii(opening: Opening) -> np.ndarray:
    return np.hypot(*np.meshgrid(opening.coordinates, opening.coordinates))


def _tip_radius(closed: Opening) -> float:
    return float(_radii(closed)[closed.undersides[0] * HEIGHT_UNIT < _TIP_LENGTH].max())


def _without_tips(closed: Opening) -> Opening:
    """But for their highest cell, so that even a hand that is all tips has a footprint."""
    undersides, is_tip = closed.undersides.copy(), _radii(closed) < closed.derived(_tip_radius) + _TIP_FLARE
    middle = len(is_tip) // 2
    undersides[0, is_tip] = NOTHING
    undersides[0, middle, middle] = NOTHING - 1
    return replace(closed, undersides=undersides)
