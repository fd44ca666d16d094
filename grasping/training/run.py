"""The run folder: its lock, settings, metrics and checkpoints."""

import contextlib
import errno
import json
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from grasp_envs.errors import InputError
from grasp_envs.files import read_text, remove_partial_files, write_atomically
from grasping.training.settings import Settings

KEPT_SNAPSHOTS = 5
_OURS = ("args.txt", "metrics.jsonl", "models", "replay_buffer", "visualization")
_TAGS = {
    "reward": "Data Collection/Reward",
    "greedy_reward": "Data Collection/Greedy Reward",
    "score": "Data Collection/Score",
    "epsilon": "Data Collection/Epsilon",
    "attempts_per_second": "Data Collection/Attempts per Second",
    "loss": "Policy Training/Loss",
    "validation_loss": "Policy Training/Validation Loss",
    "positive_score": "Policy Training/Positive Score Prediction",
    "negative_score": "Policy Training/Negative Score Prediction",
}
log = logging.getLogger("grasping")


@contextlib.contextmanager
def never_fatal(what: str) -> Iterator[None]:
    """Logging and drawing are worth less than the run."""
    try:
        yield
    except Exception as error:
        log.warning("could not %s, but training goes on: %s: %s", what, type(error).__name__, error)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.models, self.replay, self.pages = folder / "models", folder / "replay_buffer", folder / "visualization"
        self._metrics = folder / "metrics.jsonl"
        self._events: Any = None
        self.history: list[dict[str, Any]] = []

    @property
    def exists(self) -> bool:
        return any((self.folder / name).exists() for name in _OURS)

    def saved_settings(self) -> dict[str, Any]:
        """Empty for a folder that holds only a replay buffer."""
        path = self.folder / "args.txt"
        if not any((self.folder / name).exists() for name in _OURS if name != "replay_buffer"):
            return {}
        with contextlib.suppress(InputError, ValueError):
            saved = json.loads(read_text(path, 1))
            if isinstance(saved, dict) and "attempts_per_scene" in saved:
                return saved
        raise InputError(
            f"{path} is missing, damaged or not ours, so this run cannot be resumed. Start another --exp, with "
            f"--load_replay_buffer {self.folder}."
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so a killed trainer leaves none behind."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.folder / ".lock", timeout=0, fallback_to_soft=False))
            except Timeout as error:
                raise InputError(
                    f"another trainer is running in {self.folder}. Stop it, or use another --exp."
                ) from error
            except (NotImplementedError, OSError) as error:
                if isinstance(error, OSError) and error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                log.warning("this file system has no locks: make sure that only one trainer uses %s.", self.folder)
            remove_partial_files(self.folder)
            handler = logging.FileHandler(self.folder / "warnings.log", delay=True, encoding="utf-8")
            handler.setLevel(logging.WARNING)
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
            log.addHandler(handler)
            try:
                yield
            finally:
                log.removeHandler(handler)
                with contextlib.suppress(Exception):
                    handler.close()
                    if self._events:
                        self._events.close()

    def save_settings(self, settings: Settings) -> None:
        write_atomically(self.folder / "args.txt", json.dumps(asdict(settings), indent=2).encode() + b"\n")

    def rewind(self, epoch: int) -> None:
        """Go on from this epoch. Lines that a kill cut short, or that no checkpoint backs, are dropped."""
        with never_fatal("read metrics.jsonl"):
            if self._metrics.exists():
                for line in self._metrics.read_text(errors="replace").splitlines():
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        if (row := json.loads(line))["epoch"] <= epoch:
                            self.history.append(row)
                write_atomically(self._metrics, "".join(json.dumps(row) + "\n" for row in self.history).encode())
        with never_fatal("open the TensorBoard log"):
            from tensorboardX import SummaryWriter  # It imports torch, which a refusal should not wait for.

            # Its file names have a resolution of one second.
            self._events = SummaryWriter(str(self.folder), purge_step=epoch + 1, filename_suffix=f".{os.getpid()}")

    def record(self, row: dict[str, Any]) -> None:
        self.history.append(row)
        with never_fatal("write metrics.jsonl"), self._metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")
        with never_fatal("write TensorBoard events"):
            if self._events:  # Not `add_scalar`, which would turn the tags' spaces into underscores.
                from tensorboardX.proto.summary_pb2 import Summary

                values = [
                    {"tag": tag, "simple_value": row[key]} for key, tag in _TAGS.items() if row.get(key) is not None
                ]
                self._events.file_writer.add_summary(Summary(value=values), row["epoch"])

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
