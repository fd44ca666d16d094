"""The run folder: its lock, settings and checkpoints."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from grasp_envs.files import locked, make_folder, remove_partial_files, write_atomically
from grasping.training.saved import Saved

KEPT_SNAPSHOTS = 5
_OURS = ("args.txt", "metrics.jsonl", "models", "replay_buffer", "visualization")
log = logging.getLogger("grasping")


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.models, self.replay, self.pages = folder / "models", folder / "replay_buffer", folder / "visualization"
        self.args, self.metrics = folder / "args.txt", folder / "metrics.jsonl"

    @property
    def exists(self) -> bool:
        return any((self.folder / name).exists() for name in _OURS)

    def saved(self) -> Saved | None:
        """None for a folder that holds at most a replay buffer."""
        has_begun = any((self.folder / name).exists() for name in _OURS if name != "replay_buffer")
        return Saved.read(self.args) if has_begun else None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """For this trainer alone. Meanwhile warnings also go to warnings.log."""
        make_folder(self.folder)
        with locked(self.folder, f"another trainer is running in {self.folder}. Stop it, or use another --exp."):
            remove_partial_files(self.folder)
            handler = logging.FileHandler(self.folder / "warnings.log", delay=True, encoding="utf-8")
            handler.setLevel(logging.WARNING)
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
            log.addHandler(handler)
            try:
                yield
            finally:
                log.removeHandler(handler)
                with contextlib.suppress(OSError):
                    handler.close()

    def save_latest(self, checkpoint: bytes) -> None:
        """The one before stays, in case this one is damaged later."""
        self.models.mkdir(exist_ok=True)
        latest = self.models / "latest.pth"
        if latest.exists():
            write_atomically(self.models / "previous.pth", latest.read_bytes())
        write_atomically(latest, checkpoint)

    def save_snapshot(self, checkpoint: bytes, epoch: int, is_best: bool) -> None:
        write_atomically(self.models / f"epoch_{epoch:06}.pth", checkpoint)
        if is_best:
            write_atomically(self.models / "best.pth", checkpoint)
        ours = [path for path in self.models.iterdir() if re.fullmatch(r"epoch_\d{6,}\.pth", path.name)]
        earlier = sorted((int(path.stem[6:]), path) for path in ours if int(path.stem[6:]) <= epoch)
        for _, path in earlier[:-KEPT_SNAPSHOTS]:
            path.unlink()
