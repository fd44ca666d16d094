"""The tote protocol: its rates, what tilts and memory each add, and how long a decision takes."""

import time
from pathlib import Path

import numpy as np

from benchmarks.commands import evaluate
from benchmarks.data import TOTE, TWO_FINGER, gripper_files, tote_objects
from benchmarks.quality import Rows
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.jobs import run_job
from grasping import Picker, Policy
from grasping.evaluation.comparison import compare
from grasping.flags import WorldFlags
from grasping.stage import load_stage

MAX_TILT = 1.05
_TOTES, _TIMED_TOTES = 60, 6


def tote(folder: Path, _: int) -> Rows:
    scenes = ["--bin", *TOTE, "--objects", tote_objects(folder), "--gripper_types", *gripper_files(*TWO_FINGER)]
    scenes += ["--n_test", _TOTES]
    whole = evaluate(folder, *scenes, "--max_tilt", MAX_TILT, keep_records=True)
    records = whole.pop("records")
    yield "shipped", whole
    rivals = {
        "geometric": ("--max_tilt", MAX_TILT, "--policy", "geometric"),
        "without tilts": (),
        "without memory": ("--max_tilt", MAX_TILT, "--memory", False),
    }
    for name, flags in rivals.items():
        rival = evaluate(folder, *scenes, *flags, keep_records=True)
        yield name, {"shipped_less_this": compare(records, rival.pop("records"))} | rival


def tote_speed(folder: Path, _: int) -> Rows:
    """`Picker.next`, from the depth image on, at every step of some totes."""
    flags = WorldFlags(bin=TOTE, objects=tote_objects(folder), gripper_types=gripper_files(*TWO_FINGER))
    stage, policy, bullet, seconds = load_stage(flags, flags.scene_settings(), "test"), Policy.load(), Bullet(), []
    for number in range(_TIMED_TOTES):
        episode = stage.episode(0, number)
        episode.record(run_job(bullet, episode.first_job()))
        picker = Picker(policy, episode.grippers, episode.scene.workspace, max_tilt=MAX_TILT)
        while not episode.is_over:
            views, start = episode.scene.views(episode.poses, len(episode.steps)), time.perf_counter()
            action = picker.next(views)
            seconds.append(time.perf_counter() - start)
            if action is None:
                break
            (attempt,) = episode.record(run_job(bullet, episode.try_grasps(episode.grippers[0], [action])))
            picker.report(attempt.success)
    first, *later = seconds  # The first also loads the compiled kernels.
    yield "decision", {"count": len(later), "median": np.median(later), "worst": max(later), "first": first}
