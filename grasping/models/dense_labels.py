"""The teacher's labels, each beside the network's input that it is for. Workers make them, without torch."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from grasping.models.inputs import HEIGHTS, Crops, Window
from grasping.models.scorer import ENDINGS

HEADS = 5  # The second stage answers so many times. Each head learns from its own draw of the scenes.
BOOTSTRAP_SHARE = 0.7  # That draw holds this share of them, so the heads disagree where labels were few.
# How many numbers the side tasks may ask about each part, and about the whole grasp.
PART_GUESSES = 40
LOAD_GUESSES = 36
SIDED_GUESSES = 5  # So many of a part's first numbers change their sign in a mirror.
LEVER_UNIT = 0.03  # [m] What counts as 1 in the guess at where an object's weight is.


class WindowLabels(NamedTuple):
    """For the first stage: N candidates of one yaw."""

    window: Window
    held: np.ndarray  # (N,) The chance that each holds.

    @property
    def nbytes(self) -> int:
        return _nbytes([*self.window, self.held])


class Targets(NamedTuple):
    """What the second stage should say of N grasps with F parts each. NaN stands for what is not known."""

    endings: np.ndarray  # (N, HEIGHTS, ENDINGS) Chances.
    misfit: np.ndarray  # (N, 2) In `MISFIT_UNITS`.
    parts: np.ndarray  # (N, F, PART_GUESSES) The teacher's own inputs about each part. The first few have a side.
    load: np.ndarray  # (N, LOAD_GUESSES) The lever's x, y and z in `LEVER_UNIT`s, and then the teacher's other inputs.
    heads: np.ndarray  # (N, HEADS) Whether each head learns from it.

    @staticmethod
    def unknown(crops: Crops, draw: int) -> "Targets":
        """Targets to fill in. `draw` holds 64 random bits that all labels of one scene share."""
        count, parts = crops.near.shape[:2]
        shapes = [(HEIGHTS, ENDINGS), (2,), (parts, PART_GUESSES), (LOAD_GUESSES,)]
        heads = np.array([draw], "<u8").view(np.uint8)[:HEADS] < 256 * BOOTSTRAP_SHARE
        endings, misfit, by_part, load = (np.full((count, *each), np.nan, np.float16) for each in shapes)
        return Targets(endings, misfit, by_part, load, np.tile(heads, (count, 1)))


class CropLabels(NamedTuple):
    """For the second stage: N grasps by one tool."""

    crops: Crops
    targets: Targets

    @property
    def nbytes(self) -> int:
        return _nbytes([*self.crops, *self.targets])

    @property
    def size(self) -> int:
        return len(self.crops.wide)

    def only(self, rows: slice) -> "CropLabels":
        return CropLabels(Crops(*(each[rows] for each in self.crops)), Targets(*(each[rows] for each in self.targets)))


def _nbytes(arrays: Iterable[np.ndarray]) -> int:
    return sum(each.nbytes for each in arrays)
