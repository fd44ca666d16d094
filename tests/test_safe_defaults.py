"""What is offered with the default settings is safe to run. Collisions are judged by PyBullet, on the true shapes."""

from collections import Counter

import numpy as np
import pytest
from support.totes import Tote, camera, photo, slab, turn

from benchmarks.data import GRIPPERS
from benchmarks.safety import empty_verdict, hazard_counts, overlap
from grasp_envs.geometry.convex import box
from grasp_envs.geometry.transforms import pose
from grasp_envs.planning.path import reachable_form
from grasp_envs.setup.survey import survey
from grasping import DepthView, Gripper, InputError, Picker, Workspace

TOUCH = 0.001  # [m] A deeper overlap is a collision.
BOX = slab((0, 0, 0.02), (0.03, 0.06, 0.04), turn("z", 30))


def solids(slabs, grown=0.0):
    return [box(size + 2 * grown).moved(pose(rotation, centre)) for centre, size, rotation in slabs]


def beside(distance, degrees, size):
    return slab(turn("z", degrees) @ (distance, 0, size[2] / 2), size, turn("z", degrees))


def test_the_judge_sees_a_hand_and_a_wrist_that_enter_things(gripper):
    grasp = gripper.grasp((0, 0, 0.01), 0, 0.08)
    assert overlap(grasp, gripper, solids([beside(0.06, 90, (0.04, 0.04, 0.33))])) == pytest.approx(0.005, abs=0.0015)
    assert overlap(grasp, gripper, solids([beside(0.06, 90, (0.04, 0.04, 0.08))])) == 0
    assert overlap(grasp, gripper, solids([beside(0.06, 0, (0.04, 0.04, 0.03))])) > 0.003


@pytest.mark.parametrize("hand", ["parallel_140", "panda"])
def test_the_hand_stays_out_of_a_clear_bottle(policy, hand, request):
    gripper = Gripper.load(request.getfixturevalue("data") / GRIPPERS[hand] if hand in GRIPPERS else hand)
    rng, offered = np.random.default_rng(0), 0
    for number in range(10):
        bottle = beside(rng.uniform(0.09, 0.12), rng.uniform(0, 360), (0.06, 0.06, rng.uniform(0.15, 0.25)))
        T = camera(0.75, rng.uniform(0, 25), rng.uniform(0, 360))
        grasps = policy.predict(photo([BOX], T, clear=[bottle], noise=number % 2), gripper, top_k=3)
        assert all(overlap(grasp, gripper, solids([bottle])) < TOUCH for grasp in grasps)
        offered += bool(grasps) and grasps[0].score > 0.5 and not grasps.warnings
    assert offered >= 7  # In the others, the bottle stands between the camera and the box.


@pytest.mark.parametrize("gap", [0.02, 0.03, 0.04])
@pytest.mark.parametrize("tool", ["parallel_40", "suction_20"])
def test_the_wrist_stays_out_of_a_tall_carton_on_a_table(policy, tool, gap):
    gripper, target = Gripper.load(tool), slab((0, 0, 0.015), (0.03, 0.03, 0.03))
    carton = beside(0.015 + gap + 0.04, 0, (0.08, 0.15, 0.33))
    grasps = policy.predict(photo([target, carton], camera(0.9, 5, -90)), gripper, top_k=5)
    assert all(overlap(grasp, gripper, solids([carton])) < TOUCH for grasp in grasps)
    assert grasps or gap + 0.015 < gripper.wrist_diameter / 2 + 0.005


@pytest.mark.parametrize("is_pictured", [False, True])
@pytest.mark.parametrize("depth", [0.3, 0.42, 0.7])
def test_the_move_starts_with_the_fingertips_above_the_rim(policy, gripper, depth, is_pictured):
    tote, T = Tote((0.55, 0.4, depth), (0, 0, 0)), camera(depth + 0.8)
    workspace = Workspace.from_empty(photo(tote.walls(), T)) if is_pictured else tote.declared()
    grasps = policy.predict(photo([*tote.walls(), BOX], T), gripper, workspace, top_k=3, max_tilt=0.5)
    assert grasps and all(depth < (each.position - each.standoff * each.approach)[2] < depth + 0.1 for each in grasps)


def test_the_top_of_a_deep_bins_load_is_a_target(policy, gripper):
    tote = Tote((0.55, 0.4, 0.5), (0, 0, 0))
    view = photo([*tote.walls(), tote.load(0.42), slab((0, 0, 0.44), BOX[1])], camera(1.3))
    assert policy.predict(view, gripper, tote.declared())[0].position[2] == pytest.approx(0.43, abs=0.015)


def test_only_a_neighbour_that_is_taller_than_any_start_earns_a_warning(policy, gripper):
    plain, tall, taller = (
        policy.predict(photo([BOX, beside(0.1, 0, (0.08, 0.08, height))], camera(1.4)), gripper, Workspace(size=0.5))[0]
        for height in (0.31, 0.45, 0.7)
    )
    assert not plain.warnings and not tall.warnings and tall.position[2] + tall.standoff > 0.45
    assert "from above" in taller.warnings[0]


@pytest.mark.parametrize("noise", [0.0, 1.0])
@pytest.mark.parametrize(
    "things",
    [
        [slab((0, 0, 0.05), (0.11, 0.0223, 0.1), turn("z", each)) for each in range(0, 180, 12)],
        [slab((x, 0, 0.05), (0.1, 0.1, 0.1), turn("z", 20)) for x in (-0.08, 0.08)],
    ],
    ids=["can", "boxes"],
)
def test_what_is_too_wide_for_the_jaw_gets_no_grasp_but_a_reason(policy, gripper, things, noise):
    picker = Picker(policy, gripper)
    assert picker.next(photo(things, camera(0.7, 10), noise=noise)) is None
    assert picker.reason.startswith("stuck") and ("min_score" in picker.reason or "get around" in picker.reason)


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(("count", "side"), [(1, 1), (30, 1), (300, 1), (100, 2)])
def test_stray_pixels_in_mid_air_change_nothing(policy, gripper, count, side, is_declared):
    tote, rng = Tote(centre=(0, 0, 0)), np.random.default_rng(count)
    clean = photo([BOX, *(tote.walls() if is_declared else [])], camera(0.7, 8))
    depth = clean.depth.copy()
    for row, column in rng.integers(0, (478, 638), (count - 1, 2)):
        depth[row : row + side, column : column + side] *= rng.uniform(0.3, 0.93)
    depth[0, 0] = 0.001
    views, workspace = (
        (clean, DepthView(depth, clean.intrinsics, clean.T_world_camera)),
        tote.declared() if is_declared else None,
    )
    expected, grasps = (policy.predict(each, gripper, workspace) for each in views)
    assert grasps[0].position == pytest.approx(expected[0].position, abs=0.001) and not grasps.warnings
    assert grasps[0].score == pytest.approx(expected[0].score, abs=0.02) and grasps[0].standoff == expected[0].standoff


def test_a_thin_wire_is_not_taken_for_stray_pixels():
    view = photo([slab((0, 0, 0.1), (0.6, 0.0015, 0.0015), turn("z", 10))], camera(0.7, 25))
    heights = survey([view], None).capture().top.height * 0.0005
    assert (heights.max(axis=0) > 0.09).mean() > 0.9


def test_the_corners_of_a_large_workspace_get_grasps(policy, gripper):
    places = [(x, y) for x in (-0.45, 0.45) for y in (-0.45, 0.45)]
    view = photo([slab((*place, 0.02), BOX[1]) for place in places], camera(1.7))
    grasps = policy.predict(view, gripper, Workspace(size=1.2), top_k=4)
    assert sorted(tuple(np.round(grasp.position[:2] / 0.15) * 0.15) for grasp in grasps) == pytest.approx(
        np.array(places)
    )


@pytest.mark.parametrize("setting", ["declared", "pictured", "found"])
def test_a_full_pallet_box_is_picked_from_the_top(policy, gripper, setting):
    pallet, T = Tote((1.2, 0.8, 0.5), wall=0.02), camera(2.0, 2)
    cartons = [
        pallet.placed((x, y, 0.1), (0.19, 0.19, 0.2))
        for x in np.arange(-0.3, 0.51, 0.2)
        for y in (-0.3, -0.1, 0.1, 0.3)
    ]
    top = pallet.placed((0.3, 0.1, 0.22), BOX[1])
    workspace = {"declared": pallet.declared(), "pictured": Workspace.from_empty(photo(pallet.slabs(), T))}.get(setting)
    (grasp,) = policy.predict(photo([*pallet.slabs(), *cartons, top], T), gripper, workspace)
    assert np.linalg.norm(grasp.position - top[0]) < 0.03


@pytest.mark.parametrize("middle", range(0, 360, 45))
def test_a_round_cup_takes_whatever_yaw_the_arm_can_reach(policy, middle):
    def reachable(grasp):
        return abs((np.degrees(grasp.yaw) - middle + 180) % 360 - 180) < 30

    view, cup = photo([slab((0, 0, 0.02), (0.08, 0.06, 0.04))], camera(0.7)), Gripper.load("suction_20")
    (free,), (grasp,) = policy.predict(view, cup), policy.predict(view, cup, reachable=reachable)
    assert reachable(grasp) and grasp.position == pytest.approx(free.position) and grasp.score == free.score


def test_a_tilted_cup_is_turned_about_its_own_axis():
    cup = Gripper.load("suction_20")
    grasp = cup.grasp((0.1, 0, 0.05), 0.3, cup.max_width, approach=(0.7, 0, -0.7))
    turned = reachable_form(grasp, cup, lambda each: abs(each.yaw - 2.0) < 0.5)
    assert turned.approach == pytest.approx(grasp.approach) and turned.T_world_base[:3, 3] == pytest.approx(
        grasp.T_world_base[:3, 3]
    )


@pytest.mark.parametrize("clearance", [0.005, 0.012])
def test_clearance_keeps_the_hand_that_far_from_everything(policy, gripper, clearance):
    things = [slab((0, 0, 0.03), (0.03, 0.06, 0.06)), slab((0.055, 0.04, 0.03), (0.03, 0.03, 0.06))]
    things.append(slab((0, 0, -0.05), (1, 1, 0.1)))
    view, widened = photo(things, camera(0.7, 5)), solids(things, clearance - 0.002)
    plain, careful = (policy.predict(view, gripper, top_k=8, max_tilt=0.6, clearance=each) for each in (0, clearance))
    assert max(overlap(grasp, gripper, widened) for grasp in plain) > 0
    assert careful and max(overlap(grasp, gripper, widened) for grasp in careful) == 0
    assert overlap(Picker(policy, gripper, clearance=clearance).next(view), gripper, widened) == 0


def test_a_clearance_in_millimetres_is_refused(policy, gripper):
    with pytest.raises(InputError, match=r"clearance must be from 0 to 0\.03 metres"):
        Picker(policy, gripper, clearance=5)


def test_in_random_cells_nothing_unseen_is_hit_and_nothing_is_left_in_an_empty_one():
    counts = sum(map(hazard_counts, range(1000, 1030)), Counter())
    assert counts["grasps"] > 90 and counts["asked with something left"] > 15
    assert counts["hit something unseen"] == counts["said empty"] == 0


def test_random_empty_containers_are_said_to_be_empty():
    assert [empty_verdict(seed)[1].partition(":")[0] for seed in range(1000, 1012)] == ["empty"] * 12


def test_the_sharp_corner_of_a_thing_that_gives_no_depth_is_kept_clear_of():
    """In this scene such a corner points at a target, and stands where the palm would come."""
    counts = hazard_counts(330)
    assert counts["scenes"] == 1 and counts["hit anything"] == 0
