"""The training loop. In each epoch workers try grasps and label scenes, and the learner samples what they bring.

The attempts go into replay, and teach the teacher. The teacher's labels, of which there are far more, teach the policy.
"""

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
from grasping.training.collector import Collector, Timing
from grasping.training.learner import Learner, Losses
from grasping.training.metrics import Metrics, never_fatal
from grasping.training.plan import Plan
from grasping.training.recorder import Progress, Recorder, Schedule
from grasping.training.settings import Settings, completed, reopened
from grasping.training.stopping import Diverged, Stop

_MAX_THREADS = 8  # The network is too small to keep more of torch's threads busy.

log = logging.getLogger("grasping")


def collect_and_learn(
    settings: Settings,
    collector: Collector,
    replay: ReplayStore,
    learner: Learner,
    recorder: Recorder,
    fixed_policy: Policy | None,
) -> None:
    """The usual loop. With a `fixed_policy`, as for --collect_only, it acts by that and learns nothing."""
    schedule, learns = recorder.schedule, fixed_policy is None
    while schedule.begin_epoch():
        attempts, duels, losses = [], [], Losses()

        # Send each worker a scene, with copies of the policy and the teacher. This returns at once.
        collector.start(fixed_policy or learner.policy(), settings.epsilon(schedule.epoch), learner.teacher())

        # While they try their grasps and label their scenes, learn from what earlier epochs brought.
        overlaps = settings.overlap and len(replay) > 0
        if learns and overlaps:
            losses = learner.fit()

        # Store the new attempts as they come back.
        for result in collector.results():
            replay.extend(result.attempts)
            if learns:
                learner.examples.add(result.attempts, result.examples)
            recorder.count(len(result.attempts))
            attempts += result.attempts
            duels += [result.duel] if result.duel else []
        for labels in collector.labels():
            learner.add_labels(labels)

        if learns and not overlaps:
            losses = learner.fit()
        if learns:
            learner.end_epoch(attempts)
        recorder.end_epoch(attempts, losses, collector.timing, duels)


def learn_only(learner: Learner, recorder: Recorder) -> None:
    """The loop for --learn_only: gradient steps on stored attempts, with no simulator."""
    learner.preload()
    while recorder.schedule.begin_epoch():
        losses = learner.fit()
        recorder.end_epoch([], losses, Timing(), validation=learner.validate())


def warm_up(settings: Settings, collector: Collector, replay: ReplayStore, recorder: Recorder, policy: Policy) -> None:
    """Before the first epoch, seed the buffer with a baseline's attempts."""
    wanted = min(settings.warmup_attempts, settings.replay_buffer_size or 0)
    while len(replay) < wanted and recorder.schedule.has_time():
        collector.start(policy, settings.min_epsilon)
        for result in collector.results():
            replay.extend(result.attempts)
            recorder.count(len(result.attempts))
        recorder.save()
        recorder.display.show(f"warm-up: {len(replay)} of {wanted} attempts by the {settings.warmup_policy} policy", 0)


# The rest puts a run's parts together.


class Ending(NamedTuple):
    epoch: int
    attempts: int
    had_ended: bool  # Whether the run had ended before this command, which therefore did nothing.
    verdict: str | None  # Whether it beats the policy that it started from, if it loaded one.


def train(plan: Plan, pool: Pool | None, stop: Stop, started: float) -> Ending:
    """Run the loop that the flags ask for, and save however it ends. `started` is on the monotonic clock."""
    settings, replay = _open_replay(plan)
    _share_cores(settings)
    progress = Progress(**plan.start.training["progress"]) if plan.start and plan.continues else Progress()
    if plan.new_minutes or settings.minutes is None:
        progress.until_seconds = progress.seconds + 60 * (settings.minutes or math.inf)
    schedule = Schedule(settings, progress, plan.first_epoch, started, stop)
    if schedule.seconds_left() <= 0 and plan.continues and not plan.new_minutes:
        return Ending(schedule.epoch, len(replay), had_ended=True, verdict=progress.verdict)

    scene_rng, sample_rng = generators = _generators([settings.seed, schedule.epoch, replay.stored], progress)
    learner = Learner(settings, replay, sample_rng, plan.start, plan.continues, lambda: stop.reason)
    collector = None
    if plan.sampler and pool:
        if not settings.collect_only:
            learner.meet(plan.sampler.grippers.has_hands, plan.sampler.grippers.has_cups)
        collector = Collector(settings, plan.sampler, pool, stop, scene_rng, learner.rival())
    baseline = Policy(Rule() if settings.warmup_policy == "geometric" else Chance(scene_rng), grid=settings.grid)
    metrics = Metrics(plan.run.metrics, schedule.epoch)
    with contextlib.closing(replay), contextlib.closing(metrics), Display() as display:
        recorder = Recorder(
            plan=plan,
            settings=settings,
            schedule=schedule,
            replay=replay,
            learner=learner,
            generators=generators,
            metrics=metrics,
            display=display,
            pool=pool,
            stop=stop,
        )
        try:
            recorder.save()
            if collector is None:
                learn_only(learner, recorder)
            elif settings.collect_only:
                policy = baseline if settings.warmup_policy and not settings.load_checkpoint else learner.policy()
                collect_and_learn(settings, collector, replay, learner, recorder, fixed_policy=policy)
            else:
                if settings.warmup_policy and schedule.epoch == 0:
                    warm_up(settings, collector, replay, recorder, baseline)
                collect_and_learn(settings, collector, replay, learner, recorder, fixed_policy=None)
        except Diverged:
            replay.flush()  # The attempts are sound, but the weights are not.
            raise
        except Exception:
            with never_fatal("save"):
                recorder.save()
            raise
        recorder.finish()
    return Ending(schedule.epoch, len(replay), had_ended=False, verdict=progress.verdict)


def _open_replay(plan: Plan) -> tuple[Settings, ReplayStore]:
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
    """One for scenes and one for samples. The seed holds the buffer's size, so that loaded scenes do not recur."""
    generators = np.random.default_rng(seed).spawn(2)
    for rng, state in zip(generators, progress.random_states, strict=False):
        rng.bit_generator.state = state
    return generators


def _share_cores(settings: Settings) -> None:
    """The learner takes the cores that no simulator on this machine needs, and at least half of them all."""
    local_workers = 0 if settings.learn_only or settings.ray_address else settings.workers
    torch.set_num_threads(min(max(cpu_count() - local_workers, cpu_count() // 2, 1), _MAX_THREADS))
    cv2.setNumThreads(1)
