"""Things that hang in the air, joined to nothing below: the robot's own fingers, a cable, a shelf."""

from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.images import Image

_LOWEST = 0.05
"""A surface that reaches down to this height is taken to stand on the table [m]."""
_GAP = 0.03
"""The least air between a hanging thing and whatever is under or beside it [m]."""
_EDGE = 0.015
"""A step in depth that parts two things [m]."""
_SAMPLES, _LEAST_SAMPLES = 15_000, 6
_FREE_SHARE, _FREE_SHARE_AT_BORDER = 0.9, 0.15
"""How much of a thing must be seen to have air beneath it. Less will do if it comes in from outside the view."""
_HEIGHTS_TRIED = np.array([0.1, 0.35, 0.6])
"""Beneath a thing, as shares of its own height."""
_ARMS_LENGTH = 0.25
"""What comes into view this near to the camera is taken to be part of the robot that carries it [m]."""


class Hanging(NamedTuple):
    """Masks over an image."""

    things: np.ndarray
    robot: np.ndarray
    """Those of them that will have moved away when the hand comes."""


def find_hanging(image: Image, heights: np.ndarray) -> Hanging | None:
    """`heights` is each pixel's z."""
    step = image.stride(_SAMPLES)
    z, depth = heights[::step, ::step], np.ascontiguousarray(image.depth[::step, ::step])
    if z.max() < _LOWEST + _GAP / 2:
        return None
    is_behind_edge = depth - cv2.erode(depth, np.ones((3, 3), np.uint8)) > _EDGE
    count, labels, stats, _ = cv2.connectedComponentsWithStats(((z > _LOWEST) & ~is_behind_edge).view(np.uint8))
    things, robot = np.zeros((2, count), bool)
    for label in range(1, count):
        left, top, width, height, area = stats[label]
        if area < _LEAST_SAMPLES or z[own := labels == label].min() < _LOWEST + _GAP / 2:
            continue
        at_border = min(left, top) == 0 or left + width == z.shape[1] or top + height == z.shape[0]
        things[label] = _hangs(image, step, own, _FREE_SHARE_AT_BORDER if at_border else _FREE_SHARE)
        robot[label] = things[label] and at_border and depth[own].max() < _ARMS_LENGTH
    if not things.any():
        return None
    return Hanging(*(_at_full_size(chosen[labels], depth, image, step) for chosen in (things, robot)))


def _hangs(image: Image, step: int, own: np.ndarray, least_free_share: float) -> bool:
    rows, columns = np.nonzero(own)
    points = image.points_at(rows * step, columns * step)
    beneath = points[:, None] * np.column_stack([np.ones((len(_HEIGHTS_TRIED), 2)), _HEIGHTS_TRIED])
    distance, pixel = image.project(beneath)
    is_free = (pixel >= 0) & (distance < image.depth.flat[pixel] - _EDGE)
    if is_free.any(axis=1).mean() < least_free_share:
        return False
    lattice, known = image.lattice(_SAMPLES)
    others = lattice[known & (cv2.dilate(own.view(np.uint8), np.ones((3, 3), np.uint8)) == 0)]
    low, high = points.min(axis=0), points.max(axis=0)
    could_carry_it = ((others > low - _GAP) & (others < (*high[:2] + _GAP, low[2] - _EDGE))).all(axis=1)
    return int(could_carry_it.sum()) < _LEAST_SAMPLES


def _at_full_size(chosen: np.ndarray, depth: np.ndarray, image: Image, step: int) -> np.ndarray:
    """The pixels near the chosen samples that are about as close to the camera."""
    farthest = cv2.dilate(np.where(chosen, depth, np.float32(0)), np.ones((5, 5), np.uint8))
    rows, columns = image.depth.shape
    return image.depth < farthest.repeat(step, axis=0).repeat(step, axis=1)[:rows, :columns] + _GAP
