"""An observation as a suction cup needs it: smooth heights, the distance to edges, and what lies on what."""

from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.segments import Segments

_BLUR = 1.0
"""Cells. It takes a depth camera's noise to about a third, and smears an edge over about 4 mm."""
_STEP = 0.007
"""A rise or a drop of this much between neighbouring cells is an edge [m]."""
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_BESIDE = np.ones((7, 7), np.uint8)
"""Reaches across the gap in the depths that lies along an edge."""


class Relief(NamedTuple):
    """All but the last are float32 maps."""

    height: np.ndarray
    """Smoothed [m]."""
    edge_distance: np.ndarray
    """To the nearest cell that is no target or lies at a step [m]."""
    target: np.ndarray
    unseen: np.ndarray
    """These two are 1 or 0."""
    buried: np.ndarray
    """(segments,): the share of a part's outline along which some other object is higher, and may lie on it."""

    @staticmethod
    def of(observation: HeightMap, segments: Segments) -> "Relief":
        height, kind = observation.height * np.float32(HEIGHT_UNIT), observation.kind
        is_target = kind == Kind.TARGET
        is_inside = is_target & (cv2.morphologyEx(height, cv2.MORPH_GRADIENT, _NEIGHBOURS) < 2 * _STEP)
        edge_distance = cv2.distanceTransform(is_inside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * CELL
        is_outline = is_inside & (edge_distance < 1.5 * CELL)
        is_below = cv2.dilate(height * is_target, _BESIDE) > height + 2 * _STEP
        parts, count = segments.labels[0][is_outline], len(segments.moments)
        return Relief(
            height=cv2.GaussianBlur(height, (0, 0), _BLUR),
            edge_distance=edge_distance,
            target=is_target.astype(np.float32),
            unseen=((kind == Kind.UNKNOWN) | (observation.ceiling > observation.height)).astype(np.float32),
            buried=np.bincount(parts, is_below[is_outline], count) / np.bincount(parts, minlength=count).clip(1),
        )
