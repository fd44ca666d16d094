"""ONNX policies, and all that works without torch or PyBullet. `.ci/run` also runs this in a real light install."""

import json
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.robots import ARM_MJCF
from support.scenes import BOX, POSE, K, render, view

from grasping import Gripper, InputError, Policy
from grasping.runs import SHIPPED_ONNX

ROOT, STORED = Path(__file__).parents[1], Path(__file__).parent / "stored"
LIGHT = """
import sys
from importlib.machinery import PathFinder
class Finder(PathFinder):
    def find_spec(name, *rest):
        is_lacking = name in ("torch", "pybullet", "pybullet_data", "onnx", "tensorboardX", "gymnasium", *also_lacking)
        return None if is_lacking else PathFinder.find_spec(name, *rest)
sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""
needs_full_install = pytest.mark.skipif(not find_spec("torch"), reason="this is the light install")


def lightly(code, also_lacking=("mujoco", "ompl")):
    program = f"also_lacking = {also_lacking}\n{LIGHT}\n{code}"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@needs_full_install
def test_the_shipped_onnx_file_is_the_shipped_checkpoint_and_acts_like_it(cli, policy):
    assert cli("export").status == cli("export").status == 0
    assert Path("policy.onnx").read_bytes() == SHIPPED_ONNX.read_bytes()
    exported = Policy.load("policy.onnx")
    for hand in map(Gripper.load, ("parallel_80", "three_finger", "suction_30")):
        own, full = (each.predict(view(), hand, top_k=3, max_tilt=0.8) for each in (exported, policy))
        for a, b in zip(own, full, strict=True):
            np.testing.assert_allclose(a.T_world_base, b.T_world_base, atol=1e-6)
            assert (a.score, a.uncertainty) == pytest.approx((b.score, b.uncertainty), abs=1e-4)


@needs_full_install
def test_values_go_into_the_file_too(cli):
    from grasping.models.checkpoint import ValueNetwork, read_checkpoint

    network, features = ValueNetwork(0.7, knows_pushes=True), np.random.default_rng(0).random((9, 30), np.float32)
    Path("valued.pth").write_bytes(replace(read_checkpoint("shipped"), values=network).to_bytes())
    assert cli("export --load_checkpoint valued.pth").status == 0
    exported, values = Policy.load("policy.onnx").values, network.portable()
    assert exported.lifts_of(features[:, :17]) == pytest.approx(values.lifts_of(features[:, :17]), abs=1e-5)
    assert exported.motions_of(features) == pytest.approx(values.motions_of(features), abs=1e-5)


@needs_full_install
def test_what_cannot_be_exported_or_opened_is_refused_and_no_file_is_lost(cli):
    assert "cross-convolution-1" in cli("export --load_checkpoint", STORED / "release_1/policy.pth").err
    Path("mine.onnx").write_bytes(b"another model")
    assert "did not write it" in cli("export --output mine.onnx").err
    data = SHIPPED_ONNX.read_bytes()
    for content, cause in (
        (data[:9000], "damaged"),
        (data.replace(b"grasping policy", b"another's model"), "not one that"),
        (data.replace(b'"format_version": 2', b'"format_version": 7'), "version 7"),
    ):
        Path("mine.onnx").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            Policy.load("mine.onnx")


def test_it_predicts_draws_picks_and_logs_without_torch_or_pybullet():
    cv2.imwrite("depth.png", np.rint(render()[0] * 1000).astype(np.uint16))
    np.savetxt("K.txt", K)
    np.savetxt("pose.txt", POSE)
    ran = lightly("""
import cv2, numpy as np, grasping.cli.serve
from grasping import *
flags = "--depth depth.png --intrinsics K.txt --pose pose.txt --gripper parallel_80 --image a.png --json result.json"
assert grasping.cli.main(["predict", *flags.split()]) == 0
picker = Picker(Policy.load(), Gripper.load("generated_test_0"), pushes=True, log="log")
picker.next(DepthView(cv2.imread("depth.png", -1), np.loadtxt("K.txt"), np.loadtxt("pose.txt")))
picker.report(True)
assert ReplayBuffer.open("log")[0].success
""")
    assert ran.returncode == 0, ran.stderr
    assert BOX.is_under(json.loads(Path("result.json").read_text())["grasps"][0]["position"])


def test_commands_that_need_the_full_install_say_so_and_write_nothing():
    commands = ["train", "evaluate", "export", "gripper check parallel_80"]
    ran = lightly(f"from grasping.cli import main\nprint([main(each.split()) > 0 for each in {commands}])")
    assert ran.stdout.endswith("[True, True, True, True]\n") and ran.stderr.count("Get the full install") == 4
    assert not list(Path().iterdir())


def test_a_cell_without_its_packages_says_what_to_install():
    assert "pip install mujoco ompl" in lightly("from grasping import Cell").stderr


@needs_full_install
def test_the_two_installs_differ_only_in_what_training_and_the_simulator_need():
    full, light = (
        tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "deploy/runtime")
    )
    only_one = {each.partition(">")[0] for each in set(full["dependencies"]) ^ set(light["dependencies"])}
    assert only_one == {"torch", "pybullet", "onnx", "tensorboardX", "gymnasium"}
    assert full["version"] == light["version"]


@pytest.mark.skipif(not find_spec("ompl"), reason="needs the extra named arm")
def test_an_arm_is_planned_for_without_torch_or_pybullet():
    Path("arm.xml").write_text(ARM_MJCF)
    np.save("depth.npy", render()[0])
    code = f"""
import numpy as np
from grasping import Arm, Cell, DepthView, Policy, Workspace
arm = Arm.load("arm.xml", T_world_base=[[1, 0, 0, -0.45], [0, 1, 0, 0], [0, 0, 1, 0]])
cell = Cell(Policy.load(), arm, Workspace(clear_above=0.1), Workspace.bin((-0.45, 0.45, 0), (0.3, 0.3, 0.1)))
waiting = cell.ready_joints()
print(len(cell.plan(DepthView(np.load("depth.npy"), {K.tolist()}, {POSE.tolist()}), waiting).steps))
"""
    ran = lightly(code, also_lacking=())
    assert ran.stdout == "8\n", ran.stderr


@needs_full_install
@pytest.mark.slow
def test_the_light_install_builds_by_way_of_a_source_archive():
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT / "deploy/runtime"]
    subprocess.run(build, check=True, capture_output=True)
    names = zipfile.ZipFile(next(Path("dist").glob("*.whl"))).namelist()
    assert {"grasping/cell/cell.py", "grasp_envs/assets/policy.onnx", "grasp_envs/geometry/urdf.py"} <= set(names)
