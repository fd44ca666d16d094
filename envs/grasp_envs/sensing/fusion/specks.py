"""Telling sensor noise from small objects."""

import cv2
import numpy as np

from grasp_envs.sensing.observation import CELL, Kind

_LEAST_CELLS = 6
_DOUBTFUL_VOLUME = 1.6e-6
"""Less than this may be noise [m³]. It is taken to be so while something this many times as large is in view:"""
_FAR_LARGER = 5
_CRISP_CELLS, _CRISP_HEIGHT, _CRISP_SHARE = 12, 0.008, 0.7
"""Unless it is this wide and tall [m], and this share of it is nearly as high as its top, which noise seldom is."""
_NEARLY = 0.8


def find_specks(height: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """A mask over the cells. `height` is in metres."""
    is_target = kind == Kind.TARGET
    count, labels = cv2.connectedComponents(is_target.view(np.uint8))
    members, heights = labels[is_target], height[is_target]
    cells, volumes = np.bincount(members, minlength=count), np.bincount(members, heights, count) * CELL**2
    is_speck = cells < _LEAST_CELLS
    for label in np.flatnonzero(~is_speck & (volumes < min(_DOUBTFUL_VOLUME, volumes.max() / _FAR_LARGER))):
        is_speck[label] = not _is_crisp(heights[members == label])
    return np.asarray(is_target & is_speck[labels])


def _is_crisp(heights: np.ndarray) -> bool:
    top = heights.max()
    return len(heights) >= _CRISP_CELLS and top >= _CRISP_HEIGHT and np.mean(heights > _NEARLY * top) >= _CRISP_SHARE
