"""One evaluation, from flags to figures."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cv2
from threadpoolctl import threadpool_limits

from grasp_envs.grasp import Outcome
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.episode import Episode, Step
from grasp_envs.sim.stage import Stage
from grasp_envs.workers.pool import Pool
from grasping.display import Display
from grasping.evaluation.comparison import compare
from grasping.evaluation.contestants import Contestant, contestants
from grasping.evaluation.play import Rules, play
from grasping.evaluation.settings import Evaluate
from grasping.evaluation.summary import scene_record, summarize
from grasping.stage import load_stage, start_pool, warned_about

Filmed = list[tuple[Episode, Step]]
_FAILURES_PER_SUCCESS = 4
"""On the page."""
_REPORTED = (
    "policy", "load_checkpoint", "mode", "gripper_types", "objects", "targets", "obstacle_num", "pile", "seq_len",
    "num_cam", "noise", "random_open_scale", "n_test", "seed", "category_name", "compare", "num_rotations",
    "num_open_scale", "min_open_scale", "max_open_scale", "bin", "is_wide", "max_tilt", "min_score",
    "memory", "clear_above", "with_tools", "pushes",
)  # fmt: skip


def evaluate(flags: Evaluate) -> tuple[dict[str, Any], Filmed]:
    """The figures, and with `flags.save` the first failures and successes, in that order."""
    flags.check()
    settings = replace(flags.scene_settings(flags.noise), clear_above=flags.clear_above)
    stage = load_stage(flags.with_category_folder(), settings, flags.category_name or "test")
    stage = replace(stage, tools=[warned_about(Gripper.load(source)) for source in flags.with_tools])
    contestant, *rivals = contestants(flags)
    cv2.setNumThreads(1)
    result: dict[str, Any] = {"settings": {name: getattr(flags, name) for name in _REPORTED}}
    records: list[dict[str, Any]] = []
    filmed: Filmed = []
    with start_pool(flags) as pool, threadpool_limits(1, "blas"):  # The other cores are the workers'.
        for episode in _played(flags, stage, contestant, pool, film=bool(flags.save)):
            records.append(scene_record(episode))
            if flags.save:
                filmed = _first_few([*filmed, *((episode, step) for step in episode.steps)], flags.n_vis_stored)
        result |= summarize(records)
        for rival in rivals:
            theirs = summarize([scene_record(episode) for episode in _played(flags, stage, rival, pool, film=False)])
            differences = compare(result["records"], theirs["records"])
            result["comparison"] = {"policy": flags.compare, **differences, "result": theirs}
    return result, filmed


def _played(flags: Evaluate, stage: Stage, contestant: Contestant, pool: Pool, film: bool) -> Iterator[Episode]:
    selects = flags.mode == "select_gripper"
    episodes = (stage.episode(flags.seed, number, selects, film) for number in range(flags.n_test))
    rules = Rules(
        max_tilt=flags.max_tilt,
        min_score=flags.min_score,
        memory=bool(flags.memory),
        random_opening=flags.random_open_scale,
        pushes=flags.pushes,
    )
    with Display() as display:
        for count, episode in enumerate(
            play(episodes, contestant, rules, pool, 1 if flags.gui else 2 * flags.workers + 1), 1
        ):
            display.show(f"scene {count} of {flags.n_test}", count / flags.n_test)
            yield episode


def _first_few(filmed: Filmed, most: int) -> Filmed:
    ordered = sorted(filmed, key=lambda pair: pair[0].number)
    successes = [pair for pair in ordered if pair[1].trial.outcome == Outcome.SUCCESS]
    failures = [pair for pair in ordered if pair[1].trial.outcome != Outcome.SUCCESS]
    most_successes = most // (_FAILURES_PER_SUCCESS + 1)
    return failures[: most - most_successes] + successes[:most_successes]
