"""Looking along a slant, and the grasps that come of it."""

import math

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.scenes import Box, K, camera, capture_of, render, view

import grasping
from grasp_envs.geometry.transforms import apply, pose
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import HeightMap, Kind
from grasp_envs.planning.clearance import lowest_heights
from grasp_envs.planning.fingers import close_fingers, highest_grip
from grasping import DepthView, InputError, Workspace

quick = settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate])
TOTE = {"center": (0, 0, 0), "size": (0.4, 0.3, 0.2), "clear_above": 0.0}


def direction(tilt, azimuth):
    return -np.array([math.sin(tilt) * math.cos(azimuth), math.sin(tilt) * math.sin(azimuth), math.cos(tilt)])


def first_hits(seen, boxes):
    """Along each cell's ray, by the slab method: the height on the grid of the table or the nearest box."""
    xy = seen.position(*np.indices(seen.height.shape))
    starts, up = apply(seen.T_world_grid, np.dstack([xy, np.zeros(xy.shape[:2])])), seen.rotation[:, 2]
    heights = -starts[..., 2] / up[2]
    for box in boxes:
        half, start, along = np.array(box.size) / 2, box.local(starts), up @ box.rotation + 1e-12
        one, other = (-half - start) / along, (half - start) / along
        enters, leaves = np.maximum(one, other).min(axis=-1), np.minimum(one, other).max(axis=-1)
        heights = np.where(enters >= leaves, np.maximum(heights, enters), heights)
    return heights


@quick
@given(st.floats(0.05, 1.2), st.floats(-math.pi, math.pi), st.floats(0, 90))
def test_a_projection_is_what_rays_along_the_approach_meet(tilt, azimuth, degrees):
    box, wall = Box((0.04, 0.08, 0.05), (0.03, -0.02), degrees), Box((0.01, 0.2, 0.1), (-0.08, 0), 10)
    grid = HeightMap(np.zeros(3), np.zeros((3, 192, 192), np.int16))
    places = np.dstack([grid.position(*np.indices((192, 192))), np.zeros((192, 192))])
    is_box = (np.abs(box.local(places)[..., :2]) < np.array(box.size[:2]) / 2).all(axis=-1)
    grid.maps[0, is_box], grid.maps[2, is_box] = 100, Kind.TARGET
    seen = Capture(grid, (grasping.Box(wall.centre, wall.size, math.radians(10)),)).project(direction(tilt, azimuth))
    assert -seen.rotation[:, 2] == pytest.approx(direction(tilt, azimuth))

    def resized(change):
        return [
            Box((each.size[0] + change, each.size[1] + change, each.size[2]), each.at, each.degrees)
            for each in (box, wall)
        ]

    inner = np.s_[1:-1, 1:-1]  # The outermost cells also stand for what lies beyond.
    heights, least, most = (
        seen.height[inner] * 0.0005,
        *(first_hits(seen, resized(by))[inner] for by in (-0.006, 0.006)),
    )
    assert (heights > least - 0.001).all() and (heights < most + 0.001).all()
    assert (seen.kind == Kind.TARGET).any() == (first_hits(seen, [box, wall]) > first_hits(seen, [wall]) + 0.002).any()


@quick
@given(st.floats(0, 1.4), st.floats(-math.pi, math.pi), st.floats(-3.1, 3.1))
def test_a_grasps_poses_agree_with_each_other(gripper, tilt, azimuth, yaw):
    """The built-in gripper's fingers point along its base link's z."""
    approach = direction(tilt, azimuth)
    grasp = gripper.grasp((0.1, 0.2, 0.3), yaw, 0.05, approach=3 * approach)
    R = Rotation.from_quat(grasp.quaternion).as_matrix()
    np.testing.assert_allclose(R, grasp.T_world_base[:3, :3], atol=1e-9)
    np.testing.assert_allclose([R[:, 2], grasp.approach], [approach] * 2, atol=1e-9)
    np.testing.assert_allclose(grasp.T_world_pregrasp, pose(R, grasp.T_world_base[:3, 3] - 0.1 * approach), atol=1e-9)
    assert math.atan2(*grasp.T_world_grasp[1::-1, 0]) == pytest.approx(yaw)


class Leaning(Box):
    """Its foot is on the floor, and its far end rests against the tote's wall at x = 0.2."""

    @property
    def rotation(self):
        return Rotation.from_euler("y", -self.degrees, degrees=True).as_matrix()

    @property
    def centre(self):
        reach = np.abs(self.rotation) @ self.size / 2
        return np.array([0.2 - reach[0], self.at[1], reach[2]])


def leaning_scene(degrees, T_new_old=None):
    walls = [Box(wall.size, wall.center[:2], 0) for wall in Workspace.bin(**TOTE).fixtures]
    box, T = Leaning((0.044, 0.04, 0.016), (0, 0.01), degrees), camera((-0.03, 0.02, 0.7))
    return box, DepthView(render([box, *walls], T)[0], K, T if T_new_old is None else T_new_old @ T)


@pytest.mark.parametrize("degrees", [50, 55])
def test_a_box_that_leans_on_a_wall_is_grasped_square_to_its_face(policy, gripper, degrees):
    """Its face looks away from the wall, so the hand moves along (sin, 0, -cos). Upright, the wrist is in the way."""
    box, seen = leaning_scene(degrees)
    (grasp,) = policy.predict([seen], gripper, Workspace.bin(**TOTE), max_tilt=1.1)
    expected = np.array([math.sin(math.radians(degrees)), 0, -math.cos(math.radians(degrees))])
    assert math.degrees(math.acos(grasp.approach @ expected)) < 4
    assert (np.abs(box.local(grasp.position)) < (0.022, 0.01, 0.03)).all() and abs(grasp.T_world_grasp[1, 0]) > 0.9
    assert grasp.T_world_pregrasp[2, 3] > 0.2 and not grasp.warnings
    for grasp in policy.predict([seen], gripper, Workspace.bin(**TOTE), top_k=5, max_tilt=0.4):
        assert math.acos(-grasp.approach[2]) <= 0.4 + 1e-6
    assert all(
        each.approach.tolist() == [0, 0, -1] for each in policy.predict([seen], gripper, Workspace.bin(**TOTE), 5)
    )


@settings(quick, max_examples=4)
@given(st.floats(-math.pi, math.pi), st.tuples(*[st.floats(-1, 1)] * 3))
def test_turning_and_moving_the_whole_scene_turns_and_moves_the_grasp(policy, gripper, yaw, shift):
    T = pose(Rotation.from_euler("z", yaw).as_matrix(), shift)
    (before,) = policy.predict([leaning_scene(50)[1]], gripper, Workspace.bin(**TOTE), max_tilt=1.1)
    tote = Workspace.bin(**TOTE | {"center": shift, "yaw": yaw})
    (after,) = policy.predict([leaning_scene(50, T)[1]], gripper, tote, max_tilt=1.1)
    assert before.approach[2] > -0.9
    for name in ("T_world_base", "T_world_pregrasp"):
        np.testing.assert_allclose(getattr(after, name), T @ getattr(before, name), atol=2e-3)


@pytest.mark.parametrize(("name", "value"), [("max_tilt", 45), ("min_score", -1), ("reachable", True)])
def test_wrong_limits_are_refused(policy, gripper, name, value):
    with pytest.raises(InputError, match=name):
        policy.predict([view()], gripper, **{name: value})


@pytest.mark.parametrize("name", ["parallel_80", "angular_100", "three_finger"])
def test_the_quick_bound_on_a_grip_rules_out_no_allowed_grasp(name):
    seen = capture_of([leaning_scene(40)[1]], Workspace.bin(**TOTE)).project(direction(0.6, 3.0))
    hand, rng = grasping.Gripper.load(name), np.random.default_rng(0)
    xy = seen.position(*np.nonzero(seen.kind == Kind.TARGET)).mean(axis=0) + rng.uniform(-0.04, 0.04, (3000, 2))
    opening, yaw = hand.opening(hand.max_width), rng.uniform(-math.pi, math.pi, 3000)
    z = lowest_heights(seen, opening, xy, yaw)
    allowed, is_ruled_out = (
        close_fingers(seen, opening, xy, z, yaw)[0],
        z > highest_grip(seen, opening, xy, yaw),
    )
    assert allowed.any() and is_ruled_out.any() and not (allowed & is_ruled_out).any()
