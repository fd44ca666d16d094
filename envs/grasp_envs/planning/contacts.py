"""What each finger would sweep through, read off the observed heights.

A finger closes along five lanes: one beside each edge of its pad and three under it. Depths are heights of the scene
above the fingertip. All features are scaled to about ±1.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numba
import numpy as np

from grasp_envs.grippers.opening import (
    DIRECTION_X,
    DIRECTION_Y,
    HALF_WIDTH,
    PAD_X,
    PAD_Y,
    PATH_KNOTS,
    TIP_HEIGHTS,
    TRAVEL,
    TURN,
    Opening,
)
from grasp_envs.planning.clearance import Terrain, fixed, nearest_cell
from grasp_envs.planning.segments import SEGMENT_FEATURES, Segments, describe_touched
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Kind

LANES = 5
# Per lane: how far its first contact lies behind the pad's, and the depth 4 mm and 12 mm on and at the centre.
SETBACK, DEPTH_NEAR, DEPTH_FAR, DEPTH_CENTRE = range(0, 4 * LANES, LANES)
(
    HIT,
    FREE_TRAVEL,
    THICKNESS,
    DEPTH_FIRST,
    DEPTH_SECOND,
    DEPTH_MOST,
    DEPTH_LEAST,
    VALLEY,
    UNSEEN,
    OBSTACLE_BESIDE,
    OBSTACLE_BEYOND,
    PAD_WIDTH,
    TIP_RISE,
    TIP_TURN,
    SPARE_TRAVEL,
    ALONG_X,
    ALONG_Y,
    SIDEWAYS,
    SEGMENTS,
) = range(4 * LANES, 4 * LANES + 19)
FINGER_FEATURES = SEGMENTS + SEGMENT_FEATURES
GRASP_FEATURES = 8
TIGHT, CROWDED = 1, 2
"""Grasp features: how much higher the gripper would stop if everything were 2 mm wider, and 6 mm."""
DEPTH_SCALE, SETBACK_SCALE, TRAVEL_SCALE = 0.025, 0.008, 0.02

_MIN_DEPTH = 0.001
_PAST_CENTRE = 0.012
_TARGET, _OBSTACLE = int(Kind.TARGET), int(Kind.OBSTACLE)


class Contacts(NamedTuple):
    allowed: np.ndarray
    """(N,): at least two fingers meet something, one of them a target, and none an obstacle."""
    fingers: np.ndarray
    """(M, F, FINGER_FEATURES) for the grasps that were kept."""
    grasp: np.ndarray
    """(M, GRASP_FEATURES), from the open gripper alone."""


class _Paths(NamedTuple):
    fingers: np.ndarray
    to_centre: np.ndarray
    lengths: np.ndarray
    """How many cells each finger is followed for."""
    tips: np.ndarray
    """Each fingertip's height at each of those cells."""


def find_contacts(
    terrain: Terrain, opening: Opening, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray, keep_all: bool = False
) -> Contacts:
    """Positions are relative to the observation's centre. Only allowed grasps get features, unless `keep_all`."""
    observation = terrain.observation
    cells = observation.cell(xy)
    allowed, fingers = _sweep(observation.maps, terrain.segments, _paths(opening), cells, z, yaw, keep_all)
    if not keep_all:
        xy, z, yaw, cells = xy[allowed], z[allowed], yaw[allowed], cells[allowed]
    column, row = np.clip(np.rint(cells).astype(int), 0, np.array(observation.height.shape[::-1]) - 1).T
    centre_depth = observation.height[row, column] * HEIGHT_UNIT - z
    middle = len(opening.undersides[0]) // 2
    palm = min(opening.undersides[0, middle, middle] * HEIGHT_UNIT, 0.15)
    grasp = np.empty((len(z), GRASP_FEATURES), np.float32)
    grasp[:, 0] = np.minimum(z / 0.04, 3)
    grasp[:, [TIGHT, CROWDED]] = np.tanh((terrain.cautious_heights(opening, xy, yaw) - z) / 0.012).T
    grasp[:, 3] = np.clip(centre_depth / DEPTH_SCALE, -1, 3)
    grasp[:, 4] = np.clip((palm - centre_depth) / 0.03, 0, 2)
    grasp[:, 5:] = opening.width / 0.08, len(opening.fingers) == 2, len(opening.fingers) == 3
    return Contacts(allowed, fingers, grasp)


def mirror(fingers: np.ndarray, flip_x: np.ndarray, flip_y: np.ndarray) -> np.ndarray:
    """The features, (N, F, FINGER_FEATURES), that mirroring scene and gripper together would give."""
    mirrored, once = fingers.copy(), flip_x != flip_y
    mirrored[once, :, : 4 * LANES] = fingers[once][..., np.arange(4 * LANES).reshape(4, LANES)[:, ::-1].ravel()]
    mirrored[once, :, SIDEWAYS] *= -1
    mirrored[flip_x, :, ALONG_X] *= -1
    mirrored[flip_y, :, ALONG_Y] *= -1
    return mirrored


@numba.njit
def _scaled(depth: float) -> float:
    return min(max(depth / DEPTH_SCALE, -0.6), 2.5)


@lru_cache(maxsize=256)
def _paths(opening: Opening) -> _Paths:
    fingers = opening.fingers.astype(float)
    to_centre = -(fingers[:, PAD_X] * fingers[:, DIRECTION_X] + fingers[:, PAD_Y] * fingers[:, DIRECTION_Y])
    lengths = ((np.maximum(to_centre, 0.0) + _PAST_CENTRE) / CELL).astype(int)
    way, knots = np.arange(lengths.max() + 8) * CELL, np.linspace(0, 1, PATH_KNOTS)
    tips = np.array([np.interp(way, knots * max(row[TRAVEL], 1e-9), row[TIP_HEIGHTS:]) for row in fingers])
    return _Paths(fingers, to_centre, lengths, tips)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sweep(
    maps: np.ndarray,
    segments: Segments,
    paths: _Paths,
    cells: np.ndarray,
    zs: np.ndarray,
    yaws: np.ndarray,
    keep_all: bool,
) -> tuple[np.ndarray, np.ndarray]:
    height, unseen, kind = maps[0], maps[1], maps[2]
    fingers, to_centre, lengths, tips = paths
    allowed = np.empty(len(zs), np.bool_)
    features = np.empty((len(zs), len(fingers), FINGER_FEATURES), np.float32)
    starts, first = np.empty((LANES, 2), np.int64), np.empty(LANES, np.int64)
    touches = np.empty((len(fingers), 4))
    kept = 0
    for i in range(len(zs)):
        cos, sin = math.cos(yaws[i]), math.sin(yaws[i])
        hits, on_target, on_obstacle = 0, False, False
        for f in range(len(fingers)):
            if not keep_all and (on_obstacle or hits + len(fingers) - f < 2):
                break
            finger, tip, out, steps = fingers[f], tips[f], features[kept, f], lengths[f]
            along_x = cos * finger[DIRECTION_X] - sin * finger[DIRECTION_Y]
            along_y = sin * finger[DIRECTION_X] + cos * finger[DIRECTION_Y]
            pad_x, pad_y = cos * finger[PAD_X] - sin * finger[PAD_Y], sin * finger[PAD_X] + cos * finger[PAD_Y]
            dx, dy = fixed(along_x), fixed(along_y)
            out.fill(0)
            for lane in range(LANES):
                side = lane - 2
                offset = side * (0.8 * finger[HALF_WIDTH] if abs(side) < 2 else finger[HALF_WIDTH] / 2 + 0.004)
                starts[lane, 0] = fixed(cells[i, 0] + (pad_x - along_y * offset) / CELL)
                starts[lane, 1] = fixed(cells[i, 1] + (pad_y + along_x * offset) / CELL)
                first[lane] = steps
                for t in range(steps):
                    cell = nearest_cell(height, starts[lane, 0] + t * dx, starts[lane, 1] + t * dy)
                    if height[cell] * HEIGHT_UNIT > zs[i] + tip[t] + _MIN_DEPTH:
                        first[lane] = t
                        if kind[cell] == _OBSTACLE:
                            out[OBSTACLE_BESIDE] = 1
                        break
            contact = min(first[1], first[2], first[3])
            centre = min(int(max(to_centre[f], 0.0) / CELL + 0.5), steps)
            at = contact if contact < steps else centre
            for lane in range(LANES):
                setback = (first[lane] - contact) * CELL / SETBACK_SCALE if first[lane] < steps else 2.0
                out[SETBACK + lane] = min(max(setback, -2.0), 2.0)
                for slot, t in ((DEPTH_NEAR, at + 2), (DEPTH_FAR, at + 6), (DEPTH_CENTRE, centre)):
                    cell = nearest_cell(height, starts[lane, 0] + t * dx, starts[lane, 1] + t * dy)
                    out[slot + lane] = _scaled(height[cell] * HEIGHT_UNIT - zs[i] - tip[at])
                if 0 < lane < LANES - 1 and first[lane] == contact < steps:
                    for slot, t in ((DEPTH_FIRST, at), (DEPTH_SECOND, at + 1)):
                        cell = nearest_cell(height, starts[lane, 0] + t * dx, starts[lane, 1] + t * dy)
                        out[slot] = max(out[slot], _scaled(height[cell] * HEIGHT_UNIT - zs[i] - tip[at]))
                    cell = nearest_cell(height, starts[lane, 0] + at * dx, starts[lane, 1] + at * dy)
                    on_target |= kind[cell] == _TARGET
                    on_obstacle |= kind[cell] == _OBSTACLE

            # Down the middle lane: unseen space before the contact, and after it any dip that parts two objects.
            most, least, drop, valley = -1.0, 1.0, 0.0, 0.0
            for t in range(steps):
                cell = nearest_cell(height, starts[2, 0] + t * dx, starts[2, 1] + t * dy)
                depth = height[cell] * HEIGHT_UNIT - zs[i] - tip[at]
                if unseen[cell] > 0 and depth + unseen[cell] * HEIGHT_UNIT > 0:
                    out[UNSEEN] = min(out[UNSEEN] + CELL / TRAVEL_SCALE, 2.0)
                elif t >= first[2]:
                    valley = max(valley, min(drop, depth - (most - drop)))
                    drop = 0.0 if depth > most else max(drop, most - depth)
                    most, least = max(most, depth), min(least, depth) if t <= centre else least
                    if kind[cell] == _OBSTACLE and depth > 0:
                        out[OBSTACLE_BEYOND] = 1
            hits += contact < steps
            cell = nearest_cell(height, starts[2, 0] + (at + 2) * dx, starts[2, 1] + (at + 2) * dy)
            touches[f, 0], touches[f, 1] = float(cell[0]) if contact < steps else -1.0, cell[1]
            touches[f, 2], touches[f, 3] = along_x, along_y
            out[HIT] = contact < steps
            out[FREE_TRAVEL] = math.sqrt(at * CELL / TRAVEL_SCALE)
            out[THICKNESS] = (to_centre[f] - at * CELL) / TRAVEL_SCALE
            out[DEPTH_MOST], out[DEPTH_LEAST] = _scaled(most), _scaled(min(least, most))
            out[VALLEY] = math.sqrt(valley / 0.01)
            out[PAD_WIDTH], out[TIP_RISE], out[TIP_TURN] = finger[HALF_WIDTH] / 0.01, tip[at] / 0.01, finger[TURN]
            out[SPARE_TRAVEL] = min(max((finger[TRAVEL] - at * CELL) / 0.01, -1.0), 1.0)
            out[ALONG_X], out[ALONG_Y] = finger[DIRECTION_X], finger[DIRECTION_Y]
            out[SIDEWAYS] = (finger[PAD_Y] * finger[DIRECTION_X] - finger[PAD_X] * finger[DIRECTION_Y]) / 0.02
        allowed[i] = hits >= 2 and on_target and not on_obstacle
        if keep_all or allowed[i]:
            describe_touched(segments, touches, cells[i, 0], cells[i, 1], features[kept, :, SEGMENTS:])
            kept += 1
    return allowed, features[:kept]
