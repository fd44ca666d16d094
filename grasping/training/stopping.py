"""Being asked to stop: Ctrl-C, SIGTERM, a closed terminal, or a `stop` file in the run folder."""

import signal
import time
from concurrent import futures
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
_GRACE_SECONDS = 4.0  # A job that is under way gets this long to end, well before a container would be killed.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Diverged(RuntimeError):
    """The loss is no longer finite, so the run must end without saving its weights."""


class Stop:
    """While entered, signals only set a flag. So nothing is ever interrupted half way, however often they come."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._reason: str | None = None
        self._deadline = float("inf")
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Stop":
        self._remove_empty_file()
        # A signal that is ignored, as under nohup, stays so. But shells make background jobs ignore SIGINT unasked.
        wanted = [
            number for number in _SIGNALS if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN
        ]
        self._handlers = {number: signal.signal(number, self._on_signal) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_IGN if self._reason else handler)
        self._remove_empty_file()

    @property
    def reason(self) -> str | None:
        if self._reason is None and self._file.exists():
            self._request(f"the file {self._file}")
        return self._reason

    def wait(self, future: futures.Future[T]) -> T | None:
        """The future's result, or None if a stop was asked for and it does not come within a few seconds."""
        while not futures.wait([future], timeout=0.1).done:
            if self.reason and time.monotonic() > self._deadline:
                return None
        return None if self.reason and future.exception() else future.result()

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if self._reason is None:
            self._request(signal.Signals(number).name)

    def _request(self, reason: str) -> None:
        self._reason, self._deadline = reason, time.monotonic() + _GRACE_SECONDS

    def _remove_empty_file(self) -> None:
        """Remove the stop file, so that the run can resume. One with content is the user's, and is set aside."""
        if self._file.is_file() and self._file.stat().st_size == 0:
            self._file.unlink()
        elif self._file.exists():
            self._file.rename(self._file.with_name(f"stop.{time.time_ns()}"))
