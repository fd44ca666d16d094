"""A replay folder: numbered shards, and the geometry of the grippers that they name."""

import contextlib
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from grasp_envs.attempt import Attempt, content_hash
from grasp_envs.files import make_folder, sync_folder, write_atomically
from grasping.replay.encoding import encode
from grasping.replay.shards import shard_hash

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
