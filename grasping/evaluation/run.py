"""One evaluation, from flags to figures."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cv2
from threadpoolctl import threadpool_limits

from grasp_envs.errors import require
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.episode import Episode, EpisodeSampler, Step
from grasp_envs.workers.pool import Pool
from grasping.display import Display
from grasping.evaluation.play import Rules, play
from grasping.evaluation.settings import Evaluate
from grasping.evaluation.summary import compare, scene_record, summarize
from grasping.planner.baselines import Chance, Rule
from grasping.planner.policy import Policy
from grasping.runs import SHIPPED_NAME, is_exported
from grasping.simulators import load_sampler, start_pool, warned_about

# From evaluation's flags to the policies that play.

Contestant = Callable[[Episode], Policy]
"""Chance draws from each episode's own generator, so a policy is asked for by episode."""
_BASELINES = ("geometric", "random")


def contestants(flags: Evaluate) -> list[Contestant]:
    """The policy under test, and with --compare its rival. A baseline gets the action grid of a learned opponent."""
    names = [flags.policy, *([flags.compare] if flags.compare else [])]
    own = flags.load_checkpoint or SHIPPED_NAME
    checkpoints = {name: own if name == "learned" else name for name in names if name not in _BASELINES}
    learned = {name: _learned(checkpoint, flags, name == "learned") for name, checkpoint in checkpoints.items()}
    grid = next((policy.grid for policy in learned.values()), flags.grid())

    def contestant(name: str) -> Contestant:
        if name == "random":
            return lambda episode: Policy(Chance(episode.rng), grid=grid)
        return lambda _: learned.get(name) or Policy(Rule(), grid=grid)

    return [contestant(name) for name in names]


def _learned(name: str, flags: Evaluate, is_under_test: bool) -> Policy:
    if is_exported(name):
        policy = Policy.load(name)
        return replace(policy, grid=flags.grid(policy.grid))
    import torch  # The baselines do without it.

    from grasping.models.checkpoint import read_checkpoint
    from grasping.models.devices import pick_device

    torch.set_num_threads(1)  # Sums then come out the same however many cores there are.
    device, stored = pick_device(flags.gpu), read_checkpoint(name, flags.model)
    require(
        not is_under_test or flags.model_type in (None, stored.model.model_type),
        f"--model_type is {flags.model_type}, but the checkpoint's is {stored.model.model_type}.",
    )
    return Policy(stored.model.to(device), stored.calibration, flags.grid(stored.grid), stored.value_function)


# One evaluation, from flags to figures.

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
    stage = load_sampler(flags.with_category_folder(), settings, flags.category_name or "test")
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


def _played(
    flags: Evaluate, stage: EpisodeSampler, contestant: Contestant, pool: Pool, film: bool
) -> Iterator[Episode]:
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
