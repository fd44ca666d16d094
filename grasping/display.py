"""Shows the progress of training and evaluation: as a live bar on a terminal, and as plain lines anywhere else."""

import contextlib
import sys
import time

from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 2.0  # [s] Plain lines come no more often, so that they do not flood a log file.


class Display:
    def __init__(self) -> None:
        columns = (BarColumn(12), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, disable=not sys.stdout.isatty())
        self._task = self._bar.add_task("starting", total=1)
        self._printed_at = -_SECONDS_BETWEEN_LINES

    def __enter__(self) -> "Display":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            with contextlib.suppress(OSError):
                self._bar.stop()

    def show(self, text: str, done: float) -> None:
        """Show a line of text, and the share of the work that is `done`."""
        self._bar.update(self._task, description=text, completed=done)
        is_due = time.monotonic() > self._printed_at + _SECONDS_BETWEEN_LINES or done >= 1
        if self._bar.disable and is_due:
            self._printed_at = time.monotonic()
            say(text)


def say(text: str) -> None:
    """Print a line if that can be done. A closed pipe or terminal is no reason to stop working."""
    with contextlib.suppress(OSError):
        print(text, flush=True)
