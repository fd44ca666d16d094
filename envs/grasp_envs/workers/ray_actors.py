"""The same workers as Ray actors. `RayLink` is the pool's end, and `Simulator` is the actor.

Jobs carry their grippers and objects, so nodes need no shared disk. Ray is an extra, and is imported only when used.
"""

import contextlib
import importlib.util
import logging
import os
import signal
import socket
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import cv2

from grasp_envs.errors import InputError, require
from grasp_envs.sim.bullet import Bullet
from grasp_envs.workers.link import START_SECONDS, Deadline, Reply, Usage, Work, WorkerError, answers_in_time, usage_of

# [s] How often an actor that has not answered is looked at. A look starts a remote function on the actor's node, so
# most jobs should be done before the first one.
_LOOK_SECONDS = 5.0


class RayLink:
    """A `Link` to a new actor on the cluster's emptiest node."""

    def __init__(self, placed: Counter[str]) -> None:
        """`placed` counts the actors on each node, and is shared by a pool's links."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._placed = placed
        self._node = emptiest_node(ray.nodes(), placed)
        placed[self._node] += 1
        strategy = NodeAffinitySchedulingStrategy(self._node, soft=False)  # Soft affinity is ignored without CPUs.
        # No CPU is reserved, so that the nodes that remain can take over the workers of one that is lost.
        options = {"num_cpus": 0, "scheduling_strategy": strategy}
        self._actor = ray.remote(Simulator).options(**options).remote()
        self._usage_of = ray.remote(usage_of).options(**options)
        self._pid: int | None = None

    def run(self, job: Work[Reply], deadline: Deadline) -> Reply:
        import ray

        def wait(seconds: float) -> bool:
            return bool(ray.wait([answer], timeout=seconds)[0])

        try:
            self._pid = self._pid or ray.get(self._actor.pid.remote(), timeout=START_SECONDS)
            answer = self._actor.run.remote(job)
            if not answers_in_time(deadline, wait, self._look, _LOOK_SECONDS):
                raise WorkerError(f"a Ray actor froze for {deadline.seconds:.0f} s")
            return ray.get(answer)
        except ray.exceptions.GetTimeoutError as error:
            raise WorkerError(f"a Ray actor or its node gave no answer for {START_SECONDS} s") from error
        except ray.exceptions.RayError as error:
            raise WorkerError(f"a Ray actor failed: {str(error).strip().splitlines()[-1]}") from error

    def _look(self) -> Usage:
        """Ask another process on the actor's node for its usage, since a stuck actor cannot speak for itself."""
        import ray

        return ray.get(self._usage_of.remote(self._pid), timeout=START_SECONDS)

    def kill(self) -> None:
        import ray

        self._placed[self._node] -= 1
        ray.kill(self._actor)


class Simulator:
    """The actor, which owns one PyBullet client."""

    def __init__(self) -> None:
        cv2.setNumThreads(1)
        self._bullet = Bullet()

    def pid(self) -> int:
        return os.getpid()

    def run(self, job: Work[Reply]) -> Reply:
        return job.run(self._bullet)


def emptiest_node(nodes: list[dict[str, Any]], placed: Counter[str]) -> str:
    """Return the live node with the most CPUs per worker. Ray's SPREAD may put all CPU-less actors on one node."""
    cpus = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in nodes if node["Alive"]}
    return max(cpus, key=lambda node: (cpus[node] / (placed[node] + 1), -placed[node]))


def check_cluster(address: str) -> None:
    """Refuse at once what Ray would retry for minutes."""
    require(importlib.util.find_spec("ray"), '--ray_address needs Ray. Install the extra: pip install ".[ray]".')
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    require(host and port.isdigit() and int(port) < 65536, f"--ray_address must be HOST:PORT or auto: '{address}'.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}. Start one with `ray start --head`.") from error


def connect(address: str) -> None:
    import ray

    try:
        with _keeping_signal_handlers():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, ignore_reinit_error=True)
    except ConnectionError as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def disconnect() -> None:
    import ray

    with _keeping_signal_handlers():
        ray.shutdown()


@contextlib.contextmanager
def _keeping_signal_handlers() -> Iterator[None]:
    """Put our signal handlers back afterwards. Ray takes SIGTERM over, and would end a run without a save."""
    is_main = threading.current_thread() is threading.main_thread()  # No other thread may set handlers.
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)
