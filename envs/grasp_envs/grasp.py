"""A grasp, and the ways it can end."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Grasp:
    """A top-down grasp that an arm can run as it is. Metres and radians, in the world frame."""

    position: np.ndarray
    """The point between the fingertips, at their lowest point, while open."""
    yaw: float
    """About world z, in [-π, π). At 0 the first finger closes along world +x."""
    width: float
    """The gap between the pads before closing."""
    score: float
    """Probability of success."""
    gripper: str
    joints: dict[str, float]
    """Joint values for this opening."""
    joints_closed: dict[str, float]
    """Joint values to close towards."""
    T_world_base: np.ndarray
    """4 × 4 pose of the base link of the gripper's URDF."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain Python values, ready for JSON."""
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}


class Outcome(StrEnum):
    SUCCESS = "success"
    EMPTY = "empty"
    SLIPPED = "slipped"
    COLLISION = "collision"
    SEVERAL = "several objects"
    OBSTACLE = "obstacle"
    DECLINED = "declined"
    """The policy offered no grasp while targets remained."""
    FAILED = "failed"
    """A real or imported failure, whose reason was not recorded."""
