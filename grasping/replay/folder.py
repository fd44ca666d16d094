"""A replay folder: numbered shards, and the geometry of the grippers that they name."""

import gzip
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from grasp_envs.files import write_atomically
from grasping.replay.records import Attempt, content_hash
from grasping.replay.shards import encode

_SHARD_NAME = re.compile(r"shard-(\d{10})-([0-9a-f]{16})\.h5")


def shard_hash(path: Path) -> str:
    return path.stem[-16:]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._next: int | None = None

    def shards(self) -> list[Path]:
        """Oldest first. Files with other names are not ours, and are never touched."""
        names = os.listdir(self.path) if self.path.is_dir() else []
        return [self.path / name for name in sorted(filter(_SHARD_NAME.fullmatch, names))]

    def geometry(self, digest: str) -> Path:
        return self.path / "grippers" / f"{digest}.json.gz"

    def has_geometry(self, digest: str) -> bool:
        try:
            return content_hash(gzip.decompress(self.geometry(digest).read_bytes())) == digest
        except (OSError, EOFError, zlib.error):
            return False

    def write(self, attempts: Sequence[Attempt], repeatable: bool = False) -> Path:
        """With `repeatable`, writing the same attempts again adds nothing."""
        (self.path / "grippers").mkdir(parents=True, exist_ok=True)
        for digest, document in {attempt.geometry: attempt.document for attempt in attempts}.items():
            if document and not self.geometry(digest).exists():
                write_atomically(self.geometry(digest), gzip.compress(document, mtime=0))
        data = encode(attempts, "none" if repeatable else uuid.uuid4().hex)
        digest = content_hash(data)
        if repeatable and (twins := [path for path in self.shards() if shard_hash(path) == digest]):
            return twins[0]
        path = self._new_name(digest)
        write_atomically(path, data)
        return path

    def adopt_shard(self, shard: Path) -> None:
        _link_or_copy(shard, self._new_name(shard_hash(shard)))

    def adopt_geometry(self, source: "Folder", digests: Iterable[str]) -> None:
        for digest in digests:
            if source.geometry(digest).exists() and not self.geometry(digest).exists():
                _link_or_copy(source.geometry(digest), self.geometry(digest))

    def _new_name(self, digest: str) -> Path:
        if self._next is None:
            self._next = max((int(path.name.split("-")[1]) + 1 for path in self.shards()), default=0)
        self._next += 1
        return self.path / f"shard-{self._next - 1:010}-{digest}.h5"


def _link_or_copy(source: Path, target: Path) -> None:
    """Files here never change, so a hard link is as good as a copy. Deleting one leaves the other."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        write_atomically(target, source.read_bytes())
