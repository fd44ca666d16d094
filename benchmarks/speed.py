"""Speeds, each beside its baseline."""

import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.commands import train
from benchmarks.direct import direct_logits
from benchmarks.jobs import next_job
from benchmarks.quality import Rows
from grasp_envs.geometry.raycast import cast
from grasp_envs.planning.actions import allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.observing import observe
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.jobs import Job, run_job
from grasp_envs.sim.scene import SceneSettings
from grasp_envs.workers.pool import Pool
from grasping import DepthView, Gripper, Policy
from grasping.flags import WorldFlags
from grasping.models.cross_convolution.dense import dense_logits
from grasping.models.cross_convolution.model import CrossConvolution
from grasping.replay.store import Store
from grasping.stage import load_stage
from grasping.training.examples import Examples
from grasping.training.learner import Learner
from grasping.training.settings import Settings

_INTRINSICS = np.array([[600.0, 0, 319.5], [0, 600.0, 239.5], [0, 0, 1]])


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


class _TimedBullet(Bullet):
    physics_seconds = 0.0

    def step(self, count: int = 1) -> None:
        self.physics_seconds += seconds(super().step, count)


def speed(folder: Path, _: int) -> Rows:
    _use_threads(1)
    policy = Policy.load()
    yield from _workers(policy, jobs := [])
    yield from _scaling(jobs)
    yield from _decision(policy, [job for job in jobs if job.step == 1])
    for name in ("overlap", "no_overlap"):
        epochs = train(folder, name, "--epoch", 5, "--num_vis", 0, f"--{name}")["epochs"]
        keys = ("attempts_per_second", "decide_seconds", "collect_seconds", "train_seconds")
        yield (
            name,
            {"first_epoch_seconds": epochs[0]["seconds"]}
            | {key: np.mean([e[key] for e in epochs[1:]]) for key in keys},
        )
    yield from _learning(Store(folder / "exp/overlap/replay_buffer"))


def _workers(policy: Policy, jobs: list[Job]) -> Rows:
    """Six whole scenes on one core. The jobs are added to `jobs`."""
    stage, bullet, total = load_stage(WorldFlags(), SceneSettings(), "test"), _TimedBullet(), 0.0
    for number in range(6):
        episode = stage.episode(0, number)
        job = episode.first_job()
        while job:
            jobs.append(job)
            start = time.perf_counter()
            result = run_job(bullet, job)
            total += time.perf_counter() - start
            episode.record(result)
            job = next_job(policy, episode, epsilon=0.0)
    attempts = sum(len(job.grasps) for job in jobs)
    yield (
        "workers",
        {"attempts": attempts, "per_second": attempts / total, "times_physics": total / bullet.physics_seconds},
    )


def _scaling(jobs: list[Job]) -> Rows:
    """The best of two rounds that take turns, since a shared machine's speed drifts."""

    def run(pool: Pool, batch: list[Job]) -> None:
        for future in [pool.submit(job) for job in batch]:
            future.result()

    attempts, rates = sum(len(job.grasps) for job in jobs), dict.fromkeys((1, 2, 16), 0.0)
    for count in [*rates, *rates]:
        with Pool(count) as pool:
            run(pool, jobs[:1] * count)
            rates[count] = max(rates[count], attempts / seconds(run, pool, jobs))
    yield "attempts_per_second_by_workers", rates


def _decision(policy: Policy, jobs: list[Job]) -> Rows:
    """Whole, and the network's part alone beside the plain way to run it on the same actions."""
    _use_threads(2)
    gripper, network, rows = Gripper.load("parallel_80"), CrossConvolution("adagrasp"), []
    openings = policy.grid.openings(gripper)
    for job in jobs * 3:
        T = job.scene.cameras[0][0]
        view = DepthView(cast(job.scene.pieces(job.poses), _INTRINSICS, T, (480, 640)).depth, _INTRINSICS, T)
        actions = allowed_actions(
            Terrain(observe([view], [gripper], None)[0].top), openings, policy.grid.yaws(openings)
        )
        rows.append(
            {
                "seconds": seconds(policy.predict, [view], gripper),
                "network_seconds": seconds(dense_logits, network, actions),
                "direct_network_seconds": seconds(direct_logits, network, actions),
            }
        )
    yield "decision", {key: np.median([row[key] for row in rows]) for key in rows[0]}
    _use_threads(1)


def _use_threads(count: int) -> None:
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def _learning(replay: Store) -> Rows:
    learner = Learner(Settings(iter_per_epoch=160, gpu=-1), replay, np.random.default_rng(0))  # 16 samples an attempt.
    losses = learner.fit()
    rate, examples = (
        losses.samples / losses.train_seconds,
        Examples(replay, learner.model).get(replay.ids[:16]).examples,
    )
    with FlopCounterMode(display=False) as counter:
        learner.model.forward(examples).sum().backward()
    matrix = torch.randn(1024, 1024)
    peak = 2 * 1024**3 / min(seconds(torch.mm, matrix, matrix) for _ in range(5))
    share = rate * counter.get_total_flops() / len(examples) / peak
    yield "learning", {"samples_per_second": rate, "share_of_matmul_peak": share}
