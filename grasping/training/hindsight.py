"""Learning to dig from any episode: what it did uncover or lift counts as a target that it might have had."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

MIN_VISIBLE = 25  # [cells] Nobody would draw a mask of less than a square centimetre.
_UNCOVERED = 1.3  # An object has been uncovered once this many times as much of it is seen.
_NONE = -1  # It stands for no object in stored labels.


class TrueState(NamedTuple):
    """One step of an episode, as the simulator knows it. Objects go by their numbers."""

    owners: np.ndarray  # The object in each cell before the action, and a negative number where none is.
    lifted: int | None = None
    wanted: int | None = None  # What the episode was really digging for.

    def visible(self, number: int) -> int:
        cells = int(np.count_nonzero(self.owners == number))
        return cells if cells >= MIN_VISIBLE else 0

    def to_labels(self) -> dict[str, np.ndarray]:
        numbers = [_NONE if each is None else each for each in (self.lifted, self.wanted)]
        return {"owners": self.owners, "lifted_and_wanted": np.array(numbers, np.int8)}

    @staticmethod
    def from_labels(labels: Mapping[str, np.ndarray]) -> "TrueState | None":
        if "owners" not in labels:
            return None
        return TrueState(labels["owners"], *(None if n == _NONE else n for n in labels["lifted_and_wanted"].tolist()))


class Relabelled(NamedTuple):
    step: int
    reward: float
    is_last: bool  # Whether the target is out, or out of sight.


def targets_in(states: Sequence[TrueState]) -> list[int]:
    """The objects to relabel for: the wanted ones, the lifted ones from the last back, and the uncovered ones."""
    numbers = [each.wanted for each in states] + [each.lifted for each in reversed(states)]
    for number in np.unique(states[0].owners[states[0].owners >= 0]).tolist():
        areas = [each.visible(number) for each in states]
        if 0 < _UNCOVERED * areas[0] <= max(areas):
            numbers.append(number)
    return [number for number in dict.fromkeys(numbers) if number is not None]


def relabel(states: Sequence[TrueState], target: int, cost_of_losing: float) -> list[Relabelled]:
    """The steps in which the target is seen, and whose end is known. A motion costs 1, and losing sight more."""
    steps = []
    for step, state in enumerate(states):
        if not state.visible(target):
            continue
        if state.lifted == target:
            steps.append(Relabelled(step, -1.0, True))
        elif step + 1 < len(states):
            is_lost = not states[step + 1].visible(target)
            steps.append(Relabelled(step, -1.0 - cost_of_losing * is_lost, is_lost))
    return steps
