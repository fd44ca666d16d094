"""The small interface between the pool and one worker, wherever that runs.

The pool sends `Work` over a `Link`, which `pipes` and `ray_actors` implement. Both use `answers_in_time` to tell a
stuck worker from one that only waits for a core.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import psutil

from grasp_envs.sim.bullet import Bullet

START_SECONDS = 120  # [s] How long a new worker may take to load its libraries.
# [s] The longest that a worker may get no CPU time at all. No scheduler is that unfair, but some systems say of every
# process that it is running.
_LONGEST_WAIT = 120.0

Reply = TypeVar("Reply", covariant=True)


class Work(Protocol[Reply]):
    """Something for a simulator to do, such as a `Job`. It pickles, and carries all that it needs."""

    @property
    def effort(self) -> float:
        """The cost of this work, in the units of `effort_of`. Its deadline follows from it."""

    def run(self, bullet: Bullet) -> Reply:
        """Do the work. The reply must not be a string, since a string on a pipe reports an error."""


class Deadline(NamedTuple):
    """When a worker that has not answered counts as stuck."""

    seconds: float
    by_the_clock: bool = False
    """If false, the time in which the worker waits for a core does not count."""


class Link(Protocol):
    """The pool's hold on one worker."""

    def run(self, job: Work[Reply], deadline: Deadline) -> Reply:
        """Wait for the job's result, or raise `WorkerError`."""

    def kill(self) -> None:
        """End the worker at once, from any thread. A waiting `run` then raises."""


class WorkerError(RuntimeError):
    """A worker raised, died or froze."""


class Usage(NamedTuple):
    """How much of the processor a worker has had, and whether it wants more."""

    cpu_seconds: float
    wants_core: bool
    """Whether it is running or ready to run, rather than asleep or suspended."""


def answers_in_time(
    deadline: Deadline, wait: Callable[[float], bool], look: Callable[[], Usage], interval: float
) -> bool:
    """Wait for a worker's answer, and return False if the worker is stuck.

    `wait(seconds)` says whether the answer has come. Every `interval` seconds without it, we `look` at the worker.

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


def usage_of(pid: int) -> Usage:
    try:
        process = psutil.Process(pid)
        times = process.cpu_times()
        return Usage(times.user + times.system, process.status() == psutil.STATUS_RUNNING)
    except psutil.Error:  # It has gone.
        return Usage(cpu_seconds=0.0, wants_core=False)
