"""`Arm.load`, the kinematics, and the timing of paths."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.robots import ARM_MJCF, Model, bundled
from support.totes import camera

from grasping import Arm, InputError
from grasping.cell.kinematics import Kinematics
from grasping.cell.steps import Pace, timed

seeded = settings(max_examples=30, deadline=None, derandomize=True)


@pytest.fixture(scope="module")
def panda():
    arm = Arm.load(bundled("panda"), T_world_base=camera(0.3, tilt=160, azimuth=30))
    return arm, Kinematics(arm, []), Model(bundled("panda"), arm.joint_names, T_world_base=arm.T_world_base)


def test_the_hand_in_the_file_is_no_part_of_the_joints_and_the_limits_are_the_files(panda):
    arm, _, model = panda
    assert arm.joint_names == [f"panda_joint{number}" for number in range(1, 8)] and not arm.warnings
    assert arm.gripper.max_width == pytest.approx(0.08, abs=0.002)
    np.testing.assert_allclose([*arm.limits.T, arm.speeds], [model.lower, model.upper, model.speeds])


@seeded
@given(st.integers(0, 2**32))
def test_joints_that_are_solved_for_put_the_hand_where_pybullet_has_it(panda, seed):
    (arm, kinematics, model), rng = panda, np.random.default_rng(seed)
    true = rng.uniform(model.lower + 0.2, model.upper - 0.2)
    model.move(true)
    goal = model.pose("panda_hand")
    np.testing.assert_allclose(kinematics.T_world_gripper(true), goal, atol=1e-5)
    solved = kinematics.solve(goal, true + rng.uniform(-0.1, 0.1, 7))
    model.move(solved)
    np.testing.assert_allclose(model.pose("panda_hand")[:3, 3], goal[:3, 3], atol=0.0004)
    np.testing.assert_allclose(model.pose("panda_hand"), goal, atol=0.004)
    assert np.array_equal(arm.as_joints(solved), solved)


@seeded
@given(st.integers(0, 2**32), st.integers(1, 3), st.floats(1e-4, 3))
def test_timed_paths_keep_to_the_speed_limits_and_rest_at_both_ends(seed, count, length):
    rng = np.random.default_rng(seed)
    corners, speeds = rng.uniform(-length, length, (count + 1, 6)), rng.uniform(0.2, 3, 6)
    paths = [np.linspace(corners[number], corners[number + 1], 20) for number in range(count)]
    times, positions = timed(paths, speeds, Pace(1.0, 2.0), lambda joints: joints[:3] / 2)
    velocities = np.diff(positions, axis=0) / np.diff(times)[:, None]
    assert times[0] == 0 and (np.diff(times) > 0).all()
    np.testing.assert_allclose(positions[[0, -1]], corners[[0, -1]])
    assert (np.abs(velocities) <= speeds * 1.001).all() and np.linalg.norm(velocities[:, :3] / 2, axis=1).max() < 1.001
    assert np.abs(velocities[[0, -1]]).max() < 0.07


def test_a_hand_from_another_file_takes_the_place_of_what_is_below_the_tool_link(panda):
    T_tool_gripper = camera(0.05, tilt=180, azimuth=45)
    arm = Arm.load(bundled("panda"), "suction_30", tool_link="panda_link8", T_tool_gripper=T_tool_gripper)
    joints, model = np.array([0.3, -0.2, 0.1, -2, 0.2, 1.5, 0.4]), Model(bundled("panda"), arm.joint_names)
    model.move(joints)
    assert arm.gripper.is_cup and len(arm.joint_names) == 7
    found = Kinematics(arm, []).T_world_gripper(joints)
    np.testing.assert_allclose(found, model.pose("panda_link8") @ T_tool_gripper, atol=1e-5)


def test_a_palm_that_lies_behind_its_base_link_is_not_sunk_into_the_arm_unnoticed():
    (warning,) = Arm.load(bundled("panda"), "parallel_80", tool_link="panda_link8").warnings
    assert "reaches 0.070 m into the arm" in warning


def test_an_mjcf_arm_loads_and_moves_slowly_since_it_states_no_speeds():
    Path("arm.xml").write_text(ARM_MJCF)
    arm = Arm.load("arm.xml")
    assert arm.joint_names == ["pan", "shoulder", "elbow", "roll", "bend", "spin"] and arm.gripper.fingers == 2
    assert (arm.speeds == 1).all() and "no speed limit" in arm.warnings[-1]


def test_a_xacro_gets_its_arguments_or_names_those_that_it_lacks(data):
    path = data / "arms/ur_description/urdf/ur.urdf.xacro"
    arm = Arm.load(path, "suction_30", xacro_args={"name": "ur", "ur_type": "ur5e"})
    assert arm.joint_names[0] == "shoulder_pan_joint" and arm.speeds == pytest.approx([np.pi] * 6)
    with pytest.raises(InputError, match="xacro_args"):
        Arm.load(path, "suction_30")
    with pytest.raises(InputError, match=r"found no hand.*gripper="):
        Arm.load(path, xacro_args={"name": "ur", "ur_type": "ur5e"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gripper": "parallel_80", "tool_link": "tool0"}, "has no link 'tool0'. It has panda_link0"),
        ({"gripper": "parallel_80"}, "say with tool_link="),
        ({"gripper": "parallel_80", "tool_link": "panda_link3"}, "3 moving joint"),
        ({"gripper": "parallel_80", "tool_link": "panda_link8", "T_tool_gripper": camera(50)}, "Give it in metres"),
        ({"T_tool_gripper": np.eye(4)}, "needs gripper="),
        ({"T_world_base": np.diag([1, 1, -1, 1])}, "T_world_base is a mirror image"),
        ({"T_world_base": [1, 2, 3]}, "T_world_base must be"),
    ],
)
def test_a_wrong_argument_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        Arm.load(bundled("panda"), **options)


@pytest.mark.parametrize(("text", "cause"), [(None, "arm.urdf"), ("<robot><link", "arm.urdf"), ("", "arm.urdf")])
def test_a_bad_file_is_named(text, cause):
    if text is not None:
        Path("arm.urdf").write_text(text)
    with pytest.raises(InputError, match=cause):
        Arm.load("arm.urdf")


@pytest.mark.parametrize(
    ("joints", "cause"),
    [([0] * 9, "7 finite numbers"), ([0, -30, 0, -120, 0, 90, 45], "Give radians"), ({"a": 1}, "must name all")],
)
def test_wrong_joints_are_named(panda, joints, cause):
    with pytest.raises(InputError, match=cause):
        panda[0].as_joints(joints)
