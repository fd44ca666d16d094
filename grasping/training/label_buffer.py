"""The newest dense labels, in memory. None go to disk: making new ones is as quick as reading old ones would be."""

from collections import deque

import numpy as np

from grasping.models.dense_labels import CropLabels, WindowLabels
from grasping.training.labelling import SceneLabels

_ROWS_TOGETHER = 2  # A batch takes so many grasps from each pass that it draws, which halves the time to gather it.


class LabelBuffer:
    def __init__(self, max_mb: int) -> None:
        self._max_bytes = max_mb * 10**6
        self._scenes: deque[tuple[SceneLabels, int]] = deque()  # Each with its size in bytes.
        self._windows: list[WindowLabels] = []
        self._crops: list[CropLabels] = []
        self._sizes = np.zeros(0, int)  # How many grasps each of the `_crops` holds.
        self._ends = np.zeros(0, int)  # How many there are up to and with each.
        self.nbytes = 0

    def __len__(self) -> int:
        """How many scenes it holds."""
        return len(self._scenes)

    def add(self, labels: SceneLabels) -> None:
        """The oldest scenes make room. The newest stays, however small the buffer."""
        if not labels.crops:
            return
        self._scenes.append(
            (labels, sum(each.nbytes for each in labels.windows) + sum(each.nbytes for each in labels.crops))
        )
        self.nbytes += self._scenes[-1][1]
        self._windows += labels.windows
        self._crops += labels.crops
        self._sizes = np.append(self._sizes, [each.size for each in labels.crops])
        while self.nbytes > self._max_bytes and len(self._scenes) > 1:
            oldest, size = self._scenes.popleft()
            self.nbytes -= size
            del self._windows[: len(oldest.windows)], self._crops[: len(oldest.crops)]
            self._sizes = self._sizes[len(oldest.crops) :]
        self._ends = np.cumsum(self._sizes)

    def sample(
        self, windows: int, grasps: int, rng: np.random.Generator
    ) -> tuple[list[WindowLabels], list[CropLabels]]:
        """So many of each, with every window as likely as any other, and every grasp."""
        rows = rng.integers(self._ends[-1], size=-(-grasps // _ROWS_TOGETHER))
        crops = []
        for row, number in zip(rows.tolist(), np.searchsorted(self._ends, rows, side="right").tolist(), strict=True):
            block = self._crops[number]
            last = max(row - self._ends[number] + block.size + 1, _ROWS_TOGETHER)
            crops.append(block.only(slice(last - _ROWS_TOGETHER, last)))
        return [self._windows[number] for number in rng.integers(len(self._windows), size=windows)], crops
