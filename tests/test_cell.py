"""`Cell`: its plans, checked with PyBullet on the arms' own files; and its loop, with robots that go wrong."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation
from support import manual, scenes, totes
from support.manual import IN_TOTE, TOTE
from support.robots import ARM_MJCF, PANDA_READY, MeetingRobot, Model, PerfectRobot, bundled

from grasp_envs.geometry.raycast import cast
from grasping import Arm, Box, Cell, Contact, DepthView, InputError, Push, ReplayBuffer, Workspace
from grasping.formats import joint_trajectory

NAMES = ["approach", "grasp", "close", "lift", "carry", "place", "release", "retreat"]
SOURCE = TOTE.declared(clear_above=0.14)
OTHER_TOTE = totes.Tote(centre=(0.0, 0.45, 0.02))
DESTINATION = OTHER_TOTE.declared()
POST = Box((0.36, 0.34, 0.2), (0.05, 0.05, 0.4))  # It stands in the way of a plain swing from one bin to the other.
ASIDE = {"panda": (-1.4, *PANDA_READY[1:]), "xarm": (-1.4, -0.5, -1.0, 0.0, 1.5, 0.0)}


@pytest.fixture(scope="module")
def panda():
    return Arm.load(bundled("panda"))


@pytest.fixture
def cell(policy, panda):
    return Cell(policy, panda, SOURCE, DESTINATION, log="log")


def full_tote():
    return manual.Cell(IN_TOTE, TOTE)


def view_of_destination(*slabs, tote=OTHER_TOTE):
    T = totes.camera(target=(0, 0.45, 0))
    return DepthView(*totes.render([*tote.slabs(), *slabs], T), T)


def outcomes():
    return [attempt.success for attempt in ReplayBuffer.open("log")]


def check(plan, model, start, link):
    """Assert all that a plan promises, and return the pose in which the load is let go."""
    steps, grasp = {step.name: step for step in plan.steps}, plan.grasp
    assert list(steps) == NAMES
    np.testing.assert_allclose(plan.steps[0].positions[0], start)
    for before, after in pairwise(plan.steps):
        np.testing.assert_allclose(before.positions[-1], after.positions[0])
    assert np.ptp(steps["close"].positions, axis=0).max() == np.ptp(steps["release"].positions, axis=0).max() == 0
    assert steps["carry"].hand == grasp.joints_closed and steps["grasp"].hand == steps["release"].hand == grasp.joints

    load, poses = model.add_box(grasp.held), {}
    T_hand_load = np.linalg.inv(grasp.T_world_base) @ grasp.held.T_world_box
    for step in plan.steps:
        assert step.times[0] == 0 and (model.lower <= step.positions).all() and (step.positions <= model.upper).all()
        assert (np.abs(np.diff(step.positions, axis=0)) <= np.diff(step.times)[:, None] * model.speeds).all()
        poses[step.name] = []
        for positions in [*step.positions[::3], step.positions[-1]]:
            model.move(positions, step.hand)
            poses[step.name].append(model.pose(link))
            assert not model.touches() and not model.touches_itself(), step.name
            if step.name in ("carry", "place"):
                T = model.pose(link) @ T_hand_load
                model.world.resetBasePositionAndOrientation(load, T[:3, 3], Rotation.from_matrix(T[:3, :3]).as_quat())
                assert not model.touches(load), step.name

    np.testing.assert_allclose(poses["grasp"][-1], grasp.T_world_base, atol=0.004)
    for name, direction in (("grasp", grasp.approach), ("place", (0, 0, -1))):
        moves = np.array(poses[name]) - poses[name][0]
        assert np.abs(np.cross(moves[:, :3, 3], direction)).max() < 0.001 and np.abs(moves[:, :3, :3]).max() < 0.01
    return poses["place"][-1] @ T_hand_load


def lowest(plan, T_world_load):
    return T_world_load[2, 3] - plan.grasp.held.size[2] / 2


@pytest.mark.parametrize("name", ["panda", "xarm"])
def test_plans_go_round_a_post_within_the_limits_and_put_things_down_low_and_apart(policy, name):
    arm, tote, joints, placed = Arm.load(bundled(name)), full_tote(), ASIDE[name], []
    cell = Cell(policy, arm, SOURCE, DESTINATION, fixtures=[POST], speed=1.0)
    model = Model(bundled(name), arm.joint_names, [*SOURCE.fixtures, *DESTINATION.fixtures, POST])
    while plan := cell.plan(tote.view(), joints):
        T_world_load = check(plan, model, joints, arm.gripper.mechanism.bodies[0].name)
        assert 0 < lowest(plan, T_world_load) - OTHER_TOTE.centre[2] < 0.03
        assert (np.abs(T_world_load[:2, 3] - OTHER_TOTE.centre[:2]) < (0.2, 0.15)).all()
        yaw = np.arctan2(T_world_load[1, 0], T_world_load[0, 0])
        placed.append(replace(plan.grasp.held, center=tuple(T_world_load[:3, 3]), yaw=yaw))
        model.boxes.append(model.add_box(placed[-1]))  # No camera sees it, so the cell must remember it.
        tote.boxes = [box for box in tote.boxes if not box.is_under(plan.grasp.position)]
        cell.report(True)
        joints = plan.steps[-1].positions[-1]
    assert len(placed) == 3 and cell.reason.startswith("empty")


def test_the_way_round_a_post_does_not_depend_on_earlier_searches(policy, panda):
    cells = [Cell(policy, panda, SOURCE, DESTINATION, fixtures=[POST]) for _ in range(2)]
    first, second = (cell.plan(full_tote().view(), ASIDE["panda"]).steps for cell in cells)
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one.positions, other.positions)


@pytest.mark.parametrize("degrees", [15, 75, 135])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_wrist_near_its_limit_does_not_spin_the_load_round(policy, panda, degrees, side):
    cell = Cell(policy, panda, SOURCE, totes.Tote(centre=(-0.15, 0.45 * side, 0.02)).declared())
    tote = manual.Cell([replace(IN_TOTE[1], degrees=degrees)], TOTE)
    steps = {step.name: step for step in cell.plan(tote.view(), cell.ready_joints()).steps}
    model, poses = Model(bundled("panda"), panda.joint_names, []), []
    for positions in steps["carry"].positions:
        model.move(positions, steps["carry"].hand)
        poses.append(model.pose("panda_hand")[:3, :3])
    turned = Rotation.from_matrix(poses)
    assert (turned[1:] * turned[:-1].inv()).magnitude().sum() < 1.1 * np.pi


def test_a_load_is_carried_with_room_to_swing_down(policy, panda):
    low_post = Box((0.36, 0.3, 0.135), (0.1, 0.1, 0.27))  # The load's box would pass over it.
    cell = Cell(policy, panda, SOURCE, DESTINATION, fixtures=[low_post])
    carry = cell.plan(manual.Cell(IN_TOTE[1:2], TOTE).view(), ASIDE["panda"]).steps[NAMES.index("carry")]
    model = Model(bundled("panda"), panda.joint_names, [low_post])
    rod = model.add_box(Box((0, 0, 0), (0.02, 0.02, 0.15)))
    for positions in carry.positions:
        model.move(positions)
        model.world.resetBasePositionAndOrientation(
            rod, model.pose("panda_grasptarget")[:3, 3] - (0, 0, 0.075), (0, 0, 0, 1)
        )
        assert not model.touches(rod)


def test_what_a_camera_sees_between_the_bins_is_kept_clear_of_like_a_fixture(cell, panda):
    T = totes.camera(distance=1.3, target=(0.35, 0.35, 0))
    slabs = [totes.slab(POST.center, POST.size), *TOTE.slabs(), *OTHER_TOTE.slabs()]
    slabs += [totes.slab(box.centre, box.size, box.rotation) for box in IN_TOTE]
    plan = cell.plan([full_tote().view(), DepthView(*totes.render(slabs, T, scale=2), T)], ASIDE["panda"])
    check(plan, Model(bundled("panda"), panda.joint_names, [POST]), ASIDE["panda"], "panda_hand")


def test_a_thing_goes_to_the_lowest_place_that_a_camera_shows(cell, panda):
    block = OTHER_TOTE.placed((-0.1, 0, 0.04), (0.2, 0.3, 0.08))
    plan = cell.plan([full_tote().view(), view_of_destination(block)], ASIDE["panda"])
    model = Model(bundled("panda"), panda.joint_names, [Box(tuple(block[0]), tuple(block[1])), *DESTINATION.fixtures])
    T_world_load = check(plan, model, ASIDE["panda"], "panda_hand")
    assert T_world_load[0, 3] > 0 and lowest(plan, T_world_load) < 0.05


def test_a_destination_that_is_full_or_has_moved_is_named(cell):
    assert cell.plan([full_tote().view(), view_of_destination(OTHER_TOTE.load(0.14))], ASIDE["panda"]) is None
    assert cell.reason.startswith("stuck: the destination is full")
    assert cell.plan([full_tote().view(), view_of_destination()], ASIDE["panda"])  # Someone has emptied it.
    moved = view_of_destination(tote=replace(OTHER_TOTE, centre=(0.06, 0.45, 0.02)))
    assert cell.plan([full_tote().view(), moved], ASIDE["panda"]) is None and "has moved" in cell.reason


def test_a_cup_has_its_vacuum_from_closing_to_the_release(policy):
    arm = Arm.load(bundled("xarm"), "suction_30", tool_link="link6")
    plan = Cell(policy, arm, SOURCE, DESTINATION).plan(full_tote().view(), ASIDE["xarm"])
    assert [step.name for step in plan.steps if step.suction] == ["close", "lift", "carry", "place"]


def test_an_mjcf_arm_gets_a_plan(policy):
    Path("arm.xml").write_text(ARM_MJCF)
    cell = Cell(policy, Arm.load("arm.xml"), SOURCE, DESTINATION)
    plan = cell.plan(full_tote().view(), cell.ready_joints())
    assert [step.name for step in plan.steps] == NAMES and any(box.is_under(plan.grasp.position) for box in IN_TOTE)


def test_the_arm_is_no_target_and_what_it_hides_is_not_empty(cell, panda):
    low = np.array([0, 0.05, 0, -2.1, 0, 2.15, 0.8])  # The hand is over the middle of the empty source.
    own, hand = panda.pieces(low, panda.gripper.joints_at(0.0))
    arm_depth, _ = cast([(piece, 0) for piece in own + hand], totes.K, manual.T_WORLD_CAMERA, totes.SHAPE)
    depth = np.minimum(arm_depth, manual.Cell([], TOTE).view().depth)
    assert cell.plan(DepthView(depth, totes.K, manual.T_WORLD_CAMERA), low) is None and cell.reason.startswith("stuck")
    aside = cell.step_aside(low)[-1].positions[-1]
    assert cell.plan(manual.Cell([], TOTE).view(), aside) is None and cell.reason.startswith("empty")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"destination": Workspace.bin((0, 1.5, 0), (0.4, 0.3, 0.14))}, "the destination at .* out of the arm's reach"),
        ({"source": Workspace.bin((500, 0, 0), (0.4, 0.3, 0.14))}, "the source at .* out of the arm's reach"),
        ({"source": None}, "source must be a Workspace"),
        ({"destination": SOURCE}, "overlap"),
        ({"arm": "panda.urdf"}, "Arm.load"),
        ({"speed": 50}, "speed must be"),
        ({"home": [0, 0]}, "7 finite numbers"),
    ],
)
def test_a_cell_that_cannot_work_is_refused_with_the_cause(policy, panda, change, cause):
    with pytest.raises(InputError, match=cause):
        Cell(**{"policy": policy, "arm": panda, "source": SOURCE, "destination": DESTINATION} | change)


def test_a_step_is_a_joint_trajectory_that_ros_can_send(cell, panda):
    step = cell.plan(full_tote().view(), ASIDE["panda"]).steps[0]
    fields, store = joint_trajectory(step, panda), get_typestore(Stores.LATEST)

    def message(kind, **values):
        return store.types[kind.replace("/", "/msg/")](**values)

    points = [
        message(
            "trajectory_msgs/JointTrajectoryPoint",
            **{name: np.array(point.get(name, [])) for name in ("positions", "velocities", "accelerations", "effort")},
            time_from_start=message("builtin_interfaces/Duration", **point["time_from_start"]),
        )
        for point in fields["points"]
    ]
    header = message("std_msgs/Header", stamp=message("builtin_interfaces/Time", sec=0, nanosec=0), frame_id="")
    sent = message("trajectory_msgs/JointTrajectory", header=header, joint_names=fields["joint_names"], points=points)
    got = store.deserialize_cdr(store.serialize_cdr(sent, sent.__msgtype__), sent.__msgtype__)
    assert got.joint_names == panda.joint_names and not got.points[-1].velocities.any()
    times = [point.time_from_start.sec + point.time_from_start.nanosec / 1e9 for point in got.points]
    np.testing.assert_allclose(times, step.times, atol=1e-8)
    travel = np.trapezoid([point.velocities for point in got.points], times, axis=0)
    np.testing.assert_allclose(travel, step.positions[-1] - step.positions[0], atol=0.005)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.floats(0.02, 0.05), st.floats(0.04, 0.12), st.floats(0.02, 0.07), st.floats(0, 180))
def test_held_is_a_box_around_the_thing_that_is_grasped(policy, gripper, width, length, height, degrees):
    box = scenes.Box((width, length, height), at=(0.02, 0.01), degrees=degrees)
    T = totes.camera(0.5)
    view = DepthView(*totes.render([totes.slab(box.centre, box.size, box.rotation)], T, scale=2), T)
    held = policy.predict(view, gripper)[0].held
    assert held.center == pytest.approx(box.centre, abs=0.004)
    excess = np.sort(held.size[:2]) - np.sort(box.size[:2])
    assert (excess >= 0).all() and (excess < 0.01).all() and held.size[2] == pytest.approx(height, abs=0.003)


# The loop.


def test_it_empties_the_source_and_first_moves_the_arm_out_of_the_camera_s_way(cell):
    tote = full_tote()
    robot = PerfectRobot(tote)
    assert cell.run(robot, tote.view) == 3 and cell.reason.startswith("empty") and not tote.boxes
    assert [step.name for step in robot.steps[-24:]] == NAMES * 3 and outcomes() == [True] * 3


@pytest.mark.parametrize("lost_in", ["lift", "carry"])
def test_after_a_miss_or_a_drop_it_opens_the_hand_and_goes_on(cell, lost_in):
    class Clumsy(PerfectRobot):
        has_lost = False

        def execute(self, step):
            super().execute(step)
            if step.name == lost_in and not self.has_lost:
                self.tote.boxes.append(self.held)
                self.held, self.has_lost = None, True

    tote = full_tote()
    robot = Clumsy(tote, ASIDE["panda"])
    assert cell.run(robot, tote.view) == 3 and outcomes() == [False, True, True, True]
    names = [step.name for step in robot.steps]
    assert names[names.index(lost_in) + 1] == "release"


def steps_after_contact(robot, panda):
    """Assert that the arm goes on from where it stopped, and touches no bin. Returns those steps' names."""
    rest = robot.steps[[step.name for step in robot.steps].index(robot.meets_in) + 1 :]
    np.testing.assert_allclose(rest[0].positions[0], robot.stop, atol=0.002)
    model = Model(bundled("panda"), panda.joint_names, [*SOURCE.fixtures, *DESTINATION.fixtures])
    model.move(robot.stop)
    lowest_allowed = model.pose("panda_grasptarget")[2, 3] - 0.001
    for step in rest[:2]:
        for positions in step.positions[::3]:
            model.move(positions, step.hand)
            assert not model.touches() and model.pose("panda_grasptarget")[2, 3] > lowest_allowed
    return [step.name for step in rest]


@pytest.mark.parametrize(("y", "is_tilted"), [(0.0, False), (0.1, True)])
def test_a_load_that_lands_early_is_let_go_there(cell, panda, y, is_tilted):
    tote = manual.Cell([replace(IN_TOTE[1], at=(0.5, y), degrees=90)], TOTE)
    assert (cell.plan(tote.view(), ASIDE["panda"]).grasp.approach[2] > -0.99) == is_tilted
    robot = MeetingRobot(tote, ASIDE["panda"], "place")
    assert cell.run(robot, tote.view) == 1 and outcomes() == [True]
    assert steps_after_contact(robot, panda) == ["release", "retreat"]
    assert [step.name for step in robot.steps if step.max_force] == ["grasp", "place"]


def test_a_hand_that_is_blocked_on_its_way_to_a_grasp_leaves_without_closing(cell, panda):
    tote = full_tote()
    robot = MeetingRobot(tote, ASIDE["panda"], "grasp")
    assert cell.run(robot, tote.view) == 3 and outcomes() == [False, True, True, True]
    names = steps_after_contact(robot, panda)
    assert names[0] == "retreat" and names.index("approach") < names.index("close")


@pytest.mark.parametrize("blocked_in", ["grasp", "push"])
def test_a_push_that_is_blocked_is_given_up(policy, panda, blocked_in):
    row = [scenes.Box((0.06, 0.06, 0.04), at=(0.5 + x, y), lift=0.02) for x in (-0.03, 0.03) for y in (-0.03, 0.03)]
    tote = manual.Cell(row, TOTE)
    robot = MeetingRobot(tote, ASIDE["panda"], blocked_in)
    options = {"pushes": True, "reachable": lambda action: isinstance(action, Push) and robot.stop is None}
    assert Cell(policy, panda, SOURCE, DESTINATION, log="log", **options).run(robot, tote.view) == 0
    assert steps_after_contact(robot, panda)[0] == "retreat" and outcomes() == [False]


def test_a_contact_in_another_step_is_an_error(cell):
    tote = full_tote()
    with pytest.raises(InputError, match="call plan first"):
        cell.after_contact("place", ASIDE["panda"])
    robot = MeetingRobot(tote, ASIDE["panda"], "carry")
    with pytest.raises(Contact):
        cell.run(robot, tote.view)
    assert robot.steps[-1].name == "carry"
    with pytest.raises(InputError, match="no step 'carry' that may end on contact"):
        cell.after_contact("carry", robot.now)


@pytest.mark.parametrize("error", [RuntimeError("protective stop"), KeyboardInterrupt()])
def test_an_error_of_the_robot_stops_it_at_once_and_the_log_has_all_that_is_known(cell, error):
    class Failing(PerfectRobot):
        def execute(self, step):
            super().execute(step)
            if step.name == "place" and len(self.tote.boxes) == 1:
                raise error

    tote = full_tote()
    robot = Failing(tote, ASIDE["panda"])
    with pytest.raises(type(error)):
        cell.run(robot, tote.view)
    assert robot.steps[-1].name == "place" and outcomes() == [True, True]
    assert cell.reason == f"stopped: {str(error) or 'KeyboardInterrupt'}"


def test_nothing_is_sent_to_an_arm_that_moved_while_it_was_planned_for(cell):
    class Drifting(PerfectRobot):
        def joints(self):
            self.now = self.now + np.eye(7)[2] * 0.05
            return self.now

    tote = full_tote()
    robot = Drifting(tote, ASIDE["panda"])
    assert cell.run(robot, tote.view) == 0 and robot.steps == [] and outcomes() == []
    assert cell.reason.startswith("stopped") and "panda_joint3 is 0.050 away" in cell.reason


def test_a_camera_that_has_frozen_stops_it_before_the_arm_goes_for_what_is_gone(cell):
    tote = full_tote()
    robot, frozen = PerfectRobot(tote, ASIDE["panda"]), tote.view()
    assert cell.run(robot, lambda: frozen) == 1 and [step.name for step in robot.steps] == NAMES
    assert cell.reason.startswith("stopped: the camera gave the very same image")


def test_the_arm_waits_at_its_home_if_it_has_one(policy, panda):
    tote = manual.Cell(IN_TOTE[:1], TOTE)
    robot = PerfectRobot(tote, ASIDE["panda"])
    assert Cell(policy, panda, SOURCE, DESTINATION, home=ASIDE["panda"]).run(robot, tote.view) == 1
    np.testing.assert_allclose(robot.now, ASIDE["panda"])


def test_an_arm_that_stands_against_a_wall_is_not_moved(cell):
    tote = full_tote()
    robot = PerfectRobot(tote, (0.28, 0.45, 0, -2.1, 0, 2.55, 0.8))
    assert cell.run(robot, tote.view) == 0 and robot.steps == []
    assert "panda" in cell.reason and "the fixture at" in cell.reason and "Move the arm into the open" in cell.reason


def test_a_robot_without_its_methods_is_named(cell):
    with pytest.raises(InputError, match="lacks joints, execute, is_holding"):
        cell.run(object(), full_tote().view)
