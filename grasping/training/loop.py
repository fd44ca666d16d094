"""The training loop."""

import logging
import math
import time
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch

from grasp_envs.errors import require
from grasp_envs.workers.pool import Pool, core_count
from grasping.baselines import geometric_score
from grasping.devices import pick_device
from grasping.display import Display, epoch_line
from grasping.model.scoring import rank_actions
from grasping.policy import Policy
from grasping.replay.datasets import merge
from grasping.replay.store import Store
from grasping.reports.curves import write_index
from grasping.reports.snapshot import write_snapshot
from grasping.training.collector import Collected, Collector, Scorer
from grasping.training.learner import Learner, mean
from grasping.training.plan import Plan
from grasping.training.run import never_fatal
from grasping.training.stopping import Stop

_SAVE_SECONDS = 2.0
_MERIT_EPOCHS = 10
log = logging.getLogger("grasping")


@dataclass
class Progress:
    """What a run has done. It is saved in checkpoints, so that --resume goes on from it."""

    attempts: int = 0
    seconds: float = 0.0
    until_seconds: float = math.inf
    best: float = -math.inf
    random_states: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    def __init__(self, plan: Plan, pool: Pool | None, stop: Stop, started: float) -> None:
        self.plan, self.run, self.stop, self.epoch = plan, plan.run, stop, plan.first_epoch
        self.pool = pool
        merge(plan.sources, self.run.replay)
        self.replay = Store(self.run.replay, plan.settings.replay_buffer_size, hold_out=plan.settings.learn_only)
        stored = self.replay.stored if plan.sources or not plan.continues else 0
        self.settings = settings = plan.settings.completed(stored, self.epoch)
        self.run.save_settings(settings)
        self.replay.resize(settings.replay_buffer_size)
        if plan.sources:
            log.info("loaded %d attempts; the buffer holds %d of them.", stored, len(self.replay))
        require(len(self.replay) or not settings.learn_only, "--learn_only found no usable attempts to learn from.")

        cv2.setNumThreads(1)
        spare_cores = core_count() - (settings.workers if plan.stage and not settings.ray_address else 0)
        torch.set_num_threads(min(max(spare_cores, 1), 8))
        self.progress = Progress(**plan.start.training["progress"]) if plan.start and plan.continues else Progress()
        # With other runs' attempts in the buffer, an equal seed must not bring their scenes round again.
        self.scene_rng, self.sample_rng = np.random.default_rng([settings.seed, self.epoch, stored]).spawn(2)
        for rng, state in zip((self.scene_rng, self.sample_rng), self.progress.random_states, strict=False):
            rng.bit_generator.state = state
        # In this order, the workers drop their first scenes while torch sets up the optimizer.
        self.collector = Collector(settings, plan.stage, pool, stop, self.scene_rng) if plan.stage and pool else None
        self.learner = Learner(settings, self.replay, pick_device(settings.gpu), plan.start, plan.continues)

        self._zero = started - self.progress.seconds
        if plan.new_minutes or settings.minutes is None:
            self.progress.until_seconds = self.progress.seconds + 60 * (settings.minutes or math.inf)
        self._saved = self._flushed = self._epoch_seconds = 0.0
        self._first_epoch, self._snapshot_epoch = self.epoch, self.epoch
        self.run.rewind(self.epoch)

    def run_epochs(self, display: Display) -> None:
        self.save()
        self._warm_up(display)
        while not self.stop.reason and (
            self.seconds_left() > self._epoch_seconds / 2 or self.epoch == self._first_epoch
        ):
            if self.epoch >= (self.settings.epoch or math.inf):
                break
            began = time.monotonic()
            row = self._epoch()
            if row is None:
                break
            self.epoch += 1
            self._epoch_seconds = time.monotonic() - began
            self._record(row, display)
            if self.epoch % self.settings.snapshot_gap == 0:
                self._snapshot()
            elif time.monotonic() > self._saved + _SAVE_SECONDS:
                self.save()

    def _epoch(self) -> dict[str, Any] | None:
        """None if it was stopped before it had anything to show."""
        settings, epsilon = self.settings, self.settings.epsilon(self.epoch)
        steps = 0 if settings.collect_only else settings.iter_per_epoch or 0
        fit = partial(self.learner.fit, steps, self.sample_rng, lambda: self.stop.reason)
        clock = _Clock()
        if self.collector:
            self.collector.start(self._scorer(), epsilon)
        clock.lap("decide")
        losses = fit() if settings.overlap else {}
        clock.lap("train")
        collected = self._gather()
        clock.lap("wait")
        if not losses.get("samples"):  # There was nothing to learn from before, or overlap is off.
            losses = fit()
        if settings.learn_only:
            losses["validation_loss"] = self.learner.validate()
        clock.lap("train")
        if self.stop.reason and not collected and not losses["samples"]:
            return None
        logits, successes = np.array([c.logit for c in collected]), np.array([c.attempt.success for c in collected])
        scores = self.learner.calibration.probability(logits)
        if collected and not settings.collect_only:
            self.learner.calibrate(logits, successes)
        return {
            "epsilon": epsilon,
            "explored_fraction": mean([c.explored for c in collected]),
            "reward": mean(successes),
            "greedy_reward": mean([c.attempt.success for c in collected if not c.explored]),
            "score": mean(scores),
            **losses,
            "collect_seconds": clock.laps["decide"] + clock.laps["wait"],
            "decide_seconds": clock.laps["decide"],
            "train_seconds": clock.laps["train"],
            "attempts_per_second": len(collected) / sum(clock.laps.values()),
        }

    def _scorer(self, warming_up: bool = False) -> Scorer | None:
        if self.settings.warmup_policy and (
            warming_up or (self.settings.collect_only and not self.settings.load_checkpoint)
        ):
            return geometric_score if self.settings.warmup_policy == "geometric" else None
        return partial(rank_actions, self.learner.network)

    def _gather(self) -> list[Collected]:
        """Wait for the attempts under way. In a long epoch they go to disk as they come."""
        collected: list[Collected] = []
        for batch in self.collector.finish() if self.collector else ():
            self.replay.extend([each.attempt for each in batch])
            self.progress.attempts += len(batch)
            collected += batch
            if time.monotonic() > max(self._saved, self._flushed) + 2 * _SAVE_SECONDS:
                self.replay.flush()
                self._flushed = time.monotonic()
        return collected

    def _warm_up(self, display: Display) -> None:
        settings = self.settings
        if not (self.collector and settings.warmup_policy) or settings.collect_only or self.epoch > 0:
            return
        wanted = min(settings.warmup_attempts, settings.replay_buffer_size or 0)
        while len(self.replay) < wanted and not self.stop.reason and self.seconds_left() > 0:
            self.collector.start(self._scorer(warming_up=True), settings.min_epsilon)
            self._gather()
            self.save()
            display.show(f"warm-up: {len(self.replay)} of {wanted} attempts by the {settings.warmup_policy} policy", 0)

    def seconds_left(self) -> float:
        by_clock = self.progress.until_seconds - (time.monotonic() - self._zero)
        epochs = (self.settings.epoch or math.inf) - self.epoch
        return min(by_clock, epochs * (self._epoch_seconds or 1.0))

    def _record(self, row: dict[str, Any], display: Display) -> None:
        seconds, successes = time.monotonic() - self._zero, self.replay.successes
        counts = {"buffer_successes": successes, "buffer_failures": len(self.replay) - successes}
        self.run.record({"epoch": self.epoch, "attempts": self.progress.attempts, "seconds": seconds} | row | counts)
        left = max(self.seconds_left(), 0.0)
        with never_fatal("show progress"):
            display.show(epoch_line(self.run.history, left), seconds / (seconds + left))

    def save(self) -> bytes:
        """Attempts first: they are the expensive part."""
        self.replay.flush()
        self.progress.seconds = time.monotonic() - self._zero
        self.progress.random_states = [dict(rng.bit_generator.state) for rng in (self.scene_rng, self.sample_rng)]
        checkpoint = self.learner.checkpoint(self.epoch, asdict(self.progress)).to_bytes()
        self.run.save_latest(checkpoint)
        self._saved = time.monotonic()
        return checkpoint

    def _snapshot(self) -> None:
        merit = self._merit()
        is_best = merit >= self.progress.best
        self.progress.best, self._snapshot_epoch = max(merit, self.progress.best), self.epoch
        self.run.save_snapshot(self.save(), self.epoch, is_best)  # Before the pages: a drawing error must not cost it.
        if self.plan.stage and self.pool and not self.stop.reason:
            with never_fatal("draw the snapshot"):
                policy = Policy(self.learner.network, self.learner.calibration, self.settings.grid)
                page = self.run.pages / f"epoch_{self.epoch:06}" / "vis.html"
                write_snapshot(
                    page, self.settings, self.epoch, policy, self.plan.stage, self.pool, lambda: self.stop.reason
                )
        self._draw_curves()

    def _draw_curves(self) -> None:
        with never_fatal("draw the learning curves"):
            write_index(self.run.pages, self.settings.exp, self.run.history)

    def _merit(self) -> float:
        """The validation loss, negated, or else the greedy success of the last few epochs."""
        if (loss := self.run.history[-1].get("validation_loss")) is not None:
            return -loss
        return (
            mean([r["greedy_reward"] for r in self.run.history[-_MERIT_EPOCHS:] if r["greedy_reward"] is not None])
            or 0.0
        )

    def finish(self) -> None:
        if self.stop.reason or self._snapshot_epoch == self.epoch:
            self.save()
            self._draw_curves()
        else:
            self.progress.until_seconds = min(self.progress.until_seconds, time.monotonic() - self._zero)
            self._snapshot()


class _Clock:
    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self._last = time.monotonic()

    def lap(self, name: str) -> None:
        now = time.monotonic()
        self.laps[name], self._last = self.laps.get(name, 0.0) + now - self._last, now
