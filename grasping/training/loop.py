"""The training loop."""

import contextlib
import logging
import math
import shlex
import time
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch
from grasp_envs.errors import require
from grasp_envs.workers.pool import core_count

from grasping.baselines import geometric_score
from grasping.display import Display, epoch_line, say
from grasping.model.scoring import score_actions
from grasping.policy import Policy
from grasping.replay.datasets import merge
from grasping.replay.store import Store
from grasping.reports.curves import write_index
from grasping.training.learner import Diverged, Learner, mean
from grasping.training.plan import Plan
from grasping.training.run import never_fatal
from grasping.training.stopping import Stop

if TYPE_CHECKING:
    from grasping.training.collector import Collected, Collector, Scorer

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


def train(plan: Plan, started: float) -> None:
    """`started` is the command's start on the monotonic clock."""
    with contextlib.ExitStack() as stack:
        # A window that cannot open is a refusal, so that comes before any file.
        pool = stack.enter_context(plan.stage.pool()) if plan.stage and plan.settings.gui else None
        stack.enter_context(plan.run.locked())
        stop = stack.enter_context(Stop(plan.run.folder / "stop"))
        trainer = Trainer(plan, stop, started)
        stack.callback(trainer.replay.close)
        if trainer.seconds_left() <= 0 and plan.continues and not plan.new_minutes:
            say(f"{plan.run.folder} has ended at epoch {trainer.epoch}. To go on, add --minutes or a later --epoch.")
            return
        if plan.stage:
            from grasping.training.collector import Collector

            trainer.pool = pool or stack.enter_context(plan.stage.pool())
            trainer.collector = Collector(trainer.settings, plan.stage, trainer.pool, stop, trainer.scene_rng)
        try:
            with Display() as display:
                trainer.run_epochs(display)
        except Diverged:
            trainer.replay.flush()  # The attempts are sound, but the weights are not.
            raise
        except Exception:
            with never_fatal("save"):
                trainer.save()
            raise
        trainer.finish()


class Trainer:
    def __init__(self, plan: Plan, stop: Stop, started: float) -> None:
        self.plan, self.run, self.stop, self.epoch = plan, plan.run, stop, plan.first_epoch
        self.collector: Collector | None = None
        self.pool: Any = None
        merge(plan.sources, self.run.replay)
        stored = len(Store(self.run.replay)) if plan.sources or not plan.continues else 0
        self.settings = settings = plan.settings.completed(stored, self.epoch)
        self.run.save_settings(settings)
        self.replay = Store(self.run.replay, settings.replay_buffer_size, hold_out=settings.learn_only)
        if plan.sources:
            log.info("loaded %d attempts; the buffer holds %d of them.", stored, len(self.replay))
        require(len(self.replay) or not settings.learn_only, "--learn_only found no usable attempts to learn from.")

        cv2.setNumThreads(1)
        spare_cores = core_count() - (settings.workers if plan.stage and not settings.ray_address else 0)
        torch.set_num_threads(min(max(spare_cores, 1), 8))
        self.learner = Learner(settings, self.replay, plan.device, plan.start, plan.continues)
        self.progress = Progress(**plan.start.training["progress"]) if plan.start and plan.continues else Progress()
        # With other runs' attempts in the buffer, an equal seed must not bring their scenes round again.
        self.scene_rng, self.sample_rng = np.random.default_rng([settings.seed, self.epoch, stored]).spawn(2)
        for rng, state in zip((self.scene_rng, self.sample_rng), self.progress.random_states, strict=False):
            rng.bit_generator.state = state
        self._zero = started - self.progress.seconds
        if plan.new_minutes or settings.minutes is None:
            self.progress.until_seconds = self.progress.seconds + 60 * (settings.minutes or math.inf)
        self._saved = self._epoch_seconds = 0.0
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
        collected = self.collector.finish() if self.collector else []
        self._keep(collected)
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

    def _scorer(self, warming_up: bool = False) -> "Scorer | None":
        if self.settings.warmup_policy and (
            warming_up or (self.settings.collect_only and not self.settings.load_checkpoint)
        ):
            return geometric_score if self.settings.warmup_policy == "geometric" else None
        return partial(score_actions, self.learner.network)

    def _keep(self, collected: list["Collected"]) -> None:
        self.replay.extend([each.attempt for each in collected])
        self.progress.attempts += len(collected)

    def _warm_up(self, display: Display) -> None:
        settings = self.settings
        if not (self.collector and settings.warmup_policy) or settings.collect_only or self.epoch > 0:
            return
        wanted = min(settings.warmup_attempts, settings.replay_buffer_size or 0)
        while len(self.replay) < wanted and not self.stop.reason and self.seconds_left() > 0:
            self.collector.start(self._scorer(warming_up=True), settings.min_epsilon)
            self._keep(self.collector.finish())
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
        if self.plan.stage and not self.stop.reason:
            with never_fatal("draw the snapshot"):
                from grasping.reports.snapshot import write_snapshot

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
        saved = f"Saved epoch {self.epoch} and {len(self.replay)} attempts in {self.run.folder}."
        if self.stop.reason:
            say(f"Stopped by {self.stop.reason}. {saved} Resume with: {resume_command(self.settings.exp)}")
        else:
            further = f"{resume_command(self.settings.exp)} --minutes 10"
            say(f"{saved} See {self.run.pages / 'index.html'}, or go on with: {further}")


def resume_command(name: str) -> str:
    return f"grasping train --exp {shlex.quote(name)} --resume"


class _Clock:
    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self._last = time.monotonic()

    def lap(self, name: str) -> None:
        now = time.monotonic()
        self.laps[name], self._last = self.laps.get(name, 0.0) + now - self._last, now
