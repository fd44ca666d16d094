"""The files of a replay folder, which docs/formats.md lists.

`Folder` lists and adds the numbered shards, and the geometry of the grippers that they name. The functions after it
keep the index: a summary of the shards that saves time and holds the priorities, and that can always be rebuilt.
"""

import contextlib
import gzip
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grasp_envs.attempt import Attempt, content_hash
from grasp_envs.files import make_folder, sync_folder, write_atomically
from grasping.replay.shards import Shard, encode, shard_hash

INDEX = "index.npz"
# While one shard replaces several, this file holds its name and then theirs.
_REPLACING = "replacing.txt"
_SHARD_NAME = re.compile(r"shard-(\d{10})-([0-9a-f]{16})\.h5")  # The number gives the order, and the hash the content.
_MAX_GEOMETRY_MB = 50  # [MB] The most that a gripper's file may unzip to, so that a small file cannot fill the memory.

# The index has one byte of flags for each attempt.
SUCCESS = 0b001
LOST = 0b010  # The attempt's shard could not be read.
PUSH = 0b100
FOLD_SHIFT = 4  # [bits] The upper four bits hold the fold of the attempt's episode.
_FOLDS = 10  # One fold can be held out for validation, which is then a tenth of the episodes.


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._next_number: int | None = None

    def shards(self) -> list[Path]:
        """List the shards, oldest first. Files with other names are not ours, and are never touched."""
        names = os.listdir(self.path) if self.path.is_dir() else []
        replaced = self._replaced() if _REPLACING in names else []
        return [self.path / name for name in sorted(filter(_SHARD_NAME.fullmatch, names)) if name not in replaced]

    def geometry(self, digest: str) -> Path:
        """The file of the gripper geometry that has this hash."""
        return self.path / "grippers" / f"{digest}.json.gz"

    def geometry_fault(self, digest: str) -> str | None:
        """Say what is wrong with a gripper's file, or return None if it is whole."""
        path = self.geometry(digest)
        limit = _MAX_GEOMETRY_MB * 10**6
        with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as file:
            document = file.read(limit + 1)
            if len(document) > limit:
                return f"{path} unpacks to more than the limit of {_MAX_GEOMETRY_MB} MB"
            if content_hash(document) == digest:
                return None
        return f"{path} is missing or damaged"

    def write(self, attempts: Sequence[Attempt], replacing: Sequence[Path] = ()) -> Path:
        """Add a shard. However this is interrupted, readers see either it or the ones that it is `replacing`."""
        make_folder(self.path / "grippers")
        for digest, document in {attempt.geometry: attempt.document for attempt in attempts}.items():
            if document and not self.geometry(digest).exists():
                write_atomically(self.geometry(digest), gzip.compress(document, mtime=0))
        data = encode(attempts)
        path = self._new_name(content_hash(data))
        self._finish_replacing()
        if replacing:
            write_atomically(self.path / _REPLACING, "\n".join(each.name for each in (path, *replacing)).encode())
        write_atomically(path, data)
        self._finish_replacing()
        return path

    def adopt_shard(self, shard: Path) -> None:
        """Add another folder's shard as the newest one."""
        _link_or_copy(shard, self._new_name(shard_hash(shard)))

    def adopt_geometry(self, source: "Folder", digests: Iterable[str]) -> None:
        """Add those of another folder's gripper files that are missing here."""
        for digest in digests:
            if source.geometry(digest).exists() and not self.geometry(digest).exists():
                _link_or_copy(source.geometry(digest), self.geometry(digest))

    def _replaced(self) -> list[str]:
        """Name the shards that do not count because the one that replaces them exists."""
        try:
            names = list(filter(_SHARD_NAME.fullmatch, (self.path / _REPLACING).read_text(errors="replace").split()))
        except FileNotFoundError:
            return []
        return names[1:] if names and (self.path / names[0]).exists() else []

    def _finish_replacing(self) -> None:
        if replaced := self._replaced():
            for name in replaced:
                (self.path / name).unlink(missing_ok=True)
            sync_folder(self.path)
            (self.path / _REPLACING).unlink()

    def _new_name(self, digest: str) -> Path:
        if self._next_number is None:
            self._next_number = max((int(path.name.split("-")[1]) + 1 for path in self.shards()), default=0)
        name = f"shard-{self._next_number:010}-{digest}.h5"
        self._next_number += 1
        return self.path / name


def _link_or_copy(source: Path, target: Path) -> None:
    """Files here never change, so a hard link is as good as a copy. Deleting one leaves the other."""
    make_folder(target.parent)
    try:
        os.link(source, target)
    except OSError:  # A link cannot cross file systems, and some have no links at all.
        write_atomically(target, source.read_bytes())


# The index


@dataclass(frozen=True)
class Entry:
    """One shard's line in the index. The fields are stored in this order."""

    name: str
    size: int  # [bytes] If the file has another size, the entry is out of date.
    count: int  # How many attempts the shard holds.
    geometry: str  # The hashes of its grippers' files, joined by spaces.


class Summary(NamedTuple):
    """All that the index knows of one shard. The arrays have one value for each attempt."""

    entry: Entry
    flags: np.ndarray
    priorities: np.ndarray


def read_index(folder: Path) -> tuple[dict[str, Summary], int | None]:
    """Return each shard's summary by its name, and the buffer's capacity. A damaged index counts as empty."""
    index = read_arrays(folder / INDEX)
    try:
        header = json.loads(index["header"].tobytes())
        entries = [Entry(*values) for values in header["shards"]]
        ends = np.cumsum([entry.count for entry in entries], dtype=int)
        # A shard that could not be read gets another chance: the fault may have passed.
        flags = np.split(index["flags"] & ~np.uint8(LOST), ends)
        priorities = np.split(index["priorities"], ends)
        summaries = {entry.name: Summary(entry, flags[n], priorities[n]) for n, entry in enumerate(entries)}
        return summaries, header["capacity"]
    except (ValueError, KeyError, TypeError):
        return {}, None


def write_index(
    folder: Path, entries: Sequence[Entry], flags: np.ndarray, priorities: np.ndarray, capacity: int | None
) -> None:
    header = json.dumps({"capacity": capacity, "shards": [astuple(entry) for entry in entries]})
    write_arrays(folder / INDEX, header=np.frombuffer(header.encode(), np.uint8), flags=flags, priorities=priorities)


def summarize(path: Path, size: int) -> Summary:
    """Read the summary of a shard that the index lacks. Its priorities start at 1."""
    with contextlib.closing(Shard(path)) as shard:
        geometry = b" ".join(sorted(set(shard.grippers["geometry"]))).decode()
        flags = flags_of(shard.rows["success"], shard.rows["kind"] == b"push", shard.episodes)
    return Summary(Entry(path.name, size, len(flags), geometry), flags, np.ones(len(flags), np.float32))


def flags_of(successes: np.ndarray, pushes: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    folds = (episodes % _FOLDS).astype(np.uint8)
    return (successes.astype(np.uint8) * SUCCESS) | (pushes.astype(np.uint8) * PUSH) | (folds << FOLD_SHIFT)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read an .npz file that we can do without. The result is empty if it is missing or damaged in any way."""
    with contextlib.suppress(Exception):  # One flipped bit can make zipfile or numpy raise nearly anything.
        data = io.BytesIO(path.read_bytes())
        if zipfile.ZipFile(data).testzip() is None:
            data.seek(0)
            return dict(np.load(data))
    return {}


def write_arrays(path: Path, **arrays: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())
