"""The finger features: what each finger would sweep through as it closes, read off the height map.

`grasp_envs.planning.fingers` explains lanes, steps and the contact. *Depth* is the scene's height above the fingertip.
Where a finger meets nothing, its features are taken level with the grasp point. Lengths are divided by a scale, so that
all values are about ±1. `finger_features` is the way in.
"""

import math
from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.opening import DIRECTION_X, DIRECTION_Y, HALF_WIDTH, PAD_X, PAD_Y, TRAVEL, TURN, Opening
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.clearance import cautious_heights
from grasp_envs.planning.fingers import (
    LANE,
    LANES,
    MIDDLE,
    Lane,
    Paths,
    cell_at,
    first_meeting,
    is_under_pad,
    lay_lane,
    pad_contact,
    paths_of,
    sweep_kernel,
    turned,
)
from grasp_envs.planning.segments import CENTRE_COLUMN, CENTRE_ROW, LEVELS, RADIUS, SIZE, Segments, segments_of

# A finger's features. Each of the first four names starts a run of columns, one for each lane.
LANE_COLUMNS = 4 * LANES
(
    SETBACK,  # How much later than the pad this lane meets something.
    DEPTH_NEAR,  # The depth 4 mm past the contact.
    DEPTH_FAR,  # The depth 12 mm past it.
    DEPTH_CENTRE,  # The depth level with the grasp point.
) = range(0, LANE_COLUMNS, LANES)
(
    HIT,  # 1 if the pad meets anything.
    FREE_TRAVEL,  # The square root of the distance to the contact.
    THICKNESS,  # The distance from the contact to the grasp point.
    DEPTH_FIRST,  # The depth at the contact.
    DEPTH_SECOND,  # The depth one cell past it.
    DEPTH_MOST,  # The greatest depth on the middle lane.
    DEPTH_LEAST,  # The least, between that lane's contact and the grasp point.
    VALLEY,  # The square root of how far that lane falls and then rises again, as it does between two objects.
    UNSEEN,  # The length of that lane that runs through space which no camera saw.
    OBSTACLE_BESIDE,  # 1 if the first thing on any lane is an obstacle.
    OBSTACLE_BEYOND,  # 1 if the middle lane crosses an obstacle.
    PAD_WIDTH,
    TIP_RISE,  # How far the fingertip is above the grasp point at the contact.
    TIP_TURN,  # The angle that it turns through while closing [rad].
    SPARE_TRAVEL,  # How much further the finger could close.
    ALONG_X,  # The direction in which it closes, in the grasp frame.
    ALONG_Y,
    SIDEWAYS,  # By how much its middle lane misses the grasp point.
    SEGMENTS,  # The first of the columns below, which come once for the touched part and once for its heap.
) = range(LANE_COLUMNS, LANE_COLUMNS + 19)
PER_SEGMENT = 5
(
    CENTRE_AHEAD,  # From the grasp point to the segment's centre of volume, along the finger's way.
    CENTRE_ASIDE,  # The same across it, without a sign.
    SEGMENT_RADIUS,
    SEGMENT_SIZE,
    OTHER_SEGMENT,  # 1 if some other finger touches a different segment.
) = range(PER_SEGMENT)
FINGER_FEATURES = SEGMENTS + LEVELS * PER_SEGMENT

# The features of a grasp as a whole.
GRASP_FEATURES = 8
(
    GRASP_HEIGHT,  # Above the table.
    TIGHT,  # How much higher the gripper would stop if everything were 2 mm wider.
    CROWDED,  # The same for 6 mm.
    GRASP_DEPTH,  # The scene's height above the grasp point.
    PALM_ROOM,  # The room between the scene and the palm there.
    WIDTH,
    TWO_FINGERS,
    THREE_FINGERS,
) = range(GRASP_FEATURES)

# What counts as 1 in each feature [m]. These are its usual sizes.
DEPTH_SCALE = 0.025  # Depths.
SETBACK_SCALE = 0.008  # Setbacks.
TRAVEL_SCALE = 0.02  # Distances along a lane.
_SMALL_SCALE = 0.01  # Valleys, and the finger's own dimensions.
_AHEAD_SCALE = 0.03  # The way to a segment's centre, along the finger's path.
_ASIDE_SCALE = 0.05  # The same across that path.
_RADIUS_SCALE = 0.05  # A segment's radius of gyration.
_SIZE_SCALE = 0.1  # The cube root of its volume.
_HEIGHT_SCALE = 0.04  # The grasp's height above the table.
_RISE_SCALE = 0.012  # How much higher the gripper would stop if things were wider.
_PALM_SCALE = 0.03  # The room under the palm.
_WIDTH_SCALE = 0.08  # The opening.

# Scaled values are clipped, so that a rare large one cannot swamp the rest.
_MAX_SETBACK = 2.0
_MAX_UNSEEN = 2.0
_DEPTH_LIMITS = (-0.6, 2.5)

_NEAR = 2  # Steps past the contact, for `DEPTH_NEAR`.
_FAR = 6  # Steps past the contact, for `DEPTH_FAR`.
_HIGHEST_PALM = 0.15  # [m] It stands in where nothing of the gripper is over the grasp point.
_OBSTACLE = int(Kind.OBSTACLE)  # Compiled code needs plain integers.

# Columns of a touch: the cell that a finger presses on, and the direction on the map in which it does so.
_TOUCH_COLUMNS = 4
_TOUCH_ROW, _TOUCH_COLUMN, _TOUCH_ALONG_X, _TOUCH_ALONG_Y = range(_TOUCH_COLUMNS)
_NO_TOUCH = -1.0  # The row of a finger that meets nothing.


class _Maps(NamedTuple):
    height: np.ndarray
    unseen: np.ndarray
    kind: np.ndarray


class _Pose(NamedTuple):
    """A grasp's place on the map [cells], its height [m], and its yaw."""

    column: float
    row: float
    z: float
    cos: float
    sin: float


class _Stop(NamedTuple):
    """Where one finger's closing ends, in steps along its lanes."""

    length: int  # The lanes' length, which also stands for never.
    contact: int
    centre: int  # The step that is level with the grasp point.
    at: int  # The contact, or else the centre.
    z: float  # [m] The grasp point's height.
    tip: float  # [m] The fingertip's height above the grasp point, where it stops.


def finger_features(
    height_map: HeightMap, opening: Opening, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For N grasps: the features of each finger, (N, F, FINGER_FEATURES), and their summary, (N, GRASP_FEATURES)."""
    cells = height_map.cell(xy)
    fingers = _sweep(height_map.maps, segments_of(height_map), opening.derived(paths_of), cells, z, yaw)
    return fingers, _grasp_features(height_map, opening, xy, cells, z, yaw)


def mirror(fingers: np.ndarray, flip_x: np.ndarray, flip_y: np.ndarray) -> np.ndarray:
    """The features, (N, F, FINGER_FEATURES), that mirroring scene and gripper together would give."""
    mirrored, once = fingers.copy(), flip_x != flip_y
    lanes_reversed = np.arange(LANE_COLUMNS).reshape(-1, LANES)[:, ::-1].ravel()
    mirrored[once, :, :LANE_COLUMNS] = fingers[once][..., lanes_reversed]
    mirrored[once, :, SIDEWAYS] *= -1
    mirrored[flip_x, :, ALONG_X] *= -1
    mirrored[flip_y, :, ALONG_Y] *= -1
    return mirrored


def _grasp_features(
    height_map: HeightMap, opening: Opening, xy: np.ndarray, cells: np.ndarray, z: np.ndarray, yaw: np.ndarray
) -> np.ndarray:
    height = height_map.height
    column, row = np.clip(np.rint(cells).astype(int), 0, np.array(height.shape[::-1]) - 1).T
    depth = height[row, column] * HEIGHT_UNIT - z
    table = height_map.table_height[row, column] * HEIGHT_UNIT  # 0 from straight above.
    middle = len(opening.undersides[0]) // 2
    palm = min(opening.undersides[0, middle, middle] * HEIGHT_UNIT, _HIGHEST_PALM)
    rises = cautious_heights(height_map, opening, xy, yaw) - z

    grasp = np.empty((len(z), GRASP_FEATURES), np.float32)
    grasp[:, GRASP_HEIGHT] = np.minimum((z - table) / _HEIGHT_SCALE, 3)
    grasp[:, TIGHT], grasp[:, CROWDED] = np.tanh(rises / _RISE_SCALE)
    grasp[:, GRASP_DEPTH] = np.clip(depth / DEPTH_SCALE, -1, 3)
    grasp[:, PALM_ROOM] = np.clip((palm - depth) / _PALM_SCALE, 0, 2)
    grasp[:, WIDTH] = opening.width / _WIDTH_SCALE
    grasp[:, TWO_FINGERS] = len(opening.fingers) == 2
    grasp[:, THREE_FINGERS] = len(opening.fingers) == 3
    return grasp


@kernel(fastmath=True)
def _sweep(
    maps: np.ndarray, segments: Segments, paths: Paths, cells: np.ndarray, zs: np.ndarray, yaws: np.ndarray
) -> np.ndarray:
    scene, fingers = _Maps(maps[0], maps[1], maps[2]), len(paths.fingers)
    features = np.empty((len(zs), fingers, FINGER_FEATURES), np.float32)
    lanes, touches = np.empty(LANES, LANE), np.empty((fingers, _TOUCH_COLUMNS))  # Each grasp overwrites these.
    for i in range(len(zs)):
        pose = _Pose(cells[i, 0], cells[i, 1], zs[i], math.cos(yaws[i]), math.sin(yaws[i]))
        for f in range(fingers):
            _close_finger(scene, paths, f, pose, lanes, touches[f], features[i, f])
        _describe_touched(segments, touches, pose.column, pose.row, features[i])
    return features


@sweep_kernel
def _close_finger(
    scene: _Maps, paths: Paths, f: int, pose: _Pose, lanes: np.ndarray, touch: np.ndarray, out: np.ndarray
) -> None:
    """Fill in the features of finger `f`, and where it touches."""
    finger = paths.fingers[f]
    out.fill(0)
    for number in range(LANES):
        lane = lanes[number]
        lay_lane(lane, number, finger, pose.column, pose.row, pose.cos, pose.sin)
        lane["first"] = first_meeting(scene.height, lane, paths.steps[f], pose.z, paths.tips[f])
        if lane["first"] < paths.steps[f] and scene.kind[cell_at(scene.kind, lane, lane["first"])] == _OBSTACLE:
            out[OBSTACLE_BESIDE] = 1
    stop = _find_stop(lanes, paths, f, pose.z)
    hit = stop.contact < stop.length
    for number in range(LANES):
        _describe_lane(scene, lanes[number], number, stop, out)
        if hit and is_under_pad(number) and lanes[number]["first"] == stop.contact:
            _describe_contact(scene, lanes[number], stop, out)
    _describe_profile(scene, lanes[MIDDLE], stop, out)
    _describe_finger(finger, paths.to_centre[f], stop, out)
    row, column = cell_at(scene.height, lanes[MIDDLE], stop.at + _NEAR)
    touch[_TOUCH_ROW], touch[_TOUCH_COLUMN] = float(row) if hit else _NO_TOUCH, column
    touch[_TOUCH_ALONG_X], touch[_TOUCH_ALONG_Y] = turned(finger[DIRECTION_X], finger[DIRECTION_Y], pose.cos, pose.sin)


@sweep_kernel
def _find_stop(lanes: np.ndarray, paths: Paths, f: int, z: float) -> _Stop:
    length = paths.steps[f]
    contact = pad_contact(lanes)
    centre = min(int(max(paths.to_centre[f], 0.0) / CELL + 0.5), length)
    at = contact if contact < length else centre
    return _Stop(length=length, contact=contact, centre=centre, at=at, z=z, tip=paths.tips[f, at])


@sweep_kernel
def _describe_lane(scene: _Maps, lane: Lane, number: int, stop: _Stop, out: np.ndarray) -> None:
    first = lane["first"]
    setback = (first - stop.contact) * CELL / SETBACK_SCALE if first < stop.length else _MAX_SETBACK
    out[SETBACK + number] = min(max(setback, -_MAX_SETBACK), _MAX_SETBACK)
    out[DEPTH_NEAR + number] = _scaled(_depth(scene, lane, stop.at + _NEAR, stop))
    out[DEPTH_FAR + number] = _scaled(_depth(scene, lane, stop.at + _FAR, stop))
    out[DEPTH_CENTRE + number] = _scaled(_depth(scene, lane, stop.centre, stop))


@sweep_kernel
def _describe_contact(scene: _Maps, lane: Lane, stop: _Stop, out: np.ndarray) -> None:
    """This is called for each lane on which the pad makes contact."""
    out[DEPTH_FIRST] = max(out[DEPTH_FIRST], _scaled(_depth(scene, lane, stop.at, stop)))
    out[DEPTH_SECOND] = max(out[DEPTH_SECOND], _scaled(_depth(scene, lane, stop.at + 1, stop)))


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
    out[UNSEEN], out[OBSTACLE_BEYOND] = np.minimum(unseen, _MAX_UNSEEN), crosses_obstacle
    out[DEPTH_MOST], out[DEPTH_LEAST] = _scaled(most), _scaled(min(least, most))
    out[VALLEY] = math.sqrt(valley / _SMALL_SCALE)


@sweep_kernel
def _describe_finger(finger: np.ndarray, to_centre: float, stop: _Stop, out: np.ndarray) -> None:
    travelled = stop.at * CELL
    out[HIT] = stop.contact < stop.length
    out[FREE_TRAVEL] = math.sqrt(travelled / TRAVEL_SCALE)
    out[THICKNESS] = (to_centre - travelled) / TRAVEL_SCALE
    out[SPARE_TRAVEL] = min(max((finger[TRAVEL] - travelled) / _SMALL_SCALE, -1.0), 1.0)
    out[PAD_WIDTH] = finger[HALF_WIDTH] / _SMALL_SCALE
    out[TIP_RISE], out[TIP_TURN] = stop.tip / _SMALL_SCALE, finger[TURN]
    out[ALONG_X], out[ALONG_Y] = finger[DIRECTION_X], finger[DIRECTION_Y]
    out[SIDEWAYS] = (finger[PAD_Y] * finger[DIRECTION_X] - finger[PAD_X] * finger[DIRECTION_Y]) / TRAVEL_SCALE


@sweep_kernel
def _depth(scene: _Maps, lane: Lane, t: int, stop: _Stop) -> float:
    """The scene's height at step `t`, above where the fingertip stops [m]."""
    return scene.height[cell_at(scene.height, lane, t)] * HEIGHT_UNIT - stop.z - stop.tip


@sweep_kernel
def _scaled(depth: float) -> float:
    return min(max(depth / DEPTH_SCALE, _DEPTH_LIMITS[0]), _DEPTH_LIMITS[1])


@kernel(fastmath=True)
def _describe_touched(segments: Segments, touches: np.ndarray, column: float, row: float, out: np.ndarray) -> None:
    """Fill the segment columns of `out`, (F, FINGER_FEATURES), for a grasp at this column and row."""
    labels, moments = segments
    for f in range(len(touches)):
        if touches[f, _TOUCH_ROW] == _NO_TOUCH:
            continue
        along_x, along_y = touches[f, _TOUCH_ALONG_X], touches[f, _TOUCH_ALONG_Y]
        for level in range(LEVELS):
            segment, first = _segment(labels, level, touches, f), SEGMENTS + level * PER_SEGMENT
            x, y = (moments[segment, CENTRE_COLUMN] - column) * CELL, (moments[segment, CENTRE_ROW] - row) * CELL
            out[f, first + CENTRE_AHEAD] = math.tanh((x * along_x + y * along_y) / _AHEAD_SCALE)
            out[f, first + CENTRE_ASIDE] = 2 * math.tanh(abs(y * along_x - x * along_y) / _ASIDE_SCALE)
            out[f, first + SEGMENT_RADIUS] = 2 * math.tanh(moments[segment, RADIUS] / _RADIUS_SCALE)
            out[f, first + SEGMENT_SIZE] = 2 * math.tanh(moments[segment, SIZE] / _SIZE_SCALE)
            for other in range(len(touches)):
                if touches[other, _TOUCH_ROW] != _NO_TOUCH and _segment(labels, level, touches, other) != segment:
                    out[f, first + OTHER_SEGMENT] = 1


@kernel
def _segment(labels: np.ndarray, level: int, touches: np.ndarray, finger: int) -> int:
    return labels[level, int(touches[finger, _TOUCH_ROW]), int(touches[finger, _TOUCH_COLUMN])]
