"""The small interface between the pool and one worker, wherever that runs."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import psutil

from grasp_envs.sim.bullet import Bullet

# Telling a stuck worker from one that only waits for a core.

_LONGEST_WAIT = 120.0
"""Seconds with no CPU time at all. No scheduler is that unfair, but some systems call every process running."""


class Deadline(NamedTuple):
    """When a worker that has not answered counts as stuck."""

    seconds: float
    by_the_clock: bool = False
    """If false, the time in which the worker waits for a core does not count."""


class Usage(NamedTuple):
    cpu_seconds: float
    wants_core: bool
    """It is running or ready to run, rather than asleep or suspended."""


def usage_of(pid: int) -> Usage:
    try:
        process = psutil.Process(pid)
        times = process.cpu_times()
        return Usage(times.user + times.system, process.status() == psutil.STATUS_RUNNING)
    except psutil.Error:  # It has gone.
        return Usage(cpu_seconds=0.0, wants_core=False)


def answers_in_time(
    deadline: Deadline, wait: Callable[[float], bool], look: Callable[[], Usage], interval: float
) -> bool:
    """`wait(seconds)` says whether the answer has come. Every `interval` seconds without it, we `look` at the worker.

    One that computes is charged its CPU time, so an endless loop runs out. One that sleeps is charged the whole
    interval, so a deadlock or a suspension does too. Looks are counted, not timed, in case we were suspended ourselves.
    """
    if deadline.by_the_clock:
        return wait(deadline.seconds)
    charged = without_cpu = 0.0
    before = None
    while not wait(interval):
        now = look()
        used = max(now.cpu_seconds - (before or now).cpu_seconds, 0.0)
        charged += min(used, interval) if now.wants_core else interval
        without_cpu = 0.0 if used else without_cpu + interval
        if charged >= deadline.seconds or without_cpu >= _LONGEST_WAIT:
            return False
        before = now
    return True


# The small interface between the pool and one worker, wherever that runs.

Reply = TypeVar("Reply", covariant=True)
START_SECONDS = 120
"""What a new worker gets to load its libraries."""


class WorkerError(RuntimeError):
    """A worker raised, died or froze."""


class Task(Protocol[Reply]):
    """Work for a simulator, such as a `Job`. It pickles, and carries all that it needs."""

    @property
    def effort(self) -> float:
        """As `effort_of` counts it."""

    def run(self, bullet: Bullet) -> Reply:
        """Never a string."""


class Link(Protocol):
    def run(self, job: Task[Reply], deadline: Deadline) -> Reply:
        """Wait for the job's result, or raise `WorkerError`."""

    def kill(self) -> None:
        """End the worker at once, from any thread. A waiting `run` then raises."""
