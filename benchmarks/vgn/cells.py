"""The benchmark's four cells, played over several processes, and their figures."""

import math
import multiprocessing
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count

from benchmarks.commands import calibration
from benchmarks.data import shared
from benchmarks.policies import RULE
from benchmarks.size import Size
from benchmarks.vgn.cameras import Sight
from benchmarks.vgn.hand import Ending
from benchmarks.vgn.rounds import Played, Round, play
from benchmarks.vgn.world import Kind
from grasp_envs.errors import require
from grasping.evaluation.summary import interval, paired_difference

_ATTEMPTS_PER_ROUND = 3.3
"""A packed round has about this many, and a pile more."""


@dataclass(frozen=True)
class Settings:
    """A reimplementation of VGN's clutter benchmark. Needs GRASPING_DATA."""

    policy: str = "shipped"
    """shipped, geometric, a run or a file."""
    model: str | None = None
    """The package.module:Class of a checkpoint that was trained with --model."""
    compare: str | None = None
    """Play the same scenes with this policy too, and give the paired differences."""
    rounds: int = 200
    """For each cell."""
    sights: tuple[Sight, ...] = ("six_views", "noisy")
    kinds: tuple[Kind, ...] = ("packed", "pile")
    max_tilt: float = 1.05
    """From vertical [rad]. 0 gives grasps from straight above."""
    seed: int = 0
    processes: int | None = None
    """By default one for each core. The figures do not depend on it."""


def vgn(_folder: Path, size: Size, rival: str = RULE) -> Iterator[tuple[str, Any]]:
    return measure(Settings(compare=rival, rounds=math.ceil(size.attempts / _ATTEMPTS_PER_ROUND)))


def measure(settings: Settings) -> Iterator[tuple[str, Any]]:
    files, processes = shared("vgn"), cpu_count() if settings.processes is None else settings.processes
    require(files.is_dir(), f"{files} does not exist; docs/benchmarks.md says what it holds.")
    require(settings.rounds > 0 and processes > 0, "--rounds and --processes must be at least 1.")
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:

        def played(sight: Sight, kind: Kind, policy: str, model: str | None) -> list[Played]:
            shared_by_all = {"seed": settings.seed, "policy": policy, "model": model, "max_tilt": settings.max_tilt}
            rounds = [Round(files, kind, sight, number=number, **shared_by_all) for number in range(settings.rounds)]
            return list(pool.map(play, rounds))

        for sight, kind in product(settings.sights, settings.kinds):
            own = played(sight, kind, settings.policy, settings.model)
            row = figures(own)
            if settings.compare:
                rival = played(sight, kind, settings.compare, None)
                differences = {
                    rate: paired_difference(each, _counts(rival)[rate]) for rate, each in _counts(own).items()
                }
                row["comparison"] = {"policy": settings.compare, "result": figures(rival), **differences}
            yield f"{sight}, {kind}", row


def figures(rounds: Sequence[Played]) -> dict[str, Any]:
    """Intervals are those of `grasping evaluate`, with a round as a scene."""
    row: dict[str, Any] = {}
    for rate, counts in _counts(rounds).items():
        successes, totals = counts.T.tolist()
        row |= {rate: sum(successes) / max(sum(totals), 1), rate.replace("rate", "ci95"): interval(successes, totals)}
    scored = [pair for each in rounds for pair in zip(each.scores, each.endings, strict=True)]
    row |= calibration([(score, ending == Ending.SUCCESS) for score, ending in scored])
    return row | {
        "rounds": len(rounds),
        "objects": sum(each.objects for each in rounds),
        "attempts": sum(len(each.endings) for each in rounds),
        "endings": Counter(ending for each in rounds for ending in each.endings),
        "round_ends": Counter(each.end for each in rounds),
    }


def _counts(rounds: Sequence[Played]) -> dict[str, np.ndarray]:
    """For each rate, (rounds, 2): successes, and out of how many."""
    return {
        "success_rate": np.array([(each.successes, len(each.endings)) for each in rounds]),
        "cleared_rate": np.array([(each.successes, each.objects) for each in rounds]),
    }
