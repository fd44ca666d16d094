"""The actions that are weighed against each other in one scene."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from grasp_envs.planning.clearance import Terrain

CHOICES = "choices"


class Choices(NamedTuple):
    """The best grasp on each thing, and some pushes. All are in the frame of the view from straight above."""

    contact: np.ndarray
    """(K, 2): where each meets its thing."""
    shove: np.ndarray
    """(K, 2): how far a push takes that thing. 0 for a grasp."""
    depth: np.ndarray
    """How far a push reaches down its side."""
    score: np.ndarray
    """The probability that a grasp holds, less what the memory of failures takes off. 0 for a push."""

    @property
    def is_push(self) -> np.ndarray:
        return np.asarray(self.shove.any(axis=1))

    def to_labels(self, taken: int) -> dict[str, np.ndarray]:
        """For `Attempt.labels`, with the one that was taken first."""
        return {CHOICES: np.roll(np.column_stack(self), -taken, axis=0).astype(np.float32)}

    @staticmethod
    def from_labels(labels: Mapping[str, np.ndarray]) -> "Choices | None":
        rows = labels.get(CHOICES)
        return None if rows is None else Choices(rows[:, :2], rows[:, 2:4], rows[:, 4], rows[:, 5])


class Foresight(Protocol):
    def worth(self, terrain: Terrain, choices: Choices) -> np.ndarray:
        """(K,) for emptying the scene. The highest is taken."""

    def motions(self, terrain: Terrain, choices: Choices, wanted: np.ndarray) -> np.ndarray:
        """(K,) until the object in the `wanted` cells is out, this one included. The lowest is taken."""
