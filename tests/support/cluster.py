"""A Ray cluster of two nodes, put through its paces. It refuses to run where there is any network but loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import trimesh

from support.hands import jaws, save
from support.processes import Trainer, wait_until

WORLD = "--gripper_types files/hand.urdf --objects files/parts"


def evaluate(flags):
    command = f"-m grasping evaluate {WORLD} --policy geometric --n_test 3 --target_num 2 --json result.json {flags}"
    subprocess.run([sys.executable, *command.split()], check=True, timeout=200)
    return json.loads(Path("result.json").read_text())


def actors():
    """Only this cluster's can be seen, since it has a process namespace to itself."""
    return [p for p in psutil.process_iter(["cmdline"]) if "ray::Simulator" in str(p.info["cmdline"])]


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray would contact addresses outside this machine"
    Path("home").mkdir()
    Path("home/ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0", HOME=os.path.abspath("home"))
    from ray.cluster_utils import Cluster

    save(jaws(), "files/hand.urdf")
    Path("files/parts").mkdir()
    trimesh.creation.box((0.03, 0.04, 0.05)).export("files/parts/box.stl")

    node = {"num_cpus": 1, "object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        second = cluster.add_node(**node)
        results = {"pipes": evaluate("--num_envs 1"), "ray": evaluate(f"--num_envs 2 --ray_address {cluster.address}")}
        with Trainer(f"{WORLD} --minutes 10 --ray_address {cluster.address}") as trainer:
            trainer.advance(2)
            results["nodes_with_actors"] = len({actor.ppid() for actor in actors()})
            shutil.rmtree("files")  # The workers that come now can have them only through Ray.
            cluster.remove_node(second, allow_graceful=False)
            wait_until(lambda: "Replacing it" in trainer.output, "the lost actor is replaced")
            trainer.advance(6)
            actors()[0].suspend()
            wait_until(lambda: "froze" in trainer.output, "the suspended actor is replaced")
            trainer.advance(2)
            trainer.process.terminate()
            results |= {"status": trainer.wait(), "output": trainer.output, "epoch": trainer.epoch}
    finally:
        cluster.shutdown()
    Path("cluster.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
