"""Looking beyond the next grasp: the few choices that are weighed in a scene, and what ranks them."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from grasp_envs.perception.height_map import HeightMap

CHOICES = "choices"  # Their name among an attempt's labels.
MAX_MOTIONS = 10.0  # A wanted object that takes more motions, or never comes out, counts as taking this many.


class Choices(NamedTuple):
    """The best grasp on each object, and some pushes: K in all, in the frame of the view from straight above."""

    contact: np.ndarray  # (K, 2) Where each meets its object.
    shove: np.ndarray  # (K, 2) How far a push takes that object. It is 0 for a grasp.
    depth: np.ndarray  # (K,) How far a push reaches down the object's side.
    score: np.ndarray  # (K,) The probability that a grasp holds. It is 0 for a push.

    @property
    def is_push(self) -> np.ndarray:
        return np.asarray(self.shove.any(axis=1))

    def to_labels(self, taken: int) -> dict[str, np.ndarray]:
        """The choices as `Attempt.labels` holds them, with the one that was taken first."""
        return {CHOICES: np.roll(np.column_stack(self), -taken, axis=0).astype(np.float32)}

    @staticmethod
    def from_labels(labels: Mapping[str, np.ndarray]) -> "Choices":
        rows = labels[CHOICES]
        return Choices(rows[:, :2], rows[:, 2:4], rows[:, 4], rows[:, 5])


class ValueFunction(Protocol):
    @property
    def knows_pushes(self) -> bool:
        """Whether it can judge pushes as well as grasps."""

    def lifts(self, top: HeightMap, choices: Choices) -> np.ndarray:
        """(K,): the discounted number of objects that each choice leads to lifting. The highest is taken."""

    def motions(self, top: HeightMap, choices: Choices, wanted: np.ndarray) -> np.ndarray:
        """(K,): the motions until the object in the `wanted` cells is out, this one included. The lowest is taken."""
