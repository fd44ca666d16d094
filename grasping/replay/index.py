"""`index.npz`: a summary of a folder's shards. It only saves time and keeps priorities, so it can always be rebuilt."""

import contextlib
import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grasp_envs.files import write_atomically
from grasping.replay.shards import Shard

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
