"""One evaluation, from flags to figures: `evaluate` loads the policies, plays the scenes and sums them up."""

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

# The random baseline draws from each episode's own generator, so a policy is asked for by episode.
PolicyFor = Callable[[Episode], Policy]
Filmed = list[tuple[Episode, Step]]

_BASELINES = ("geometric", "random")
_FAILURES_PER_SUCCESS = 4  # The page mostly shows failures, since they say what to improve.
# These flags and properties of `Evaluate` are the result's `settings`.
_REPORTED = (
    "policy", "load_checkpoint", "mode", "gripper_types", "objects", "targets", "obstacle_num", "pile", "seq_len",
    "num_cam", "noise", "random_open_scale", "n_test", "seed", "category_name", "compare", "num_rotations",
    "num_open_scale", "min_open_scale", "max_open_scale", "bin", "is_wide", "max_tilt", "min_score",
    "memory", "clear_above", "with_tools", "pushes", "density",
)  # fmt: skip


def evaluate(flags: Evaluate) -> tuple[dict[str, Any], Filmed]:
    """Return the figures, and with `flags.save` also the first failures and successes, in that order."""
    flags.check()
    settings = replace(flags.scene_settings(flags.noise), clear_above=flags.clear_above)
    sampler = load_sampler(flags.with_category_folder(), settings, flags.category_name or "test")
    sampler = replace(sampler, tools=[warned_about(Gripper.load(source)) for source in flags.with_tools])
    tested, rival = _load_policies(flags)
    cv2.setNumThreads(1)
    result: dict[str, Any] = {"settings": {name: getattr(flags, name) for name in _REPORTED}}
    records: list[dict[str, Any]] = []
    filmed: Filmed = []
    with start_pool(flags) as pool, threadpool_limits(1, "blas"):  # The other cores are the workers'.
        for episode in _play_scenes(flags, sampler, tested, pool, film=bool(flags.save)):
            records.append(scene_record(episode))
            if flags.save:
                filmed += [(episode, step) for step in episode.steps]
                filmed = _keep_for_page(filmed, flags.n_vis_stored)
        result |= summarize(records)
        if rival:
            episodes = _play_scenes(flags, sampler, rival, pool, film=False, label=f"{flags.compare}: ")
            rival_result = summarize([scene_record(episode) for episode in episodes])
            differences = compare(result["records"], rival_result["records"])
            result["comparison"] = {"policy": flags.compare, **differences, "result": rival_result}
    return result, filmed


def _load_policies(flags: Evaluate) -> tuple[PolicyFor, PolicyFor | None]:
    """Load the policy under test, and with --compare its rival. A baseline gets a learned opponent's action grid."""
    learned: dict[str, Policy] = {}
    for name in (flags.policy, flags.compare):
        if name and name not in _BASELINES and name not in learned:
            is_under_test = name == "learned"
            checkpoint = (flags.load_checkpoint or SHIPPED_NAME) if is_under_test else name
            learned[name] = _load_learned(checkpoint, flags, is_under_test)
    grid = next((policy.grid for policy in learned.values()), flags.grid())

    def policy_for(name: str) -> PolicyFor:
        if name == "random":
            return lambda episode: Policy(Chance(episode.rng), grid=grid)
        if name == "geometric":
            return lambda _: Policy(Rule(), grid=grid)
        return lambda _: learned[name]

    return policy_for(flags.policy), policy_for(flags.compare) if flags.compare else None


def _load_learned(name: str, flags: Evaluate, is_under_test: bool) -> Policy:
    if is_exported(name):
        policy = Policy.load(name)
        return replace(policy, grid=flags.grid(policy.grid))
    import torch  # The baselines do without it.

    from grasping.models.checkpoint import read_checkpoint
    from grasping.models.devices import pick_device

    torch.set_num_threads(1)  # Sums then come out the same however many cores there are.
    device = pick_device(flags.gpu)
    stored = read_checkpoint(name, flags.model)
    require(
        not is_under_test or flags.model_type in (None, stored.model.model_type),
        f"--model_type is {flags.model_type}, but the checkpoint's is {stored.model.model_type}.",
    )
    return Policy(stored.model.to(device), stored.calibration, flags.grid(stored.grid), stored.value_function)


def _play_scenes(
    flags: Evaluate, sampler: EpisodeSampler, policy_for: PolicyFor, pool: Pool, film: bool, label: str = ""
) -> Iterator[Episode]:
    """Play all the seeded scenes with one policy, and show the progress."""
    selects_gripper = flags.mode == "select_gripper"
    episodes = (sampler.episode(flags.seed, number, selects_gripper, film) for number in range(flags.n_test))
    rules = Rules(
        max_tilt=flags.max_tilt,
        min_score=flags.min_score,
        memory=bool(flags.memory),
        random_opening=flags.random_open_scale,
        pushes=flags.pushes,
    )
    at_once = 1 if flags.gui else 2 * flags.workers + 1  # Then workers have jobs waiting while the policy decides.
    with Display() as display:
        for count, episode in enumerate(play(episodes, policy_for, rules, pool, at_once), 1):
            display.show(f"{label}scene {count} of {flags.n_test}", count / flags.n_test)
            yield episode


def _keep_for_page(filmed: Filmed, most: int) -> Filmed:
    """Keep the first failures and successes by scene number, whatever order the scenes ended in."""
    ordered = sorted(filmed, key=lambda pair: pair[0].number)
    successes = [(episode, step) for episode, step in ordered if step.trial.outcome == Outcome.SUCCESS]
    failures = [(episode, step) for episode, step in ordered if step.trial.outcome != Outcome.SUCCESS]
    most_successes = most // (_FAILURES_PER_SUCCESS + 1)
    return failures[: most - most_successes] + successes[:most_successes]
