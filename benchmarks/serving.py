"""`grasping serve`: what it adds to a decision, how it bears bad clients, and the arm example through it."""

import contextlib
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pybullet_data

from benchmarks.commands import train
from benchmarks.decision import INTRINSICS, T_WORLD_CAMERA, five_boxes
from benchmarks.quality import Rows
from benchmarks.size import Size
from grasp_envs.geometry.transforms import to_rpy
from grasp_envs.sim.bullet import Bullet
from grasping import Arm, Client, DepthView, Gripper, InputError, Policy, ReplayBuffer
from grasping.demo.layout import Layout
from grasping.demo.tote import ToteRun
from grasping.flags import WorldFlags
from grasping.serve import messages

_CLIENTS, _REQUESTS, _TIMED = 8, 2000, 100
_PAUSE = 0.3  # [s] After a decision, a process's threads spin for a while, and would slow the other process down.


class Server(NamedTuple):
    process: psutil.Popen
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


@contextlib.contextmanager
def running(*flags: object) -> Iterator[Server]:
    command = [sys.executable, "-m", "grasping", "serve", "--port", "0", *map(str, flags)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, int(process.stdout.readline().rpartition(":")[2]))
        finally:
            process.terminate()


def send_raw(port: int, body: bytes, stated_length: int | None = None) -> int | None:
    """The status of a POST to /predict. With a `stated_length` that is too long, hang up in the middle."""
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(head.format(stated_length or len(body)).encode() + body)
        return None if stated_length else int(connection.recv(64).split()[1])


def _own_box(client: int) -> tuple[DepthView, np.ndarray]:
    """A small image of one box, and where that is. Each client's lies elsewhere."""
    depth, column = np.full((120, 160), 600, np.uint16), 44 + 10 * client
    depth[54:66, column - 4 : column + 4] = 570
    place = np.array([(column - 80) * 0.57 / 150, 0])
    return DepthView(depth, [[150, 0, 79.5], [0, 150, 59.5], [0, 0, 1]], T_WORLD_CAMERA), place


def _be_a_client(server: Server, requests: int, seed: int, number: int) -> Counter[str]:
    client, (view, place), counts = Client(server.url), _own_box(number), Counter[str]()
    body = messages.Predict(views=[messages.View.of(view)], grippers=["parallel_80"]).model_dump_json().encode()
    rng = np.random.default_rng([seed, number])
    with client.picker("parallel_80") as picker:
        while counts.total() < requests:
            kind, cut = rng.integers(6), int(rng.integers(1, len(body)))
            if kind < 2:
                grasp = picker.next(view) if kind else client.predict(view, "parallel_80")[0]
                counts["own answer" if np.abs(grasp.position - [*place, 0])[0] < 0.015 else "another's answer"] += 1
            elif kind == 2:
                with contextlib.suppress(InputError):  # Before the first action there is nothing to report.
                    picker.report(True)
                counts["report"] += 1
            elif kind == 3:
                counts[f"cut off: {send_raw(server.port, body[:cut], len(body))}"] += 1
            else:
                broken = body[:cut] if kind == 4 else body[:cut] + rng.bytes(3) + body[cut + 3 :]
                counts[f"malformed: {send_raw(server.port, broken)}"] += 1
    return counts


def under_load(server: Server, requests: int, seed: int = 0) -> Counter[str]:
    """A 5xx raises, or shows among the keys."""
    with ThreadPoolExecutor(_CLIENTS) as clients:
        return sum(clients.map(partial(_be_a_client, server, requests // _CLIENTS, seed), range(_CLIENTS)), Counter())


def arm_through_server(folder: Path, seed: int, objects: int = 10) -> dict:
    """The demo's Panda, with a server that plans for it. Its log goes to `folder/arm_log`."""
    urdf = Path(pybullet_data.getDataPath(), "franka_panda/panda.urdf")
    arm = Arm.load(urdf)
    layout = Layout.of(arm)
    scene = layout.scene(layout.sampler(WorldFlags(target_num=objects, narrow=True)), seed)
    run = ToteRun(Bullet(), Policy.load(), arm, scene)
    base_pose = [f"{each:.6f}" for each in (*layout.T_world_base[:3, 3], *to_rpy(layout.T_world_base[:3, :3]))]
    with running("--arm", urdf, "--base_pose", *base_pose, "--log", folder / "arm_log") as server:
        run.cell = Client(server.url).cell(layout.source, layout.destination, fixtures=[layout.post], speed=1.0)
        run.play()
    record = run.simulated.record
    return vars(record) | {"picks": record.picks, "moved": run.moved, "reason": run.reason}


def serving(folder: Path, size: Size) -> Rows:
    policy, gripper, rng, added = Policy.load(), Gripper.load("parallel_80"), np.random.default_rng(0), []
    with running() as server:
        calls = (partial(Client(server.url).predict, gripper=gripper.name), partial(policy.predict, gripper=gripper))
        for _ in range(size.of(_TIMED)):
            depth, seconds = np.rint(1000 * five_boxes(rng)).astype(np.uint16), []
            for call in calls:
                time.sleep(_PAUSE)
                start = time.perf_counter()
                call(DepthView(depth, INTRINSICS, T_WORLD_CAMERA))
                seconds.append(time.perf_counter() - start)
            added.append(seconds[0] - seconds[1])
        yield "added_seconds", {"median": np.median(added), "count": len(added)}
        counts, memory = Counter[str](), []
        for fifth in range(5):
            counts += under_load(server, size.of(_REQUESTS) // 5, seed=fifth)
            memory.append(server.process.memory_info().rss)
        yield "load", {"counts": counts, "rss_bytes_after_each_fifth": memory}
    yield "arm", arm_through_server(folder, seed=0)
    run = train(folder, "from_log", "--learn_only", "--load_checkpoint", "shipped", "--load_replay_buffer", "arm_log")
    yield "fine_tuning", {"logged": len(ReplayBuffer.open(folder / "arm_log")), "epochs": len(run["epochs"])}
