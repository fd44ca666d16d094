"""Stored attempts, prepared for a model and kept in a cache of bounded size."""

import contextlib
import copy
import multiprocessing
import pickle
import signal
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from grasp_envs.attempt import Attempt
from grasping.models.devices import CPU
from grasping.models.model import Labels, Model
from grasping.models.scorer import examples_of_attempts
from grasping.replay.shards import DamagedShard, Shard
from grasping.replay.store import ReplayStore

_EXAMPLE_BYTES = 13_000  # An example that does not tell its size counts as this large, which is about a stored model's.
_SLACK = 1.02  # A full cache is trimmed only to this much of its capacity, so that it still counts as full.
_SHARDS_AT_ONCE = 2  # How many a preloading process gets in one message.


class Sample(NamedTuple):
    """Attempts that were drawn from the buffer, ready for a gradient step."""

    ids: np.ndarray
    examples: list[Any]
    labels: list[Labels]

    @property
    def successes(self) -> np.ndarray:
        return np.array([each.held for each in self.labels], bool)


class _Cached(NamedTuple):
    example: Any
    labels: Labels


class ExampleCache:
    def __init__(self, replay: ReplayStore, model: Model, cache_mb: int = 400) -> None:
        self._replay, self._model, self._max_bytes = replay, model, cache_mb * 10**6
        self._cache: OrderedDict[int, _Cached] = OrderedDict()

    @property
    def _capacity(self) -> int:
        """How many examples fit. One that has `nbytes`, as an array does, tells its own size."""
        oldest = next(iter(self._cache.values()), None)
        return self._max_bytes // max(getattr(oldest and oldest.example, "nbytes", 0), _EXAMPLE_BYTES)

    def add(self, attempts: Sequence[Attempt], examples: Sequence[Any]) -> None:
        """Keep the examples that a worker made of these attempts, if any. Call it right after `replay.extend`."""
        newest_first = self._replay.ids[::-1]  # A small buffer may have dropped the oldest already.
        for each, attempt, example in zip(newest_first, attempts[::-1], examples[::-1], strict=False):
            self._cache[int(each)] = _Cached(example, Labels.of(attempt))

    def get(self, ids: np.ndarray) -> Sample:
        """The examples and labels of these attempts, but for any that could not be read."""
        missing = {each for each in ids.tolist() if each not in self._cache}
        if len(self._cache) < self._capacity:  # While there is room, a scene is worth reading only once.
            missing = {mate for each in missing for mate in self._replay.ids_in_scene(each) if mate not in self._cache}
        self._cache.update(_prepared(self._model, self._replay.read(sorted(missing))))
        readable = [each for each in ids.tolist() if each in self._cache]
        entries = [self._cache[each] for each in readable]
        while len(self._cache) > _SLACK * self._capacity:
            self._cache.popitem(last=False)
        return Sample(
            np.array(readable, int), [entry.example for entry in entries], [entry.labels for entry in entries]
        )

    def preload(self, processes: int, interrupted: Callable[[], object]) -> None:
        """Fill the cache shard by shard on several cores, which is much faster than as batches ask."""
        prepare = partial(_prepare_shard, pickle.dumps(copy.deepcopy(self._model).to(CPU)))
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start_helper) as helpers:
            shards = self._replay.shard_starts()
            for prepared in helpers.map(prepare, shards, shards.values(), chunksize=_SHARDS_AT_ONCE):
                self._cache.update(prepared)
                if len(self._cache) > self._capacity or interrupted():
                    helpers.shutdown(cancel_futures=True)
                    break


def _prepared(model: Model, attempts: dict[int, Attempt]) -> dict[int, _Cached]:
    examples = examples_of_attempts(model, list(attempts.values()))
    return {each: _Cached(example, Labels.of(attempts[each])) for each, example in zip(attempts, examples, strict=True)}


def _start_helper() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the learner's to handle.
    cv2.setNumThreads(1)


def _prepare_shard(model: bytes, path: Path, first_id: int) -> dict[int, _Cached]:
    with contextlib.suppress(DamagedShard), contextlib.closing(Shard(path)) as shard:  # The store will report that.
        return _prepared(pickle.loads(model), dict(enumerate(shard.attempts(range(len(shard.rows))), first_id)))
    return {}
