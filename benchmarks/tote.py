"""The tote protocols: their rates, what tilts, memory and each tool add, and how long a decision takes."""

import time
from pathlib import Path

import numpy as np

from benchmarks.commands import evaluate
from benchmarks.data import TOTE, TWO_FINGER, gripper_files, mixed_tote_objects, tote_objects
from benchmarks.policies import RULE, policy_flags
from benchmarks.quality import Rows, beside_the_first, from_scratch
from benchmarks.size import Size
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.jobs import run_job
from grasping import Picker, Policy
from grasping.flags import WorldFlags
from grasping.simulators import load_sampler

MAX_TILT = 1.05
CUP = "suction_30"
TOTES = 60
MIXED_TOTES = 120
_TIMED_TOTES = 6
_CURVE_MINUTES = (2, 10)


def tote(folder: Path, size: Size, rival: str = RULE) -> Rows:
    jaws, tilts = ("--gripper_types", *gripper_files(*TWO_FINGER)), ("--max_tilt", MAX_TILT)
    variants = {
        "shipped": (*jaws, *tilts),
        rival: (*jaws, *tilts, *policy_flags(rival)),
        "declining more": (*jaws, *tilts, "--min_score", 0.1),
        "without tilts": jaws,
        "without memory": (*jaws, *tilts, "--memory", False),
    }
    return _in_the_same_totes(folder, tote_objects(folder), size.of(TOTES), variants)


def mixed_tote(folder: Path, size: Size, rival: str = RULE) -> Rows:
    jaws, tilts = ("--gripper_types", *gripper_files(*TWO_FINGER)), ("--max_tilt", MAX_TILT)
    variants = {
        "shipped": (*jaws, *tilts, "--with_tools", CUP),
        rival: (*jaws, *tilts, "--with_tools", CUP, *policy_flags(rival)),
        "without clear_above": (*jaws, *tilts, "--with_tools", CUP, "--clear_above", None),
        "jaw alone": (*jaws, *tilts),
        "cup alone": ("--gripper_types", CUP, *tilts),
    }
    return _in_the_same_totes(folder, mixed_tote_objects(folder), size.of(MIXED_TOTES), variants)


def curve(folder: Path, size: Size) -> Rows:
    """The mixed tote after runs of several lengths from scratch, each beside the rule."""
    runs = [from_scratch(folder, minutes, size)[0] for minutes in _CURVE_MINUTES]
    return in_mixed_totes(folder, size, {name: policy_flags(name) for name in (RULE, *runs)})


def in_mixed_totes(folder: Path, size: Size, policies: dict[str, tuple[object, ...]]) -> Rows:
    """Each policy is given by its flags, and has a jaw and a cup."""
    tools = ("--gripper_types", *gripper_files(*TWO_FINGER), "--with_tools", CUP, "--max_tilt", MAX_TILT)
    variants = {name: (*tools, *flags) for name, flags in policies.items()}
    return _in_the_same_totes(folder, mixed_tote_objects(folder), size.of(MIXED_TOTES), variants)


def _in_the_same_totes(folder: Path, objects: str, count: int, variants: dict[str, tuple[object, ...]]) -> Rows:
    totes = ("--bin", *TOTE, "--objects", objects, "--n_test", count)
    return beside_the_first(
        (name, evaluate(folder, *totes, *flags, keep_records=True)) for name, flags in variants.items()
    )


def tote_speed(folder: Path, size: Size) -> Rows:
    """`Picker.next`, from the depth image on, at every step of some totes."""
    flags = WorldFlags(bin=TOTE, objects=tote_objects(folder), gripper_types=gripper_files(*TWO_FINGER))
    stage, policy, bullet, seconds = load_sampler(flags, flags.scene_settings(), "test"), Policy.load(), Bullet(), []
    for number in range(size.of(_TIMED_TOTES)):
        episode = stage.episode(0, number)
        episode.record(run_job(bullet, episode.first_job()))
        picker = Picker(policy, episode.grippers, episode.scene.workspace, max_tilt=MAX_TILT)
        while not episode.is_over:
            views, start = episode.scene.views(episode.poses, len(episode.steps)), time.perf_counter()
            action = picker.next(views)
            seconds.append(time.perf_counter() - start)
            if action is None:
                break
            (attempt,) = episode.record(run_job(bullet, episode.try_actions(episode.grippers[0], [action])))
            picker.report(attempt.success)
    first, *later = seconds  # The first also loads the compiled kernels.
    yield "decision", {"count": len(later), "median": np.median(later), "worst": max(later), "first": first}
