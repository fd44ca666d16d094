"""The openings and rotations to choose from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grasp_envs.errors import require
from grasp_envs.grippers.cups import is_round
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening


@dataclass(frozen=True)
class ActionGrid:
    num_rotations: int = 16
    num_open_scale: int = 5
    min_open_scale: float = 0.5
    max_open_scale: float = 1.0

    def __post_init__(self) -> None:
        require(1 <= self.num_rotations <= 72, f"--num_rotations must be 1 to 72, not {self.num_rotations}.")
        require(1 <= self.num_open_scale <= 16, f"--num_open_scale must be 1 to 16, not {self.num_open_scale}.")
        require(
            0 < self.min_open_scale <= self.max_open_scale <= 1,
            f"0 < --min_open_scale <= --max_open_scale <= 1 must hold, but they are {self.min_open_scale} and "
            f"{self.max_open_scale}.",
        )

    def overridden(self, given: Mapping[str, Any]) -> "ActionGrid":
        """The grid with these values. A bound on the opening that is not given gives way to the one that is."""
        low, high = given.get("min_open_scale"), given.get("max_open_scale")
        bounds: dict[str, Any] = {
            "min_open_scale": min(self.min_open_scale, high or 1.0),
            "max_open_scale": max(self.max_open_scale, low or 0.0),
        }
        return replace(self, **bounds | dict(given))

    @property
    def yaw_step(self) -> float:
        return 2 * math.pi / self.num_rotations

    def yaws(self, openings: Sequence[Opening]) -> np.ndarray:
        """The yaws to try. A symmetric gripper gets only half a turn, since the other half holds the same grasps."""
        if all(opening.derived(is_round) for opening in openings):
            return np.zeros(1)
        repeats = self.num_rotations % 2 == 0 and all(opening.is_symmetric for opening in openings)
        return np.arange(self.num_rotations // (2 if repeats else 1)) * self.yaw_step

    def openings(self, gripper: Gripper) -> list[Opening]:
        """The openings to try, narrowest first. The widest is always among them, and none is below `min_width`."""
        scales = np.linspace(self.max_open_scale, self.min_open_scale, self.num_open_scale)
        return [
            gripper.opening(width) for width in np.unique(np.maximum(scales * gripper.max_width, gripper.min_width))
        ]
