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
from grasp_envs.perception.height_map import BORDER, CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.candidates import STRIDE, lattice_points, within_border
from grasp_envs.planning.clearance import cautious_heights, lowest_heights
from grasp_envs.planning.segments import parts_of, segments_of

DIRECTIONS = 16  # As many as a grasp has rotations.
LONGEST = 0.096  # [m] The longest slide, which opens a gap as wide as a common hand.
_MIN_SHOVE = 0.016  # [m] A push moves something at least this far, which makes room for a finger.
_MIN_DEPTH = 0.006  # [m] The tips reach at least this far down that object's side, or they would slip over it.
_TIP_LENGTH = 0.015  # [m] The tips reach as far out as the hand's lowest stretch of this length does.
_TIP_FLARE = 0.012  # [m] Fingers widen above that, so this much further out still counts as tips.
_ROOM = 0.008  # [m] Left beside the tips as they come down, for the calibration's error.
_HEADROOM = 0.008  # [m] Left under the rest of the hand, for what tips over as it is pushed.
_MAX_RISE = 0.004  # [m] A slide ends rather than have the hand stay this much higher than where it could start.
_STEPS = np.arange(0, LONGEST + 1e-9, STRIDE)  # [m] Where along a slide the hand's clearance is checked.
_LANES = np.array([-0.8, 0.0, 0.8])  # Where what lies ahead is sampled, in radii of the tips beside their line.

_JAM_MARGIN = 0.016  # [m] Left before an obstacle, a wall or the workspace's edge, since shoved things turn.
_PIXEL = 2 * CELL  # [m] Chains of shoved things are followed on a coarser map, for speed.
_FREE = -1  # The label of an empty pixel, beside the numbers of the parts.
_HARD = -2  # The label of what cannot be shoved.


class Pushes(NamedTuple):
    """N pushes, in the frame of the view from above."""

    position: np.ndarray  # (N, 3) Where the slide starts.
    yaw: np.ndarray  # (N,) [rad] The hand's turn.
    direction: np.ndarray  # (N,) [rad] The way that it slides.
    length: np.ndarray  # (N,) How far it slides.
    contact: np.ndarray  # (N, 2) Where the tips first meet a target.
    shove: np.ndarray  # (N,) How far they then take it.
    depth: np.ndarray  # (N,) How far they reach down its side.

    @staticmethod
    def none() -> "Pushes":
        return Pushes(*(np.zeros((0, *shape)) for shape in ((3,), (), (), (), (2,), (), ())))

    def only(self, index: np.ndarray) -> "Pushes":
        return Pushes(*(column[index] for column in self))

    def push(self, number: int, gripper: Gripper, top: HeightMap) -> Push:
        """One of them in the world frame."""
        position, yaw, approach = top.to_world(self.position[number], self.yaw[number])
        along = np.array([math.cos(self.direction[number]), math.sin(self.direction[number]), 0.0])
        return gripper.push(position, yaw, top.rotation @ along * self.length[number], approach=approach)


class PushPlanner:
    """Plans the pushes of one closed hand in one scene."""

    def __init__(self, top: HeightMap, closed: Opening) -> None:
        self._top, self._closed = top, closed
        self._radius = closed.derived(_tip_radius)
        self._hard = replace(top, maps=top.maps * (top.kind != Kind.TARGET))  # What even the tips must clear.
        self._targets = np.where(top.kind == Kind.TARGET, top.height, 0) * np.float32(HEIGHT_UNIT)

    def allowed(self) -> Pushes:
        """The pushes from beside every edge of a target, with the fingers side by side and one behind the other."""
        side = 2 * math.ceil((self._radius + _ROOM) / CELL) + 1
        under_tips = (
            cv2.dilate(self._top.ceiling, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))) * HEIGHT_UNIT
        )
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

        # How far the hand can slide without having to start higher.
        needed = self._heights_needed(path, yaws)
        least = needed[:, np.searchsorted(_STEPS, _ROOM + STRIDE + _MIN_SHOVE - 1e-9)]
        is_clear = (needed <= least[:, None] + _MAX_RISE) & within_border(self._top, path)
        last = np.cumprod(is_clear & (most >= _STEPS), axis=1).sum(axis=1).clip(1) - 1
        z = needed[np.arange(len(starts)), last]

        # What the tips meet on the way, and how far that can be shoved.
        ahead = np.arange(0, LONGEST + self._radius, 2 * CELL)
        offsets = ahead[:, None, None] * along + _LANES[:, None] * self._radius * np.array([-along[1], along[0]])
        points = starts[:, None] + offsets.reshape(-1, 2)
        cells = self._top.nearest_cells(points)
        reached_after = ahead.repeat(len(_LANES)) - self._radius
        depths = self._targets[cells] - z[:, None]
        travels = free_travel(self._top, direction)[parts_of(self._top)[cells]]
        length = np.minimum(_STEPS[last], np.where(depths > 0, reached_after + travels, np.inf).min(axis=1))

        is_gripped = depths >= _MIN_DEPTH
        first = np.arange(len(starts)), is_gripped.argmax(axis=1)
        shove = length - reached_after[first[1]].clip(0)
        pushes = Pushes(
            np.column_stack([starts, z]), yaws, np.full(len(z), direction), length, points[first], shove, depths[first]
        )
        return pushes.only(is_gripped.any(axis=1) & (shove >= _MIN_SHOVE))

    def _heights_needed(self, path: np.ndarray, yaws: np.ndarray) -> np.ndarray:
        """(N, steps): the lowest at which the hand can come down at the start of each path, and get that far."""
        xy, each_yaw = path.reshape(-1, 2), yaws.repeat(path.shape[1])
        body = lowest_heights(self._top, self._closed.derived(_without_tips), xy, each_yaw)
        hard = lowest_heights(self._hard, self._closed, xy, each_yaw)
        needed = np.where(body > hard, body + _HEADROOM, hard).reshape(path.shape[:2])
        needed[:, 0] = np.maximum(needed[:, 0], cautious_heights(self._top, self._closed, path[:, 0].copy(), yaws)[1])
        return np.maximum.accumulate(needed, axis=1)

    def _starts(self, under_tips: np.ndarray, direction: float) -> np.ndarray:
        """(N, 2): on every second row of a turned lattice, the last places with room for the tips before a target."""
        top = self._top
        reach = math.ceil(np.linalg.norm(top.half_size) / STRIDE)
        lattice = np.moveaxis(np.mgrid[-reach : reach + 1, -reach : reach + 1 : 2], 0, -1)
        points = lattice_points(lattice, np.array(direction))
        beyond = points + (self._radius + _ROOM + 1.5 * STRIDE) * np.array([math.cos(direction), math.sin(direction)])
        fits = self._targets[top.nearest_cells(beyond)] > under_tips[top.nearest_cells(points)] + _MIN_DEPTH
        return points[:-1][fits[:-1] & ~fits[1:] & within_border(top, points[:-1])]


def _radii(opening: Opening) -> np.ndarray:
    return np.hypot(*np.meshgrid(opening.coordinates, opening.coordinates))


def _tip_radius(closed: Opening) -> float:
    return float(_radii(closed)[closed.undersides[0] * HEIGHT_UNIT < _TIP_LENGTH].max())


def _without_tips(closed: Opening) -> Opening:
    """The hand without its tips. One high cell is left, so that even a hand that is all tips has a footprint."""
    undersides, is_tip = closed.undersides.copy(), _radii(closed) < closed.derived(_tip_radius) + _TIP_FLARE
    middle = len(is_tip) // 2
    undersides[0, is_tip] = NOTHING
    undersides[0, middle, middle] = NOTHING - 1
    return replace(closed, undersides=undersides)


def free_travel(top: HeightMap, direction: float) -> np.ndarray:
    """For each segment, how far it can go this way [m]. It takes along whatever it meets, and nothing turns."""
    parts = parts_of(top)
    labels = np.select([top.kind == Kind.TARGET, top.kind == Kind.OBSTACLE], [parts, _HARD], _FREE).astype(np.int16)
    behind, ahead, gaps = _neighbours(_turned(labels, direction))
    travel = _to_the_edge(top, direction)
    is_blocked = ahead == _HARD
    np.minimum.at(travel, behind[is_blocked], gaps[is_blocked])
    behind, ahead, gaps = behind[~is_blocked], ahead[~is_blocked], gaps[~is_blocked]
    while (gaps + travel[ahead] < travel[behind]).any():  # Each round hands a limit back along the chains by one.
        np.minimum.at(travel, behind, gaps + travel[ahead])
    return (travel - _JAM_MARGIN).clip(0)


def _to_the_edge(top: HeightMap, direction: float) -> np.ndarray:
    """For each segment, how far it goes until its first cell leaves the area that grasps can reach."""
    along = np.array([math.cos(direction), math.sin(direction)])
    cells = np.nonzero(top.kind == Kind.TARGET)
    moves = np.abs(along) > 1e-6
    room = (top.half_size - BORDER - top.position(*cells) * np.sign(along))[:, moves] / np.abs(along[moves])
    travel = np.full(len(segments_of(top).moments), np.inf)
    np.minimum.at(travel, parts_of(top)[cells], room.min(axis=1).clip(0))
    return travel


def _turned(labels: np.ndarray, direction: float) -> np.ndarray:
    """The labels in pixels of `_PIXEL`, with rows that run in this direction."""
    side = math.ceil(math.hypot(*labels.shape) * CELL / _PIXEL)
    turn = np.array([[math.cos(direction), -math.sin(direction)], [math.sin(direction), math.cos(direction)]])
    turn *= _PIXEL / CELL
    old_from_new = np.column_stack([turn, (np.array(labels.shape[::-1]) - 1) / 2 - turn @ np.full(2, (side - 1) / 2)])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(labels, old_from_new, (side, side), flags=flags, borderValue=_FREE))


def _neighbours(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Wherever a row goes on from one part to something else: the two labels, and the gap between them [m]."""
    rows, columns = np.nonzero(labels != _FREE)
    met = labels[rows, columns]
    is_pair = (rows[:-1] == rows[1:]) & (met[:-1] != met[1:]) & (met[:-1] != _HARD)
    return met[:-1][is_pair], met[1:][is_pair], (np.diff(columns)[is_pair] - 1) * _PIXEL
