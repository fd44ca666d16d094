"""The rules of VGN's benchmark and of the Cornell frames, on cases worked by hand."""

import math
from pathlib import Path

import numpy as np
import pytest
from support.hands import link, save

from benchmarks.cornell import agrees
from benchmarks.vgn.cameras import SIDE_POSE, SIX_POSES, K, add_noise, render
from benchmarks.vgn.cells import figures
from benchmarks.vgn.hand import Ending, attempt, load_gripper
from benchmarks.vgn.rounds import Played, Round, play
from benchmarks.vgn.world import World
from grasping import DepthView


@pytest.fixture
def files():
    """A table, and a 50 mm cube as the only object."""
    fixed = '<inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>'
    save(link("table", (2, 2, 0.02), (0, 0, -0.01), fixed), "vgn/setup/plane.urdf")
    save(link("cube", (0.05, 0.05, 0.05)), "vgn/packed/cube.urdf")
    return Path("vgn").absolute()


@pytest.fixture
def with_hand(files, data):
    (files / "panda").symlink_to(data / "vgn/panda")
    return files


def one_cube(bullet, files):
    """At full size, in the middle of the table."""
    world = World(bullet, files, "packed", np.random.default_rng(0))
    for body in list(world.objects):
        world.remove(body)
    world.objects.append(bullet.loadURDF(str(files / "packed/cube.urdf"), (0.15, 0.15, 0.075)))
    return world


@pytest.mark.parametrize(
    ("T_world_camera", "eye"),
    [(SIX_POSES[0], (0.45, 0.15, 0.6 * math.sqrt(0.75))), (SIDE_POSE, (0.15, 0.15 - 0.6 * math.sqrt(0.75), 0.4))],
)
def test_each_pixel_lies_on_the_table_or_on_the_cube(bullet, files, T_world_camera, eye):
    assert T_world_camera[:3, 3] == pytest.approx(eye)
    depth = render(one_cube(bullet, files), T_world_camera)
    v, u = np.nonzero(depth)
    points = (np.linalg.inv(K) @ [u, v, np.ones(len(u))] * depth[v, u]).T @ T_world_camera[:3, :3].T + eye
    raised = points[np.abs(points[:, 2] - 0.05) > 1e-4]
    assert len(raised) > 2000
    np.testing.assert_allclose(np.abs(raised - (0.15, 0.15, 0.075)).max(axis=1), 0.025, atol=1e-4)


def test_the_noise_scales_every_image_by_3_percent_and_roughens_half():
    rng = np.random.default_rng(0)
    images = [add_noise(np.ones((480, 640)), rng)[::9, ::9] for _ in range(100)]
    assert np.std([image.mean() for image in images]) == pytest.approx(1000**-0.5, rel=0.2)
    rough = [image.std() for image in images if image.std() > 1e-9]
    assert 35 < len(rough) < 65 and np.mean(rough) == pytest.approx(0.005, rel=0.2)


def test_an_object_that_leaves_the_cube_is_deleted(bullet, files):
    world = one_cube(bullet, files)
    bullet.resetBasePositionAndOrientation(world.objects[0], (0.31, 0.15, 0.075), (0, 0, 0, 1))
    world.settle()
    assert world.objects == []


@pytest.mark.parametrize(
    ("position", "approach", "ending"),
    [
        ((0.15, 0.15, 0.07), (0, 0, -1), Ending.SUCCESS),
        ((0.15, 0.15, 0.075), (0, 1, -1), Ending.SUCCESS),
        ((0.15, 0.15, 0.11), (0, 0, -1), Ending.LOST),  # 10 mm above the cube.
        ((0.19, 0.15, 0.07), (0, 0, -1), Ending.STOPPED),  # A finger lands on it.
        ((0.19, 0.15, 0.03), (0, 0, -1), Ending.BLOCKED),  # A finger appears inside it.
    ],
)
def test_an_attempt_ends_as_its_geometry_says(bullet, with_hand, position, approach, ending):
    world = one_cube(bullet, with_hand)
    assert attempt(world, load_gripper(with_hand).grasp(position, 0, 0.0, approach=approach)) == ending
    assert len(world.objects) == (ending != Ending.SUCCESS)


def test_a_round_ends_after_two_failures_in_a_row(with_hand, monkeypatch):
    endings = [Ending.LOST, Ending.SUCCESS, Ending.LOST, Ending.STOPPED]
    script = iter(endings)
    monkeypatch.setattr("benchmarks.vgn.rounds.attempt", lambda world, grasp: next(script))
    played = play(Round(with_hand, "packed", "noisy", seed=0, number=0, policy="geometric", model=None, max_tilt=0.0))
    assert (played.endings, played.end) == (endings, "two failures")


def test_success_is_over_attempts_and_cleared_over_objects():
    failing = Played(4, [Ending.SUCCESS, Ending.LOST, Ending.LOST], [0.95, 0.95, 0.25])
    row = figures([failing, Played(4, [Ending.SUCCESS], [0.95], "stuck")])
    assert (row["success_rate"], row["cleared_rate"]) == (2 / 4, 2 / 8)
    assert row["calibration_error"] == pytest.approx((3 * 0.95 - 2 + 0.25) / 4)


@pytest.mark.parametrize(
    ("x", "degrees", "expected"), [(0.048, 0, True), (0.052, 0, False), (0, 152, True), (0, 32, False), (0.2, 0, False)]
)
def test_a_grasp_agrees_within_25_pixels_and_30_degrees_of_one_mark(gripper, x, degrees, expected):
    """From 1 m above, a pixel is 2 mm."""
    T_world_camera = np.array([[1, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 1], [0, 0, 0, 1]])
    view = DepthView(np.ones((480, 640)), [[500, 0, 320], [0, 500, 240], [0, 0, 1]], T_world_camera)
    grasp = gripper.grasp((x, 0, 0), math.radians(degrees), 0.05)
    assert agrees(grasp, view, [[320, 240], [420, 240]], [[40, 0], [0, 40]]) == expected
