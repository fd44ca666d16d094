"""From arrays to grasps, with the shipped policy."""

import numpy as np
import pytest
from support.hands import jaws, placed, save
from support.scenes import BOX, POSE, Box, K, assert_across, camera, capture_of, pixel_of, render, view

from grasp_envs.geometry import convex, raycast
from grasp_envs.geometry.transforms import pose
from grasp_envs.perception.height_map import Kind
from grasp_envs.sim.cameras import add_sensor_noise
from grasping import DepthView, Gripper, InputError, Workspace

DEPTH = render()[0]


def test_our_renderer_agrees_with_the_analytic_scene():
    piece = convex.box(BOX.size).moved(pose(BOX.rotation, BOX.centre))
    assert (np.abs(raycast.cast([(piece, 0)], K, POSE, DEPTH.shape).depth - DEPTH) > 1e-4).sum() < 3


def test_the_observation_tells_free_target_obstacle_and_unknown_apart():
    tall = Box((0.05, 0.05, 0.12), (-0.08, 0.06), 0)
    depth, label = render([BOX, tall])
    seen = capture_of([DepthView(depth, K, POSE, obstacle_mask=label == 1)]).top

    def at(x, y):
        row, column = int((y + 0.192) / 0.002), int((x + 0.192) / 0.002)
        return seen.kind[row, column], seen.ceiling[row, column] * 0.0005

    assert at(*BOX.at) == (Kind.TARGET, pytest.approx(0.04, abs=0.001))
    assert at(*tall.at) == (Kind.OBSTACLE, pytest.approx(0.12, abs=0.001))
    assert at(0.1, 0.1) == (Kind.FREE, 0)
    # 20 mm behind the far edge, the line of sight from y = -0.12, z = 0.6 has dropped by 20 × 480 / 205 mm.
    assert at(-0.1, 0.105) == (Kind.UNKNOWN, pytest.approx(0.12 - 0.047, abs=0.008))
    behind = camera((-0.2, 0.3, 0.5))
    seen = capture_of([view([BOX, tall]), view([BOX, tall], behind)]).top
    assert at(-0.1, 0.105) == (Kind.FREE, 0)


def test_the_sensor_model_has_the_stated_size():
    rng = np.random.default_rng(0)
    for distance, sigma in ((0.6, 0.0015), (1.2, 0.006)):
        noisy = add_sensor_noise(np.full((480, 640), distance, np.float32), 1.0, rng)
        assert noisy[noisy > 0].std() == pytest.approx(sigma, rel=0.02)
        assert (noisy == 0).mean() == pytest.approx(0.02, abs=0.004)
    stairs = np.tile(np.arange(640, dtype=np.float32) // 20 * 0.02 + 0.3, (480, 1))
    assert (add_sensor_noise(stairs, 1.0, rng)[:, 20::20] == 0).mean() == pytest.approx(0.5, abs=0.03)


def test_zero_nan_and_infinite_pixels_are_all_unknown_alike(policy, gripper):
    missing = np.random.default_rng(0).random(DEPTH.shape) < 0.2
    grasps = [
        policy.predict([DepthView(np.where(missing, value, DEPTH), K, POSE)], gripper)[0]
        for value in (0, np.nan, np.inf, -np.inf)
    ]
    assert_across(grasps[0])
    assert all(grasp.to_dict() == grasps[0].to_dict() for grasp in grasps)


def test_the_best_grasp_is_centred_between_the_fingers(policy, gripper):
    (grasp,) = policy.predict([view()], gripper)
    assert abs((grasp.position[:2] - BOX.at) @ (np.cos(grasp.yaw), np.sin(grasp.yaw))) < 0.008


def test_a_solid_hole_on_bare_table_is_not_grasped(policy, gripper):
    depth, (row, column) = render([])[0], pixel_of((-0.05, 0.05, 0))
    depth[row - 20 : row + 20, column - 20 : column + 20] = 0
    grasps = policy.predict([DepthView(depth, K, POSE)], gripper)
    assert not grasps and grasps.reason


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_wholly_invalid_frame_is_refused(value):
    with pytest.raises(InputError, match="no valid pixel"):
        DepthView(np.full_like(DEPTH, value), K, POSE)


def test_an_oversized_image_is_refused():
    with pytest.raises(InputError, match="the limit is 12,582,912 pixels"):
        DepthView(np.broadcast_to(np.float32(1), (5000, 5000)), K, POSE)


@pytest.mark.parametrize(
    ("intrinsics", "T", "cause"),
    [
        (K, np.linalg.inv(POSE), "inverted"),
        (K, POSE @ np.diag([1, -1, -1, 1]), "OpenGL"),
        (K, pose(POSE[:3, :3], POSE[:3, 3] * 1000), "translation looks to be in millimetres"),
        (K * [[2], [2], [1]], POSE, "resolution"),
        (K * [[0.5], [0.5], [1]], POSE, "resolution"),
    ],
    ids=["inverted", "opengl", "millimetres", "larger", "smaller"],
)
def test_a_wrong_calibration_is_named_with_the_fitted_table(policy, gripper, intrinsics, T, cause):
    with pytest.raises(InputError, match=cause) as error:
        policy.predict([DepthView(DEPTH, intrinsics, T)], gripper)
    assert "table" in str(error.value) and ("tilt" in str(error.value) or cause == "resolution")


@pytest.mark.parametrize("stated", [-0.015, 0.015])
def test_a_table_15_mm_off_gives_a_warning_and_a_grasp_that_clears_both(policy, gripper, stated):
    grasps = policy.predict([view()], gripper, Workspace((0, 0, stated)))
    (warning,) = grasps.warnings
    assert "15 mm" in warning and "tilt of 0.0°" in warning and "table height" in warning
    assert grasps[0].position[2] > max(stated, 0)


def test_views_that_disagree_are_refused(policy, gripper):
    with pytest.raises(InputError, match="disagree on the table's height by 80 mm"):
        policy.predict([view(), DepthView(DEPTH, K, pose(translation=(0, 0, 0.08)) @ POSE)], gripper)


def test_the_workspace_may_be_anywhere_and_large(policy, gripper):
    shift, far = np.array([0.6, -0.4, 0.75]), Box(at=(0.25, 0.1))
    moved = DepthView(render([far])[0], K, pose(translation=shift) @ POSE)
    assert not policy.predict([moved], gripper, Workspace(shift))
    (grasp,) = policy.predict([moved], gripper, Workspace(shift, (0.7, 0.4)))
    assert_across(gripper.grasp(grasp.position - shift, grasp.yaw, grasp.width), far)
    with pytest.raises(InputError, match=r"1\.4 m"):
        Workspace(size=2)


@pytest.mark.parametrize("turn", [None, (90, 0, 90)])
def test_the_raw_urdf_at_the_grasp_straddles_the_box_and_clears_the_table(policy, turn):
    urdf = save(jaws(0.08, turn=turn))
    (grasp,) = policy.predict([view()], Gripper.load(urdf))
    assert_across(grasp)
    with placed(urdf, grasp) as hand:
        assert min(hand.distances((2, 2, 0.1), (0, 0, -0.05)).values()) > 0
        assert min(hand.distances(BOX.size, BOX.centre, BOX.degrees).values()) > 0
        hand.set(grasp.joints_closed)
        closed = hand.distances(BOX.size, BOX.centre, BOX.degrees)
        assert closed[hand.links["one"]] < 0 and closed[hand.links["two"]] < 0


def test_an_empty_noisy_table_gives_no_grasp_and_a_reason(policy, gripper):
    for seed in range(3):
        grasps = policy.predict(
            [DepthView(add_sensor_noise(render([])[0], 1.0, np.random.default_rng(seed)), K, POSE)], gripper
        )
        assert not grasps and "empty" in grasps.reason


@pytest.mark.parametrize(
    "boxes",
    [
        [Box(at=(0.0, 0.0), degrees=0), Box((0.02, 0.3, 0.06), (-0.03, 0.0), 0)],
        [Box(at=(0.0, 0.0), degrees=0), Box((0.02, 0.3, 0.4), (-0.06, 0.0), 0)],
        [Box(at=(-0.15, 0.0), degrees=0), Box((0.02, 0.3, 0.15), (-0.215, 0.0), 0)],
    ],
    ids=["5 mm from a wall", "a wall taller than the workspace", "a wall just outside it"],
)
def test_no_descent_hits_anything_observed(policy, boxes):
    urdf = save(jaws(0.08))
    depth, label = render(boxes)
    plain, masked = (
        policy.predict([DepthView(depth, K, POSE, obstacle_mask=mask)], Gripper.load(urdf), top_k=12)
        for mask in (None, label == 1)
    )
    assert np.linalg.norm(masked[0].position[:2] - boxes[0].at) < 0.02
    for grasp in plain + masked:
        with placed(urdf, grasp) as hand:  # Boxes stand upright, so the end of the descent is its closest point.
            assert all(min(hand.distances(box.size, box.centre).values()) > -0.0005 for box in boxes)


def test_a_target_mask_gives_distinct_grasps_on_that_box_which_clear_the_other(policy):
    urdf, other = save(jaws(0.08)), Box((0.03, 0.03, 0.05), (0.0, -0.06), 30)
    depth, label = render([BOX, other])
    grasps = policy.predict([DepthView(depth, K, POSE, target_mask=label == 0)], Gripper.load(urdf), top_k=5)
    assert len(grasps) == 5 and [g.score for g in grasps] == sorted((g.score for g in grasps), reverse=True)
    for number, grasp in enumerate(grasps):
        assert (np.abs(BOX.local(grasp.position)[:2]) < np.array(BOX.size[:2]) / 2 + 0.01).all()
        with placed(urdf, grasp) as hand:
            assert min(hand.distances(other.size, other.centre, other.degrees).values()) > 0
        for earlier in grasps[:number]:
            assert (
                np.linalg.norm(grasp.position - earlier.position) > 0.01 or abs(np.sin(grasp.yaw - earlier.yaw)) > 0.4
            )


def test_an_obstacle_is_not_grasped(policy, gripper):
    depth, label = render()
    grasps = policy.predict([DepthView(depth, K, POSE, obstacle_mask=label == 0)], gripper)
    assert not grasps and "target" in grasps.reason


def test_the_gripper_that_fits_is_chosen_and_none_opens_past_its_stroke(policy):
    small, large = Gripper.load("parallel_40"), Gripper.load("parallel_140")
    wide, narrow = view([Box((0.07,) * 3)]), view([Box((0.025,) * 3)])
    assert policy.predict([wide], [small, large])[0].gripper == "parallel_140"
    widths = [grasp.width for seen in (wide, narrow) for grasp in policy.predict([seen], small, top_k=50)]
    assert 0.025 < max(widths) <= 0.04


def test_a_blocking_neighbour_lights_up_and_a_far_object_does_not(policy, gripper):
    from grasping.reports.explanation import explain

    target = Box(at=(0.0, 0.0), degrees=0)
    neighbour, far = Box((0.02, 0.04, 0.035), (0.048, 0.0), 0), Box((0.03,) * 3, (-0.1, 0.11), 0)
    seen, opening = capture_of([view([target, neighbour, far])]).top, gripper.opening(0.08)
    why = explain(policy.scorer, seen, opening, gripper.grasp((0, 0, 0.037), 0, 0.08))
    y, x = (np.indices(why.scene.shape) + 0.5) * 0.002 - 0.192

    def strength(box):
        return why.scene[(np.abs(x - box.at[0]) < box.size[0] / 2) & (np.abs(y - box.at[1]) < box.size[1] / 2)].mean()

    assert strength(neighbour) > 0.1 and strength(far) < 0.02 * strength(neighbour)
    middle, pad = why.gripper.shape[-1] // 2, round(0.044 / 0.002)
    assert why.gripper[0, middle, middle + pad] > 2 * why.gripper[0, middle + pad, middle]  # No finger is there.
