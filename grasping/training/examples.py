"""Stored attempts, prepared for a model and kept in a cache of bounded size."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.planning.actions import Placement
from grasp_envs.planning.clearance import Terrain
from grasp_envs.sensing.capture import Capture
from grasp_envs.sensing.observation import Observation
from grasping.models.model import Model
from grasping.replay.store import Store

_CACHE_BYTES = 400_000_000
_EXAMPLE_BYTES = 2500
"""About what an example holds of its own. Those of one scene also share about a byte for each of its cells."""


class Batch(NamedTuple):
    ids: np.ndarray
    examples: list[Any]
    successes: np.ndarray


class _Cached(NamedTuple):
    example: Any
    success: bool
    size: int


class Examples:
    def __init__(self, replay: Store, model: Model) -> None:
        self._replay, self._model = replay, model
        self._cache: OrderedDict[int, _Cached] = OrderedDict()
        self._bytes = 0

    def get(self, ids: np.ndarray) -> Batch:
        """Of these attempts, those that could be read."""
        missing = {each for each in ids.tolist() if each not in self._cache}
        if self._bytes < _CACHE_BYTES:  # While there is room, a scene is worth reading only once.
            missing = {mate for each in missing for mate in self._replay.scene_mates(each) if mate not in self._cache}
        views: dict[tuple[Capture, bytes], dict[int, Attempt]] = {}
        for each, attempt in self._replay.read(sorted(missing)).items():
            views.setdefault((attempt.capture, attempt.approach.tobytes()), {})[each] = attempt
        for (capture, approach), attempts in views.items():
            self._prepare(capture.project(np.frombuffer(approach)), attempts)
        readable = [each for each in ids.tolist() if each in self._cache]
        entries = [self._cache[each] for each in readable]
        while self._bytes > 1.02 * _CACHE_BYTES:
            self._bytes -= self._cache.popitem(last=False)[1].size
        successes = np.array([entry.success for entry in entries], bool)
        return Batch(np.array(readable, int), [entry.example for entry in entries], successes)

    def _prepare(self, seen: Observation, attempts: dict[int, Attempt]) -> None:
        placements = [Placement(a.opening, *seen.from_world(a.position, a.yaw)) for a in attempts.values()]
        size = _EXAMPLE_BYTES + seen.height.size // len(attempts)
        examples = self._model.examples(Terrain(seen), placements)
        for (each, attempt), example in zip(attempts.items(), examples, strict=True):
            self._cache[each] = _Cached(example, attempt.success, size)
            self._bytes += size
