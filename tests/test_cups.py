"""Suction cups, from their files to their grasps and their records."""

import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import distance_transform_edt
from support import totes
from support.scenes import Box, capture_of, view

import grasp_envs  # noqa: F401
from grasp_envs.grippers.catalog import GripperSet
from grasp_envs.perception.height_map import HEIGHT_UNIT, REACH, HeightMap, Kind
from grasp_envs.planning.candidates import find_candidates
from grasp_envs.planning.cups import PRESS
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.segments import relief_of
from grasping import DepthView, Gripper, InputError, Picker, Policy, ReplayBuffer, Workspace
from grasping.models.stored import seal_features as seals
from grasping.models.stored.features import features_of

CARTON = Box((0.14, 0.11, 0.03), (-0.04, 0.03))
"""Too wide for any jaw."""
PEN = Box((0.015, 0.08, 0.02), (0.1, -0.08))
"""Too narrow for a cup."""
RULE = Policy.geometric()


@pytest.fixture(scope="module")
def cup():
    return Gripper.load("suction_30")


def own_cup(lines="", suction='link = "cup"\ndiameter = 0.024', tip_rpy="0 1.5707963 0"):
    """A bar along z, and at its end a stem and a cup that turn off along x, with a bare link at the tip."""
    Path("tool.urdf").write_text(f"""<robot name="tool">
      <link name="flange"><collision><origin xyz="0 0 0.05"/><geometry><box size="0.03 0.03 0.1"/></geometry></collision></link>
      <link name="cup">
        <collision><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.005" length="0.06"/></geometry></collision>
        <collision><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.012" length="0.02"/></geometry></collision>
      </link>
      <link name="tip"/>
      <joint name="elbow" type="fixed"><parent link="flange"/><child link="cup"/><origin xyz="0 0 0.09" rpy="{tip_rpy}"/></joint>
      <joint name="end" type="fixed"><parent link="cup"/><child link="tip"/><origin xyz="0 0 0.08"/></joint>
    </robot>""")  # noqa: E501
    Path("tool.toml").write_text(f'urdf = "tool.urdf"\n{lines}\n[suction]\n{suction}\n')
    return "tool.toml"


@pytest.mark.parametrize("link", ['link = "cup"', 'link = "tip"', ""])
def test_the_lip_of_ones_own_cup_is_found_and_put_on_the_point_of_contact(link):
    tool = Gripper.load(own_cup(suction=f"{link}\ndiameter = 0.024\npressure = 50000"))
    assert (tool.fingers, tool.max_width, tool.force) == (0, 0.024, pytest.approx(22.6, abs=0.05))
    assert not any("lip" in warning for warning in tool.warnings)
    grasp = tool.grasp((0.4, 0.1, 0.05), 0.3, tool.max_width)
    np.testing.assert_allclose(grasp.T_world_base @ (0.08, 0, 0.09, 1), (0.4, 0.1, 0.05, 1), atol=1e-6)
    np.testing.assert_allclose(grasp.T_world_base[:3, 0], (0, 0, -1), atol=1e-6)
    assert grasp.joints == grasp.joints_closed == {}


def test_a_doubtful_description_warns_and_a_wrong_one_is_refused():
    assert "nothing in the file looks like a lip 60 mm" in Gripper.load(own_cup(suction="diameter = 0.06")).warnings[-1]
    assert "force is not used" in Gripper.load(own_cup("force = 80")).warnings[-1]
    with pytest.raises(InputError, match=r"no link 'nozzle' for the cup\. It has flange, cup, tip"):
        Gripper.load(own_cup(suction='link = "nozzle"\ndiameter = 0.024'))
    with pytest.raises(InputError, match="must stand out from a stem"):
        Gripper.load(own_cup("grasp_point = [0.01, 0, 0.02]"))


def test_gripper_check_draws_and_tests_a_cup(cli):
    ran = cli("gripper check", own_cup(), "--json result.json")
    assert (ran.json["lifts_cube"], ran.json["fingers"], ran.json["grasp_point"]) == (True, 0, [0.08, 0, 0.09])
    assert "24.0 mm across" in ran.out and "27.1 N" in ran.out and np.array(Image.open("tool_check.png")).std() > 10


def test_generated_cups_vary_and_only_round_ones_get_a_single_rotation(cup):
    family, rng, grid = GripperSet(["generated_cups"], "train"), np.random.default_rng(0), ActionGrid()
    cups = [family.pick(turn, rng) for turn in range(12)]
    assert all(each.fingers == 0 and not each.warnings and len(grid.openings(each)) == 1 for each in cups)
    assert len({each.max_width for each in cups}) > 6 and len({each.force / each.max_width**2 for each in cups}) > 6
    assert all(GripperSet(["generated"], "train").pick(turn, rng).fingers for turn in range(3))
    rotations = [len(grid.yaws(grid.openings(each))) for each in (cup, cup.with_wrist(), Gripper.load(own_cup()))]
    assert rotations == [1, 1, 16]


def test_the_rule_puts_a_cup_on_the_middle_of_a_carton(cup):
    (grasp,) = RULE.predict([view([CARTON, PEN])], cup)
    np.testing.assert_allclose(grasp.position, (*CARTON.at, 0.03 - PRESS), atol=0.006)
    assert grasp.position[2] == pytest.approx(0.03 - PRESS, abs=0.001)
    assert grasp.approach.tolist() == [0, 0, -1] and not any("hidden" in text for text in grasp.warnings)
    assert grasp.T_world_pregrasp[2, 3] - 0.2 > 0.03 + 0.02  # The lip is 0.2 m from the base link.
    assert "the cup cannot seal on any target" in RULE.predict([view([PEN])], cup).reason


def test_a_cup_keeps_its_body_off_a_tall_neighbour(cup):
    tower = Box((0.03, 0.2, 0.25), (0.0, 0.0), degrees=0)
    scene = capture_of([view([tower, Box((0.1, 0.1, 0.02), (0.066, 0), degrees=0)], totes.camera(target=(0.05, 0, 0)))])
    x, _, z = find_candidates(scene.top, [cup.opening(0.03)], np.zeros(1)).position.T
    assert 0.015 + 0.025 <= x[z < 0.1].min() <= 0.015 + 0.025 + 0.012  # Its body is 50 mm across.


@pytest.mark.parametrize("degrees", [38, 55])
def test_a_cup_tilts_to_meet_a_steep_face(cup, degrees):
    turn, T = totes.turn("z", 40) @ totes.turn("y", degrees), totes.camera()
    views = [DepthView(*totes.render([totes.slab((0, 0, 0.05), (0.1, 0.08, 0.012), turn)], T, scale=2), T)]
    (grasp,) = RULE.predict(views, cup, max_tilt=1.05)
    assert math.degrees(math.acos(min(-grasp.approach @ turn[:, 2], 1))) < 16
    assert (grasp.position - (0, 0, 0.05)) @ turn[:, 2] == pytest.approx(0.006 - PRESS, abs=0.002)


def test_each_object_gets_the_tool_that_can_take_it(cup, gripper):
    grasps = RULE.predict([view([CARTON, PEN])], [gripper, cup], top_k=2)
    assert {(each.gripper, CARTON.is_under(each.position)) for each in grasps} == {
        ("suction_30", True),
        ("parallel_80", False),
    }


def test_after_one_tool_fails_the_other_gets_its_turn_and_the_log_tells_them_apart(cup, gripper):
    picker = Picker(RULE, [gripper, cup], Workspace(), log="log")
    views, tools = [view([Box((0.05, 0.07, 0.04))])], []
    while action := picker.next(views):
        tools.append(action.gripper)
        picker.report(False)
    assert set(tools[:3]) == {"parallel_80", "suction_30"} and tools.count("parallel_80") == 5
    logged = list(ReplayBuffer.open("log"))
    assert [attempt.gripper for attempt in logged] == tools
    opening, own = logged[tools.index("suction_30")].opening, cup.opening(0.03)
    assert (opening.is_cup, opening.fingers.shape, opening.width, opening.force) == (True, (0, 12), 0.03, cup.force)
    np.testing.assert_array_equal(opening.undersides, own.undersides)


def test_a_cups_attempt_can_be_logged_by_hand(cli, cup):
    ReplayBuffer.open("log").add([view([CARTON])], cup, cup.grasp(CARTON.centre * (1, 1, 2), 0, 0.03), success=True)
    assert cli("replay info log --json result.json").json["sources"] == {"real": 1}


def test_a_network_that_knows_only_fingers_refuses_a_cup(cup):
    old = Policy.load(Path(__file__).parent / "stored/release_1/policy.pth")
    with pytest.raises(
        InputError, match=r"suction_30 is a suction cup, but this policy has learned nothing about cups"
    ):
        old.predict([view()], cup)


def test_gymnasium_puts_a_cup_on_the_surface():
    with gymnasium.make("grasp_envs/Grasp-v0", gripper_types="suction_20", target_num=1, split="test") as env:
        rewards = []
        for seed in range(6):
            observation, _ = env.reset(seed=seed)
            y, x = (np.argwhere(observation["scene"][1]).mean(axis=0) - 95.5) * 0.002 / REACH
            rewards.append(env.step(np.array([x, y, 0, 0], np.float32))[1])
    assert 0 < sum(rewards) < len(rewards)


def test_evaluation_gives_each_gripper_the_further_tools(cli):
    flags = "--policy geometric --gripper_types parallel_40 --with_tools suction_20 --n_test 2 --num_envs 1"
    result = cli("evaluate", flags, "--json result.json").json
    assert set(result["by_gripper"]) == {"parallel_40", "suction_20"}
    assert result["by_gripper"]["suction_20"]["successes"] > 0


def map_of(height):
    maps = np.stack([np.rint(height / HEIGHT_UNIT), 0 * height, (height > 0) * Kind.TARGET]).astype(np.int16)
    return HeightMap(np.zeros(3), maps)


Y, X = (np.mgrid[:96, :96] - 47.5) * 0.002


def test_seal_features_measure_a_ramp_and_a_pipe(cup):
    def features(height, x):
        at = np.array([[x, 0.0]]), np.array([0.05]), np.array([0.3])
        return seals.seal_features(map_of(height), cup.opening(0.03), *at)[0]

    ramp = np.where(np.maximum(abs(X), abs(Y)) < 0.05, 0.05 + X * math.tan(math.radians(15)), 0)
    middle, edge = features(ramp, 0.0), features(ramp, 0.05)
    assert middle[seals.SLOPE] == pytest.approx(0.5, abs=0.01) and middle[seals.WARP] < 0.05
    assert middle[seals.SURFACE_TILT] == pytest.approx(math.sin(math.radians(15)), abs=0.01)
    assert (middle[seals.ON_TARGET], edge[seals.ON_TARGET]) == (1, pytest.approx(0.5, abs=0.05))
    assert middle[seals.EDGE_ROOM] > 0.9 and edge[seals.EDGE_ROOM] < -0.9 and edge[seals.WARP] > 0.9
    pipe = features(np.sqrt((0.04**2 - X**2).clip(0)), 0.0)
    assert pipe[seals.STEEPEST] == pytest.approx((0.04 - math.sqrt(0.04**2 - 0.015**2)) / 0.015, abs=0.03)
    assert pipe[seals.SLOPE] < 0.01 and pipe[seals.BEND] > 0.3 and pipe[seals.ROUGH] < 0.1


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0, 1]))
def test_mirroring_leaves_seal_features_as_they_are(cup, seed, axis):
    rng, height = np.random.default_rng(seed), np.zeros((96, 96))
    for (x, y), (a, b) in zip(rng.uniform(-0.04, 0.04, (3, 2)), rng.uniform(-0.4, 0.4, (3, 2)), strict=True):
        height = np.maximum(height, (np.hypot(X - x, Y - y) < 0.03) * (0.05 + a * X + b * Y))
    xy, yaw = rng.uniform(-0.05, 0.05, (40, 2)), rng.uniform(0, 6, 40)
    z, opening, signs = np.full(40, 0.05), cup.opening(0.03), np.where(np.arange(2) == axis, -1, 1)
    mirrored_yaw = np.arctan2(*(np.column_stack([np.cos(yaw), np.sin(yaw)]) * signs).T[::-1])
    own = seals.seal_features(map_of(height), opening, xy, z, yaw)
    mirrored = seals.seal_features(map_of(np.flip(height, 1 - axis)), opening, xy * signs, z, mirrored_yaw)
    assert own.dtype == np.float32 and np.abs(own).max() <= 3
    # Where a cell is as near to one segment as to another, or a point as near to one cell, either may be taken.
    np.testing.assert_allclose(own[:, : seals.ON_PART], mirrored[:, : seals.ON_PART], atol=0.002)
    assert np.mean(np.abs(own - mirrored) > 0.02) < 0.03


def test_a_candidate_has_the_same_features_alone_as_among_others(cup, gripper):
    top = capture_of([view([CARTON, PEN])]).top
    for tool in (cup, gripper):
        candidates = find_candidates(top, Policy.geometric().grid.openings(tool), np.array([0.0, 0.6]))
        numbers = np.random.default_rng(0).permutation(len(candidates))[::5]
        features = features_of(candidates)
        for own, among_others in zip(features_of(candidates.only(numbers)), features, strict=True):
            np.testing.assert_allclose(own, among_others[numbers], atol=1e-4)
        assert features.fingers.shape[1] == tool.fingers and features.seal.shape[1] == seals.SEAL_FEATURES
        assert (features.seal.any(), features.summary.any()) == (tool is cup, tool is gripper)


@pytest.mark.parametrize("seed", range(4))
def test_distances_to_edges_are_exact_to_the_last_bit(seed):
    """Otherwise they vary from one process to the next, and a seeded run with cups does not reproduce."""
    x, y = np.random.default_rng(seed).uniform(-0.02, 0.02, 2)
    edge_distance = relief_of(map_of(0.03 * (np.hypot(X - x, Y - y) < 0.06))).edge_distance
    assert np.array_equal(edge_distance, distance_transform_edt(edge_distance > 0).astype(np.float32) * 0.002)


def vacuum_tool(*cups_at, more=""):
    rod = '<collision><origin xyz="{} 0 {}"/><geometry><cylinder radius="{}" length="{}"/></geometry></collision>'
    cups = "".join(rod.format(x, 0.11, 0.015, 0.02) + rod.format(x, 0.07, 0.005, 0.06) for x in cups_at)
    body = '<collision><origin xyz="0 0 0.02"/><geometry><box size="0.1 0.05 0.04"/></geometry></collision>'
    Path("vacuum.urdf").write_text(f'<robot name="vacuum"><link name="body">{body}{cups}</link>{more}</robot>')
    Path("vacuum.toml").write_text('urdf = "vacuum.urdf"\n[suction]\ndiameter = 0.03')


def test_a_vacuum_tool_with_a_hinge_for_its_state_is_pointed_to_suction_and_loads():
    hinge = '<joint name="state" type="revolute"><parent link="body"/><child link="on"/><limit upper="1"/></joint>'
    vacuum_tool(0, more=f'<link name="on"/>{hinge}')
    with pytest.raises(InputError, match=r"vacuum tool, which needs \[suction\]") as refused:
        Gripper.load("vacuum.urdf")
    Path("draft.toml").write_text(str(refused.value).partition("\n\n")[2])
    for name in ("draft.toml", "vacuum.toml"):
        assert Gripper.load(name).grasp((0, 0, 0), 0, 0.03).T_world_base[:3, 3] == pytest.approx((0, 0, 0.12))


@pytest.mark.parametrize("cups_at", [(-0.03, 0.03), (-0.05, 0, 0.05)])
def test_a_tool_with_several_cups_is_refused_as_such(cups_at):
    vacuum_tool(*cups_at)
    with pytest.raises(InputError, match=f"has {len(cups_at)} cups side by side, but a tool has one"):
        Gripper.load("vacuum.toml")
