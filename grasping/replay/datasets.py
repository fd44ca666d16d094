"""Replay buffers as data sets: describe, verify and split. Sources are only ever read."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt, content_hash
from grasp_envs.errors import require
from grasping.replay import adagrasp
from grasping.replay.folder import Folder
from grasping.replay.index import INDEX, read_index
from grasping.replay.shards import DamagedShard, Shard, shard_hash
from grasping.replay.store import SHARD_SIZE
from grasping.replay.tables import FORMAT_VERSION

log = logging.getLogger("grasping")


def check_source(path: Path) -> None:
    """Refuse what cannot be loaded, before anything is written."""
    if adagrasp.is_adagrasp(path):
        adagrasp.read_scalars(path)
        return
    shards = Folder(path).shards()
    require(shards, f"{path} holds no replay shards, of ours or of AdaGrasp's.")
    for shard in shards:
        with contextlib.suppress(DamagedShard):
            Shard(shard).close()


def live_rows(path: Path, damaged: list[str]) -> Iterator[tuple[Shard, np.ndarray]]:
    """Each readable shard, newest first, with those of its rows that the buffer's capacity has not dropped."""
    require(not adagrasp.is_adagrasp(path), f"{path} is AdaGrasp's. Convert it first with `grasping replay merge`.")
    folder = Folder(path)
    require(folder.shards() or (path / INDEX).exists(), f"{path} holds no replay shards.")
    room = read_index(path)[1] or np.inf
    for file in reversed(folder.shards()):
        try:
            shard = Shard(file)
            _ = shard.scenes, shard.grippers
        except DamagedShard as error:
            if file.exists():  # Otherwise a running trainer has just dropped it.
                damaged.append(str(error))
            continue
        with contextlib.closing(shard):
            rows = np.arange(len(shard.rows))[::-1][: int(min(room, len(shard.rows)))][::-1]
            room -= len(rows)
            yield shard, rows


def describe(path: Path, verify: bool = False) -> dict[str, Any]:
    """With `verify`, every byte is checked against its hash and every attempt is read."""
    counts: dict[str, Counter[str]] = {"outcomes": Counter(), "sources": Counter(), "grippers": Counter()}
    damaged: list[str] = []
    geometry, versions, scenes, shards, size = set(), set(), 0, 0, 0
    for shard, rows in live_rows(path, damaged):
        try:
            if verify and content_hash(shard.path.read_bytes()) != shard_hash(shard.path):
                raise DamagedShard(shard.path, "its content does not match the hash in its name")
            if verify:
                shard.attempts(rows)
            size += shard.path.stat().st_size
        except FileNotFoundError:
            continue
        except DamagedShard as error:
            damaged.append(str(error))
            continue
        live = shard.rows[rows]
        versions.add(shard.version)
        columns = (live["outcome"], live["source"], shard.grippers["name"][live["gripper"]])
        for counter, column in zip(counts.values(), columns, strict=True):
            counter.update(value.decode(errors="ignore") for value in column)
        geometry |= {digest.decode() for digest in shard.grippers["geometry"][live["gripper"]] if digest}
        scenes, shards = scenes + len(set(live["scene"].tolist())), shards + 1
    if verify:
        damaged += filter(None, map(Folder(path).geometry_fault, sorted(geometry)))
    totals = {"attempts": counts["outcomes"].total(), "successes": counts["outcomes"]["success"], "scenes": scenes}
    files = {
        "shards": shards,
        "bytes": size,
        "format_version": max(versions, default=FORMAT_VERSION),
        "damaged": damaged,
    }
    return totals | files | {name: dict(counter.most_common()) for name, counter in counts.items()}


def split(source: Path, train: Path, validation: Path, validation_share: float, fraction: float, seed: int) -> None:
    """Keep `fraction` of the episodes, and divide those. All views of one set of objects stay on one side."""
    damaged: list[str] = []
    listed = [
        (shard.path, rows, shard.scenes["episode"][shard.rows["scene"][rows]])
        for shard, rows in live_rows(source, damaged)
    ]
    episodes = np.random.default_rng(seed).permutation(np.unique(np.concatenate([own for *_, own in listed] or [[]])))
    kept = episodes[: max(round(fraction * len(episodes)), 1)]
    require(len(kept) > (validation_share > 0), f"{source} has too few scenes to split: {len(kept)} would be kept.")
    held = int(np.clip(round(validation_share * len(kept)), validation_share > 0, len(kept) - 1))
    for target, members in ((train, kept[held:]), (validation, kept[:held])):
        folder, waiting = Folder(target), list[Attempt]()
        for number, (path, rows, own) in enumerate(reversed(listed), 1):
            try:
                with contextlib.closing(Shard(path)) as shard:
                    waiting += shard.attempts(rows[np.isin(own, members)])
            except DamagedShard as error:
                damaged.append(str(error))
            if waiting and (len(waiting) >= SHARD_SIZE // 2 or number == len(listed)):
                folder.adopt_geometry(Folder(source), {attempt.geometry for attempt in waiting})
                folder.write(waiting)
                waiting = []
    warn_of(damaged)


def warn_of(damaged: Sequence[str]) -> None:
    for message in dict.fromkeys(damaged):
        log.warning("%s. Going on without it; the file is left in place.", message)
