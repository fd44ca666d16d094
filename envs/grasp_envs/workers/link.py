"""The small interface between the pool and one worker, wherever that runs."""

from typing import Protocol

from grasp_envs.sim.jobs import Job, Result
from grasp_envs.workers.progress import Deadline

START_SECONDS = 120
"""What a new worker gets to load its libraries."""


class WorkerError(RuntimeError):
    """A worker raised, died or froze."""


class Link(Protocol):
    def run(self, job: Job, deadline: Deadline) -> Result:
        """Wait for the job's result, or raise `WorkerError`."""

    def kill(self) -> None:
        """End the worker at once, from any thread. A waiting `run` then raises."""
