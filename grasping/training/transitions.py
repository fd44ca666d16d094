"""From the attempts of an episode to what Q-learning takes: a choice, and the choices that came after it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.planning.clearance import Terrain
from grasping.models.values.choices import Choices
from grasping.models.values.features import clearing_features, digging_features, table
from grasping.models.values.learned import MOST_MOTIONS
from grasping.training.hindsight import Moment, relabel, targets_in

_MOST_TARGETS = 4
"""That one episode is relabelled for."""


class Transition(NamedTuple):
    taken: np.ndarray
    """The features of the choice."""
    following: np.ndarray | None
    """Those of all choices in the next scene, (K, columns). None if the episode ended."""
    ending: float = 0.0
    """What is left for later if it did."""


class Recorded:
    """The steps of an episode that follow each other, each with its `Choices`."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._attempts, self._terrains = attempts, [Terrain(each.capture.top) for each in attempts]
        self._choices = [choices for each in attempts if (choices := Choices.from_labels(each.labels))]
        self._clearing = [clearing_features(*each) for each in zip(self._terrains, self._choices, strict=True)]

    def for_clearing(self) -> Iterator[Transition]:
        """The last step counts only if the simulator says that nothing was left after it."""
        tables, last = [table(each) for each in self._clearing], self._attempts[-1]
        yield from (Transition(now[0], after) for now, after in pairwise(tables))
        if last.source == "simulation" and last.next_capture is None:
            yield Transition(tables[-1][0], None)

    def for_digging(self) -> Iterator[Transition]:
        """Steps that lift the target teach nothing here, since a grasp's score already says how likely that is."""
        moments = [moment for each in self._attempts if (moment := Moment.from_labels(each.labels))]
        for target in targets_in(moments)[:_MOST_TARGETS] if moments else ():
            tables = {
                step: table(
                    self._clearing[step], digging_features(terrain, self._choices[step], moment.owners == target)
                )
                for step, (terrain, moment) in enumerate(zip(self._terrains, moments, strict=True))
                if moment.visible(target)
            }
            for step, reward, is_last in relabel(moments, target, cost_of_losing=MOST_MOTIONS):
                if moments[step].lifted != target:
                    yield Transition(tables[step][0], None if is_last else tables[step + 1], ending=-reward - 1)
