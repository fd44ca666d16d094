"""What the loops share: storing attempts, recording epochs, and saving the run."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt
from grasping.display import Display, epoch_line
from grasping.replay.store import ReplayStore
from grasping.reports.pages import write_index
from grasping.training.collector import Timing
from grasping.training.learner import Learner, Losses
from grasping.training.metrics import Metrics, attempt_figures, merit, never_fatal
from grasping.training.run import Run
from grasping.training.schedule import Progress, Schedule
from grasping.training.settings import Settings
from grasping.training.stopping import Stop
from grasping.training.turn import Played

_SAVE_SECONDS = 2.0


@dataclass(eq=False, kw_only=True)
class Bookkeeper:
    settings: Settings
    run: Run
    replay: ReplayStore
    learner: Learner
    metrics: Metrics
    schedule: Schedule
    progress: Progress
    generators: Sequence[np.random.Generator]
    """Their states are saved with the run."""
    stop: Stop
    display: Display
    draw_snapshot: Callable[[int], None]
    _saved_at: float = field(default=0.0, init=False)
    _processor_seconds: float = field(default_factory=time.process_time, init=False)
    """That this process had used when the last epoch ended."""
    _has_new_epochs: bool = field(default=False, init=False)
    """Since the last snapshot."""

    def epochs(self) -> Iterator[int]:
        """The number of each epoch to run, counted from 0."""
        while self.schedule.begin_epoch():
            yield self.schedule.epoch

    def store(self, steps: Iterable[Played]) -> list[Attempt]:
        """Add attempts to the buffer as they come. In a long epoch they go to disk meanwhile."""
        attempts, flushed_at = list[Attempt](), self._saved_at
        for step in steps:
            self.learner.take_in(step.attempts, () if self.settings.collect_only else step.examples)
            self.progress.attempts += len(step.attempts)
            attempts += step.attempts
            if time.monotonic() > flushed_at + 2 * _SAVE_SECONDS:
                self.replay.flush()
                flushed_at = time.monotonic()
        return attempts

    def end_epoch(
        self,
        *,
        attempts: Sequence[Attempt] = (),
        losses: Losses | None = None,
        timing: Timing | None = None,
        validation: dict[str, float | None] | None = None,
    ) -> None:
        losses, timing = losses or Losses(), timing or Timing()
        if self.stop.reason and not attempts and not losses.samples:
            return
        figures = {"epsilon": self.settings.epsilon(self.schedule.epoch)} | attempt_figures(attempts)
        self.schedule.end_epoch()
        before, self._processor_seconds = self._processor_seconds, time.process_time()
        figures["other_seconds"] = self._processor_seconds - before - losses.train_processor_seconds
        self._record(figures | asdict(losses) | asdict(timing) | (validation or {}), len(attempts))
        self._has_new_epochs = True
        if self.schedule.epoch % self.settings.snapshot_gap == 0:
            self._snapshot()
        elif time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()

    def save(self) -> bytes:
        """Attempts first: they are the expensive part."""
        self.replay.flush()
        self.progress.seconds = self.schedule.seconds
        self.progress.random_states = [dict(rng.bit_generator.state) for rng in self.generators]
        checkpoint = self.learner.checkpoint(self.schedule.epoch, asdict(self.progress)).to_bytes()
        self.run.save_latest(checkpoint)
        self._saved_at = time.monotonic()
        return checkpoint

    def finish(self) -> None:
        if self._has_new_epochs and not self.stop.reason:
            self.progress.until_seconds = min(self.progress.until_seconds, self.schedule.seconds)
            self._snapshot()
        else:
            self.save()
            self._draw_curves()

    def _record(self, figures: dict[str, Any], new_attempts: int) -> None:
        seconds = self.schedule.seconds
        self.metrics.record(
            {"epoch": self.schedule.epoch, "attempts": self.progress.attempts, "seconds": seconds}
            | figures
            | {"attempts_per_second": new_attempts / self.schedule.epoch_seconds}
            | {"buffer_successes": self.replay.successes, "buffer_failures": self.replay.failures}
        )
        left = max(self.schedule.seconds_left(), 0.0)
        with never_fatal("show progress"):
            self.display.show(epoch_line(self.metrics.history, left), seconds / (seconds + left))

    def _snapshot(self) -> None:
        own = merit(self.metrics.history)
        is_best, self.progress.best = own >= self.progress.best, max(own, self.progress.best)
        self._has_new_epochs = False
        # Before the pages: a drawing error must not cost the checkpoint.
        self.run.save_snapshot(self.save(), self.schedule.epoch, is_best)
        with never_fatal("draw the snapshot"):
            self.draw_snapshot(self.schedule.epoch)
        self._draw_curves()

    def _draw_curves(self) -> None:
        with never_fatal("draw the learning curves"):
            write_index(self.run.pages, self.settings.exp, self.metrics.history)
