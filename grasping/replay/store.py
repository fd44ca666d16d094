"""The replay buffer: a window on the newest attempts, with a small index in memory and the rest on disk."""

import bisect
import contextlib
import logging
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.files import make_folder
from grasping.replay.folder import (
    FOLD_SHIFT,
    LOST,
    PUSH,
    SUCCESS,
    Entry,
    Folder,
    flags_of,
    read_index,
    summarize,
    write_index,
)
from grasping.replay.shards import DamagedShard, Shard

SHARD_SIZE = 256
"""The most attempts in one shard."""
_OPEN_FILES = 32
_CANDIDATES = 4
log = logging.getLogger("grasping")


class ReplayStore:
    """Attempts have ids that count up and stay valid while the store is open. Only `flush` changes the folder."""

    def __init__(self, path: Path, capacity: int | None = None, hold_out: bool = False) -> None:
        """With `hold_out`, one of ten folds of episodes is listed by `held_out`, and never sampled."""
        self.folder, self.damaged = Folder(path), list[str]()
        self._hold_out = hold_out
        self.entries: list[Entry] = []
        self._starts = [0]  # The first id of each shard, and of the pending attempts.
        self._pending: list[Attempt] = []
        self._open: OrderedDict[str, Shard] = OrderedDict()
        known, self.capacity = read_index(path)
        self.capacity = capacity or self.capacity
        flags, priorities = [np.zeros(0, np.uint8)], [np.zeros(0, np.float32)]
        for shard in self.folder.shards():
            try:
                size = shard.stat().st_size
                is_known = shard.name in known and known[shard.name].entry.size == size
                entry, own_flags, own_priorities = known[shard.name] if is_known else summarize(shard, size)
            except FileNotFoundError:  # A running trainer has just dropped it.
                continue
            except DamagedShard as error:
                self._report(error)
                continue
            self.entries.append(entry)
            self._starts.append(self._starts[-1] + entry.count)
            flags.append(own_flags)
            priorities.append(own_priorities)
        self._flags, self._priorities = np.concatenate(flags), np.concatenate(priorities)
        self._regroup()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def successes(self) -> int:
        return int(np.count_nonzero(self._flags[self.ids - self._starts[0]] & SUCCESS))

    @property
    def failures(self) -> int:
        """Of the grasps. A push is neither."""
        return int(np.count_nonzero(self._flags[self.ids - self._starts[0]] & (SUCCESS | PUSH) == 0))

    @property
    def stored(self) -> int:
        """How many attempts the shards hold, those outside the window included."""
        return len(self._flags)

    def resize(self, capacity: int | None) -> None:
        self.capacity = capacity
        self._regroup()

    def extend(self, attempts: Sequence[Attempt]) -> None:
        """They can be sampled at once, and are on disk after the next `flush`."""
        self._pending += attempts
        successes, pushes = np.array([a.success for a in attempts]), np.array([a.is_push for a in attempts])
        flags = flags_of(successes, pushes, np.array([a.episode for a in attempts], np.uint64))
        self._flags = np.concatenate([self._flags, flags])
        self._priorities = np.concatenate([self._priorities, np.ones(len(attempts), np.float32)])
        self._regroup()

    def flush(self) -> None:
        """Write what is pending, drop shards that have left the window, and save the priorities."""
        make_folder(self.folder.path)
        size = min(SHARD_SIZE, max(self.capacity // 8, 1)) if self.capacity else SHARD_SIZE
        while batch := self._pending[:size]:
            path = self.folder.write(batch)
            geometry = " ".join(sorted({attempt.geometry for attempt in batch}))
            self.entries.append(Entry(path.name, path.stat().st_size, len(batch), geometry))
            self._starts.append(self._starts[-1] + len(batch))
            del self._pending[:size]
        self._evict()
        write_index(self.folder.path, self.entries, self._flags, self._priorities, self.capacity)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Ids of grasps, half of successes and half of failures, that favour high priorities, in constant time."""
        groups = [group for group in self._groups if len(group)]
        if not groups:
            return np.zeros(0, np.int64)
        turns = (np.arange(count) + rng.integers(2)) % len(groups)
        chosen = []
        for number, group in enumerate(groups):
            wanted = int(np.count_nonzero(turns == number))
            candidates = group[rng.integers(len(group), size=wanted * _CANDIDATES)]
            # The largest keys are a draw without replacement, in proportion to priority.
            keys = np.log(self.priorities(candidates)) + rng.gumbel(size=len(candidates))
            chosen.append(candidates[np.argsort(-keys)[:wanted]])
        return np.concatenate(chosen)

    def priorities(self, ids: np.ndarray) -> np.ndarray:
        return self._priorities[ids - self._starts[0]]

    def set_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        self._priorities[ids - self._starts[0]] = priorities

    def held_out(self) -> np.ndarray:
        return self._held_out

    def read(self, ids: Sequence[int] | np.ndarray) -> dict[int, Attempt]:
        """By id. Those in a shard that proves damaged are left out, now and from now on."""
        by_shard: dict[int, list[int]] = {}
        for each in map(int, ids):
            by_shard.setdefault(bisect.bisect_right(self._starts, each) - 1, []).append(each)
        found: dict[int, Attempt] = {}
        for number, members in by_shard.items():
            rows = np.array(members) - self._starts[number]
            try:
                is_pending = number == len(self.entries)
                attempts = [self._pending[row] for row in rows] if is_pending else self._shard(number).attempts(rows)
            except DamagedShard as error:
                self._report(error)
                self._flags[self._starts[number] - self._starts[0] :][: self.entries[number].count] |= LOST
                self._regroup()
                continue
            found.update(zip(members, attempts, strict=True))
        return found

    def labelled(self, name: str) -> np.ndarray:
        """The ids of the attempts on disk that carry this label."""
        found = [np.zeros(0, int)]
        for number in range(len(self.entries)):
            with contextlib.suppress(DamagedShard):  # Reading it will report that.
                found.append(self._starts[number] + self._shard(number).rows_labelled(name))
        return np.intersect1d(np.concatenate(found), self.ids)

    def shard_starts(self) -> dict[Path, int]:
        """The id of each shard's first attempt."""
        return {self.folder.path / entry.name: start for entry, start in zip(self.entries, self._starts, strict=False)}

    def scene_mates(self, attempt_id: int) -> list[int]:
        """The ids that are stored with the same scene as this one, itself included."""
        number = bisect.bisect_right(self._starts, attempt_id) - 1
        first = self._starts[number]
        if number == len(self.entries):
            own = self._pending[attempt_id - first].capture
            return [first + row for row, attempt in enumerate(self._pending) if attempt.capture is own]
        try:
            scenes = self._shard(number).rows["scene"]
        except DamagedShard:  # Reading it will report that.
            return [attempt_id]
        return (first + np.flatnonzero(scenes == scenes[attempt_id - first])).tolist()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _shard(self, number: int) -> Shard:
        name = self.entries[number].name
        if name not in self._open:
            self._open[name] = Shard(self.folder.path / name)
            if len(self._open) > _OPEN_FILES:
                self._open.popitem(last=False)[1].close()
        self._open.move_to_end(name)
        return self._open[name]

    def _regroup(self) -> None:
        # The window counts attempts, not shards, so what is sampled never depends on when flushes happened.
        self._window = max(len(self._flags) - (self.capacity or len(self._flags)), 0)
        places = self._window + np.flatnonzero(self._flags[self._window :] & LOST == 0)
        self.ids: np.ndarray = places + self._starts[0]
        places = places[self._flags[places] & PUSH == 0]
        grasps, flags = places + self._starts[0], self._flags[places]
        folds, succeeded = flags >> FOLD_SHIFT, flags & SUCCESS > 0
        held = np.zeros(len(flags), bool)
        if self._hold_out and len(flags) and np.ptp(folds):
            held = folds == folds.min()
        self._held_out, self._groups = grasps[held], (grasps[succeeded & ~held], grasps[~succeeded & ~held])

    def _evict(self) -> None:
        count = bisect.bisect_right(self._starts, self._starts[0] + self._window) - 1
        dropped, rows = self.entries[:count], self._starts[count] - self._starts[0]
        if not dropped:
            return
        for number, entry in enumerate(dropped):
            if entry.name in self._open:
                self._open.pop(entry.name).close()
            if not self._flags[self._starts[number] - self._starts[0]] & LOST:  # A damaged file stays for its owner.
                (self.folder.path / entry.name).unlink(missing_ok=True)
        del self.entries[:count], self._starts[:count]
        self._flags, self._priorities = self._flags[rows:], self._priorities[rows:]
        self._regroup()
        for digest in {digest for entry in dropped for digest in entry.geometry.split()}:
            if not any(digest in entry.geometry for entry in reversed(self.entries)):
                self.folder.geometry(digest).unlink(missing_ok=True)

    def _report(self, error: DamagedShard) -> None:
        self.damaged.append(str(error))
        log.warning("%s. Going on without it; the file is left in place.", error)
