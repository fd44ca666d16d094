"""The small interface between the pool and one worker, wherever that runs."""

from typing import Protocol, TypeVar

from grasp_envs.sim.bullet import Bullet
from grasp_envs.workers.progress import Deadline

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
