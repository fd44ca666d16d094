"""`grasping replay info`, `verify`, `merge` and `split`, whose work `grasping.replay.datasets` does.

The last two build their result in a scratch folder, so that a command that was killed can simply be given again.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from grasp_envs.errors import require
from grasp_envs.files import locked, make_folder, sync_folder, write_atomically
from grasping.cli.common import check_folder, check_output, parse, write_json
from grasping.replay import datasets
from grasping.runs import find_replay

_SCRATCH = ".unfinished-by-grasping"  # It lies inside --out, so that the finished files can be moved by renaming.


@dataclass(frozen=True)
class Inspect:
    """Count a replay buffer's attempts. `verify` also reads every byte, and exits with 1 if any is damaged."""

    name: Positional[str]
    """A run's name, a run folder or a replay folder."""
    json: Path | None = None
    """Write the result to this file."""


@dataclass(frozen=True)
class Merge:
    """Join replay buffers, ours or AdaGrasp's, into a new one."""

    names: Positional[tuple[str, ...]]
    out: Path
    """A folder that is new or empty."""
    json: Path | None = None
    """Write the result to this file."""


@dataclass(frozen=True)
class Split:
    """Divide a replay buffer by scene into OUT/train and OUT/validation."""

    name: Positional[str]
    out: Path
    """A folder that is new or empty."""
    validation: float = 0.1
    """The share of scenes for validation. With 0 this only takes a subset."""
    fraction: float = 1.0
    """The share of scenes to keep at all."""
    seed: int = 0
    json: Path | None = None
    """Write the result to this file."""


def info(arguments: Sequence[str]) -> None:
    _inspect(parse(Inspect, "replay info", arguments), verify=False)


def verify(arguments: Sequence[str]) -> int:
    damaged = _inspect(parse(Inspect, "replay verify", arguments), verify=True)["damaged"]
    print(f"{len(damaged)} damaged file(s)" if damaged else "Every file is whole.")
    return 1 if damaged else 0


def merge(arguments: Sequence[str]) -> None:
    flags = parse(Merge, "replay merge", arguments)
    require(flags.names, "name at least one replay buffer to merge.")
    sources = [find_replay(name) for name in flags.names]
    _check_folders(flags, sources)
    with _building(flags.out) as folder:
        datasets.merge(sources, folder)
        result = datasets.describe(folder)
    write_json(flags.json, result)
    _print_counts(flags.out, result)


def split(arguments: Sequence[str]) -> None:
    flags = parse(Split, "replay split", arguments)
    require(0 <= flags.validation < 1, f"--validation must be at least 0 and below 1, not {flags.validation}.")
    require(0 < flags.fraction <= 1, f"--fraction must be above 0 and at most 1, not {flags.fraction}.")
    require(flags.seed >= 0, f"--seed must not be negative, but is {flags.seed}.")
    source = find_replay(flags.name)
    _check_folders(flags, [source])
    with _building(flags.out) as folder:
        datasets.split(source, folder / "train", folder / "validation", flags.validation, flags.fraction, flags.seed)
        results = {part.name: datasets.describe(part) for part in sorted(folder.iterdir())}
    write_json(flags.json, results)
    for name, result in results.items():
        _print_counts(flags.out / name, result)


def _inspect(flags: Inspect, verify: bool) -> dict[str, Any]:
    check_output(flags.json, "--json")
    path = find_replay(flags.name)
    result = datasets.describe(path, verify)
    write_json(flags.json, result)
    _print_counts(path, result)
    for key in ("outcomes", "sources"):
        print(f"  {key}: {', '.join(f'{count} {name}' for name, count in result[key].items())}")
    print(f"  {len(result['grippers'])} grippers; {result['bytes'] / 1e6:.1f} MB in {result['shards']} shards")
    for message in result["damaged"]:
        print(message)
    return result


def _print_counts(path: Path, result: dict[str, Any]) -> None:
    print(f"{path}: {result['attempts']} attempts, {result['successes']} successes, {result['scenes']} scenes")


def _check_folders(flags: Merge | Split, sources: Sequence[Path]) -> None:
    out = flags.out.resolve()
    check_output(flags.json, "--json")
    check_folder(out, "--out")
    for source in sources:
        require(source.resolve() not in out.parents, f"--out {flags.out} lies inside {source}, which must not change.")
        datasets.check_source(source)


@contextlib.contextmanager
def _building(given_out: Path) -> Iterator[Path]:
    """Yield an empty folder, whose content moves to --out once it is complete."""
    out = given_out.resolve()
    scratch = out / _SCRATCH
    content = scratch / "content"
    moving = scratch / "moving.json"  # This lists the finished files before the first of them is moved.
    # What a killed command had begun to move is ours to remove. Anything else is the user's.
    ours = json.loads(moving.read_text()) if moving.exists() else []
    present = [path for path in out.iterdir() if path != scratch] if out.exists() else []
    require(all(path.name in ours for path in present), f"--out {given_out} is not empty. Name a new folder.")
    make_folder(scratch)
    with locked(scratch, f"another command is writing to {out}."):
        for path in (*present, content, moving):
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
