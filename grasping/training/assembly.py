"""Putting a run's parts together, running the loop that its flags ask for, and saving however that ends."""

import contextlib
import logging
import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from loky import cpu_count

from grasp_envs.errors import require
from grasp_envs.workers.pool import Pool
from grasping.display import Display
from grasping.planner.baselines import Chance, Rule
from grasping.planner.policy import Policy
from grasping.replay.datasets import merge
from grasping.replay.store import ReplayStore
from grasping.training import loops
from grasping.training.bookkeeper import Bookkeeper
from grasping.training.collector import Collector
from grasping.training.derived import completed
from grasping.training.learner import Learner
from grasping.training.metrics import Metrics, never_fatal
from grasping.training.plan import Plan
from grasping.training.saved import reopened
from grasping.training.schedule import Progress, Schedule
from grasping.training.settings import Settings
from grasping.training.snapshots import draw_snapshot
from grasping.training.stopping import Diverged, Stop

_MOST_THREADS = 8
log = logging.getLogger("grasping")


class Ending(NamedTuple):
    epoch: int
    attempts: int
    had_ended: bool
    """Before this command, which therefore did nothing."""


def train(plan: Plan, pool: Pool | None, stop: Stop, started: float) -> Ending:
    settings, replay = _load_attempts(plan)
    _share_cores(settings)
    progress = Progress(**plan.start.training["progress"]) if plan.start and plan.continues else Progress()
    if plan.new_minutes or settings.minutes is None:
        progress.until_seconds = progress.seconds + 60 * (settings.minutes or math.inf)
    schedule = Schedule(settings, progress, plan.first_epoch, started, stop)
    if schedule.seconds_left() <= 0 and plan.continues and not plan.new_minutes:
        return Ending(schedule.epoch, len(replay), had_ended=True)

    scene_rng, sample_rng = generators = _generators([settings.seed, schedule.epoch, replay.stored], progress)
    collector = Collector(settings, plan.stage, pool, stop, scene_rng) if plan.stage and pool else None
    learner = Learner(settings, replay, sample_rng, plan.start, plan.continues, lambda: stop.reason)
    metrics = Metrics(plan.run.metrics, schedule.epoch)
    with contextlib.closing(replay), contextlib.closing(metrics), Display() as display:
        books = Bookkeeper(
            settings=settings,
            run=plan.run,
            replay=replay,
            learner=learner,
            metrics=metrics,
            schedule=schedule,
            progress=progress,
            generators=generators,
            stop=stop,
            display=display,
            draw_snapshot=lambda epoch: draw_snapshot(plan, pool, stop, learner.policy(), epoch),
        )
        try:
            books.save()
            _run_loop(settings, collector, learner, books, scene_rng)
        except Diverged:
            replay.flush()  # The attempts are sound, but the weights are not.
            raise
        except Exception:
            with never_fatal("save"):
                books.save()
            raise
        books.finish()
    return Ending(schedule.epoch, len(replay), had_ended=False)


def _run_loop(
    settings: Settings, collector: Collector | None, learner: Learner, books: Bookkeeper, rng: np.random.Generator
) -> None:
    baseline = Policy(Rule() if settings.warmup_policy == "geometric" else Chance(rng), grid=settings.grid)
    if collector is None:
        loops.offline(learner, books)
    elif settings.collect_only:
        uses_baseline = settings.warmup_policy and not settings.load_checkpoint
        loops.collect(settings, collector, baseline if uses_baseline else learner.policy(), books)
    else:
        if settings.warmup_policy and books.schedule.epoch == 0:
            loops.warm_up(settings, collector, baseline, books)
        loops.online(settings, collector, learner, books)


def _load_attempts(plan: Plan) -> tuple[Settings, ReplayStore]:
    """The run's buffer with all that is new in its sources, and the settings completed for a buffer of that size."""
    settings, loaded = plan.settings, merge(plan.sources, plan.run.replay)
    replay = ReplayStore(plan.run.replay, settings.replay_buffer_size, hold_out=settings.learn_only)
    if (new := loaded - plan.asked.loaded_attempts) > 0:
        settings = reopened(settings, {"epoch", "replay_buffer_size"} & set(plan.asked.derived))
    settings = completed(settings, replay.stored, plan.first_epoch)
    replace(plan.asked, settings=settings, loaded_attempts=loaded).write(plan.run.args)
    replay.resize(settings.replay_buffer_size)
    if plan.sources:
        log.info("loaded %d new attempts; the buffer holds %d.", max(new, 0), len(replay))
    require(len(replay) or not settings.learn_only, "--learn_only found no usable attempts to learn from.")
    return settings, replay


def _generators(seed: list[int], progress: Progress) -> list[np.random.Generator]:
    """For scenes and for samples. The seed holds the buffer's size, so that loaded scenes do not come round again."""
    generators = np.random.default_rng(seed).spawn(2)
    for rng, state in zip(generators, progress.random_states, strict=False):
        rng.bit_generator.state = state
    return generators


def _share_cores(settings: Settings) -> None:
    """The learner takes those that no simulator on this machine needs."""
    local_workers = 0 if settings.learn_only or settings.ray_address else settings.workers
    torch.set_num_threads(min(max(cpu_count() - local_workers, 1), _MOST_THREADS))
    cv2.setNumThreads(1)
