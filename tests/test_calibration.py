"""Wrong scales, poses and workspaces, and views with no pose."""

import json
import re

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import capture_of
from support.totes import camera, render, slab, turn

from grasp_envs.errors import InputError
from grasp_envs.geometry.transforms import apply, inverse, pose
from grasp_envs.io.views import DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import Kind
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasp_envs.sim.cameras import add_sensor_noise

TOP = np.array([0.05, -0.03, 0.04])
BOX = slab((0.05, -0.03, 0.02), (0.03, 0.06, 0.04), turn("z", 30))
POSE = camera(0.8, 15, 40)
DEPTH, K = render([BOX], POSE, scale=2)
seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def top_of_target(views, workspace):
    """The middle of the highest target's top, in the frame of the results."""
    seen = capture_of(views, workspace).top
    height = np.where(seen.kind == Kind.TARGET, seen.height * 0.0005, 0)
    is_top = height > height.max() - 0.004
    return apply(seen.T_world_grid, np.array([*seen.position(*np.nonzero(is_top)).mean(axis=0), height[is_top].mean()]))


def turned_about_camera(T, degrees, azimuth=0.0):
    return pose(turn("z", azimuth) @ turn("x", degrees) @ turn("z", -azimuth) @ T[:3, :3], T[:3, 3])


def test_a_good_view_is_left_alone():
    surveyed = survey([DepthView(DEPTH, K, POSE)], None)
    assert (surveyed.warnings, surveyed.errors, surveyed.workspace) == ([], [], Workspace())
    np.testing.assert_allclose(surveyed.images[0].T_grid_camera, POSE, atol=1e-5)


@pytest.mark.parametrize("yaw", [0.4, -2.0])
def test_a_workspace_may_be_turned(yaw):
    views, workspace = [DepthView(DEPTH, K, POSE)], Workspace((0.02, 0.01, 0), (0.3, 0.2), yaw=yaw)
    assert top_of_target(views, workspace) == pytest.approx(TOP, abs=0.002)
    assert capture_of(views, workspace).top.rotation[:, 0] == pytest.approx([np.cos(yaw), np.sin(yaw), 0])


@pytest.mark.parametrize("factor", [0.92, 0.98, 1.02, 1.08])
def test_a_wrong_depth_scale_is_named_beside_the_table_height_and_can_be_fitted(factor):
    surveyed = survey([DepthView(DEPTH * factor, K, POSE)], None)
    message = (surveyed.errors if abs(factor - 1) > 0.05 else surveyed.warnings)[0]
    assert f"{abs(factor - 1):.1%} too {'long' if factor > 1 else 'short'}" in message
    assert "wrong table height" in message and "wrong depth scale" in message and "fit_scale" in message
    view = DepthView(DEPTH * factor, K, POSE, fit_scale=True)
    fitted = survey([view], None)
    assert fitted.warnings == fitted.errors == []
    assert top_of_target([view], None) == pytest.approx(TOP, abs=0.002)
    assert (view.depth == DEPTH * factor).all()


def test_fit_scale_does_not_hide_wrong_units():
    error = survey([DepthView(DEPTH * 1000, K, POSE, fit_scale=True)], Workspace()).errors[0]
    assert "millimetres" in error


@seeded
@given(st.floats(1.05, 6), st.floats(0, 360), st.sampled_from([1.0, 1.05]))
def test_a_tilted_pose_is_turned_back_with_a_warning(degrees, azimuth, factor):
    depth = add_sensor_noise(DEPTH, 0.5, np.random.default_rng(0)) * factor
    views = [DepthView(depth, K, turned_about_camera(POSE, degrees, azimuth), fit_scale=factor != 1)]
    (warning,) = survey(views, None).warnings
    assert int(re.search(r"about (\d+) mm", warning)[1]) == pytest.approx(800 * np.radians(degrees), abs=2)
    assert top_of_target(views, None) == pytest.approx(TOP, abs=0.003)


def test_a_table_that_really_slopes_is_not_taken_for_a_wrong_pose():
    slope, other = pose(turn("x", 2)), camera(0.7, 40, 180)
    oblique = DepthView(*render([BOX], other), slope @ other)
    for views in ([oblique], [oblique, DepthView(DEPTH, K, slope @ POSE)]):
        assert "Unless the table really slopes" in survey(views, None).warnings[0]
        assert top_of_target(views, None)[:2] == pytest.approx(apply(slope, TOP)[:2], abs=0.006)


@pytest.mark.parametrize("thickness", [0.003, 0.006])
def test_a_mat_on_half_of_the_table_is_not_taken_for_a_wrong_pose(thickness):
    depth = render([slab((0.15, 0, thickness / 2), (0.3, 0.6, thickness))], POSE, scale=2)[0]
    (image,) = survey(
        [DepthView(add_sensor_noise(depth, 1.0, np.random.default_rng(0)), K, POSE)], Workspace(size=0.3)
    ).images
    assert image.T_grid_camera[:2] == pytest.approx(POSE[:2], abs=1e-9)


def test_a_pile_that_covers_the_workspace_is_not_taken_for_the_table():
    depth = render([slab((0, 0, 0.05), (0.2, 0.3, 0.1)), slab((0, 0, 0.03), (0.4, 0.4, 0.06))], POSE)
    surveyed = survey([DepthView(*depth, POSE)], Workspace(size=0.3))
    assert not surveyed.errors and "floor is hidden" in surveyed.warnings[0]
    assert surveyed.T_world_grid[2, 3] == pytest.approx(0, abs=0.001)


@pytest.mark.parametrize(("x", "is_error"), [(0.5, False), (2.0, True)])
def test_a_workspace_that_is_mostly_out_of_view_is_told_where_the_table_is(x, is_error):
    surveyed = survey([DepthView(DEPTH, K, POSE)], Workspace((x, 0, 0)))
    (message,) = surveyed.errors + surveyed.warnings
    assert bool(surveyed.errors) == is_error and re.search(r"sees (only \d+%|none) of the workspace", message)
    where = re.search(r"table in view is around \((.*?)\)", message)[1]
    assert list(map(float, where.split(","))) == pytest.approx([0.05, -0.03, 0], abs=0.01)
    assert "pose" not in message


def test_with_no_workspace_a_table_elsewhere_is_refused_with_the_one_to_give():
    shift = np.array([0.9, -0.4, 0.75])
    views = [DepthView(DEPTH, K, pose(translation=shift) @ POSE)]
    assert re.search(
        r"Workspace.find\(views\) gives Workspace\(center=\(0\.9\d+, -0\.4\d+, 0\.75\)", survey(views, None).errors[-1]
    )
    found = Workspace.find(views)
    assert survey(views, found).warnings == survey(views, found).errors == []
    assert top_of_target(views, found) == pytest.approx(TOP + shift, abs=0.002)


WALL, DESK = slab((0, 0.16, 0.5), (3, 0.02, 3)), slab((0, 0, -0.015), (0.4, 0.3, 0.03))


@seeded
@given(st.floats(0, 70), st.floats(-40, 40), st.floats(0, 360), st.sampled_from([0.0, -0.7]))
def test_with_no_pose_the_table_is_preferred_to_a_wall_and_to_the_floor(tilt, azimuth, roll, ground):
    T = camera(0.7, tilt, azimuth, roll, target=(0, 0, 0.04))
    depth, intrinsics = render([BOX, WALL, DESK], T, ground)
    views = [DepthView(add_sensor_noise(depth, 0.3, np.random.default_rng(0)), intrinsics)]
    surveyed = survey(views, None)
    assert surveyed.warnings == surveyed.errors == [] and surveyed.workspace.inside is None
    assert (T @ surveyed.T_world_grid)[2] == pytest.approx([0, 0, 1, 0], abs=0.005)
    assert (T @ surveyed.T_world_grid)[:2, 3] == pytest.approx(TOP[:2], abs=0.12)
    T_level_grid = inverse(surveyed.T_world_level) @ surveyed.T_world_grid
    assert T_level_grid == pytest.approx(surveyed.workspace.T_world_workspace, abs=1e-6)


def test_with_no_pose_results_and_workspaces_are_in_the_cameras_frame():
    views, top = [DepthView(DEPTH, K)], apply(inverse(POSE), TOP)
    post = Box(apply(inverse(POSE), np.array([-0.05, 0.02, 0.1])), (0.02, 0.02, 0.2))
    picked = Workspace(top, 0.2, fixtures=[post])
    for workspace in (None, Workspace(size=0.2), picked, Workspace.find(views)):
        assert survey(views, workspace).errors == []
        assert top_of_target(views, workspace) == pytest.approx(top, abs=0.002)
    surveyed = survey(views, picked)
    assert (POSE @ surveyed.T_world_grid)[:3, 3] == pytest.approx([0.05, -0.03, 0], abs=0.001)
    assert surveyed.workspace.fixtures[0].center[2] == pytest.approx(0.1, abs=0.001)
    assert "camera's frame" in survey(views, Workspace((0, 0, 1.5))).errors[0]


def test_a_camera_that_faces_the_table_squarely_does_not_take_its_z_for_up():
    depth, intrinsics = render([BOX], camera(0.6))
    assert top_of_target([DepthView(depth, intrinsics)], Workspace((0, 0, 0.6))) == pytest.approx(
        [0.05, 0.03, 0.56], abs=0.002
    )


def test_a_workspace_in_a_clouds_level_frame_is_used_as_it_is():
    view, workspace = DepthView(DEPTH, K, POSE), Workspace((0.02, 0, 0), 0.3, yaw=0.3)
    view.is_posed = False
    surveyed = survey([view], workspace)
    assert surveyed.workspace == workspace and (surveyed.T_world_level == np.eye(4)).all()
    assert top_of_target([view], None) == pytest.approx(TOP, abs=0.002)


def test_several_views_need_poses():
    views = [DepthView(DEPTH, K, POSE), DepthView(DEPTH, K)]
    assert "each has a pose" in survey(views, None).errors[0]
    with pytest.raises(InputError, match="each has a pose"):
        Workspace.find(views)


@pytest.mark.parametrize("T", [None, POSE])
@pytest.mark.parametrize("kind", ["noise", "one pixel", "millimetres", "a strip"])
def test_what_shows_no_table_is_an_error_and_can_still_be_drawn(kind, T):
    depth = {
        "noise": np.random.default_rng(0).uniform(0.2, 2, (60, 80)),
        "one pixel": np.pad([[0.5]], 20),
        "millimetres": DEPTH * 1000,
        "a strip": np.random.default_rng(0).uniform(0.2, 2, (16, 30000)),
    }[kind]
    for workspace in (None, Workspace.bin((0, 0, 0), (0.4, 0.3, 0.1))):
        assert survey([DepthView(depth, K, T)], workspace).errors
    assert capture_of([DepthView(depth, K, T)], None).top.maps.shape == (3, 192, 192)


def test_real_tables_are_found_with_and_without_their_pose(data):
    folder = data / "depth/cornell"
    intrinsics, T = (np.loadtxt(folder / f"{name}.txt") for name in ("intrinsics", "pose"))
    for name, labels in json.loads((folder / "labels.json").read_text()).items():
        depth = cv2.imread(str(folder / f"{name}.png"), cv2.IMREAD_UNCHANGED)
        posed, unposed = Workspace.find(DepthView(depth, intrinsics, T)), survey([DepthView(depth, intrinsics)], None)
        assert posed.inside is None and unposed.warnings == unposed.errors == []
        for center in (posed.center, (T @ unposed.T_world_grid)[:3, 3]):
            assert center == pytest.approx(labels["workspace"], abs=0.06) and abs(center[2]) < 0.003
