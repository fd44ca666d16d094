"""Adding other buffers' attempts to a folder, each attempt once. Sources are only ever read."""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from grasp_envs.files import make_folder, sync_folder
from grasping.replay import adagrasp
from grasping.replay.datasets import live_rows, warn_of
from grasping.replay.folder import Folder
from grasping.replay.index import read_arrays, write_arrays
from grasping.replay.shards import DamagedShard, Shard, shard_hash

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
