"""Keeping track of a run: how far it has come, whether there is time for another epoch, and saving all of that."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.workers.pool import Pool
from grasping.display import Display
from grasping.evaluation.play import Rules, play
from grasping.planner.policy import Policy
from grasping.replay.store import ReplayStore
from grasping.reports.pages import write_index
from grasping.reports.snapshot import write_snapshot
from grasping.training.collector import Timing
from grasping.training.learner import Learner, Losses, Validation
from grasping.training.metrics import Metrics, attempt_figures, duel_figures, epoch_line, never_fatal, snapshot_quality
from grasping.training.plan import Plan
from grasping.training.settings import Settings
from grasping.training.stopping import Stop
from grasping.training.verdict import Duel, verdict_of_duels

_SAVE_SECONDS = 2.0  # Short epochs are saved only this often, so that saving does not slow them.
_FLUSH_SECONDS = 4.0  # Within a long epoch, attempts go to disk this often. A kill loses no more of them.
_MAX_DUELS = 4000  # The later half of so many tells policies apart that differ by 2 points.
_SNAPSHOT_STEPS = 5  # A snapshot's page shows only so many steps of an episode, to stay small.
_SNAPSHOT_EPISODES_AT_ONCE = 4  # Filmed episodes are large, so only so many are under way.


@dataclass
class Progress:
    """What a run has done. It is saved in checkpoints, so that --resume goes on from it."""

    attempts: int = 0
    seconds: float = 0.0
    until_seconds: float = math.inf
    best: float = -math.inf  # The quality of the best snapshot.
    random_states: list[dict[str, Any]] = field(default_factory=list)
    # These two are for a run that loaded a policy.
    duels: list[list[int]] = field(default_factory=list)  # The newest, each as a `Duel`'s fields.
    verdict: str | None = None


class Schedule:
    """Counts epochs and seconds, and says when to end."""

    def __init__(self, settings: Settings, progress: Progress, epoch: int, started: float, stop: Stop) -> None:
        """`started` is the command's start on the monotonic clock."""
        self.epoch = self._first_epoch = epoch  # How many epochs are done.
        self.epoch_seconds = 0.0  # How long the last one took.
        self.progress = progress
        self._last_epoch, self._stop = settings.epoch or math.inf, stop
        self._zero, self._began = started - progress.seconds, 0.0

    @property
    def seconds(self) -> float:
        """The whole run's time, before any resuming too."""
        return time.monotonic() - self._zero

    def seconds_left(self) -> float:
        by_epochs = (self._last_epoch - self.epoch) * (self.epoch_seconds or 1.0)
        return min(self.progress.until_seconds - self.seconds, by_epochs)

    def has_time(self) -> bool:
        return not self._stop.reason and self.seconds_left() > 0

    def begin_epoch(self) -> bool:
        """False if the run should end instead. A command always gets one epoch, however short its --minutes."""
        self._began = time.monotonic()
        fits = self.seconds_left() > self.epoch_seconds / 2 or self.epoch == self._first_epoch
        return fits and self.epoch < self._last_epoch and not self._stop.reason

    def end_epoch(self) -> None:
        self.epoch, self.epoch_seconds = self.epoch + 1, time.monotonic() - self._began


@dataclass(eq=False, kw_only=True)
class Recorder:
    """Writes each epoch's figures, checkpoints and pages."""

    plan: Plan
    settings: Settings
    schedule: Schedule
    replay: ReplayStore
    learner: Learner
    generators: Sequence[np.random.Generator]  # Their states are saved with the run.
    metrics: Metrics
    display: Display
    pool: Pool | None
    stop: Stop
    _saved_at: float = field(default=0.0, init=False)
    _flushed_at: float = field(default=0.0, init=False)
    _processor_seconds: float = field(default_factory=time.process_time, init=False)  # As of the last epoch's end.
    _has_epochs_since_snapshot: bool = field(default=False, init=False)

    def count(self, new_attempts: int) -> None:
        """Count attempts that the loop has added to the buffer, and flush it if that is due."""
        self.schedule.progress.attempts += new_attempts
        if time.monotonic() > self._flushed_at + _FLUSH_SECONDS:
            self.replay.flush()
            self._flushed_at = time.monotonic()

    def end_epoch(
        self,
        attempts: Sequence[Attempt],
        losses: Losses,
        timing: Timing,
        duels: Sequence[Duel] = (),
        validation: Validation | None = None,
    ) -> None:
        """Record the epoch, and save the run or take a snapshot if one is due."""
        if self.stop.reason and not attempts and not losses.samples:
            return
        progress = self.schedule.progress
        figures = {"epsilon": self.settings.epsilon(self.schedule.epoch)} | attempt_figures(attempts)
        if duels:
            figures |= duel_figures(duels)
            progress.duels = [*progress.duels, *map(list, duels)][-_MAX_DUELS:]
            progress.verdict = verdict_of_duels([Duel(*each) for each in progress.duels])
        if validation:
            figures |= {"validation_loss": validation.loss, "loaded_validation_loss": validation.loaded_loss}
            progress.verdict = validation.verdict
        self.schedule.end_epoch()
        before, self._processor_seconds = self._processor_seconds, time.process_time()
        figures["other_seconds"] = self._processor_seconds - before - losses.train_processor_seconds
        self._record(figures | asdict(losses) | asdict(timing), len(attempts))
        self._has_epochs_since_snapshot = True
        if self.schedule.epoch % self.settings.snapshot_gap == 0:
            self._snapshot()
        elif time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()

    def save(self) -> bytes:
        """Save the attempts first, since they are the expensive part, and then the checkpoint, which is returned."""
        self.replay.flush()
        progress = self.schedule.progress
        progress.seconds = self.schedule.seconds
        progress.random_states = [dict(rng.bit_generator.state) for rng in self.generators]
        checkpoint = self.learner.checkpoint(self.schedule.epoch, asdict(progress)).to_bytes()
        self.plan.run.save_latest(checkpoint)
        self._saved_at = self._flushed_at = time.monotonic()
        return checkpoint

    def finish(self) -> None:
        if self._has_epochs_since_snapshot and not self.stop.reason:
            progress = self.schedule.progress
            progress.until_seconds = min(progress.until_seconds, self.schedule.seconds)
            self._snapshot()
        else:
            self.save()
            self._draw_curves()

    def _record(self, figures: dict[str, Any], new_attempts: int) -> None:
        seconds = self.schedule.seconds
        self.metrics.record(
            {"epoch": self.schedule.epoch, "attempts": self.schedule.progress.attempts, "seconds": seconds}
            | figures
            | {"attempts_per_second": new_attempts / self.schedule.epoch_seconds}
            | {"buffer_successes": self.replay.successes, "buffer_failures": self.replay.failures}
        )
        left = max(self.schedule.seconds_left(), 0.0)
        with never_fatal("show progress"):
            self.display.show(epoch_line(self.metrics.history, left), seconds / (seconds + left))

    def _snapshot(self) -> None:
        progress, quality = self.schedule.progress, snapshot_quality(self.metrics.history)
        is_best = quality >= progress.best
        progress.best = max(quality, progress.best)
        self._has_epochs_since_snapshot = False
        # The checkpoint comes before the pages, so that a drawing error cannot cost it.
        self.plan.run.save_snapshot(self.save(), self.schedule.epoch, is_best)
        with never_fatal("draw the snapshot"):
            self._draw_snapshot(self.learner.policy())
        self._draw_curves()

    def _draw_snapshot(self, policy: Policy) -> None:
        """Every snapshot of a run plays the same scenes, so that they can be compared. That needs the simulators."""
        settings, sampler, epoch = self.settings, self.plan.sampler, self.schedule.epoch
        if sampler is None or self.pool is None or self.stop.reason:
            return
        episodes = [sampler.episode(settings.seed, number, film=True) for number in range(settings.num_vis)]
        for episode in episodes:
            episode.max_steps = min(episode.max_steps, _SNAPSHOT_STEPS)
        rules = Rules(max_tilt=settings.max_tilt or 0.0, pushes=settings.pushes, memory=settings.pushes)
        played = play(episodes, lambda _: policy, rules, self.pool, 1 if settings.gui else _SNAPSHOT_EPISODES_AT_ONCE)
        page = self.plan.run.pages / f"epoch_{epoch:06}" / "vis.html"
        write_snapshot(page, settings.exp, epoch, policy, takewhile(lambda _: not self.stop.reason, played))

    def _draw_curves(self) -> None:
        with never_fatal("draw the learning curves"):
            write_index(self.plan.run.pages, self.settings.exp, self.metrics.history, self.schedule.progress.verdict)
