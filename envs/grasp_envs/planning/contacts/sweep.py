"""Closing each finger over the map, and noting what it meets. The features go into the columns of `out`."""

import math
from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.opening import DIRECTION_X, DIRECTION_Y, HALF_WIDTH, PAD_X, PAD_Y, TRAVEL, TURN
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, Kind
from grasp_envs.planning.contacts import columns
from grasp_envs.planning.contacts.columns import DEPTH_SCALE, LANES, SETBACK_SCALE, TRAVEL_SCALE
from grasp_envs.planning.contacts.lanes import (
    LANE,
    MIDDLE,
    Lane,
    Paths,
    cell_at,
    is_under_pad,
    lay_lane,
    sweep_kernel,
    turned,
)
from grasp_envs.planning.contacts.touched import (
    NO_TOUCH,
    TOUCH_ALONG_X,
    TOUCH_ALONG_Y,
    TOUCH_COLUMN,
    TOUCH_COLUMNS,
    TOUCH_ROW,
    describe_touched,
)
from grasp_envs.planning.segments import Segments

_MIN_DEPTH = 0.001
"""A finger slides over anything lower [m]."""
_NEAR, _FAR = 2, 6
"""Steps past the contact, for `DEPTH_NEAR` and `DEPTH_FAR`."""
_SMALL_SCALE = 0.01
"""What counts as 1 for valleys and for the finger's own dimensions [m]."""
_MAX_SETBACK, _MAX_UNSEEN, _DEPTH_LIMITS = 2.0, 2.0, (-0.6, 2.5)
"""Scaled values are clipped to these."""
_TARGET, _OBSTACLE = int(Kind.TARGET), int(Kind.OBSTACLE)


class _Maps(NamedTuple):
    height: np.ndarray
    unseen: np.ndarray
    kind: np.ndarray


class _Pose(NamedTuple):
    """Of a grasp: its place on the map, its height [m], and its yaw."""

    column: float
    row: float
    z: float
    cos: float
    sin: float


class _Stop(NamedTuple):
    """Where one finger's closing ends, in steps along its lanes."""

    length: int
    """Of the lanes. This also stands for never."""
    contact: int
    centre: int
    """Level with the grasp point."""
    at: int
    """The contact, or else the centre."""
    z: float
    """Of the grasp point [m]."""
    tip: float
    """The fingertip's height above the grasp point, there [m]."""


@kernel(fastmath=True)
def sweep(
    maps: np.ndarray,
    segments: Segments,
    paths: Paths,
    cells: np.ndarray,
    zs: np.ndarray,
    yaws: np.ndarray,
    keep_all: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Which of N grasps are allowed, and the finger features of those, or of all."""
    scene, fingers = _Maps(maps[0], maps[1], maps[2]), len(paths.fingers)
    allowed = np.empty(len(zs), np.bool_)
    features = np.empty((len(zs), fingers, columns.FINGER_FEATURES), np.float32)
    lanes, touches = np.empty(LANES, LANE), np.empty((fingers, TOUCH_COLUMNS))  # Each grasp overwrites these.
    kept = 0
    for i in range(len(zs)):
        pose = _Pose(cells[i, 0], cells[i, 1], zs[i], math.cos(yaws[i]), math.sin(yaws[i]))
        allowed[i] = _close_hand(scene, paths, pose, keep_all, lanes, touches, features[kept])
        if keep_all or allowed[i]:
            describe_touched(segments, touches, pose.column, pose.row, features[kept])
            kept += 1
    return allowed, features[:kept]


@sweep_kernel
def _close_hand(
    scene: _Maps, paths: Paths, pose: _Pose, keep_all: bool, lanes: np.ndarray, touches: np.ndarray, out: np.ndarray
) -> bool:
    """Whether the grasp is allowed. Unless `keep_all`, this gives up as soon as it cannot be."""
    fingers = len(paths.fingers)
    hits, on_target, on_obstacle = 0, False, False
    for f in range(fingers):
        if not keep_all and (on_obstacle or hits + fingers - f < 2):
            return False
        hit, target, obstacle = _close_finger(scene, paths, f, pose, lanes, touches[f], out[f])
        hits, on_target, on_obstacle = hits + hit, on_target | target, on_obstacle | obstacle
    return hits >= 2 and on_target and not on_obstacle


@sweep_kernel
def _close_finger(
    scene: _Maps, paths: Paths, f: int, pose: _Pose, lanes: np.ndarray, touch: np.ndarray, out: np.ndarray
) -> tuple[bool, bool, bool]:
    """Whether the pad of finger `f` meets anything, a target, and an obstacle."""
    finger = paths.fingers[f]
    out.fill(0)
    for number in range(LANES):
        lay_lane(lanes[number], number, finger, pose.column, pose.row, pose.cos, pose.sin)
        lanes[number]["first"] = _first_meeting(scene, lanes[number], paths.steps[f], pose.z, paths.tips[f], out)
    stop = _find_stop(lanes, paths, f, pose.z)
    hit = stop.contact < stop.length

    on_target = on_obstacle = False
    for number in range(LANES):
        _describe_lane(scene, lanes[number], number, stop, out)
        if hit and is_under_pad(number) and lanes[number]["first"] == stop.contact:
            kind = _describe_contact(scene, lanes[number], stop, out)
            on_target, on_obstacle = on_target | (kind == _TARGET), on_obstacle | (kind == _OBSTACLE)
    _describe_profile(scene, lanes[MIDDLE], stop, out)
    _describe_finger(finger, paths.to_centre[f], stop, out)

    row, column = cell_at(scene.height, lanes[MIDDLE], stop.at + _NEAR)
    touch[TOUCH_ROW], touch[TOUCH_COLUMN] = float(row) if hit else NO_TOUCH, column
    touch[TOUCH_ALONG_X], touch[TOUCH_ALONG_Y] = turned(finger[DIRECTION_X], finger[DIRECTION_Y], pose.cos, pose.sin)
    return hit, on_target, on_obstacle


@sweep_kernel
def _first_meeting(scene: _Maps, lane: Lane, length: int, z: float, tips: np.ndarray, out: np.ndarray) -> int:
    """The first step at which the scene stands above the fingertip, or else `length`."""
    for t in range(length):
        cell = cell_at(scene.height, lane, t)
        if scene.height[cell] * HEIGHT_UNIT > z + tips[t] + _MIN_DEPTH:
            if scene.kind[cell] == _OBSTACLE:
                out[columns.OBSTACLE_BESIDE] = 1
            return t
    return length


@sweep_kernel
def _find_stop(lanes: np.ndarray, paths: Paths, f: int, z: float) -> _Stop:
    length = paths.steps[f]
    contact = min(lanes[MIDDLE - 1]["first"], lanes[MIDDLE]["first"], lanes[MIDDLE + 1]["first"])
    centre = min(int(max(paths.to_centre[f], 0.0) / CELL + 0.5), length)
    at = contact if contact < length else centre
    return _Stop(length=length, contact=contact, centre=centre, at=at, z=z, tip=paths.tips[f, at])


@sweep_kernel
def _describe_lane(scene: _Maps, lane: Lane, number: int, stop: _Stop, out: np.ndarray) -> None:
    first = lane["first"]
    setback = (first - stop.contact) * CELL / SETBACK_SCALE if first < stop.length else _MAX_SETBACK
    out[columns.SETBACK + number] = min(max(setback, -_MAX_SETBACK), _MAX_SETBACK)
    out[columns.DEPTH_NEAR + number] = _scaled(_depth(scene, lane, stop.at + _NEAR, stop))
    out[columns.DEPTH_FAR + number] = _scaled(_depth(scene, lane, stop.at + _FAR, stop))
    out[columns.DEPTH_CENTRE + number] = _scaled(_depth(scene, lane, stop.centre, stop))


@sweep_kernel
def _describe_contact(scene: _Maps, lane: Lane, stop: _Stop, out: np.ndarray) -> int:
    """For each lane on which the pad makes contact. Gives the `Kind` of what it touches."""
    out[columns.DEPTH_FIRST] = max(out[columns.DEPTH_FIRST], _scaled(_depth(scene, lane, stop.at, stop)))
    out[columns.DEPTH_SECOND] = max(out[columns.DEPTH_SECOND], _scaled(_depth(scene, lane, stop.at + 1, stop)))
    return scene.kind[cell_at(scene.kind, lane, stop.at)]


@sweep_kernel
def _describe_profile(scene: _Maps, lane: Lane, stop: _Stop, out: np.ndarray) -> None:
    """Down the whole middle lane: unseen space, and the rise and fall of the scene from where the lane meets it."""
    unseen, crosses_obstacle, most, least = np.float32(0), False, -1.0, 1.0
    fall, valley = 0.0, 0.0  # The greatest fall since the highest point, and the greatest that was climbed again.
    for t in range(stop.length):
        cell, depth = cell_at(scene.height, lane, t), _depth(scene, lane, t, stop)
        if scene.unseen[cell] > 0 and depth + scene.unseen[cell] * HEIGHT_UNIT > 0:
            unseen = np.float32(unseen + CELL / TRAVEL_SCALE)
        elif t >= lane["first"]:
            valley = max(valley, min(fall, depth - (most - fall)))
            fall = 0.0 if depth > most else max(fall, most - depth)
            most, least = max(most, depth), min(least, depth) if t <= stop.centre else least
            crosses_obstacle |= scene.kind[cell] == _OBSTACLE and depth > 0
    out[columns.UNSEEN], out[columns.OBSTACLE_BEYOND] = np.minimum(unseen, _MAX_UNSEEN), crosses_obstacle
    out[columns.DEPTH_MOST], out[columns.DEPTH_LEAST] = _scaled(most), _scaled(min(least, most))
    out[columns.VALLEY] = math.sqrt(valley / _SMALL_SCALE)


@sweep_kernel
def _describe_finger(finger: np.ndarray, to_centre: float, stop: _Stop, out: np.ndarray) -> None:
    travelled = stop.at * CELL
    out[columns.HIT] = stop.contact < stop.length
    out[columns.FREE_TRAVEL] = math.sqrt(travelled / TRAVEL_SCALE)
    out[columns.THICKNESS] = (to_centre - travelled) / TRAVEL_SCALE
    out[columns.SPARE_TRAVEL] = min(max((finger[TRAVEL] - travelled) / _SMALL_SCALE, -1.0), 1.0)
    out[columns.PAD_WIDTH] = finger[HALF_WIDTH] / _SMALL_SCALE
    out[columns.TIP_RISE], out[columns.TIP_TURN] = stop.tip / _SMALL_SCALE, finger[TURN]
    out[columns.ALONG_X], out[columns.ALONG_Y] = finger[DIRECTION_X], finger[DIRECTION_Y]
    out[columns.SIDEWAYS] = (finger[PAD_Y] * finger[DIRECTION_X] - finger[PAD_X] * finger[DIRECTION_Y]) / TRAVEL_SCALE


@sweep_kernel
def _depth(scene: _Maps, lane: Lane, t: int, stop: _Stop) -> float:
    """At step `t`, above where the fingertip stops [m]."""
    return scene.height[cell_at(scene.height, lane, t)] * HEIGHT_UNIT - stop.z - stop.tip


@sweep_kernel
def _scaled(depth: float) -> float:
    return min(max(depth / DEPTH_SCALE, _DEPTH_LIMITS[0]), _DEPTH_LIMITS[1])
