"""Stored attempts, prepared for a model and kept in a cache of bounded size."""

import contextlib
import copy
import multiprocessing
import pickle
import signal
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.planning.actions import Placement
from grasp_envs.planning.clearance import Terrain
from grasp_envs.sensing.capture import Capture
from grasping.models.devices import CPU
from grasping.models.model import Model
from grasping.replay.shards import DamagedShard, Shard
from grasping.replay.store import Store

_SHARDS_AT_ONCE = 2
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
    def __init__(self, replay: Store, model: Model, cache_mb: int = 400) -> None:
        self._replay, self._model, self._most_bytes = replay, model, cache_mb * 10**6
        self._cache: OrderedDict[int, _Cached] = OrderedDict()
        self._bytes = 0

    def get(self, ids: np.ndarray) -> Batch:
        """Of these attempts, those that could be read."""
        missing = {each for each in ids.tolist() if each not in self._cache}
        if self._bytes < self._most_bytes:  # While there is room, a scene is worth reading only once.
            missing = {mate for each in missing for mate in self._replay.scene_mates(each) if mate not in self._cache}
        self._keep(_prepared(self._model, self._replay.read(sorted(missing))))
        readable = [each for each in ids.tolist() if each in self._cache]
        entries = [self._cache[each] for each in readable]
        while self._bytes > 1.02 * self._most_bytes:
            self._bytes -= self._cache.popitem(last=False)[1].size
        successes = np.array([entry.success for entry in entries], bool)
        return Batch(np.array(readable, int), [entry.example for entry in entries], successes)

    def preload(self, processes: int, interrupted: Callable[[], object]) -> None:
        """Fill the cache shard by shard on several cores, which is much faster than as batches ask."""
        prepare = partial(_prepare_shard, pickle.dumps(copy.deepcopy(self._model).to(CPU)))
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start_helper) as helpers:
            shards = self._replay.shard_starts()
            for prepared in helpers.map(prepare, shards, shards.values(), chunksize=_SHARDS_AT_ONCE):
                self._keep(prepared)
                if self._bytes > self._most_bytes or interrupted():
                    helpers.shutdown(cancel_futures=True)
                    break

    def _keep(self, prepared: dict[int, _Cached]) -> None:
        self._cache.update(prepared)
        self._bytes += sum(entry.size for entry in prepared.values())


def _prepared(model: Model, attempts: dict[int, Attempt]) -> dict[int, _Cached]:
    views: dict[tuple[Capture, bytes], dict[int, Attempt]] = {}
    for each, attempt in attempts.items():
        views.setdefault((attempt.capture, attempt.approach.tobytes()), {})[each] = attempt
    prepared = {}
    for (capture, approach), members in views.items():
        seen = capture.project(np.frombuffer(approach))
        placements = [Placement(a.opening, *seen.from_world(a.position, a.yaw)) for a in members.values()]
        size = _EXAMPLE_BYTES + seen.height.size // len(members)
        for (each, attempt), example in zip(members.items(), model.examples(Terrain(seen), placements), strict=True):
            prepared[each] = _Cached(example, attempt.success, size)
    return prepared


def _start_helper() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the learner's to handle.
    cv2.setNumThreads(1)


def _prepare_shard(model: bytes, path: Path, first_id: int) -> dict[int, _Cached]:
    with contextlib.suppress(DamagedShard), contextlib.closing(Shard(path)) as shard:  # The store will report that.
        return _prepared(pickle.loads(model), dict(enumerate(shard.attempts(range(len(shard.rows))), first_id)))
    return {}
