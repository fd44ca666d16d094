"""`grasping demo`, whose arms hold by friction in PyBullet."""

import base64
import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image
from support.robots import bundled

from grasp_envs.geometry.convex import box
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.scene import SceneSettings, draw_scene
from grasping import Arm, ReplayBuffer
from grasping.demo.layout import Layout
from grasping.demo.tote import ToteRun
from grasping.flags import WorldFlags


def counts(page="exp/arm_demo/index.html"):
    return dict(re.findall(r'<td>([^<]+)</td><td class="number">([^<]+)', Path(page).read_text()))


def test_the_panda_moves_a_tote_s_contents_and_a_page_shows_it(cli):
    Path("exp/arm_demo").mkdir(parents=True)
    Path("exp/arm_demo/index.html").write_text("mine")
    ran = cli("demo --target_num 2 --seed 2 --log log")
    assert ran.status == 0 and ran.err == "" and "1 of 2 moved" in ran.out and "Moved 2 of 2" in ran.out
    assert Path("exp/arm_demo/index.html").read_text() == "mine"
    shown = counts("exp/arm_demo/index_2.html")
    assert shown["objects in the destination"] == "2 of 2" and len(ReplayBuffer.open("log")) == int(shown["picks"])
    assert shown["moves in which the arm touched a bin, the post or itself"] == "0"
    gif = re.search(r"image/gif;base64,([^\"]+)", Path("exp/arm_demo/index_2.html").read_text())[1]
    assert Image.open(io.BytesIO(base64.b64decode(gif))).n_frames > 20


@pytest.mark.parametrize("feels", [True, False])
def test_an_arm_that_feels_does_not_press_a_load_onto_what_is_in_its_way(bullet, policy, feels):
    arm = Arm.load(bundled("panda"))
    settings = SceneSettings(targets=1, bin=Layout.of(arm).bin_size)
    scene = draw_scene([Solid.of("block", [box((0.04, 0.06, 0.04))], mass=0.2)], settings, np.random.default_rng(0))
    run = ToteRun(bullet, policy, arm, scene)
    simulated, inside = run.simulated, run.layout.destination.inside
    simulated.feels = feels
    simulated.world.add_fixture(replace(inside, size=(*inside.size[:2], 0.03)))  # A shelf that no camera shows.
    run.play()
    record = simulated.record
    assert record.contacts == ({"place": 1} if feels else {}) and (max(record.forces) < 150) == feels
    if feels:
        assert run.moved == 1 and not record.touches


def test_a_tote_plays_the_same_whatever_the_last_world_left_in_the_process(bullet, policy):
    arm, endings = Arm.load(bundled("panda")), []
    layout = Layout.of(arm)
    scene = layout.scene(layout.sampler(WorldFlags(target_num=3, narrow=True)), 1)
    for left_over in (0.02, 0.1):  # What a new process starts with, and what an attempt leaves.
        bullet.setPhysicsEngineParameter(contactBreakingThreshold=left_over)
        run = ToteRun(bullet, policy, arm, scene, speed=1.0)
        run.play()
        endings.append(list(run.simulated.world.poses().values()))
    np.testing.assert_array_equal(*endings)


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["xarm", "panda with a built-in jaw", "ur5e with a cup", "so101"])
def test_other_arms_move_something_and_touch_nothing(cli, request, cell):
    if cell == "xarm":
        flags = ["--arm", bundled("xarm")]
    elif cell.startswith("panda"):
        flags = ["--gripper parallel_80"]
    elif cell == "so101":
        from benchmarks.data import gripper_files

        request.getfixturevalue("data")
        flags = ["--arm", Path(gripper_files("so101")[0])]
    else:
        path = request.getfixturevalue("data") / "arms/ur_description/urdf/ur.urdf.xacro"
        flags = ["--arm", path, "--xacro_args name:=ur ur_type:=ur5e --gripper suction_30 --objects cartons"]
        Path("cartons").mkdir()
        trimesh.creation.box((0.12, 0.08, 0.04)).export("cartons/carton.stl")
    assert cli("demo --target_num 2", *flags).status == 0
    assert counts()["objects in the destination"] in ("1 of 2", "2 of 2")
    assert counts()["moves in which the arm touched a bin, the post or itself"] == "0"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--arm missing.urdf", "missing.urdf"),
        ("--gripper parallel_80 --tool_link tool0", "has no link 'tool0'"),
        ("--tool_pose 0 0 0.1 0 0 0", "needs --gripper"),
        ("--xacro_args a:=b", "needs --arm"),
        ("--speed 2", "speed must be"),
        ("--target_num 0", "target"),
    ],
)
def test_bad_flags_are_named_and_nothing_is_written(cli, flags, cause):
    ran = cli("demo", flags)
    assert ran.status == 2 and cause in ran.err and not Path("exp").exists()


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
@pytest.mark.slow
def test_it_runs_in_a_window():
    command = ["xvfb-run", "-a", Path(sys.executable).with_name("grasping"), "demo", "--gui", "--target_num", "1"]
    assert "objects in 1 pick and" in subprocess.check_output(command, text=True)
