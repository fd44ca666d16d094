import json
import platform
import tempfile
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Literal

import tyro
from loky import cpu_count

from benchmarks.policies import RULE
from benchmarks.size import FULL_ATTEMPTS, QUICK_SHARE, Size
from grasp_envs.errors import InputError

Part = Literal[
    "shipped", "hands", "tote", "mixed_tote", "arm", "vgn", "cornell", "scratch", "curve", "ablations",
    "fine_tuning", "packed", "pushes", "buried", "speed", "decision", "tote_speed", "replay", "scan",
    "runtime", "serving", "safety", "workspace_speed",
]  # fmt: skip


def main(
    parts: tuple[Part, ...] = Part.__args__,
    quick: bool = False,
    attempts: int | None = None,
    runs: Path | None = None,
    rival: Path | None = None,
) -> None:
    """Measure on an otherwise idle machine, and write exp/benchmark_TIME.json as the rows come in.

    Args:
        parts: What to measure. Most parts need GRASPING_DATA.
        quick: Measure a twentieth of everything. It shows that each part runs, and its intervals are wide.
        attempts: For each success rate on a table, at least. By default 600, or a twentieth of that.
        runs: Keep the training runs in this folder, and use those that it already holds.
        rival: A checkpoint that plays the same scenes as the shipped policy, in place of the rule.
    """
    # They import torch, which the workers spawned from this module must not.
    from benchmarks.ablations import ablations
    from benchmarks.arm import arm
    from benchmarks.buried import buried
    from benchmarks.cornell import cornell
    from benchmarks.decision import decision
    from benchmarks.fine_tuning import fine_tuning
    from benchmarks.pushes import packed, pushes
    from benchmarks.quality import hands, scratch, shipped
    from benchmarks.replay import replay
    from benchmarks.runtime import runtime
    from benchmarks.safety import safety, workspace_speed
    from benchmarks.scan import scan
    from benchmarks.serving import serving
    from benchmarks.speed import speed
    from benchmarks.tote import curve, mixed_tote, tote, tote_speed
    from benchmarks.vgn.cells import vgn

    rival_name = str(rival.resolve()) if rival else RULE
    paired = (shipped, hands, tote, mixed_tote, vgn, packed, buried)
    other_rates = (arm, cornell, scratch, curve, ablations, fine_tuning, pushes, safety)
    costs = (speed, decision, tote_speed, workspace_speed, replay, scan, runtime, serving)
    measures = {each.__name__: partial(each, rival=rival_name) for each in paired}
    measures |= {each.__name__: each for each in (*other_rates, *costs)}
    share = QUICK_SHARE if quick else 1.0
    size = Size(attempts or round(share * FULL_ATTEMPTS), share)
    results = {"machine": {"platform": platform.platform(), "cores": cpu_count()}, "size": asdict(size)}
    path = Path("exp", time.strftime("benchmark_%Y%m%d_%H%M%S.json"))
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="grasping-benchmark-") as temporary:
        folder = runs or Path(temporary)
        if quick:  # So that a full-sized measurement never takes these short runs for its own.
            folder /= "quick"
        folder.mkdir(parents=True, exist_ok=True)
        for part in parts:
            for name, value in measures[part](folder, size):
                results.setdefault(part, {})[name] = value
                path.write_text(json.dumps(results, indent=2))
                print(f"{part}: {name}: {json.dumps(value)[:200]}", flush=True)
    print(f"Written to {path}")


if __name__ == "__main__":
    try:
        tyro.cli(main, use_underscores=True)
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
