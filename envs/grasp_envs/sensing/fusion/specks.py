"""Telling sensor noise from small objects."""

import cv2
import numpy as np

from grasp_envs.sensing.observation import Kind

_LEAST_CELLS = 6


def find_specks(height: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """A mask over the cells."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats((kind == Kind.TARGET).view(np.uint8))
    return (parts > 0) & (stats[parts, cv2.CC_STAT_AREA] < _LEAST_CELLS)
