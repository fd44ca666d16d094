"""The few lines that stand for a tool in pictures."""

import numpy as np

from grasp_envs.geometry.transforms import Z
from grasp_envs.grippers.opening import HALF_WIDTH, Opening

_FINGER_LENGTH, _STEM_LENGTH = 0.04, 0.03


def lip(opening: Opening) -> np.ndarray:
    """(N, 3): a closed line around a cup, in the grasp frame."""
    angles = np.linspace(0, 2 * np.pi, 33)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)]) * opening.width / 2


def fork_lines(opening: Opening) -> list[tuple[np.ndarray, int]]:
    """The pads, the fingers above them, and a stem along the approach; or a cup's lip and a stem.

    Each line has its points in the grasp frame, and a thickness.
    """
    hub = Z * _FINGER_LENGTH
    lines = [(lip(opening), 2), (np.array([0 * hub, hub + Z * _STEM_LENGTH]), 1)] if opening.is_cup else []
    for finger in opening.fingers:
        pad, across = np.append(finger[:2], 0), np.array([-finger[3], finger[2], 0]) * finger[HALF_WIDTH]
        lines += [
            (np.array([pad - across, pad + across]), 3),
            (np.array([pad, pad + hub, hub, hub + Z * _STEM_LENGTH]), 1),
        ]
    return lines
