"""Success rates: of the shipped policy, and of training from scratch."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.commands import evaluate, train
from benchmarks.data import GRIPPERS, TWO_FINGER, gripper_files, objects
from benchmarks.policies import RULE
from benchmarks.size import Size
from grasping.evaluation.summary import compare

Rows = Iterator[tuple[str, Any]]


def scenes_for(attempts: int, per_scene: int = 5) -> list[object]:
    """A few more than would do, since a scene ends early when its last targets are pushed out."""
    return ["--n_test", math.ceil(1.02 * attempts / per_scene)]


def real_world(*grippers: str, folder: str = "ycb") -> list[object]:
    return ["--objects", objects(folder), "--gripper_types", *gripper_files(*grippers or TWO_FINGER)]


def beside_the_first(results: Rows) -> Rows:
    """Of the same scenes. Their records give way to the paired differences from the first."""
    first = None
    for name, result in results:
        records = result.pop("records")
        yield name, result | ({"first_less_this": compare(first, records)} if first else {})
        first = first or records


def _five_and_wide(attempts: int) -> dict[str, list[object]]:
    return {
        "five objects": [*real_world(), *scenes_for(attempts)],
        "wide": [*real_world(folder="ycb_large"), *scenes_for(attempts)],
    }


def shipped(folder: Path, size: Size, rival: str = RULE) -> Rows:
    protocols = _five_and_wide(size.attempts) | {
        "pile": [*real_world(), *scenes_for(size.attempts, 15), "--pile", "--num_cam", 1, "--noise", "sensor"],
        "obstacles": [*real_world(), *scenes_for(size.attempts, 3), "--target_num", 3, "--obstacle_num", 3],
    }
    for name, flags in protocols.items():
        yield name, evaluate(folder, *flags, "--compare", rival)
    for name in ("five objects", "wide"):
        yield f"{name}, random", evaluate(folder, *protocols[name], "--policy", "random")


def hands(folder: Path, size: Size, rival: str = RULE) -> Rows:
    """Five small YCB objects at a time. There are six kinds of hand, so each gets half as many attempts."""
    sources = {name: gripper_files(name)[0] for name in GRIPPERS if name not in TWO_FINGER}
    for name, source in (sources | {"four fingers": "generated_four_finger"}).items():
        flags = ("--objects", objects("ycb"), "--gripper_types", source, *scenes_for(size.attempts // 2))
        yield name, evaluate(folder, *flags, "--compare", rival)


def from_scratch(folder: Path, minutes: int, size: Size) -> tuple[str, dict[str, Any]]:
    """The run's name, and its metrics. Parts that need the same one share it."""
    run = f"{minutes * size.share:g}_minutes"
    return run, train(folder, run, "--minutes", minutes * size.share)


def scratch(folder: Path, size: Size) -> Rows:
    protocols = _five_and_wide(size.attempts)
    for minutes, names in ((2, ["five objects"]), (10, ["five objects", "wide"])):
        run, metrics = from_scratch(folder, minutes, size)
        yield f"{run}, training", metrics
        for name in names:
            yield (
                f"{run}, {name}",
                evaluate(folder, "--load_checkpoint", run, *protocols[name], "--compare", RULE),
            )
