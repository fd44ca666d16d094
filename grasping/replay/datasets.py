"""Replay buffers as data sets: describe, verify, merge and split. Sources are only ever read."""

import contextlib
import json
import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt, content_hash
from grasp_envs.errors import require
from grasp_envs.files import locked, make_folder, sync_folder, write_atomically
from grasping.replay import adagrasp
from grasping.replay.folder import INDEX, Folder, read_arrays, read_index, write_arrays
from grasping.replay.shards import FORMAT_VERSION, DamagedShard, Shard, shard_hash
from grasping.replay.store import SHARD_SIZE

# Building a new folder so that, if the command is killed, it can simply be given again.

_SCRATCH = ".unfinished-by-grasping"


@contextlib.contextmanager
def filling(out: Path, refusal: str) -> Iterator[Path]:
    """An empty folder whose content moves to `out` once it is complete. `refusal` is for an `out` that is in use."""
    scratch = out / _SCRATCH
    content, moving = scratch / "content", scratch / "moving.json"
    # What a killed command had begun to move is ours to remove. Anything else is the user's.
    ours = {_SCRATCH, *(json.loads(moving.read_text()) if moving.exists() else ())}
    present = list(out.iterdir()) if out.exists() else []
    require(all(path.name in ours for path in present), refusal)
    make_folder(scratch)
    with locked(scratch, f"another command is writing to {out}."):
        for path in (*(path for path in present if path != scratch), content, moving):
            _remove(path)
        content.mkdir()
        try:
            yield content
        except BaseException:
            _remove(scratch)
            raise
        finished = sorted(content.iterdir())
        write_atomically(moving, json.dumps([path.name for path in finished]).encode())
        for path in finished:
            path.rename(out / path.name)
        sync_folder(out)
    _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


# Replay buffers as data sets: describe, verify and split. Sources are only ever read.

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


# Adding other buffers' attempts to a folder, each attempt once. Sources are only ever read.

LEDGER = "loaded.npz"
"""The files and attempts that a folder has taken in, including those that its capacity has dropped since."""


def merge(sources: Sequence[Path], target: Path) -> int:
    """Add what is new in the sources, and return how many attempts `target` has ever taken from any."""
    intake = _Intake(Folder(target))
    for source in sources:
        if source.resolve() == target.resolve():
            continue
        if adagrasp.is_adagrasp(source):
            intake.add_adagrasp(source)
        else:
            while not intake.add_shards(Folder(source)):  # Its writer replaced some meanwhile.
                pass
    if sources:
        intake.save_ledger()
    return len(intake.ids)


class _Intake:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        ledger = read_arrays(folder.path / LEDGER)
        self._hashes = set(ledger.get("hashes", np.zeros(0)).tolist())
        self.ids = set(ledger.get("ids", np.zeros(0)).tolist())

    @cached_property
    def _known(self) -> set[int]:
        """With the folder's own attempts, since a kill may have come before the ledger was saved."""
        known = set(self.ids)
        for path in self._folder.shards():
            with contextlib.suppress(DamagedShard), contextlib.closing(Shard(path)) as shard:
                known.update(shard.rows["id"].tolist())
        return known

    def _are_new(self, ids: list[int]) -> np.ndarray:
        return np.array([each not in self._known for each in ids], bool)

    def _note(self, ids: list[int]) -> None:
        self._known.update(ids)
        self.ids.update(ids)

    def add_adagrasp(self, source: Path) -> None:
        if (digest := adagrasp.state_hash(source)) in self._hashes:
            return
        for batch in adagrasp.read_attempts(source):
            if new := [attempt for attempt in batch if attempt.id not in self._known]:
                self._folder.write(new)
            self._note([attempt.id for attempt in batch])
        self._hashes.add(digest)

    def add_shards(self, source: Folder) -> bool:
        """False if a shard went away before it could be added."""
        listed, damaged = source.shards(), list[str]()
        if all(shard_hash(path) in self._hashes for path in listed):
            return True
        for path, rows in reversed([(shard.path, rows) for shard, rows in live_rows(source.path, damaged)]):
            try:
                if shard_hash(path) not in self._hashes:
                    self._add_shard(source, path, rows)
            except (DamagedShard, FileNotFoundError) as error:
                damaged += [str(error)] * path.exists()
        warn_of(damaged)
        return all(path.exists() for path in listed)

    def _add_shard(self, source: Folder, path: Path, rows: np.ndarray) -> None:
        with contextlib.closing(Shard(path)) as shard:
            ids = shard.rows["id"][rows].tolist()
            new = rows[self._are_new(ids)]
            if len(new):
                self._folder.adopt_geometry(source, {digest.decode() for digest in shard.grippers["geometry"]})
            if len(new) == len(shard.rows):
                self._folder.adopt_shard(path)
            elif len(new):
                self._folder.write(shard.attempts(new))
        self._note(ids)
        self._hashes.add(shard_hash(path))

    def save_ledger(self) -> None:
        make_folder(self._folder.path)
        sync_folder(self._folder.path)  # The links first, so that the ledger never names what a power cut lost.
        hashes, ids = np.array(sorted(self._hashes), str), np.array(sorted(self.ids), np.uint64)
        write_arrays(self._folder.path / LEDGER, hashes=hashes, ids=ids)
