"""`args.txt`: a run's settings, and how they go together with the flags of a later --resume."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from grasp_envs.errors import InputError
from grasp_envs.files import read_text, write_atomically
from grasping.training.derived import DERIVED, steps_per_epoch
from grasping.training.settings import Settings

_NOT_RESUMED = {"exp", "resume", "gui", "ray_address", "gpu", "model"}
"""They belong to one command or machine. And only a user, never a file, may name code to import."""
_EXCLUSIVE = ({"epoch", "minutes"}, {"learn_only", "collect_only"})
"""A new value for one of a pair replaces both."""


@dataclass(frozen=True)
class Saved:
    settings: Settings
    derived: tuple[str, ...] = ()
    """The settings that no flag gave."""
    loaded_attempts: int = 0
    """How many had come from --load_replay_buffer when those were derived."""
    inputs: dict[str, str] = field(default_factory=dict)
    """A hash of each gripper and folder of objects that the flags name."""

    def write(self, path: Path) -> None:
        content = asdict(self)
        write_atomically(path, json.dumps(content.pop("settings") | content, indent=2).encode() + b"\n")

    @staticmethod
    def read(path: Path) -> "Saved":
        from pydantic import TypeAdapter, ValidationError  # Only resuming needs it.

        advice = f"Correct it, or start another --exp with --load_replay_buffer {path.parent}."
        try:
            content = json.loads(read_text(path, 1))
            if not isinstance(content, dict) or "attempts_per_scene" not in content:
                raise ValueError("not ours")
            saved = TypeAdapter(Saved).validate_json(json.dumps(content | {"settings": content}), strict=True)
        except ValidationError as error:
            fault = error.errors()[0]
            name = next(part for part in reversed(fault["loc"]) if part in content)
            raise InputError(f'{path}: "{name}" is {json.dumps(content[name])}. {fault["msg"]}. {advice}') from error
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is missing, damaged or not ours, so the run cannot be resumed. {advice}"
            ) from error
        if "derived" not in content and saved.settings.batch_size > 0:  # The first release did not note them.
            is_default = saved.settings.iter_per_epoch == steps_per_epoch(saved.settings)
            return replace(saved, derived=("iter_per_epoch",) * is_default)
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


def reopened(settings: Settings, names: set[str]) -> Settings:
    """With these of the `DERIVED` settings to be derived again."""
    values: dict[str, Any] = dict.fromkeys(names & set(DERIVED))
    return replace(settings, **values)
