"""What each example of the manual must bring about. `test_manual.py` runs the examples, and calls these checks."""

import json
import math
import os
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import grasping
from grasping import Client, Policy, ReplayBuffer, Workspace
from support import manual
from support.manual import IN_TOTE, ON_TABLE, T_WORLD_CAMERA, TOTE, WANTED, Cell, assert_holds
from support.processes import metrics
from support.scenes import assert_across

EPOCHS = 1  # A training command stops after this many more.
ROUNDS = 3  # A `range` in a block of Python ends after this many.


# What each command must bring about.


def predict(user, example):
    grasps = user.result(example)["grasps"]
    box = ON_TABLE
    if example.value("--workspace_file"):
        (box,) = [each for each in IN_TOTE if each.is_under(grasps[0]["position"])]
    if example.value("--pose") == "T_world_camera.json":
        T_world_frame = manual.T_WORLD_TABLE
    else:
        T_world_frame = None if example.value("--pose") or example.value("--world_frame") else T_WORLD_CAMERA
    assert_holds(grasps[0], box, T_world_frame)
    assert len(grasps) == int(example.value("--top_k", 1))
    for picture in example.values("--image"):
        assert_is_drawn(picture)


def workspace(user, example):
    printed, _ = user.run(example)
    length, width, depth = map(int, re.search(r"container of (\d+) × (\d+) × (\d+) mm", printed).groups())
    assert (length, width, depth) == pytest.approx((400, 300, 140), abs=10)
    is_the_tote({"tote": Workspace.load(example.value("--output"))})
    for picture in example.values("--image"):
        assert_is_drawn(picture)


def is_the_tote(variables):
    assert variables["tote"].center == pytest.approx(TOTE.centre, abs=0.005)


def serve(user, example):
    user.start_server(example)
    hand = "hand" if example.value("--gripper") else "parallel_80"
    (grasp,) = Client(user.url).predict(Cell([ON_TABLE]).view(), hand, Workspace((0.5, 0, 0)))
    assert_holds(grasp, ON_TABLE)


def export(user, example):
    user.run(example)
    exported, original = (
        user.best_grasp(Policy.load(example.value(flag))) for flag in ("--output", "--load_checkpoint")
    )
    assert_holds(exported, ON_TABLE)
    assert exported.score == pytest.approx(original.score, abs=1e-3)


def gripper_check(user, example):
    result, name = user.result(example), Path(example.words[3]).stem
    fingers, width = {"hand": (2, 0.08), "suction_30": (0, 0.03)}[name]
    assert (result["fingers"], result["max_width"]) == pytest.approx((fingers, width), abs=1e-3)
    assert result["lifts_cube"]
    assert_is_drawn(f"{name}_check.png")


def objects_check(user, example):
    usable = {Path(each["name"]).stem: each for each in user.result(example)["usable"]}
    for name, sides in manual.MESHES.items():
        size = np.divide(sides, 1000)
        assert usable[name]["size"] == pytest.approx(size, abs=1e-4)
        assert usable[name]["mass"] == pytest.approx(500 * size.prod(), rel=0.01)


def replay_info(user, example):
    result, last_epoch = user.result(example), metrics(f"exp/{example.words[3]}")[-1]
    assert (result["attempts"], result["successes"]) == (last_epoch["attempts"], last_epoch["buffer_successes"])
    assert result["damaged"] == []


def replay_merge(user, example):
    user.run(example)
    sources = example.words[3 : example.words.index("--out")]
    assert places(example.value("--out")) == sorted(place for run in sources for place in places(f"exp/{run}"))


def replay_split(user, example):
    user.run(example)
    sides = [f"{example.value('--out')}/{side}" for side in ("train", "validation")]
    training, validation = ({attempt.episode for attempt in attempts(side)} for side in sides)
    assert training and validation and not training & validation
    assert {*places(sides[0]), *places(sides[1])} < set(places(example.words[3]))


def train(user, example):
    run, start = f"exp/{example.value('--exp')}", example.value("--load_checkpoint")
    sources = [name if Path(name).is_dir() else f"exp/{name}" for name in example.values("--load_replay_buffer")]
    known = {place for folder in (run, *sources) for place in places(folder)}
    last_epoch = EPOCHS + max((row["epoch"] for row in metrics(run) + metrics(f"exp/{start}")), default=0)
    user.run(example, f"--epoch {last_epoch}")

    assert metrics(run)[-1]["epoch"] == last_epoch
    assert known <= set(places(run))
    new = [attempt for attempt in attempts(run) if tuple(attempt.position) not in known]
    if "--learn_only" in example.words:
        assert known and not new
    else:
        assert new and all(attempt.source == "simulation" for attempt in new)
    for file in example.values("--gripper_types"):
        assert {attempt.gripper for attempt in new} == {Path(file).stem}

    grasp = user.best_grasp(Policy.load(example.value("--exp"), model=example.value("--model")))
    if start not in (None, "demo") or "--collect_only" in example.words:  # Here `demo` has had only a few attempts.
        assert_holds(grasp, ON_TABLE)
    if "--collect_only" in example.words or example.value("--iter_per_epoch") == "0":
        assert grasp.position == pytest.approx(user.best_grasp(Policy.load(start)).position)
    else:
        assert metrics(run)[-1]["samples"] > 0 and math.isfinite(metrics(run)[-1]["loss"])
        assert 0 < grasp.score < 1 and math.dist(grasp.position[:2], ON_TABLE.at) < 0.07


def evaluate(user, example):
    result = user.result(example)
    if not example.value("--model"):  # A model of one's own starts from nothing, and has had one epoch.
        assert result["successes"] > 0
    assert result["motions"] > 0 and result["success_rate"] == result["successes"] / result["attempts"]
    if tools := example.values("--gripper_types") + example.values("--with_tools"):
        assert set(result["by_gripper"]) <= {Path(tool).stem for tool in tools}
    if example.value("--objects"):
        assert {Path(name).stem for name in result["by_object"]} <= set(manual.MESHES)
    if example.value("--compare"):
        comparison, rival = result["comparison"], result["comparison"]["result"]
        assert comparison["policy"] == example.value("--compare") and rival["motions"] > 0
        assert comparison["cleared_rate"]["difference"] == pytest.approx(result["cleared_rate"] - rival["cleared_rate"])


def demo(user, example):
    printed, _ = user.run(example)
    assert re.search("Moved [23] of 3", printed)  # About one pick in five fails, so not all need arrive.
    assert "image/gif" in Path(printed.split("Page: ")[1].strip()).read_text()


def vgn(user, example):
    (cell,) = benchmark(user, example)
    assert cell["cell"] == f"{example.value('--sights')}, {example.value('--kinds')}"
    shipped = cell["comparison"]["result"]  # The page's own run has had one epoch, and need not lift anything.
    assert cell["attempts"] > 0 and shipped["cleared_rate"] > 0 and shipped["objects"] == cell["objects"]


def cornell(user, example):
    (result,) = benchmark(user, example)
    assert result["frames"] == 12 and result["agreeing"] > 6


def benchmark(user, example):
    if not os.environ.get("GRASPING_DATA"):
        pytest.skip("the rest of the page needs the folder that GRASPING_DATA names")
    printed, _ = user.run(example)
    return [json.loads(line) for line in printed.splitlines()]


def attempts(folder):
    return list(ReplayBuffer.open(folder)) if Path(folder).is_dir() else []


def places(folder):
    """The positions of a buffer's attempts, which tell them apart."""
    return sorted(tuple(attempt.position) for attempt in attempts(folder))


def assert_is_drawn(path):
    assert np.std(Image.open(path).convert("L")) > 10


COMMANDS = {
    "predict": predict,
    "workspace": workspace,
    "serve": serve,
    "export": export,
    "gripper check": gripper_check,
    "objects check": objects_check,
    "replay info": replay_info,
    "replay verify": replay_info,
    "replay merge": replay_merge,
    "replay split": replay_split,
    "train": train,
    "evaluate": evaluate,
    "demo": demo,
    "benchmarks.vgn": vgn,
    "benchmarks.cornell": cornell,
}


# What each block must bring about. A check of Python gets the block's variables, and one of TOML its gripper.


def grasps_the_box(block):
    assert_holds(block["grasps"][0], ON_TABLE)


def grasps_the_box_in_the_cloud(block):
    assert_holds(block["grasps"][0], ON_TABLE, manual.T_WORLD_TABLE)


def grasps_in_every_frame(block):
    without_pose, with_pose, in_tote = block["Out"]
    assert_holds(without_pose[0], ON_TABLE, T_WORLD_CAMERA)
    assert_holds(with_pose[0], ON_TABLE)
    assert block["arm"].run(in_tote[0])
    assert block["workspace"].center == pytest.approx(TOTE.centre, abs=0.005)


def projects_as_opencv_does(block):
    T = np.linalg.inv(T_WORLD_CAMERA)
    lens = np.array(list(manual.LENS.values()))
    pixels, _ = cv2.projectPoints(block["points_world"], cv2.Rodrigues(T[:3, :3])[0], T[:3, 3], manual.K, lens)
    assert block["columns_and_rows"] == pytest.approx(pixels[:, 0], abs=0.01)


def empties_the_tote(block):
    assert block["arm"].boxes == [] and block["picker"].reason.startswith("empty")


def empties_the_tote_and_logs(block):
    empties_the_tote(block)
    motions = block["arm"].motions
    assert {tuple(each.position) for each in motions} <= {tuple(each.position) for each in block["arm"].asked}
    assert_logged("exp/robot", motions)


def serves_grasps_and_picks(block):
    empties_the_tote_and_logs(block)
    full = Cell(IN_TOTE)
    assert [full.run(grasp) for grasp in block["grasps"]] == [True] * len(IN_TOTE)


def moves_all_three(block):
    assert block["camera"].boxes == [] and block["cell"].reason.startswith("empty")
    assert [step.name for step in block["robot"].steps].count("place") == 3


def plans_a_pick(block):
    grasp = block["plan"].grasp
    (box,) = [box for box in IN_TOTE if box.is_under(grasp.position)]
    assert_across(replace(grasp, position=grasp.position - (0, 0, box.lift)), box)


def mounts_the_hand(block):
    arm = block["arm"]
    assert arm.gripper.name == "hand" and len(arm.joint_names) == 6 and arm.T_world_base[2, 3] == 0


def defines_a_robot(block):
    arm = grasping.Arm.load("panda.urdf")
    cell = grasping.Cell(block["policy"], arm, block["tote"], block["destination"])
    assert cell.run(block["MyRobot"](arm), block["camera"].view) == 3 and cell.reason.startswith("empty")
    assert block["driver"].stops == 3


def takes_only_what_is_wanted(block):
    assert set(IN_TOTE) - set(block["arm"].boxes) == {WANTED} and block["picker"].reason.startswith("empty")


def picks_with_either_tool(block):
    action = block["action"]
    if action.gripper == "hand":
        assert block["arm"].run(action)
    else:
        (box,) = [box for box in IN_TOTE if box.is_under(action.position)]
        assert action.gripper == "suction_30"
        assert action.position[2] == pytest.approx(box.lift + box.size[2] - 0.003, abs=0.002)


def reads_every_attempt(block):
    last_epoch = metrics("exp/demo")[-1]
    assert len(block["buffer"]) == last_epoch["attempts"]
    assert sum(attempt.success for attempt in block["buffer"]) == last_epoch["buffer_successes"]


def logs_every_round(block):
    assert_logged("robot_attempts", [block["grasps"][0]] * ROUNDS)


def assert_logged(folder, grasps):
    logged = attempts(folder)
    assert [(each.gripper, each.source, each.success) for each in logged] == [("hand", "real", True)] * len(grasps)
    np.testing.assert_allclose([each.position for each in logged], [each.position for each in grasps], atol=1e-5)


def steps_where_the_number_says(block):
    with block["discrete"] as env:
        assert env.action_space.n == 5 * 16 * 40 * 40
        env.reset(seed=0)
        *_, info = env.step(np.ravel_multi_index((4, 0, 20, 10), (5, 16, 40, 40)))
        assert info["gripper"] == "parallel_80"
        assert info["position"][:2] == pytest.approx((-0.076, 0.004), abs=0.004)  # Cells of 8 mm, from -16 cm.
        assert np.std(env.render()) > 10


def has_the_prefix(gripper):
    assert set(gripper.grasp((0, 0, 0), 0, 0.08).joints) == {"left_finger_0_joint", "left_finger_1_joint"}
    assert not gripper.warnings


def is_the_described_panda(gripper):
    assert (gripper.name, gripper.fingers, gripper.force) == ("panda", 2, 40)
    assert gripper.max_width == pytest.approx(0.06, abs=1e-3)
    assert gripper.grasp((0, 0, 0), 0, 0.06).T_world_base[:3, 3] == pytest.approx((0, 0, 0.112), abs=1e-3)


def is_the_described_cup(gripper):
    assert (gripper.fingers, gripper.max_width) == (0, 0.025) and not gripper.warnings
    assert gripper.force == pytest.approx(60_000 * math.pi * 0.0125**2)


# A block gets the checks whose phrases it holds.
BLOCKS = {
    "print(grasps.warnings": grasps_the_box,
    "PointCloud(": grasps_the_box_in_the_cloud,
    "Workspace.find(": grasps_in_every_frame,
    "Workspace.from_empty(": is_the_tote,
    "view.pixels(": projects_as_opencv_does,
    'log="exp/robot"': empties_the_tote_and_logs,
    "cell.plan(": plans_a_pick,
    "cell.run(": moves_all_three,
    'tool_link="tool0"': mounts_the_hand,
    "class MyRobot": defines_a_robot,
    "arm.push(": empties_the_tote,
    "dig=True": takes_only_what_is_wanted,
    "client.picker(": serves_grasps_and_picks,
    'Gripper.load("suction_30")': picks_with_either_tool,
    "for attempt in buffer": reads_every_attempt,
    "log.add(": logs_every_round,
    "DiscreteGrasps(": steps_where_the_number_says,
    "[xacro_args]": has_the_prefix,
    'urdf = "panda.urdf"': is_the_described_panda,
    "[suction]": is_the_described_cup,
}
