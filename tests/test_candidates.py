"""The arrays that a model is given, against geometry worked by hand."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import BOX, POSE, Box, K, capture_of, placed, render, view

from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.candidates import STRIDE, find_candidates, lattice_points
from grasping import DepthView, Gripper
from grasping.models.stored.features import lattice_of

Y, X = (np.mgrid[:160, :160] - 79.5) * 0.002


@pytest.fixture(scope="module")
def top():
    return capture_of([view()]).top


def test_a_crop_along_the_box_shows_it_square_and_at_its_size(top, gripper):
    candidates = placed(top, [gripper.opening(0.06)], [(*BOX.at, 0.01)], [math.radians(BOX.degrees)])
    (crop,) = candidates.crops(candidates.height, side=21, pixel=0.004)
    rows, columns = np.nonzero(crop > 0.035)
    assert crop[10, 10] == pytest.approx(0.04, abs=0.001)
    assert (np.ptp(columns) * 0.004, np.ptp(rows) * 0.004) == pytest.approx((0.03, 0.06), abs=0.005)
    assert candidates.width == pytest.approx([0.06])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(-math.pi, math.pi), st.floats(-0.05, 0.05), st.floats(-0.05, 0.05))
def test_a_crops_x_runs_along_the_yaw_and_its_y_to_the_left_of_that(gripper, yaw, x, y):
    empty = HeightMap(np.zeros(3), np.zeros((3, *X.shape), np.int16))
    (crop,) = placed(empty, [gripper.opening(0.06)], [(x, y, 0)], [yaw]).crops(np.dstack([X, Y]), side=5, pixel=0.02)
    along, left = 0.04 * np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
    np.testing.assert_allclose(
        [crop[2, 2], crop[2, 4], crop[4, 2]], np.add((x, y), [0 * along, along, left]), atol=0.0011
    )


@pytest.mark.parametrize(("side", "pixel"), [(61, 0.002), (30, 0.004), (15, 0.008)])
def test_the_hands_image_has_its_fingers_half_the_width_from_the_middle(top, gripper, side, pixel):
    widths = (0.04, 0.08)
    hands = placed(top, [gripper.opening(width) for width in widths], np.zeros((2, 3)), (0, 1)).hands(side, pixel)
    x = (np.arange(side) - (side - 1) / 2) * pixel
    for hand, width in zip(hands, widths, strict=True):
        is_open_tip, is_closed_tip = (hand[side // 2] < 0.002).T
        assert (-x[is_open_tip & (x < 0)].max(), x[is_open_tip & (x > 0)].min()) == pytest.approx(
            (width / 2, width / 2), abs=pixel / 2 + 0.003
        )
        assert np.abs(x[is_closed_tip]).min() < pixel and np.isinf(hand[0, 0]).all()


def test_kinds_and_unseen_space_are_where_the_scene_has_them(gripper):
    tower = Box((0.04, 0.04, 0.15), (-0.05, 0.06), 0)
    depth, label = render([BOX, tower])
    top = capture_of([DepthView(depth, K, POSE, obstacle_mask=label == 1)]).top
    places = [(0.1, 0.1, 0), (*BOX.at, 0), (*tower.at, 0), (-0.07, 0.1, 0)]  # The last is in the tower's shadow.
    candidates = placed(top, [gripper.opening(0.06)] * 4, places, [0] * 4)
    assert candidates.crops(candidates.kind, 1, 0.002)[:, 0, 0].tolist() == np.eye(4).tolist()
    assert (candidates.crops(candidates.unseen, 1, 0.002).ravel() > 0.02).tolist() == [False, False, False, True]


def test_gravity_in_a_grasps_frame_is_that_of_the_grasp_in_the_world(gripper):
    capture = capture_of([view()])
    for approach in ((0, 0, -1), (-0.3, -0.4, -math.sqrt(0.75))):
        candidates = placed(
            capture.project(np.array(approach)), [gripper.opening(0.06)] * 2, np.zeros((2, 3)), (0.3, 2)
        )
        expected = [-candidates.grasp(number, gripper, 0).T_world_grasp[2, :3] for number in range(2)]
        np.testing.assert_allclose(candidates.gravity, expected, atol=1e-6)


@pytest.mark.parametrize("shift", [0, 0.25, 0.5, 0.75])
def test_the_lattice_can_be_told_from_the_poses(top, shift):
    hand = Gripper.load("three_finger")
    candidates = find_candidates(top, [hand.opening(hand.max_width)], np.arange(16) * math.pi / 8, shift * STRIDE)
    lattice = lattice_of(candidates)
    assert lattice.shift == pytest.approx(shift * STRIDE, abs=1e-12)
    points = lattice_points(lattice.cell, lattice.yaws[lattice.rotation], lattice.shift)
    np.testing.assert_allclose(points, candidates.position[:, :2], atol=1e-12)
