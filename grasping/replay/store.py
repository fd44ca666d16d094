"""The replay buffer that training samples from: a window on the newest attempts.

Only a byte of flags and a priority for each attempt stay in memory. Training calls `extend`, `sample`, `read` and
`set_priorities`, and `flush` to save.
"""

import bisect
import contextlib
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
from grasping.replay.shards import DamagedShard, Shard, warn_of_damage

SHARD_SIZE = 256  # The most attempts in one shard.
_SHARDS_PER_CAPACITY = 8  # Shards are dropped whole, so a small buffer gets small ones, to keep its disk use bounded.
_MOST_OPEN_SHARDS = 32  # Recently read shards stay open, but a process may have only so many open files.
# Priorities are weighed among this many even draws, so that the buffer's size costs no time.
_CANDIDATES_PER_SAMPLE = 4


class ReplayStore:
    """Attempts have ids that count up and stay valid while the store is open. Only `flush` changes the folder.

    These ids are places in the store, and not the `Attempt.id` that is saved with each.
    """

    def __init__(self, path: Path, capacity: int | None = None, hold_out: bool = False) -> None:
        """With `hold_out`, one of ten folds of episodes is listed by `held_out`, and never sampled."""
        self.folder = Folder(path)
        self.damaged: list[str] = []  # A message for each shard that could not be read.
        self.entries: list[Entry] = []  # One for each shard, oldest first.
        self._hold_out = hold_out
        self._starts = [0]  # The first id of each shard, and then that of the pending attempts.
        self._pending: list[Attempt] = []  # These wait for the next `flush`.
        self._open: OrderedDict[str, Shard] = OrderedDict()  # The one that was read last is at the end.
        indexed, saved_capacity = read_index(path)
        self.capacity = capacity or saved_capacity
        flags, priorities = [np.zeros(0, np.uint8)], [np.zeros(0, np.float32)]
        for shard in self.folder.shards():
            try:
                size = shard.stat().st_size
                summary = indexed.get(shard.name)
                if summary is None or summary.entry.size != size:
                    summary = summarize(shard, size)
            except FileNotFoundError:  # A running trainer has just dropped it.
                continue
            except DamagedShard as error:
                self._report(error)
                continue
            self._add_entry(summary.entry)
            flags.append(summary.flags)
            priorities.append(summary.priorities)
        # Both have one value for each attempt, in the order of the ids. `_places` indexes them.
        self._flags = np.concatenate(flags)
        self._priorities = np.concatenate(priorities)
        self._regroup()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def successes(self) -> int:
        return int(np.count_nonzero(self._flags[self._places(self.ids)] & SUCCESS))

    @property
    def failures(self) -> int:
        """How many grasps failed. A push is neither a success nor a failure."""
        return int(np.count_nonzero((self._flags[self._places(self.ids)] & (SUCCESS | PUSH)) == 0))

    @property
    def stored(self) -> int:
        """How many attempts the shards hold, those outside the window included."""
        return len(self._flags)

    def resize(self, capacity: int | None) -> None:
        self.capacity = capacity
        self._regroup()

    def extend(self, attempts: Sequence[Attempt]) -> None:
        """Add attempts. They can be sampled at once, and are on disk after the next `flush`."""
        self._pending += attempts
        flags = flags_of(
            successes=np.array([attempt.success for attempt in attempts]),
            pushes=np.array([attempt.is_push for attempt in attempts]),
            episodes=np.array([attempt.episode for attempt in attempts], np.uint64),
        )
        self._flags = np.concatenate([self._flags, flags])
        self._priorities = np.concatenate([self._priorities, np.ones(len(attempts), np.float32)])
        self._regroup()

    def flush(self) -> None:
        """Write what is pending, drop shards that have left the window, and save the priorities."""
        make_folder(self.folder.path)
        size = min(SHARD_SIZE, max(self.capacity // _SHARDS_PER_CAPACITY, 1)) if self.capacity else SHARD_SIZE
        while batch := self._pending[:size]:
            path = self.folder.write(batch)
            geometry = " ".join(sorted({attempt.geometry for attempt in batch}))
            self._add_entry(Entry(path.name, path.stat().st_size, len(batch), geometry))
            del self._pending[:size]
        self._evict()
        write_index(self.folder.path, self.entries, self._flags, self._priorities, self.capacity)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw ids of grasps, half of them successes and half failures, favouring high priorities."""
        groups = [group for group in self._groups if len(group)]
        if not groups:
            return np.zeros(0, np.int64)
        # The groups take turns from a random start, so that an odd count favours neither.
        turns = (np.arange(count) + rng.integers(2)) % len(groups)
        chosen = []
        for number, group in enumerate(groups):
            wanted = int(np.count_nonzero(turns == number))
            candidates = group[rng.integers(len(group), size=wanted * _CANDIDATES_PER_SAMPLE)]
            # The Gumbel-top-k trick: the largest keys are a draw without replacement, in proportion to priority.
            keys = np.log(self.priorities(candidates)) + rng.gumbel(size=len(candidates))
            chosen.append(candidates[np.argsort(-keys)[:wanted]])
        return np.concatenate(chosen)

    def priorities(self, ids: np.ndarray) -> np.ndarray:
        return self._priorities[self._places(ids)]

    def set_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        self._priorities[self._places(ids)] = priorities

    def held_out(self) -> np.ndarray:
        """The ids of the grasps that are kept for validation."""
        return self._held_out

    def read(self, ids: Sequence[int] | np.ndarray) -> dict[int, Attempt]:
        """Return the attempts by id. Those in a shard that proves damaged are left out, here and from `ids`."""
        by_shard: dict[int, list[int]] = {}
        for each in map(int, ids):
            by_shard.setdefault(self._shard_number(each), []).append(each)
        found: dict[int, Attempt] = {}
        for number, members in by_shard.items():
            rows = np.array(members) - self._starts[number]
            try:
                is_pending = number == len(self.entries)
                attempts = [self._pending[row] for row in rows] if is_pending else self._shard(number).attempts(rows)
            except DamagedShard as error:
                self._report(error)
                self._flags[self._places(np.arange(self._starts[number], self._starts[number + 1]))] |= LOST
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

    def ids_in_scene(self, attempt_id: int) -> list[int]:
        """The ids that are stored with the same scene as this one, itself included."""
        number = self._shard_number(attempt_id)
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

    def _add_entry(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._starts.append(self._starts[-1] + entry.count)

    def _places(self, ids: np.ndarray) -> np.ndarray:
        """Where these attempts are in `_flags` and `_priorities`, which lose their start when shards are dropped."""
        return ids - self._starts[0]

    def _shard_number(self, attempt_id: int) -> int:
        """Which of `entries` holds this attempt. For a pending one it is one beyond the last."""
        return bisect.bisect_right(self._starts, attempt_id) - 1

    def _shard(self, number: int) -> Shard:
        name = self.entries[number].name
        if name not in self._open:
            self._open[name] = Shard(self.folder.path / name)
            if len(self._open) > _MOST_OPEN_SHARDS:
                self._open.popitem(last=False)[1].close()
        self._open.move_to_end(name)
        return self._open[name]

    def _regroup(self) -> None:
        """List the ids inside the window, and sort its grasps into successes, failures and those held out."""
        # The window counts attempts, not shards, so what is sampled never depends on when flushes happened.
        self._window_start = max(self.stored - self.capacity, 0) if self.capacity else 0
        places = self._window_start + np.flatnonzero((self._flags[self._window_start :] & LOST) == 0)
        self.ids: np.ndarray = places + self._starts[0]

        grasp_places = places[(self._flags[places] & PUSH) == 0]
        grasp_ids = grasp_places + self._starts[0]
        flags = self._flags[grasp_places]
        succeeded = (flags & SUCCESS) > 0
        folds = flags >> FOLD_SHIFT
        held = np.zeros(len(flags), bool)
        if self._hold_out and len(flags) and np.ptp(folds):  # A lone fold is needed for training.
            held = folds == folds.min()
        self._held_out = grasp_ids[held]
        self._groups = (grasp_ids[succeeded & ~held], grasp_ids[~succeeded & ~held])

    def _evict(self) -> None:
        """Delete the shards that lie wholly before the window, and the gripper files that only they named."""
        count = self._shard_number(self._starts[0] + self._window_start)
        dropped = self.entries[:count]
        rows = self._starts[count] - self._starts[0]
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
        warn_of_damage([str(error)])
