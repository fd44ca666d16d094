"""The replay buffer at 100,000 and 1,000,000 attempts, filled with copies of real shards."""

import itertools
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.commands import train
from benchmarks.quality import Rows
from benchmarks.size import Size
from grasping.replay.folder import Folder
from grasping.replay.shards import Shard, shard_hash
from grasping.replay.store import ReplayStore
from grasping.training.learner import Learner
from grasping.training.settings import Settings

_ATTEMPTS = (100_000, 1_000_000)


def replay(folder: Path, size: Size) -> Rows:
    attempts = train(folder, "source", "--epoch", 3, "--num_vis", 0)["epochs"][-1]["attempts"]
    source = folder / "exp/source/replay_buffer"
    yield "bytes_per_attempt", sum(path.stat().st_size for path in source.rglob("*") if path.is_file()) / attempts

    with tempfile.TemporaryDirectory(dir=folder) as target:
        yield from _grow(source, Path(target), [size.of(each) for each in _ATTEMPTS])


def _grow(source: Path, target: Path, sizes: list[int]) -> Rows:
    shards = itertools.cycle((path, len(Shard(path).rows)) for path in Folder(source).shards())
    numbers, count = itertools.count(), 0
    for size in sizes:
        while count < size:
            path, rows = next(shards)
            shutil.copy(path, target / f"shard-{next(numbers):010}-{shard_hash(path)}.h5")
            count += rows
        (target / "index.npz").unlink(missing_ok=True)
        rebuild = seconds(lambda: ReplayStore(target).flush())
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            yield f"{size} attempts", fresh.submit(_measure, target).result() | {"index_rebuild_seconds": rebuild}


def _measure(path: Path) -> dict[str, float]:
    torch.set_num_threads(1)
    start, rng = time.perf_counter(), np.random.default_rng(0)
    store = ReplayStore(path)
    opening = time.perf_counter() - start
    batch = np.median([seconds(lambda: store.read(store.sample(64, rng))) for _ in range(15)])
    Learner(Settings(iter_per_epoch=5, gpu=-1), store, rng).fit()
    return {
        "open_seconds": opening,
        "batch_from_disk_seconds": batch,
        "learner_bytes": psutil.Process().memory_info().rss,
    }


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start
