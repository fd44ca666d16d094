"""Where a camera gave no depth. Small holes are dropouts, but a wide one may be a clear, black or shiny thing."""

from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.sensing.images import Image

LID_HEIGHT = 0.03
"""A hole is taken to hide something as tall as what surrounds it, and at least this tall [m]."""
_SURROUNDINGS = 0.01
_BLIND_AREA = 8e-4
"""A hole that covers this much of the table is no mere dropout [m²]."""
_INVISIBLE_SHARE = 0.5
"""A masked thing is invisible if this share of it has no depth."""


class Holes(NamedTuple):
    """Masks over an image."""

    blind: np.ndarray
    """Nothing along these rays counts as seen."""
    invisible_targets: np.ndarray
    solid: np.ndarray
    """A mask says that something is there, so all along these rays is in the way."""


def find_holes(image: Image) -> Holes | None:
    masks = (image.view.target_mask, image.view.obstacle_mask)
    if image.large_holes is None:
        return None
    _, labels, stats, _ = cv2.connectedComponentsWithStats(image.large_holes.view(np.uint8))
    is_blind = stats[:, cv2.CC_STAT_AREA] * pixel_size(image) ** 2 > _BLIND_AREA
    is_blind[0] = False
    blind = is_blind[labels] if is_blind.any() else np.zeros(labels.shape, bool)
    targets, obstacles = (np.zeros_like(blind) if mask is None else _invisible(image, mask, blind) for mask in masks)
    return Holes(blind | targets | obstacles, targets, targets | obstacles)


def _invisible(image: Image, mask: np.ndarray, blind: np.ndarray) -> np.ndarray:
    missing = mask & (image.view.depth == 0)
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    shares = np.bincount(labels[missing], minlength=count) / np.maximum(np.bincount(labels[mask], minlength=count), 1)
    return missing & (blind | (shares > _INVISIBLE_SHARE)[labels])


def pixel_size(image: Image) -> float:
    """On the scene [m]."""
    return float(np.median(image.depth[::8, ::8])) / image.view.intrinsics[0, 0]


def covered_depth(image: Image, holes: Holes | None) -> np.ndarray:
    """The depth image with a lid over each large hole, and with solid rays ending at the camera."""
    if holes is None or image.large_holes is None:
        return image.depth
    depth = image.depth.copy()
    if image.large_holes.any():
        around = np.ones((2 * int(np.clip(_SURROUNDINGS / pixel_size(image), 1, 64)) + 1,) * 2, np.uint8)
        known_heights = np.where(image.view.depth > 0, image.coordinate(2), np.float32(0))
        lid = np.maximum(cv2.dilate(known_heights, around), LID_HEIGHT)[image.large_holes]
        depth[image.large_holes] = (lid - image.eye[2]) / np.minimum(image.along(2)[image.large_holes], -1e-3)
    depth[holes.solid] = 0
    return depth
