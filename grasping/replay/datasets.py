"""Replay buffers as data sets: describe, verify, merge and split. Sources are only ever read."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.errors import require
from grasping.replay import adagrasp
from grasping.replay.folder import Folder, shard_hash
from grasping.replay.records import Attempt, content_hash
from grasping.replay.shards import FORMAT_VERSION, DamagedShard, Shard
from grasping.replay.store import SHARD_SIZE, saved_capacity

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


def _live_rows(path: Path, damaged: list[str]) -> Iterator[tuple[Shard, np.ndarray]]:
    """Each readable shard, newest first, with those of its rows that the buffer's capacity has not dropped."""
    require(not adagrasp.is_adagrasp(path), f"{path} is AdaGrasp's. Convert it first with `grasping replay merge`.")
    folder = Folder(path)
    require(folder.shards() or (path / "index.npz").exists(), f"{path} holds no replay shards.")
    room = saved_capacity(path) or np.inf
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
    geometry, scenes, shards, size = set(), 0, 0, 0
    for shard, rows in _live_rows(path, damaged):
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
        columns = (live["outcome"], live["source"], shard.grippers["name"][live["gripper"]])
        for counter, column in zip(counts.values(), columns, strict=True):
            counter.update(value.decode(errors="ignore") for value in column)
        geometry |= {digest.decode() for digest in shard.grippers["geometry"][live["gripper"]] if digest}
        scenes, shards = scenes + len(set(live["scene"].tolist())), shards + 1
    if verify:
        folder = Folder(path)
        damaged += [
            f"{folder.geometry(each)} is missing or damaged" for each in geometry if not folder.has_geometry(each)
        ]
    totals = {"attempts": counts["outcomes"].total(), "successes": counts["outcomes"]["success"], "scenes": scenes}
    files = {"shards": shards, "bytes": size, "format_version": FORMAT_VERSION, "damaged": damaged}
    return totals | files | {name: dict(counter.most_common()) for name, counter in counts.items()}


def merge(sources: Sequence[Path], target: Path) -> None:
    """Add the sources' attempts to `target`. A shard that is there already is not added again."""
    folder = Folder(target)
    have = {shard_hash(path) for path in folder.shards()}
    for source in sources:
        if source.resolve() == target.resolve():
            continue
        if adagrasp.is_adagrasp(source):
            for batch in adagrasp.read_attempts(source):
                folder.write(batch, repeatable=True)
            continue
        damaged: list[str] = []
        for path, rows, is_whole, geometry in reversed(
            [
                (shard.path, rows, len(rows) == len(shard.rows), {each.decode() for each in shard.grippers["geometry"]})
                for shard, rows in _live_rows(source, damaged)
                if len(rows) and shard_hash(shard.path) not in have
            ]
        ):
            have.add(shard_hash(path))
            folder.adopt_geometry(Folder(source), geometry)
            try:
                if is_whole:
                    folder.adopt_shard(path)
                else:
                    with contextlib.closing(Shard(path)) as shard:
                        folder.write(shard.attempts(rows), repeatable=True)
            except FileNotFoundError:  # A running trainer has just dropped it.
                continue
            except DamagedShard as error:
                damaged.append(str(error))
        _warn(damaged)


def split(source: Path, train: Path, validation: Path, validation_share: float, fraction: float, seed: int) -> None:
    """Keep `fraction` of the episodes, and divide those. All views of one set of objects stay on one side."""
    damaged: list[str] = []
    listed = [
        (shard.path, rows, shard.scenes["episode"][shard.rows["scene"][rows]])
        for shard, rows in _live_rows(source, damaged)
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
    _warn(damaged)


def _warn(damaged: Sequence[str]) -> None:
    for message in dict.fromkeys(damaged):
        log.warning("%s. Going on without it; the file is left in place.", message)
