"""Letting a robot's few attempts speak for other grasps on the same objects.

A log holds only the policy's best grasps. If those fail on an object, the network could learn that just they do, and
offer the same grasp a little off centre. But what a camera cannot see, such as weight or friction, goes for all of it.
"""

from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.planning.actions import allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid
from grasping.models.model import Model
from grasping.replay.store import ReplayStore
from grasping.training.examples import Batch

_SWAPPED_SHARE = 0.5
_SIBLINGS, _TEMPERATURE = 12, 1.5
"""How many are drawn for each attempt, and how far from the best they stray, in logits."""
_MOST_ATTEMPTS = 1000
"""That are looked at. A longer log holds enough different grasps of its own."""


class Siblings:
    """An attempt's siblings are other grasps on its object that the `teacher` rates well."""

    def __init__(self, teacher: Model, replay: ReplayStore) -> None:
        self._teacher, self._replay = teacher, replay
        self._examples: dict[int, list[Any]] = {}

    def swapped_in(self, batch: Batch, rng: np.random.Generator) -> list[Any]:
        """The batch's examples, with a sibling in place of some of the real attempts."""
        examples = list(batch.examples)
        for place, number in enumerate(batch.ids.tolist()):
            if (siblings := self._of(number)) and rng.random() < _SWAPPED_SHARE:
                examples[place] = siblings[rng.integers(len(siblings))]
        return examples

    def _of(self, number: int) -> list[Any]:
        if number not in self._examples and len(self._examples) < _MOST_ATTEMPTS:
            attempt = self._replay.read([number]).get(number)
            self._examples[number] = self._draw(attempt, number) if attempt and attempt.source == "real" else []
        return self._examples.get(number, [])

    def _draw(self, attempt: Attempt, seed: int) -> list[Any]:
        seen = attempt.capture.project(attempt.approach)
        terrain, (position, _) = Terrain(seen), seen.from_world(attempt.position, attempt.yaw)
        parts, openings = terrain.segments.labels[0], [attempt.opening]
        own = parts == parts[seen.nearest_cells(position[:2])]
        actions = allowed_actions(terrain, openings, ActionGrid().yaws(openings), focus=own)
        if not len(actions):
            return []
        keys = self._teacher.score(actions) / _TEMPERATURE + np.random.default_rng(seed).gumbel(size=len(actions))
        return self._teacher.examples(terrain, [actions.placement(each) for each in np.argsort(-keys)[:_SIBLINGS]])
