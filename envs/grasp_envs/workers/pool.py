"""Workers that take jobs in turn, and are replaced when they fail. Start reading at `Pool`."""

import logging
import math
import queue
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from loky import cpu_count

from grasp_envs.errors import require
from grasp_envs.workers import pipes, ray_actors
from grasp_envs.workers.link import Deadline, Link, Reply, Work, WorkerError

MAX_WORKERS = 512  # Each is a process, so a mistyped --num_envs must not exhaust the machine.
# How many workers may be busy for each of this machine's cores. More would only take turns on the cores, each with its
# own copy of the compiled kernels.
_BUSY_PER_CORE = 2
_TRIES = 3  # A job that fails on this many workers in a row is itself at fault.
_SPARE_SECONDS = 20.0  # [s] The part of a deadline that every job gets, however small it is.
_SECONDS_PER_EFFORT = 0.06  # [s] The part that grows with its effort: some five times what that should take.
_GUI_SLOWDOWN = 30.0  # That part is this many times longer with a window, which draws and plays in slow motion.
_NICENESS_FACTOR = 1.25  # One step of niceness divides a process's share of a busy core by this.
_MAX_NICENESS = 19  # The most that the operating system allows.

log = logging.getLogger("grasping")


class Pool:
    """Runs jobs on `count` workers. A job whose worker fails is run again on a new one, so no result is made up."""

    def __init__(
        self, count: int, gui: bool = False, ray_address: str | None = None, timeout: float | None = None
    ) -> None:
        self._uses_ray = ray_address is not None
        self._timeout = timeout
        self._slowdown = _GUI_SLOWDOWN if gui else 1.0
        self._new_link: Callable[[], Link]
        busy = count if ray_address or gui else min(count, _BUSY_PER_CORE * cpu_count())
        if ray_address:
            ray_actors.connect(ray_address)
            self._new_link = partial(ray_actors.RayLink, Counter())
        else:
            # At this niceness, all workers together weigh as much as the learner.
            niceness = min(round(math.log(busy, _NICENESS_FACTOR)), _MAX_NICENESS)
            self._new_link = partial(pipes.PipeLink, niceness, gui)
        self._lock = threading.Lock()
        self._closed = False
        self._links: list[Link] = [self._new_link() for _ in range(count)]
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()  # The worker that ran last has all that it needs loaded.
        for number in reversed(range(count)):
            self._idle.put(number)
        self._threads = ThreadPoolExecutor(busy, "worker")

    def submit(self, job: Work[Reply]) -> Future[Reply]:
        """Queue a job. Its future raises `WorkerError` if the job fails on several workers in a row."""
        return self._threads.submit(self._run, job)

    def _run(self, job: Work[Reply]) -> Reply:
        deadline = self._deadline(job)
        number = self._idle.get()
        try:
            for _ in range(_TRIES):
                try:
                    return self._links[number].run(job, deadline)
                except WorkerError as error:
                    cause = error
                    self._replace(number, error)
            raise WorkerError(f"a job failed on {_TRIES} workers in a row. The last: {cause}")
        finally:
            self._idle.put(number)

    def _deadline(self, job: Work[Reply]) -> Deadline:
        if self._timeout:
            return Deadline(self._timeout, by_the_clock=True)
        return Deadline(_SPARE_SECONDS + _SECONDS_PER_EFFORT * job.effort * self._slowdown)

    def _replace(self, number: int, cause: WorkerError) -> None:
        with self._lock:
            if self._closed:
                raise cause
            log.warning("worker %d: %s. Replacing it.", number, cause)
            self._links[number].kill()
            self._links[number] = self._new_link()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for link in self._links:
            link.kill()
        self._threads.shutdown()
        if self._uses_ray:
            ray_actors.disconnect()


def check_workers(count: int, gui: bool, ray_address: str | None, timeout: float | None) -> None:
    """Refuse flags that no pool could start with, before any other work is done."""
    require(1 <= count <= MAX_WORKERS, f"--num_envs must be 1 to {MAX_WORKERS}, not {count}.")
    require(timeout is None or 0 < timeout < 1e6, f"--worker_timeout must be a positive number of seconds: {timeout}.")
    require(not (gui and ray_address), "--gui opens a window on this machine, so it cannot go with --ray_address.")
    if gui:
        pipes.check_display()
    if ray_address:
        ray_actors.check_cluster(ray_address)
