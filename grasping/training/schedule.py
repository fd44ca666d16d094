"""How far a run has come, and whether there is time for another epoch."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from grasping.training.settings import Settings
from grasping.training.stopping import Stop


@dataclass
class Progress:
    """What a run has done. It is saved in checkpoints, so that --resume goes on from it."""

    attempts: int = 0
    seconds: float = 0.0
    until_seconds: float = math.inf
    best: float = -math.inf
    """The merit of the best snapshot."""
    random_states: list[dict[str, Any]] = field(default_factory=list)


class Schedule:
    def __init__(self, settings: Settings, progress: Progress, epoch: int, started: float, stop: Stop) -> None:
        """`started` is the command's start on the monotonic clock."""
        self.epoch = self._first_epoch = epoch
        """How many epochs are done."""
        self.epoch_seconds = 0.0
        """That the last one took."""
        self._last_epoch, self._progress, self._stop = settings.epoch or math.inf, progress, stop
        self._zero, self._began = started - progress.seconds, 0.0

    @property
    def seconds(self) -> float:
        """Of the whole run, before any resuming too."""
        return time.monotonic() - self._zero

    def seconds_left(self) -> float:
        by_epochs = (self._last_epoch - self.epoch) * (self.epoch_seconds or 1.0)
        return min(self._progress.until_seconds - self.seconds, by_epochs)

    def has_time(self) -> bool:
        return not self._stop.reason and self.seconds_left() > 0

    def begin_epoch(self) -> bool:
        """False if the run should end instead. A command always gets one epoch, however short its --minutes."""
        self._began = time.monotonic()
        fits = self.seconds_left() > self.epoch_seconds / 2 or self.epoch == self._first_epoch
        return fits and self.epoch < self._last_epoch and not self._stop.reason

    def end_epoch(self) -> None:
        self.epoch, self.epoch_seconds = self.epoch + 1, time.monotonic() - self._began
