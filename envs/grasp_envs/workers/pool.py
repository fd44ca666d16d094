"""Workers that take jobs in turn, and are replaced when they fail."""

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
from grasp_envs.workers.link import Deadline, Link, Reply, Task, WorkerError

MAX_WORKERS = 512
_BUSY_PER_CORE = 2
"""More of this machine's workers would only take turns on the cores, each with its own copy of the compiled kernels."""
_TRIES = 3
_SPARE_SECONDS = 20.0
_SECONDS_PER_EFFORT = 0.06
"""Some five times what it should take."""
_GUI_SLOWDOWN = 30.0
log = logging.getLogger("grasping")


def check_workers(count: int, gui: bool, ray_address: str | None, timeout: float | None) -> None:
    require(1 <= count <= MAX_WORKERS, f"--num_envs must be 1 to {MAX_WORKERS}, not {count}.")
    require(timeout is None or 0 < timeout < 1e6, f"--worker_timeout must be a positive number of seconds: {timeout}.")
    require(not (gui and ray_address), "--gui opens a window on this machine, so it cannot go with --ray_address.")
    if gui:
        pipes.check_display()
    if ray_address:
        ray_actors.check_cluster(ray_address)


class Pool:
    """A job whose worker fails is run again on a new one, so no result is ever made up."""

    def __init__(
        self, count: int, gui: bool = False, ray_address: str | None = None, timeout: float | None = None
    ) -> None:
        self._uses_ray, self._timeout = ray_address is not None, timeout
        self._slowdown = _GUI_SLOWDOWN if gui else 1.0
        self._new_link: Callable[[], Link]
        busy = count if ray_address or gui else min(count, _BUSY_PER_CORE * cpu_count())
        if ray_address:
            ray_actors.connect(ray_address)
            self._new_link = partial(ray_actors.RayLink, Counter())
        else:
            # A step of niceness is worth a factor of 1.25. All workers together then weigh as much as the learner.
            self._new_link = partial(pipes.PipeLink, min(round(math.log(busy, 1.25)), 19), gui)
        self._lock, self._closed = threading.Lock(), False
        self._links: list[Link] = [self._new_link() for _ in range(count)]
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()  # The worker that ran last has all that it needs loaded.
        for number in reversed(range(count)):
            self._idle.put(number)
        self._threads = ThreadPoolExecutor(busy, "worker")

    def submit(self, job: Task[Reply]) -> Future[Reply]:
        """The future raises `WorkerError` if the job fails on several workers in a row."""
        return self._threads.submit(self._run, job)

    def _run(self, job: Task[Reply]) -> Reply:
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

    def _deadline(self, job: Task[Reply]) -> Deadline:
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
