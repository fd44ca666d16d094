"""`grasping replay info | verify | merge | split`"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from grasp_envs.errors import require
from grasping.cli.common import check_folder, check_output, parse, write_json
from grasping.replay import datasets
from grasping.replay.datasets import filling
from grasping.runs import find_replay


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


def _inspect(flags: Inspect, verify: bool) -> dict[str, Any]:
    check_output(flags.json, "--json")
    path = find_replay(flags.name)
    result = datasets.describe(path, verify)
    write_json(flags.json, result)
    _show(path, result)
    for key in ("outcomes", "sources"):
        print(f"  {key}: {', '.join(f'{count} {name}' for name, count in result[key].items())}")
    print(f"  {len(result['grippers'])} grippers; {result['bytes'] / 1e6:.1f} MB in {result['shards']} shards")
    for message in result["damaged"]:
        print(message)
    return result


def merge(arguments: Sequence[str]) -> None:
    flags = parse(Merge, "replay merge", arguments)
    require(flags.names, "name at least one replay buffer to merge.")
    sources = [find_replay(name) for name in flags.names]
    with _new_folder(flags, sources) as folder:
        datasets.merge(sources, folder)
        result = datasets.describe(folder)
    write_json(flags.json, result)
    _show(flags.out, result)


def split(arguments: Sequence[str]) -> None:
    flags = parse(Split, "replay split", arguments)
    require(0 <= flags.validation < 1, f"--validation must be at least 0 and below 1, not {flags.validation}.")
    require(0 < flags.fraction <= 1, f"--fraction must be above 0 and at most 1, not {flags.fraction}.")
    require(flags.seed >= 0, f"--seed must not be negative, but is {flags.seed}.")
    source = find_replay(flags.name)
    with _new_folder(flags, [source]) as folder:
        datasets.split(source, folder / "train", folder / "validation", flags.validation, flags.fraction, flags.seed)
        results = {part.name: datasets.describe(part) for part in sorted(folder.iterdir())}
    write_json(flags.json, results)
    for name, result in results.items():
        _show(flags.out / name, result)


def _new_folder(flags: Merge | Split, sources: Sequence[Path]) -> AbstractContextManager[Path]:
    out = flags.out.resolve()
    check_output(flags.json, "--json")
    check_folder(out, "--out")
    for source in sources:
        require(source.resolve() not in out.parents, f"--out {flags.out} lies inside {source}, which must not change.")
        datasets.check_source(source)
    return filling(out, f"--out {flags.out} is not empty. Name a new folder.")


def _show(path: Path, result: dict[str, Any]) -> None:
    print(f"{path}: {result['attempts']} attempts, {result['successes']} successes, {result['scenes']} scenes")
