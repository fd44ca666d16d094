"""What keeps a scene from being empty: the things that stand in it, and the floor that was not seen."""

from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import apply, heading
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box, is_within
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.perception.images import BLIND_AREA, wider_than

_SHADOW_CELLS = 5  # With the margin of the free space, a shadow of about 2 cm. A narrower one hides no thing.
_OWN_SHADOW = 3.0  # Unseen floor beside a thing is taken for its shadow, up to this many times its own area.
_HAND_REACH = 0.1  # [m] What stands this near to a target may be in the way of a hand.
_LEAST_HEIGHT = 0.002  # [m] A box has at least this height.
_USUAL_HEIGHT = 0.1  # [m] The box over unseen floor reaches up to this or to the rim, if a thing there could.
_MOST_NAMED = 3  # A message gives the places of this many things, and of this many patches.


class Remains(NamedTuple):
    """Boxes in the world frame, the largest first."""

    things: list[Box]
    unseen: list[Box]

    def __str__(self) -> str:
        parts = []
        if self.things:
            subject = "a thing remains" if len(self.things) == 1 else f"{len(self.things)} things remain"
            parts.append(f"{subject}: {_named(self.things, 3)}")
        if self.unseen:
            parts.append(f"floor was not seen, and something may lie there: {_named(self.unseen, 2)}")
        return "; ".join(parts)


def remains_of(capture: Capture) -> Remains:
    """When digging, only what is wanted remains."""
    seen = capture.seen
    if capture.wanted is not None:
        return Remains(boxes_around(capture.wanted, seen, seen.height), [])
    things = seen.kind == Kind.TARGET
    if capture.other_things is not None:
        things |= capture.other_things
    unseen = _without_shadows(_unseen_floor(capture) & ~things, things)
    room = seen.ceiling.clip(0, round(max(capture.rim, _USUAL_HEIGHT) / HEIGHT_UNIT))
    beyond = [_in_world(box.center, box.size, box.yaw, seen) for box in capture.open_sides]
    return Remains(boxes_around(things, seen, seen.height), [*boxes_around(unseen, seen, room), *beyond])


def unseen_beside_targets(capture: Capture) -> str:
    """A clause that says where unseen space towers beside a target and keeps the hand away, or else no text."""
    top = capture.top
    is_near = cv2.distanceTransform((top.kind != Kind.TARGET).view(np.uint8), cv2.DIST_L2, 3) * CELL < _HAND_REACH
    towers = is_near & (top.ceiling > top.height[top.kind == Kind.TARGET].max(initial=0)) & (top.kind == Kind.UNKNOWN)
    towers &= top.ceiling * HEIGHT_UNIT > capture.rim
    if not (boxes := boxes_around(wider_than(towers, _SHADOW_CELLS), top, top.height)):
        return ""
    return f". The hand is kept out of unseen space at {place_of(boxes[0].center)}, so let a camera see there"


def boxes_around(mask: np.ndarray, grid: HeightMap, heights: np.ndarray) -> list[Box]:
    """For each patch of the mask, the smallest upright box from the floor to its highest cell, the largest first."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    rows, columns = np.nonzero(mask)
    members, boxes = labels[rows, columns], []
    for label in range(1, count):
        own = rows[members == label], columns[members == label]
        (x, y), (length, width), degrees = cv2.minAreaRect(grid.position(*own).astype(np.float32))
        top = max(float(heights[own].max()) * HEIGHT_UNIT, _LEAST_HEIGHT)
        boxes.append(_in_world((x, y, top / 2), (length + CELL, width + CELL, top), np.radians(degrees), grid))
    return sorted(boxes, key=lambda box: -box.size[0] * box.size[1])


def place_of(point: np.ndarray | tuple[float, ...]) -> str:
    """A position as a message gives it."""
    return "({:.3f}, {:.3f}, {:.3f})".format(*np.round(point, 3) + 0.0)  # Adding 0 turns -0.0 into 0.0.


def _in_world(center: tuple[float, ...], size: tuple[float, float, float], yaw: float, grid: HeightMap) -> Box:
    return Box(tuple(apply(grid.T_world_grid, np.array(center))), size, heading(grid.rotation) + yaw)


def _unseen_floor(capture: Capture) -> np.ndarray:
    is_hidden, is_in_hole = np.zeros((2, *capture.seen.height.shape), bool)
    if capture.floor is None or capture.surroundings is None:
        return is_hidden
    rows, columns = np.nonzero(capture.floor)
    is_bare = capture.seen.kind[rows, columns] == Kind.FREE
    rows, columns = rows[~is_bare], columns[~is_bare]
    is_unknown = capture.seen.kind[rows, columns] == Kind.UNKNOWN  # Its height is the floor's own, which may be uneven.
    heights = is_unknown * capture.seen.height[rows, columns] * HEIGHT_UNIT
    points = np.column_stack([capture.seen.position(rows, columns), heights])
    seen = capture.surroundings.look_at(points)
    is_open = ~np.any([np.zeros(len(rows), bool), *(is_within(box, points, CELL) for box in capture.fixtures)], axis=0)
    is_hidden[rows, columns] = is_open & ~seen.free & ~seen.in_hole
    is_in_hole[rows, columns] = is_open & ~seen.free & seen.in_hole
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_in_hole.view(np.uint8))
    is_in_hole &= (stats[:, cv2.CC_STAT_AREA] * CELL**2 > BLIND_AREA)[labels]  # Else it is the fringe of one in a wall.
    return np.asarray(wider_than(is_hidden, _SHADOW_CELLS) | is_in_hole)


def _without_shadows(unseen: np.ndarray, things: np.ndarray) -> np.ndarray:
    """Leave out the patches that a thing beside them explains. They come into view once it is gone."""
    count, labels = cv2.connectedComponents(unseen.view(np.uint8))
    _, thing_labels, stats, _ = cv2.connectedComponentsWithStats(things.view(np.uint8))
    areas = np.where(things, stats[thing_labels, cv2.CC_STAT_AREA], 0).astype(np.float32)
    beside = np.zeros(count, np.float32)
    np.maximum.at(beside, labels[unseen], cv2.dilate(areas, np.ones((2 * _SHADOW_CELLS + 1,) * 2, np.uint8))[unseen])
    return np.asarray(unseen & (np.bincount(labels.ravel()) > _OWN_SHADOW * beside)[labels])


def _named(boxes: list[Box], sides: int) -> str:
    names = []
    for box in boxes[:_MOST_NAMED]:
        size = " × ".join(f"{side * 1000:.0f}" for side in box.size[:sides])
        names.append(f"{size} mm at {place_of(box.center)}")
    return ", ".join(names) + (f", and {len(boxes) - _MOST_NAMED} more" if len(boxes) > _MOST_NAMED else "")
