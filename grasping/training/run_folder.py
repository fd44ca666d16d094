"""The run folder: its lock, its saved settings, and its checkpoints."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path

from grasp_envs.errors import InputError
from grasp_envs.files import locked, make_folder, read_text, remove_partial_files, write_atomically
from grasping.training.settings import Settings, reopened, steps_per_epoch

KEPT_SNAPSHOTS = 5  # Older ones are deleted, so that a long run does not fill the disk.
_OURS = ("args.txt", "metrics.jsonl", "models", "replay_buffer", "visualization")


# These flags belong to one command or machine. And only a user, never a file, may name code to import.
_NOT_RESUMED = {"exp", "resume", "gui", "ray_address", "gpu", "model"}


# A new value for one flag of such a pair replaces both.
_EXCLUSIVE = ({"epoch", "minutes"}, {"learn_only", "collect_only"})


log = logging.getLogger("grasping")


@dataclass(frozen=True)
class SavedArgs:
    """What args.txt holds."""

    settings: Settings
    derived: tuple[str, ...] = ()  # The settings that no flag gave.
    loaded_attempts: int = 0  # How many had come from --load_replay_buffer when those were derived.
    inputs: dict[str, str] = field(default_factory=dict)  # A hash of each gripper and object folder that flags name.

    def write(self, path: Path) -> None:
        content = asdict(self)
        write_atomically(path, json.dumps(content.pop("settings") | content, indent=2).encode() + b"\n")

    @staticmethod
    def read(path: Path) -> "SavedArgs":
        from pydantic import TypeAdapter, ValidationError  # Only resuming needs it.

        advice = f"Correct it, or start another --exp with --load_replay_buffer {path.parent}."
        try:
            content = json.loads(read_text(path, 1))
            if not isinstance(content, dict) or "attempts_per_scene" not in content:
                raise ValueError("not ours")
            saved = TypeAdapter(SavedArgs).validate_json(json.dumps(content | {"settings": content}), strict=True)
        except ValidationError as error:
            fault = error.errors()[0]
            name = next(part for part in reversed(fault["loc"]) if part in content)
            raise InputError(f'{path}: "{name}" is {json.dumps(content[name])}. {fault["msg"]}. {advice}') from error
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is missing, damaged or not ours, so the run cannot be resumed. {advice}"
            ) from error
        if "derived" not in content and saved.settings.batch_size > 0:  # Release 4aaf090 did not store them.
            is_default = saved.settings.iter_per_epoch == steps_per_epoch(saved.settings)
            return replace(saved, derived=("iter_per_epoch",) if is_default else ())
        return saved

    def resumed(self, flags: Settings, given: set[str]) -> tuple[Settings, tuple[str, ...]]:
        """The saved settings but for the `flags` that were `given` now, and which of them remain derived."""
        replaced = given.union(_NOT_RESUMED, *(pair for pair in _EXCLUSIVE if given & pair))
        if flags.learn_only:
            replaced.add("warmup_policy")
        kept = {each.name: getattr(self.settings, each.name) for each in fields(flags) if each.name not in replaced}
        settings, derived = replace(flags, **kept), tuple(name for name in self.derived if name in kept)
        stale = {"iter_per_epoch"}
        if settings.attempts_per_epoch != self.settings.attempts_per_epoch:
            stale.add("exploration_epoch")
        if settings.learn_only != self.settings.learn_only:
            stale.add("epoch")
        return reopened(settings, stale & set(derived)), derived


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self.path = folder
        self.models, self.replay, self.pages = folder / "models", folder / "replay_buffer", folder / "visualization"
        self.args, self.metrics = folder / "args.txt", folder / "metrics.jsonl"

    @property
    def exists(self) -> bool:
        return any((self.path / name).exists() for name in _OURS)

    def saved(self) -> SavedArgs | None:
        """None for a folder that holds at most a replay buffer."""
        has_begun = any((self.path / name).exists() for name in _OURS if name != "replay_buffer")
        return SavedArgs.read(self.args) if has_begun else None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for this trainer alone. Meanwhile warnings also go to warnings.log."""
        make_folder(self.path)
        with locked(self.path, f"another trainer is running in {self.path}. Stop it, or use another --exp."):
            remove_partial_files(self.path)
            handler = logging.FileHandler(self.path / "warnings.log", delay=True, encoding="utf-8")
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
        """The checkpoint before stays, in case this one is damaged later."""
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
