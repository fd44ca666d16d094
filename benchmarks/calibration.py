"""Does a score of 0.9 mean 90%?"""

from pathlib import Path

import numpy as np
import torch

from benchmarks.data import TWO_FINGER, gripper_files, ycb
from benchmarks.jobs import next_job
from benchmarks.quality import Rows
from grasp_envs.sim.jobs import Job
from grasp_envs.sim.scene import draw_scene
from grasping import Policy
from grasping.flags import WorldFlags
from grasping.stage import Stage


def calibration(_: Path, attempts: int) -> Rows:
    """Half of the grasps are the best distinct ones and half explore. Every fourth scene is a pile."""
    torch.set_num_threads(1)
    stage = Stage.of(WorldFlags(num_envs=2, gripper_types=gripper_files(*TWO_FINGER), objects=ycb()), "test")
    policy, rng = Policy.load(), np.random.default_rng(0)
    piles = [number % 4 == 3 for number in range(-(-attempts // 8))]
    drops = [
        Job(draw_scene(stage.objects.draw(15 if pile else 5, rng), 0, pile, None, "none", False, rng)) for pile in piles
    ]
    with stage.pool() as pool:
        tried = [
            (job, pool.submit(job))
            for number, (drop, future) in enumerate([(drop, pool.submit(drop)) for drop in drops])
            if (job := next_job(policy, drop, future.result(), stage.grippers.pick(number, rng), 0.5, rng))
        ]
        successes = np.array([trial.outcome == "success" for _, future in tried for trial in future.result().trials])
    scores = np.array([grasp.score for job, _ in tried for grasp in job.grasps])
    bins = np.minimum(scores * 10, 9).astype(int)
    yield "attempts", len(scores)
    yield "success_rate", successes.mean()
    yield "expected_calibration_error", np.abs(np.bincount(bins, scores - successes)).sum() / len(scores)
    yield "brier", np.mean((scores - successes) ** 2)
    yield "brier_of_a_constant", successes.var()
