import importlib.util
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.processes import ISOLATED, can_isolate

from grasp_envs.workers.ray_actors import emptiest_node


@pytest.mark.skipif(
    not os.environ.get("CI") and not (importlib.util.find_spec("ray") and can_isolate()),
    reason="needs Ray, `ip`, and the right to make a network namespace",
)
@pytest.mark.slow
def test_a_cluster_evaluates_like_pipes_and_training_survives_a_lost_node_a_frozen_actor_and_sigterm():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    subprocess.run([*ISOLATED, sys.executable, "-m", "support.cluster"], env=environment, check=True, timeout=500)
    results = json.loads(Path("cluster.json").read_text())
    assert results["ray"] == results["pipes"] and results["ray"]["successes"] > 0
    assert results["nodes_with_actors"] == 2
    assert results["status"] == 0 and "Replacing it" in results["output"]
    assert results["output"].count("froze") == 1
    assert f"Stopped by SIGTERM. Saved epoch {results['epoch']} " in results["output"]


@pytest.mark.parametrize(
    ("cpus", "expected"), [((0, 4, 8, 64), {"b": 2, "c": 4}), ((0, 0, 0, 64), {"a": 2, "b": 2, "c": 2})]
)
def test_workers_are_dealt_to_live_nodes_by_their_cpus(cpus, expected):
    nodes = [
        {"NodeID": name, "Alive": name != "d", "Resources": {"CPU": count} if count else {}}
        for name, count in zip("abcd", cpus, strict=True)
    ]
    placed = Counter()
    for _ in range(6):
        placed[emptiest_node(nodes, placed)] += 1
    assert placed == expected


def test_without_ray_the_flag_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    ran = cli("train --ray_address 127.0.0.1:6379")
    assert ran.status == 2 and '".[ray]"' in ran.err
