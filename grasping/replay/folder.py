"""A replay folder: numbered shards, their index, and the geometry of the grippers that they name."""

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

# A replay folder: numbered shards, and the geometry of the grippers that they name.

_SHARD_NAME = re.compile(r"shard-(\d{10})-([0-9a-f]{16})\.h5")
_REPLACING = "replacing.txt"
"""While one shard replaces several: its name, and then theirs."""
_MAX_GEOMETRY_MB = 50


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._next: int | None = None

    def shards(self) -> list[Path]:
        """Oldest first. Files with other names are not ours, and are never touched."""
        names = os.listdir(self.path) if self.path.is_dir() else []
        replaced = self._replaced() if _REPLACING in names else []
        return [self.path / name for name in sorted(filter(_SHARD_NAME.fullmatch, names)) if name not in replaced]

    def geometry(self, digest: str) -> Path:
        return self.path / "grippers" / f"{digest}.json.gz"

    def geometry_fault(self, digest: str) -> str | None:
        path, limit = self.geometry(digest), _MAX_GEOMETRY_MB * 10**6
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
        _link_or_copy(shard, self._new_name(shard_hash(shard)))

    def adopt_geometry(self, source: "Folder", digests: Iterable[str]) -> None:
        for digest in digests:
            if source.geometry(digest).exists() and not self.geometry(digest).exists():
                _link_or_copy(source.geometry(digest), self.geometry(digest))

    def _replaced(self) -> list[str]:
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
        if self._next is None:
            self._next = max((int(path.name.split("-")[1]) + 1 for path in self.shards()), default=0)
        self._next += 1
        return self.path / f"shard-{self._next - 1:010}-{digest}.h5"


def _link_or_copy(source: Path, target: Path) -> None:
    """Files here never change, so a hard link is as good as a copy. Deleting one leaves the other."""
    make_folder(target.parent)
    try:
        os.link(source, target)
    except OSError:
        write_atomically(target, source.read_bytes())


# `index.npz`: a summary of a folder's shards. It only saves time and keeps priorities, so it can always be rebuilt.

INDEX = "index.npz"
SUCCESS, LOST, PUSH, FOLD_SHIFT = 1, 2, 4, 4
"""An attempt's flags. The upper four bits hold its episode's fold, 0 to 9."""


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    """In bytes. If the file's differs, the index is out of date."""
    count: int
    geometry: str
    """The hashes that it names, joined by spaces."""


class Summary(NamedTuple):
    """Of one shard."""

    entry: Entry
    flags: np.ndarray
    priorities: np.ndarray


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Of an .npz file that we can do without: empty if it is missing or damaged in any way."""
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


def read_index(folder: Path) -> tuple[dict[str, Summary], int | None]:
    """Each shard's summary by its name, and the buffer's capacity."""
    index = read_arrays(folder / INDEX)
    try:
        header = json.loads(index["header"].tobytes())
        entries = [Entry(*values) for values in header["shards"]]
        ends = np.cumsum([entry.count for entry in entries], dtype=int)
        # A shard that could not be read gets another chance: the fault may have passed.
        flags, priorities = np.split(index["flags"] & ~np.uint8(LOST), ends), np.split(index["priorities"], ends)
        return {e.name: Summary(e, flags[n], priorities[n]) for n, e in enumerate(entries)}, header["capacity"]
    except (ValueError, KeyError, TypeError):
        return {}, None


def write_index(
    folder: Path, entries: Sequence[Entry], flags: np.ndarray, priorities: np.ndarray, capacity: int | None
) -> None:
    header = json.dumps({"capacity": capacity, "shards": [astuple(entry) for entry in entries]})
    write_arrays(folder / INDEX, header=np.frombuffer(header.encode(), np.uint8), flags=flags, priorities=priorities)


def flags_of(successes: np.ndarray, pushes: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    return (
        successes.astype(np.uint8) * SUCCESS
        | pushes.astype(np.uint8) * PUSH
        | (episodes % 10).astype(np.uint8) << FOLD_SHIFT
    )


def summarize(path: Path, size: int) -> Summary:
    with contextlib.closing(Shard(path)) as shard:
        geometry = b" ".join(sorted(set(shard.grippers["geometry"]))).decode()
        flags = flags_of(
            shard.rows["success"], shard.rows["kind"] == b"push", shard.scenes["episode"][shard.rows["scene"]]
        )
    return Summary(Entry(path.name, size, len(flags), geometry), flags, np.ones(len(flags), np.float32))
