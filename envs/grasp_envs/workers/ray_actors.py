"""The same workers as Ray actors. Jobs carry their grippers and objects, so nodes need no shared disk."""

import importlib.util
import logging
import socket
from collections import Counter
from typing import Any

import cv2

from grasp_envs.errors import InputError, require
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.jobs import Job, Result, run_job
from grasp_envs.workers.link import WorkerError

_START_SECONDS = 120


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
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, ignore_reinit_error=True)
    except ConnectionError as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def disconnect() -> None:
    import ray

    ray.shutdown()


class Simulator:
    def __init__(self) -> None:
        cv2.setNumThreads(1)
        self._bullet = Bullet()

    def run(self, job: Job) -> Result:
        return run_job(self._bullet, job)


def emptiest_node(nodes: list[dict[str, Any]], placed: Counter[str]) -> str:
    """The live node with the most CPUs for each worker. Ray's own SPREAD may put all CPU-less actors on one node."""
    cpus = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in nodes if node["Alive"]}
    return max(cpus, key=lambda node: (cpus[node] / (placed[node] + 1), -placed[node]))


class RayLink:
    def __init__(self, placed: Counter[str]) -> None:
        """`placed` counts the actors on each node, and is shared by a pool's links."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._placed, self._node = placed, emptiest_node(ray.nodes(), placed)
        placed[self._node] += 1
        strategy = NodeAffinitySchedulingStrategy(self._node, soft=False)  # Soft affinity is ignored without CPUs.
        # No CPU is reserved, so that the nodes that remain can take over the workers of one that is lost.
        self._actor = ray.remote(Simulator).options(num_cpus=0, scheduling_strategy=strategy).remote()
        self._extra_seconds = _START_SECONDS

    def run(self, job: Job, timeout: float) -> Result:
        import ray

        try:
            result: Result = ray.get(self._actor.run.remote(job), timeout=timeout + self._extra_seconds)
        except ray.exceptions.GetTimeoutError as error:
            raise WorkerError(f"a Ray actor froze for {timeout:.0f} s") from error
        except ray.exceptions.RayError as error:
            raise WorkerError(f"a Ray actor failed: {str(error).strip().splitlines()[-1]}") from error
        self._extra_seconds = 0
        return result

    def kill(self) -> None:
        import ray

        self._placed[self._node] -= 1
        ray.kill(self._actor)
