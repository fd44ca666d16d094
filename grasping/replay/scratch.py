"""Building a new folder so that, if the command is killed, it can simply be given again."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from grasp_envs.errors import require
from grasp_envs.files import make_folder, sync_folder, write_atomically
from grasping.locks import locked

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
