"""A Picker says `empty` only if the floor was seen and nothing stands on it. Otherwise it says what remains."""

from dataclasses import replace

import numpy as np
import pytest
from support.totes import Tote, bucket, camera, distance_to, photo, render, slab, turn

from grasp_envs.geometry.transforms import pose
from grasping import DepthView, Gripper, InputError, Picker, Workspace

TOTE = Tote()
TUB = Tote((0.48, 0.34, 0.11), taper=5, fillet=0.04)
ABOVE = camera(0.8, 4, 20, roll=20)
NOISES = pytest.mark.parametrize("noise", [0.0, 1.0])


@pytest.fixture(scope="module")
def tools(gripper):
    return [gripper, Gripper.load("suction_20")]


def box_in(tote, x, y, size=(0.03, 0.06, 0.04), degrees=0):
    return tote.placed((x, y, size[2] / 2), size, turn("z", degrees))


def stopped(policy, tools, view, workspace, **options):
    picker = Picker(policy, tools, workspace, **options)
    action = picker.next(view)
    assert action is None, f"a grasp at {action.position}, which scores {action.score:.2f}"
    return picker


def assert_empty(picker):
    assert picker.reason.startswith("empty") and picker.left == [], picker.reason


def assert_stuck_over(picker, point, words):
    assert picker.reason.startswith("stuck") and words in picker.reason, picker.reason
    assert distance_to(picker.left, np.array([[*point[:2], 0.008]])).min() < 0.005, picker.reason


@NOISES
@pytest.mark.parametrize(
    ("place", "size"),
    [((0.05, 0.03), (0.085, 0.06, 0.04)), ((-0.16, 0.11), (0.04, 0.04, 0.1)), ((0, 0), (0.15, 0.012, 0.012))],
)
def test_a_thing_that_gives_no_depth_is_floor_that_was_not_seen(policy, tools, place, size, noise):
    view = photo(TOTE.slabs(), ABOVE, clear=[box_in(TOTE, *place, size)], noise=noise)
    assert_stuck_over(stopped(policy, tools, view, TOTE.declared()), place, "floor was not seen")


@pytest.mark.parametrize("share", [0.6, 0.85, 1.0])
def test_a_floor_that_gives_no_depth_is_not_empty(policy, tools, share):
    dark = TOTE.placed((0.2 * (1 - share), 0, 0), (0.4 * share, 0.3, 0.001))
    picker = stopped(policy, tools, photo(TOTE.slabs(), ABOVE, clear=[dark]), TOTE.declared())
    assert_stuck_over(picker, (0.1, 0), "floor was not seen")
    assert sum(box.size[0] * box.size[1] for box in picker.left) == pytest.approx(0.12 * share, rel=0.2)


@NOISES
@pytest.mark.parametrize("height", [0.22, 0.28, 0.45])
def test_an_arm_that_hides_the_box_is_not_a_target_and_the_tote_is_not_empty(policy, tools, height, noise):
    arm = [slab((0.2, 0, height), (0.55, 0.075, 0.06)), slab((0.45, 0, height / 2), (0.1, 0.1, height))]
    view = photo([*TOTE.slabs(), box_in(TOTE, 0.03, 0), *arm], camera(0.8), noise=noise)
    assert_stuck_over(stopped(policy, tools, view, TOTE.declared()), (0.03, 0), " mm at (")


@NOISES
@pytest.mark.parametrize("is_pictured", [False, True])
@pytest.mark.parametrize(
    ("T", "place"),
    [
        (camera(0.8, 38), (0.05, -0.13)),
        (camera(0.7, 45, 90), (0.18, 0)),
        (camera(0.45, target=(-0.1, 0, 0)), (0.18, 0)),
    ],
    ids=["near wall", "end wall", "out of view"],
)
def test_a_box_where_the_camera_cannot_see_keeps_the_tote_from_being_empty(policy, tools, T, place, is_pictured, noise):
    box = box_in(TOTE, *place, degrees=90 * (place[1] != 0))
    assert np.array_equal(render([*TOTE.slabs(), box], T)[0], render(TOTE.slabs(), T)[0])
    workspace = Workspace.from_empty(photo(TOTE.slabs(), ABOVE, noise=noise)) if is_pictured else TOTE.declared()
    picker = stopped(policy, tools, photo([*TOTE.slabs(), box], T, noise=noise, seed=1), workspace)
    assert_stuck_over(picker, place, "floor was not seen")


@pytest.mark.parametrize("side", [(1, 0), (-1, 0), (0, 1)], ids=str)
def test_an_undeclared_tote_that_goes_on_beyond_the_view_is_not_empty(policy, tools, side):
    tote = Tote((0.9, 0.4, 0.1), (0.3 * side[0], 0.3 * side[1], 0.006), degrees=90 * side[1])
    picker = stopped(policy, tools, photo(tote.slabs(), camera(0.7)), None)
    assert "floor was not seen" in picker.reason and all(np.dot(box.center[:2], side) > 0.2 for box in picker.left)


@pytest.mark.parametrize(("height", "place"), [(0.32, (0.05, 0.02)), (0.4, (-0.12, -0.08))])
def test_a_tall_bottle_is_named(policy, tools, height, place):
    view = photo([*TOTE.slabs(), box_in(TOTE, *place, (0.06, 0.06, height))], ABOVE, noise=1.0)
    picker = stopped(policy, tools, view, TOTE.declared())
    assert_stuck_over(picker, place, "too tall")
    assert picker.left[0].size[2] == pytest.approx(height, abs=0.01)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(("thickness", "size"), [(0.001, (0.12, 0.085)), (0.002, (0.21, 0.15)), (0.003, (0.12, 0.085))])
def test_in_exact_depth_a_cup_takes_a_sheet(policy, tools, thickness, size, is_masked):
    sheet = box_in(TOTE, 0.04, -0.02, (*size, thickness), 25)
    mask = render([*TOTE.slabs(), sheet], ABOVE, scale=2)[0] < render(TOTE.slabs(), ABOVE, scale=2)[0]
    view = photo([*TOTE.slabs(), sheet], ABOVE, target_mask=mask if is_masked else None)
    grasp = Picker(policy, tools[1], TOTE.declared()).next(view)
    assert (np.abs((grasp.position - sheet[0]) @ sheet[2])[:2] < np.array(size) / 2 - 0.01).all()


def test_a_mask_counts_even_where_the_camera_is_too_poor_to_show_the_sheet(policy, tools):
    sheet = box_in(TOTE, 0.04, -0.02, (0.12, 0.085, 0.001))
    mask = render([*TOTE.slabs(), sheet], ABOVE, scale=2)[0] < render(TOTE.slabs(), ABOVE, scale=2)[0]
    grasp = Picker(policy, tools[1], TOTE.declared()).next(
        photo([*TOTE.slabs(), sheet], ABOVE, noise=1, target_mask=mask)
    )
    assert (np.abs(grasp.position - sheet[0])[:2] < (0.05, 0.033)).all()


@pytest.mark.parametrize(("thickness", "fault"), [(0.004, {"noise": 1.0}), (0.014, {"ripple": 0.003})], ids=str)
def test_a_sheet_that_is_lost_in_the_noise_still_keeps_the_tote_from_being_empty(policy, gripper, thickness, fault):
    view = photo([*TOTE.slabs(), box_in(TOTE, 0.04, -0.02, (0.12, 0.1, thickness))], ABOVE, **fault)
    picker = Picker(policy, gripper, TOTE.declared())
    assert picker.next(view) or picker.reason.startswith("stuck")


def test_a_cup_takes_washers_beside_a_carton(policy, tools):
    places = [(x, y) for x in np.linspace(-0.16, 0.04, 5) for y in np.linspace(-0.1, 0.1, 4)]
    washers = [box_in(TOTE, *place, (0.024, 0.024, 0.0025)) for place in places]
    view = photo([*TOTE.slabs(), *washers, box_in(TOTE, 0.13, 0, (0.08, 0.1, 0.05))], ABOVE)
    grasps = policy.predict(view, tools[1], TOTE.declared(), top_k=30)
    off = np.linalg.norm(np.array([grasp.position[:2] for grasp in grasps])[:, None] - places, axis=2)
    assert (off.min(axis=0) < 0.006).sum() >= 10
    assert len(stopped(policy, tools[0], view, TOTE.declared(), min_score=1.0).left) == 21


@NOISES
@pytest.mark.parametrize("lean", [11, 17, 23])
def test_a_book_that_leans_on_the_wall_of_an_undeclared_tote_is_not_part_of_it(policy, tools, lean, noise):
    sin, cos = np.sin(np.radians(lean)), np.cos(np.radians(lean))
    book = TOTE.placed(
        (0.2 - 0.065 * sin - 0.006 * cos, 0.02, 0.065 * cos + 0.006 * sin), (0.012, 0.16, 0.13), turn("y", lean)
    )
    picker, view = Picker(policy, tools, max_tilt=1.05), photo([*TOTE.slabs(), book], ABOVE, noise=noise)
    assert max(Workspace.find(view).inside.size) == pytest.approx(0.4, abs=0.013)
    if grasp := picker.next(view):
        assert (np.abs((grasp.position - book[0]) @ book[2]) < book[1] / 2 + 0.02).all()
    else:
        assert_stuck_over(picker, book[0], "remain")


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("degrees", [45, 90, 180])
def test_poses_whose_z_does_not_point_up_are_refused_with_the_tilt(policy, gripper, degrees, is_declared):
    seen = photo([*TOTE.slabs(), box_in(TOTE, 0, 0)], ABOVE)
    view = DepthView(seen.depth, seen.intrinsics, pose(turn("x", degrees)) @ ABOVE)
    with pytest.raises(InputError, match=f"tilted by {degrees}°.*z must point up"):
        Picker(policy, gripper, TOTE.declared() if is_declared else None).next(view)


def test_a_stuck_tote_says_what_remains_and_where(policy, gripper):
    tote = Tote(centre=(0.5, -0.2, 0.05), degrees=30)
    cartons = [box_in(tote, -0.08, 0, (0.13, 0.12, 0.05)), box_in(tote, 0.1, 0.04, (0.1, 0.1, 0.08), 20)]
    view = photo([*tote.slabs(), *cartons], camera(0.8, target=tote.centre))
    picker = stopped(policy, gripper, view, tote.declared())
    assert picker.reason.startswith("stuck") and "2 things remain" in picker.reason
    for box, (centre, size, _) in zip(picker.left, cartons, strict=True):
        assert box.center == pytest.approx(centre, abs=0.003)
        assert sorted(box.size) == pytest.approx(np.sort(size) + 0.004, abs=0.005)  # Cells round its outline up.
        assert f"({box.center[0]:.3f}, {box.center[1]:.3f}, {box.center[2]:.3f})" in picker.reason
    assert picker.next(photo([*tote.slabs(), box_in(tote, 0, 0)], camera(0.8, target=tote.centre))) and not picker.left


@NOISES
@pytest.mark.parametrize("shift", [(0.01, 0, 0), (-0.015, 0.012, 0), (0.02, -0.02, 0), (0.005, 0.01, 3)], ids=str)
def test_a_declared_tote_that_is_a_little_off_its_place_is_followed(policy, tools, shift, noise):
    tote = replace(TOTE, centre=(*shift[:2], 0.006), degrees=shift[2])
    assert_empty(stopped(policy, tools, photo(tote.slabs(), ABOVE, noise=noise), TOTE.declared()))
    box = box_in(tote, 0.15 * np.sign(shift[0]), 0)
    grasp = Picker(policy, tools, TOTE.declared()).next(photo([*tote.slabs(), box], ABOVE, noise=noise))
    assert np.linalg.norm(grasp.position[:2] - box[0][:2]) < 0.03


@NOISES
@pytest.mark.parametrize("degrees", [0, 25])
def test_a_rim_that_seems_a_little_higher_and_further_in_than_declared_is_no_thing(policy, tools, degrees, noise):
    declared = replace(TOTE, degrees=degrees)
    seen = replace(declared, size=(0.394, 0.294, 0.146))
    assert_empty(stopped(policy, tools, photo(seen.slabs(), ABOVE, noise=noise), declared.declared()))


def test_a_thin_board_that_stands_against_the_wall_and_above_the_rim_is_not_the_rim(policy, tools):
    picker = Picker(policy, tools, TOTE.declared())
    board = box_in(TOTE, 0.197, 0, size=(0.006, 0.12, 0.155))
    assert picker.next(photo([*TOTE.slabs(), board], ABOVE)) or picker.left


@pytest.mark.parametrize("shift", [(0.032, 0, 0), (-0.06, 0.05, 0), (0, 0.12, 0), (0, 0, 8), (0, 0, 35)], ids=str)
def test_a_declared_tote_that_is_far_off_its_place_is_said_to_have_moved(policy, tools, shift):
    tote = replace(TOTE, centre=(*shift[:2], 0.006), degrees=shift[2])
    picker = stopped(policy, tools, photo([*tote.slabs(), box_in(tote, 0, 0)], camera(0.9), noise=1), TOTE.declared())
    assert picker.reason.startswith("stuck: the tote has moved") and picker.left


@pytest.mark.parametrize("seed", range(8))
def test_ripples_in_an_empty_tote_are_not_grasped(policy, tools, seed):
    view = photo(TOTE.slabs(), camera(1.0, seed, 45 * seed), ripple=0.004, noise=0.3 * (seed % 2), seed=seed)
    assert_empty(stopped(policy, tools, view, TOTE.declared()))


def test_a_box_among_ripples_is_grasped(policy, tools):
    view = photo([*TOTE.slabs(), box_in(TOTE, 0.05, 0)], camera(1.0), ripple=0.004)
    assert np.linalg.norm(Picker(policy, tools, TOTE.declared()).next(view).position[:2] - (0.05, 0)) < 0.03


def container(name, seed):
    """Its floor, its walls, and the workspace that a user would declare for it."""
    if name == "bucket":
        return [], bucket(0.24 + 0.02 * seed, 0.16, (0.01 * seed, 0), taper=3 * seed), None
    tub = replace(TUB, degrees=25 * seed)
    declared = Workspace.bin(tub.centre, (0.5, 0.36, 0.11), yaw=np.radians(tub.degrees))
    return tub.slabs()[-1:], tub.walls(), declared if name == "declared tub" else None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["declared tub", "tub", "bucket"])
def test_only_what_is_in_a_tub_or_a_bucket_is_grasped_and_then_it_is_empty(policy, tools, name, seed):
    floor, walls, workspace = container(name, seed)
    T, box = camera(0.85, 3 * seed, 25 * seed), box_in(TUB, 0.03, -0.02)
    grasps = policy.predict(
        photo([*floor, box], T, patchy=walls, noise=seed / 2, seed=seed), tools, workspace, top_k=10
    )
    assert grasps and all(np.linalg.norm(grasp.position[:2] - (0.03, -0.02)) < 0.045 for grasp in grasps)
    assert_empty(stopped(policy, tools, photo(floor, T, patchy=walls, noise=seed / 2, seed=seed + 5), workspace))


def test_cartons_along_the_walls_are_not_taken_for_a_tubs_lining(policy, tools):
    rows = [box_in(TOTE, 0, side * 0.13, (0.4, 0.04, 0.03)) for side in (-1, 1)]
    assert Picker(policy, tools, TOTE.declared()).next(photo([*TOTE.slabs(), *rows], ABOVE, noise=1))


@pytest.mark.parametrize("height", [0.12, 0.25])
@pytest.mark.parametrize("name", ["tub", "bucket"])
def test_the_robot_beside_an_undeclared_bin_is_no_target(policy, tools, name, height):
    floor, walls, _ = container(name, 0)
    robot = [slab((0, 0.29, height / 2), (0.15, 0.15, height)), slab((0.1, 0.3, height + 0.03), (0.35, 0.08, 0.06))]
    assert_empty(stopped(policy, tools, photo([*floor, *robot], camera(0.95), patchy=walls, noise=0.5), None))
