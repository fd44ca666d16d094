"""Learning to dig from any episode: what it did uncover or lift counts as a target that it might have had."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

LEAST_VISIBLE = 25
"""Cells. Of less than a square centimetre nobody would draw a mask."""
_UNCOVERED = 1.3
"""An object has been uncovered once this many times as much of it is seen."""
_NONE = -1


class Moment(NamedTuple):
    """One step of an episode, as the simulator knows it. Objects go by their numbers."""

    owners: np.ndarray
    """The object in each cell before the action, and a negative number where none is."""
    lifted: int | None = None
    wanted: int | None = None
    """What the episode was really digging for."""

    def visible(self, number: int) -> int:
        cells = int(np.count_nonzero(self.owners == number))
        return cells if cells >= LEAST_VISIBLE else 0

    def to_labels(self) -> dict[str, np.ndarray]:
        numbers = [_NONE if each is None else each for each in (self.lifted, self.wanted)]
        return {"owners": self.owners, "lifted_and_wanted": np.array(numbers, np.int8)}

    @staticmethod
    def from_labels(labels: Mapping[str, np.ndarray]) -> "Moment | None":
        if "owners" not in labels:
            return None
        return Moment(labels["owners"], *(None if n == _NONE else n for n in labels["lifted_and_wanted"].tolist()))


class Relabelled(NamedTuple):
    step: int
    reward: float
    is_last: bool
    """The target is out, or out of sight."""


def targets_in(moments: Sequence[Moment]) -> list[int]:
    """The real ones, then those that were lifted, the last first, and then those that were uncovered."""
    numbers = [each.wanted for each in moments] + [each.lifted for each in reversed(moments)]
    for number in np.unique(moments[0].owners[moments[0].owners >= 0]).tolist():
        areas = [each.visible(number) for each in moments]
        numbers += [number] * (0 < _UNCOVERED * areas[0] <= max(areas))
    return [number for number in dict.fromkeys(numbers) if number is not None]


def relabel(moments: Sequence[Moment], target: int, cost_of_losing: float) -> list[Relabelled]:
    """The steps in which it is seen, and whose end is known. Each motion costs 1, and losing sight of it more."""
    steps = []
    for step, moment in enumerate(moments):
        if not moment.visible(target):
            continue
        if moment.lifted == target:
            steps.append(Relabelled(step, -1.0, True))
        elif step + 1 < len(moments):
            is_lost = not moments[step + 1].visible(target)
            steps.append(Relabelled(step, -1.0 - cost_of_losing * is_lost, is_lost))
    return steps
