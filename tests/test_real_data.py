"""Other people's files. They are skipped unless GRASPING_DATA names their folder; docs/benchmarks.md lists them."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from support.attempts import stored

from benchmarks.data import GRIPPERS
from grasp_envs.io.array_files import read_image
from grasp_envs.planning.fingers import close_fingers
from grasp_envs.setup.survey import survey
from grasping import DepthView, Gripper, InputError, Picker, Workspace


@pytest.mark.parametrize(
    ("name", "fingers", "stroke"),
    [
        ("robotiq", 2, 0.085), ("panda", 2, 0.08), ("wsg", 2, None), ("finray", 3, None), ("barrett", 3, None),
        ("so101", 2, None), ("rg2", 2, None), ("robotiq_3f", 3, None),
    ],
)  # fmt: skip
def test_vendors_grippers_lift_a_cube_with_no_toml(cli, data, name, fingers, stroke):
    result = cli("gripper check", data / GRIPPERS[name], "--json result.json").json
    assert (result["fingers"], result["lifts_cube"]) == (fingers, True)
    assert stroke is None or result["max_width"] == pytest.approx(stroke, abs=0.003)


def test_the_so101_is_one_hand_as_urdf_and_as_mjcf(data):
    urdf, mjcf = (Gripper.load((data / GRIPPERS["so101"]).with_suffix(suffix)) for suffix in (".urdf", ".xml"))
    assert urdf.max_width == pytest.approx(mjcf.max_width, abs=0.002)
    assert urdf.T_grasp_base(0.0) == pytest.approx(mjcf.T_grasp_base(0.0), abs=0.002)


def test_the_rg2_keeps_its_pads_parallel_over_all_that_its_joint_limits_allow(data):
    """Its cranks are 55 mm long, and the file lets them swing from 0.914 to 0.054 rad off the axis."""
    gripper = Gripper.load(data / GRIPPERS["rg2"])
    travel = gripper.max_width - gripper.stroke.width[-1]
    assert travel == pytest.approx(2 * 0.055 * (math.sin(0.914) - math.sin(0.054)), abs=0.001)
    for width in (0.01, 0.04, 0.08):
        joints = gripper.grasp((0, 0, 0), 0, width).joints
        assert joints["left_finger_joint"] == pytest.approx(-joints["palm_left_outer_joint"])
        assert joints["palm_left_inner_joint"] == pytest.approx(joints["palm_left_outer_joint"])


@pytest.mark.parametrize(("folder", "count"), [("ycb", 19), pytest.param("ycb_scans", 3, marks=pytest.mark.slow)])
def test_real_objects_are_usable(cli, data, folder, count):
    result = cli("objects check", data / "objects" / folder, "--json result.json").json
    assert (len(result["usable"]), result["rejected"]) == (count, [])


def tote(data, *numbers):
    words = ["predict --depth_scale 0.0001 --workspace 0.9745 0.1828 -0.183 --gripper parallel_80 --json result.json"]
    for flag, name in (
        ("depth", "input-{}.depth.png"),
        ("intrinsics", "camera-{}.intrinsics.txt"),
        ("pose", "camera-{}.pose.txt"),
    ):
        words += [f"--{flag}", *(data / "depth/arc_tote" / name.format(number) for number in numbers)]
    return words


def test_a_real_tote_gives_grasps_on_what_its_empty_picture_lacks(cli, data):
    folder = data / "depth/arc_tote"
    full, empty = (read_image(folder / f"{name}-1.depth.png") * 1e-4 for name in ("input", "background"))
    K, T = (np.loadtxt(folder / f"camera-1.{name}.txt") for name in ("intrinsics", "pose"))
    surveyed = survey([DepthView(full, K, T)], Workspace((0.9745, 0.1828, -0.183)))
    T = surveyed.T_world_grid @ surveyed.images[0].T_grid_camera  # The file's pose is tilted by 1.5°.
    v, u = np.nonzero((full > 0) & (empty - full > 0.015))
    objects = (np.linalg.inv(K) @ [u, v, np.ones(len(u))] * full[v, u]).T @ T[:3, :3].T + T[:3, 3]
    grasps = cli(*tote(data, 1), "--top_k 3").json["grasps"]
    assert len(grasps) == 3
    for grasp in grasps:
        assert (np.linalg.norm(objects[:, :2] - grasp["position"][:2], axis=1) < 0.01).sum() > 20


@pytest.mark.parametrize("number", [0, 1])
def test_none_of_the_ten_best_grasps_is_on_the_real_tote(policy, gripper, data, number):
    """The empty picture shows the tote. Nothing of it that rises from the floor may lie between the fingers."""
    folder = data / "depth/arc_tote"
    K = np.loadtxt(folder / f"camera-{number}.intrinsics.txt")
    full, empty = (read_image(folder / f"{name}-{number}.depth.png") * 1e-4 for name in ("input", "background"))
    grasps = policy.predict(DepthView(full, K), gripper, top_k=10)
    assert len(grasps) == 10 and any("found a bin" in warning for warning in grasps.warnings)
    v, u = np.nonzero(empty)
    tote = (np.linalg.inv(K) @ [u, v, np.ones(len(u))] * empty[v, u]).T
    for grasp in grasps:
        x, y, z = ((tote - grasp.position) @ grasp.T_world_grasp[:3, :3]).T
        assert ((np.abs(x) < grasp.width / 2) & (np.abs(y) < 0.01) & (z > 0.012) & (z < 0.05)).sum() < 10


def empty_tote(data, number, depth_scale=None):
    folder = data / "depth/arc_tote"
    K, T = (np.loadtxt(folder / f"camera-{number}.{name}.txt") for name in ("intrinsics", "pose"))
    return DepthView(read_image(folder / f"background-{number}.depth.png"), K, T, depth_scale)


@pytest.mark.parametrize("number", [0, 1])
def test_the_ribs_of_the_real_tote_s_floor_are_not_things_that_remain(policy, gripper, data, number):
    empty = empty_tote(data, number, 1e-4)
    picker = Picker(policy, gripper, Workspace.from_empty(empty))
    assert picker.next(empty) is None and "remain" not in picker.reason


def test_an_empty_picture_in_the_wrong_units_is_told_so(data):
    with pytest.raises(InputError, match="Check the depth's units"):
        Workspace.from_empty(empty_tote(data, 0))


def test_no_best_grasp_in_the_cornell_frames_is_on_a_speck(policy, gripper, data):
    """Each frame shows one object, so the best grasp lies near one of those that people marked on it."""
    folder = data / "depth/cornell"
    K, T = np.loadtxt(folder / "intrinsics.txt"), np.loadtxt(folder / "pose.txt")
    for name, label in json.loads((folder / "labels.json").read_text()).items():
        seen = DepthView(read_image(folder / f"{name}.png"), K, T)
        (grasp,) = policy.predict(seen, gripper, Workspace(label["workspace"]))
        assert np.linalg.norm(label["centres"] - seen.pixels(grasp.position[None]), axis=1).min() < 35, name


def test_the_totes_two_views_disagree(cli, data):
    ran = cli(*tote(data, 0, 1))
    assert ran.status == 2 and "disagree" in ran.err


def test_adagrasps_own_successes_close_on_their_objects(cli, data):
    assert cli("replay merge", data / "adagrasp_run", "--out new").status == 0
    successes = [attempt for attempt in stored(Path("new")) if attempt.success]
    assert len(successes) == 2
    for attempt in successes:
        position, yaw = attempt.position[None] - attempt.capture.top.center, np.array([attempt.yaw])
        takes_hold, _ = close_fingers(attempt.capture.top, attempt.opening, position[:, :2], position[:, 2], yaw)
        assert takes_hold.all()
