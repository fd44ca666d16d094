"""Finding things that hang in the air, joined to nothing below: the robot's own fingers, a cable, a shelf."""

import cv2
import numpy as np

from grasp_envs.perception.images import Image

_STANDING_HEIGHT = 0.05  # [m] A surface that reaches down to this height is taken to stand on the table.
_AIR_GAP = 0.03  # [m] The least air between a hanging thing and whatever is under or beside it.
_DEPTH_EDGE = 0.015  # [m] A step in depth of this much parts two things.
_SAMPLES = 15_000  # About this many pixels of an image are searched.
_MIN_SAMPLES = 6  # Fewer of them make neither a thing, nor something that it could rest on.
_FREE_SHARE = 0.9  # This share of a thing must be seen to have air beneath it.
_FREE_SHARE_AT_BORDER = 0.15  # This share will do for a thing that comes in from outside the view.
_HEIGHTS_TRIED = np.array([0.1, 0.35, 0.6])  # Air is looked for beneath a thing at these shares of its height.
_ARMS_LENGTH = 0.25  # [m] What comes into view this near to the camera is taken for the robot that carries it.


def find_hanging(image: Image, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Masks of the hanging things, and of those among them that are the robot's. Returns None if nothing hangs.

    The robot's own parts will have moved away when the hand comes. `heights` is each pixel's z.
    """
    step = image.stride(_SAMPLES)
    z, depth = heights[::step, ::step], np.ascontiguousarray(image.depth[::step, ::step])
    if z.max() < _STANDING_HEIGHT + _AIR_GAP / 2:
        return None
    is_behind_edge = depth - cv2.erode(depth, np.ones((3, 3), np.uint8)) > _DEPTH_EDGE
    is_high = (z > _STANDING_HEIGHT) & ~is_behind_edge
    count, labels, stats, _ = cv2.connectedComponentsWithStats(is_high.view(np.uint8))
    is_hanging, is_robot = np.zeros((2, count), bool)
    for label in range(1, count):
        left, top, width, height, area = stats[label]
        if area < _MIN_SAMPLES:
            continue
        thing = labels == label
        if z[thing].min() < _STANDING_HEIGHT + _AIR_GAP / 2:
            continue
        at_border = min(left, top) == 0 or left + width == z.shape[1] or top + height == z.shape[0]
        is_hanging[label] = _hangs(image, step, thing, _FREE_SHARE_AT_BORDER if at_border else _FREE_SHARE)
        is_robot[label] = is_hanging[label] and at_border and depth[thing].max() < _ARMS_LENGTH
    if not is_hanging.any():
        return None
    return _at_full_size(is_hanging[labels], depth, image, step), _at_full_size(is_robot[labels], depth, image, step)


def _hangs(image: Image, step: int, thing: np.ndarray, least_free_share: float) -> bool:
    """Whether the camera sees air beneath the samples of a thing, and nothing nearby that could carry it."""
    rows, columns = np.nonzero(thing)
    points = image.points_at(rows * step, columns * step)
    beneath = points[:, None] * np.column_stack([np.ones((len(_HEIGHTS_TRIED), 2)), _HEIGHTS_TRIED])
    distance, pixel = image.project(beneath)
    is_free = (pixel >= 0) & (distance < image.depth.flat[pixel] - _DEPTH_EDGE)
    if is_free.any(axis=1).mean() < least_free_share:
        return False
    lattice, known = image.lattice(_SAMPLES)
    others = lattice[known & (cv2.dilate(thing.view(np.uint8), np.ones((3, 3), np.uint8)) == 0)]
    low, high = points.min(axis=0), points.max(axis=0)
    could_carry_it = ((others > low - _AIR_GAP) & (others < (*high[:2] + _AIR_GAP, low[2] - _DEPTH_EDGE))).all(axis=1)
    return int(could_carry_it.sum()) < _MIN_SAMPLES


def _at_full_size(chosen: np.ndarray, depth: np.ndarray, image: Image, step: int) -> np.ndarray:
    """The pixels near the chosen samples that are about as close to the camera."""
    farthest = cv2.dilate(np.where(chosen, depth, np.float32(0)), np.ones((5, 5), np.uint8))
    rows, columns = image.depth.shape
    return image.depth < farthest.repeat(step, axis=0).repeat(step, axis=1)[:rows, :columns] + _AIR_GAP
