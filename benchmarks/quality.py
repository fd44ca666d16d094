"""Success rates: of the shipped policy, of training from scratch, and of ablations."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.commands import evaluate, train
from benchmarks.data import TWO_FINGER, gripper_files, objects

Rows = Iterator[tuple[str, Any]]
_FIRST_RUN = "10_minutes_seed_0"


def scenes_for(attempts: int, per_scene: int = 5) -> list[object]:
    """A few more than would do, since a scene ends early when its last targets are pushed out."""
    return ["--n_test", math.ceil(1.02 * attempts / per_scene)]


def real_world(*grippers: str, folder: str = "ycb") -> list[object]:
    return ["--objects", objects(folder), "--gripper_types", *gripper_files(*grippers or TWO_FINGER)]


def shipped(folder: Path, attempts: int) -> Rows:
    protocols = {
        "five objects": [*real_world(), *scenes_for(attempts)],
        "wide": [*real_world(folder="ycb_large"), *scenes_for(attempts)],
        "pile": [*real_world(), *scenes_for(attempts, 15), "--pile", "--num_cam", 1, "--noise", "sensor"],
        "obstacles": [*real_world(), *scenes_for(attempts, 3), "--target_num", 3, "--obstacle_num", 3],
        "barrett": [*real_world("barrett"), *scenes_for(attempts)],
        "finray": [*real_world("finray"), *scenes_for(attempts)],
    }
    for name, flags in protocols.items():
        yield name, evaluate(folder, *flags, "--compare", "geometric")
    for name in ("five objects", "wide"):
        yield f"{name}, random", evaluate(folder, *protocols[name], "--policy", "random")
    yield "five objects with sensor noise, learned", evaluate(folder, *protocols["five objects"], "--noise", "sensor")


def scratch(folder: Path, attempts: int) -> Rows:
    for minutes in (2, 10):
        for seed in range(3):
            name = f"{minutes}_minutes_seed_{seed}"
            yield f"{name}, training", train(folder, name, "--minutes", minutes, "--seed", seed)
            yield f"{name}, real", evaluate(folder, "--load_checkpoint", name, *real_world(), *scenes_for(attempts))
    yield "generated, learned", evaluate(folder, "--load_checkpoint", _FIRST_RUN, *scenes_for(attempts))
    yield "generated, random", evaluate(folder, "--policy", "random", *scenes_for(attempts))


def ablations(folder: Path, attempts: int) -> Rows:
    """Each differs from the whole network in one part, learns from the same attempts, and plays the same scenes."""
    train(folder, _FIRST_RUN, "--minutes", 10, "--seed", 0)
    learn = ("--learn_only", "--load_replay_buffer", _FIRST_RUN)
    train(folder, "whole", *learn)
    for name in ("WithoutCrossConvolution", "WithoutFingerFeatures", "WithoutGripperImage"):
        model = ("--model", f"benchmarks.ablations:{name}")
        train(folder, name, *learn, *model)
        yield name, evaluate(folder, "--load_checkpoint", name, *model, "--compare", "whole", *scenes_for(attempts))
