"""Does a score of 0.9 mean 90%?"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.data import TWO_FINGER, gripper_files, objects
from benchmarks.jobs import ATTEMPTS_PER_SCENE, next_job
from benchmarks.quality import Rows
from grasp_envs.sim.scene import SceneSettings
from grasping import Policy
from grasping.flags import WorldFlags
from grasping.stage import load_stage, start_pool


def calibration(_: Path, attempts: int) -> Rows:
    """Half of the grasps are the best distinct ones and half explore. Every fourth scene is a pile."""
    torch.set_num_threads(1)
    flags = WorldFlags(num_envs=2, gripper_types=gripper_files(*TWO_FINGER), objects=objects("ycb"))
    spread = load_stage(flags, SceneSettings(), "test")
    piled, policy = replace(spread, settings=SceneSettings(targets=15, pile=True)), Policy.load()
    count = math.ceil(attempts / ATTEMPTS_PER_SCENE)
    episodes = [(piled if number % 4 == 3 else spread).episode(0, number) for number in range(count)]
    with start_pool(flags) as pool:
        running = {}
        for episode, dropped in [(episode, pool.submit(episode.first_job())) for episode in episodes]:
            episode.record(dropped.result())
            if job := next_job(policy, episode, epsilon=0.5):
                running[episode] = pool.submit(job)
        tried = [attempt for episode, future in running.items() for attempt in episode.record(future.result())]
    scores, successes = np.array([(attempt.score, attempt.success) for attempt in tried]).T
    bins = np.minimum(scores * 10, 9).astype(int)
    yield "attempts", len(scores)
    yield "success_rate", successes.mean()
    yield "expected_calibration_error", np.abs(np.bincount(bins, scores - successes)).sum() / len(scores)
    yield "brier", np.mean((scores - successes) ** 2)
    yield "brier_of_a_constant", successes.var()
