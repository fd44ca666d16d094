"""Whole replay buffers as data sets: `describe`, `split` and `merge`. A source is only ever read.

A trainer may be writing to a source meanwhile, so a shard can vanish between being listed and being read.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt, content_hash
from grasp_envs.errors import require
from grasp_envs.files import make_folder, sync_folder
from grasping.replay import adagrasp
from grasping.replay.folder import INDEX, Folder, read_arrays, read_index, write_arrays
from grasping.replay.shards import FORMAT_VERSION, DamagedShard, Shard, shard_hash, warn_of_damage
from grasping.replay.store import SHARD_SIZE

# This file lists the shards and attempts that a folder has ever taken from others, so that none is taken twice, even
# after the folder's capacity has dropped it.
LEDGER = "loaded.npz"


def check_source(path: Path) -> None:
    """Refuse a buffer that cannot be loaded, before anything is written."""
    if adagrasp.is_adagrasp(path):
        adagrasp.read_scalars(path)
        return
    shards = Folder(path).shards()
    require(shards, f"{path} holds no replay shards, of ours or of AdaGrasp's.")
    for shard in shards:
        with contextlib.suppress(DamagedShard):  # Only an unknown format version is a reason to refuse.
            Shard(shard).close()


def describe(path: Path, verify: bool = False) -> dict[str, Any]:
    """Count a buffer's attempts. With `verify`, every byte is checked against its hash and every attempt is read."""
    outcomes, sources, grippers = Counter[str](), Counter[str](), Counter[str]()
    damaged: list[str] = []
    geometry_hashes: set[str] = set()
    versions = []  # One for each readable shard.
    scenes = size = 0
    for shard, rows in _live_rows(path, damaged):
        try:
            if verify:
                _verify(shard, rows)
            size += shard.path.stat().st_size
        except FileNotFoundError:
            continue
        except DamagedShard as error:
            damaged.append(str(error))
            continue
        attempts = shard.rows[rows]
        their_grippers = shard.grippers[attempts["gripper"]]
        outcomes.update(_texts(attempts["outcome"]))
        sources.update(_texts(attempts["source"]))
        grippers.update(_texts(their_grippers["name"]))
        geometry_hashes |= {digest.decode() for digest in their_grippers["geometry"] if digest}
        scenes += len(np.unique(attempts["scene"]))
        versions.append(shard.version)
    if verify:
        faults = [Folder(path).geometry_fault(digest) for digest in sorted(geometry_hashes)]
        damaged += [fault for fault in faults if fault]
    return {
        "attempts": outcomes.total(),
        "successes": outcomes["success"],
        "scenes": scenes,
        "shards": len(versions),
        "bytes": size,
        "format_version": max(versions, default=FORMAT_VERSION),
        "damaged": damaged,
        "outcomes": dict(outcomes.most_common()),
        "sources": dict(sources.most_common()),
        "grippers": dict(grippers.most_common()),
    }


def split(source: Path, train: Path, validation: Path, validation_share: float, fraction: float, seed: int) -> None:
    """Keep `fraction` of the episodes, and divide those. All views of one set of objects stay on one side."""
    damaged: list[str] = []
    shards = [(shard.path, rows, shard.episodes[rows]) for shard, rows in _live_rows(source, damaged)]
    shards.reverse()  # Oldest first.
    episodes = np.unique(np.concatenate([row_episodes for _, _, row_episodes in shards] or [[]]))
    shuffled = np.random.default_rng(seed).permutation(episodes)
    kept = shuffled[: max(round(fraction * len(episodes)), 1)]
    fewest_held = 1 if validation_share > 0 else 0
    require(len(kept) > fewest_held, f"{source} has too few scenes to split: {len(kept)} would be kept.")
    held = int(np.clip(round(validation_share * len(kept)), fewest_held, len(kept) - 1))
    for target, members in ((train, kept[held:]), (validation, kept[:held])):
        chosen = [(path, rows[np.isin(row_episodes, members)]) for path, rows, row_episodes in shards]
        _copy_rows(chosen, Folder(source), Folder(target), damaged)
    warn_of_damage(damaged)


def merge(sources: Sequence[Path], target: Path) -> int:
    """Add what is new in the sources, and return how many attempts `target` has ever taken from any."""
    merger = _Merger(Folder(target))
    for source in sources:
        if source.resolve() == target.resolve():
            continue
        if adagrasp.is_adagrasp(source):
            merger.add_adagrasp(source)
        else:
            while not merger.add_shards(Folder(source)):  # Try again if its writer replaced some shards meanwhile.
                pass
    if sources:
        merger.save_ledger()
    return len(merger.taken_ids)


def _live_rows(path: Path, damaged: list[str]) -> Iterator[tuple[Shard, np.ndarray]]:
    """Yield each readable shard, newest first, with those of its rows that the buffer's capacity has not dropped.

    For each shard that cannot be read, a message is appended to `damaged`.
    """
    require(not adagrasp.is_adagrasp(path), f"{path} is AdaGrasp's. Convert it first with `grasping replay merge`.")
    folder = Folder(path)
    require(folder.shards() or (path / INDEX).exists(), f"{path} holds no replay shards.")
    _, capacity = read_index(path)
    room = capacity or np.inf
    for file in reversed(folder.shards()):
        try:
            shard = Shard(file)
            _ = shard.scenes, shard.grippers  # Read both tables here, where damage to them is caught.
        except DamagedShard as error:
            if file.exists():  # Otherwise a running trainer has just dropped it.
                damaged.append(str(error))
            continue
        with contextlib.closing(shard):
            count = int(min(room, len(shard.rows)))
            room -= count
            yield shard, np.arange(len(shard.rows) - count, len(shard.rows))


def _verify(shard: Shard, rows: np.ndarray) -> None:
    if content_hash(shard.path.read_bytes()) != shard_hash(shard.path):
        raise DamagedShard(shard.path, "its content does not match the hash in its name")
    shard.attempts(rows)


def _texts(column: np.ndarray) -> list[str]:
    return [value.decode(errors="ignore") for value in column]


def _copy_rows(chosen: Sequence[tuple[Path, np.ndarray]], source: Folder, target: Folder, damaged: list[str]) -> None:
    """Copy some rows of each shard, gathering them into new shards that are at least half full."""
    waiting: list[Attempt] = []
    for number, (path, rows) in enumerate(chosen, 1):
        try:
            with contextlib.closing(Shard(path)) as shard:
                waiting += shard.attempts(rows)
        except DamagedShard as error:
            damaged.append(str(error))
        if waiting and (len(waiting) >= SHARD_SIZE // 2 or number == len(chosen)):
            target.adopt_geometry(source, {attempt.geometry for attempt in waiting})
            target.write(waiting)
            waiting = []


class _Merger:
    """Adds other buffers' attempts to a folder, each attempt once, and keeps the folder's ledger."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        ledger = read_arrays(folder.path / LEDGER)
        self._taken_hashes = set(ledger.get("hashes", np.zeros(0)).tolist())
        self.taken_ids = set(ledger.get("ids", np.zeros(0)).tolist())

    def add_adagrasp(self, source: Path) -> None:
        digest = adagrasp.state_hash(source)
        if digest in self._taken_hashes:
            return
        for batch in adagrasp.read_attempts(source):
            if new := [attempt for attempt in batch if attempt.id not in self._known_ids]:
                self._folder.write(new)
            self._mark_taken([attempt.id for attempt in batch])
        self._taken_hashes.add(digest)

    def add_shards(self, source: Folder) -> bool:
        """Add the source's shards, oldest first. Return False if one went away before it could be added."""
        listed = source.shards()
        if all(shard_hash(path) in self._taken_hashes for path in listed):
            return True
        damaged: list[str] = []
        for path, rows in reversed([(shard.path, rows) for shard, rows in _live_rows(source.path, damaged)]):
            try:
                if shard_hash(path) not in self._taken_hashes:
                    self._add_shard(source, path, rows)
            except (DamagedShard, FileNotFoundError) as error:
                if path.exists():
                    damaged.append(str(error))
        warn_of_damage(damaged)
        return all(path.exists() for path in listed)

    def save_ledger(self) -> None:
        make_folder(self._folder.path)
        sync_folder(self._folder.path)  # The links go first, so that the ledger never names what a power cut lost.
        hashes = np.array(sorted(self._taken_hashes), str)
        ids = np.array(sorted(self.taken_ids), np.uint64)
        write_arrays(self._folder.path / LEDGER, hashes=hashes, ids=ids)

    @cached_property
    def _known_ids(self) -> set[int]:
        """The ledger's ids and those in the folder itself, since a kill may have come before the ledger was saved."""
        known = set(self.taken_ids)
        for path in self._folder.shards():
            with contextlib.suppress(DamagedShard), contextlib.closing(Shard(path)) as shard:
                known.update(shard.rows["id"].tolist())
        return known

    def _add_shard(self, source: Folder, path: Path, rows: np.ndarray) -> None:
        """Link the shard if all of it is new, and otherwise copy its new rows."""
        with contextlib.closing(Shard(path)) as shard:
            ids = shard.rows["id"][rows].tolist()
            new_rows = rows[np.array([each not in self._known_ids for each in ids], bool)]
            if len(new_rows):
                self._folder.adopt_geometry(source, {digest.decode() for digest in shard.grippers["geometry"]})
            if len(new_rows) == len(shard.rows):
                self._folder.adopt_shard(path)
            elif len(new_rows):
                self._folder.write(shard.attempts(new_rows))
        self._mark_taken(ids)
        self._taken_hashes.add(shard_hash(path))

    def _mark_taken(self, ids: list[int]) -> None:
        self._known_ids.update(ids)
        self.taken_ids.update(ids)
