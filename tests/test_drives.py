"""Hands beyond two equal jaws: fixed jaws, cut linkages, wrapping fingers, whole arms, and no narrow openings."""

import math
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support.hands import INERTIAL, claw, jaws, joint, link, save
from support.scenes import BOX, view

from grasp_envs.geometry.convex import all_vertices, box, cylinder
from grasp_envs.geometry.transforms import apply, inverse, pose
from grasp_envs.grippers.families import family_members
from grasp_envs.grippers.opening import TIP_HEIGHTS
from grasp_envs.objects.solid import Solid
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sim.cube import cube_job, cube_side
from grasp_envs.sim.jobs import run_job
from grasp_envs.sim.scene import Scene
from grasping import Gripper, InputError


def described(body, settings):
    save(body)
    Path("hand.toml").write_text(f'urdf = "hand.urdf"\n{settings}\n')
    return Gripper.load("hand.toml")


@pytest.mark.parametrize(
    ("min_width", "millimetres"),
    [(0, [40, 50, 60, 70, 80]), (0.055, [55, 60, 70, 80]), (0.079, [80]), (0.08, [80]), (0.081, [80])],
)
def test_no_opening_is_narrower_than_min_width_and_none_repeats(min_width, millimetres):
    gripper = described(jaws(0.08), f"min_width = {min_width}")
    widths = [opening.width * 1000 for opening in ActionGrid().openings(gripper)]
    assert widths == pytest.approx(millimetres, abs=0.01)


def test_a_hand_that_only_opens_fully_approaches_open_and_still_closes():
    grasp = described(jaws(0.08), "min_width = 0.08").grasp((0, 0, 0), 0, 0.03)
    assert grasp.width == pytest.approx(0.08, abs=1e-5)
    assert grasp.joints == pytest.approx({"a": 0.04, "b": -0.04})
    assert grasp.joints_closed == pytest.approx({"a": 0, "b": 0}, abs=1e-4)


def test_a_min_width_beyond_the_stroke_is_refused():
    with pytest.raises(InputError, match=r"min_width is 0\.1 m, but the hand opens only 0\.0800 m"):
        described(jaws(0.08), "min_width = 0.1")


def lifts_cube(bullet, gripper):
    return run_job(bullet, cube_job(gripper, cube_side(gripper))).trials[0].outcome == "success"


def hinged_jaw(sign=1):
    """The pads are the inner faces of two 100 mm bars. The hinge is 30 mm beside the fixed one, and swings 2.5 rad."""
    fixed = '<collision><origin xyz="-0.004 0 0.048"/><geometry><box size="0.008 0.02 0.096"/></geometry></collision>'
    return (
        link("palm", (0.07, 0.04, 0.04), (0.015, 0, -0.02), extra=fixed)
        + link("jaw", (0.008, 0.02, 0.1), (0.004, 0, 0.05))
        + joint("hinge", "revolute", "palm", "jaw", (0.03, 0, 0), (0, sign, 0), sorted([-0.35 * sign, 2.15 * sign]))
    )


def arm_above(hand, kinds):
    links = "".join(link(f"arm{i}", (0.05, 0.05, 0.1)) for i in range(len(kinds)))
    children = [*(f"arm{i}" for i in range(1, len(kinds))), "palm"]
    joints = (
        joint(f"axis{i}", kind, f"arm{i}", child, (0, 0, 0.15), (0, 1, 0), (-2, 2))
        for i, (kind, child) in enumerate(zip(kinds, children, strict=True))
    )
    return links + hand + "".join(joints)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("arm", [(), ("revolute",) * 5])
def test_a_hinged_jaw_opens_to_45_degrees_however_far_it_could_swing(bullet, sign, arm):
    gripper = Gripper.load(save(arm_above(hinged_jaw(sign), arm) if arm else hinged_jaw(sign)))
    opened, closed = (sign * value for value in gripper.motion["hinge"])
    assert (opened, closed) == pytest.approx((math.pi / 4, -math.asin(0.3)), abs=0.06)
    assert gripper.max_width == pytest.approx(0.03 + 0.09 * math.sin(opened), abs=0.008)  # Where the pad begins.
    assert gripper.mechanism.bodies[0].name == "palm" and len(gripper.warnings) == bool(arm)
    assert lifts_cube(bullet, gripper)


def test_a_fixed_jaw_comes_down_beside_the_box(policy):
    gripper = Gripper.load(save(hinged_jaw()))
    (grasp,) = policy.predict(view(), gripper)
    corners = BOX.centre + (np.array(list(product((-0.5, 0.5), repeat=3))) * BOX.size) @ BOX.rotation.T
    assert -0.004 < apply(inverse(grasp.T_world_base), corners)[:, 0].min() < 0.011  # The fixed pad is on x = 0.


def parallelograms(bars=True):
    """Cranks of 60 mm lean out by 0.6 rad, and carry upright pads. Nothing ties the bars beside them to anything."""
    body, (x, z) = link("palm", (0.09, 0.04, 0.04), (0, 0, -0.02)), (0.06 * math.sin(0.6), 0.06 * math.cos(0.6))
    leaning = f'<collision><origin xyz="{x / 2} 0 {z / 2}" rpy="0 0.6 0"/><geometry><box size="0.005 0.02 0.064"/>'
    heel = '<collision><origin xyz="0.007 0 0"/><geometry><box size="0.024 0.02 0.008"/></geometry></collision>'
    for side, yaw in ((1, 0), (-1, math.pi)):
        for part, hinge in [("crank", 0.005), ("bar", 0.02)][: 1 + bars]:
            body += f'<link name="{part}{side}">{INERTIAL}{leaning}</geometry></collision></link>'
            place = (side * hinge, 0, 0), (0, -1, 0), (0, 0.6), (0, 0, yaw)
            body += joint(f"to_{part}{side}", "revolute", "palm", f"{part}{side}", *place)
        body += link(f"pad{side}", (0.008, 0.02, 0.04), (-0.001, 0, 0.02), extra=heel)
        body += joint(f"to_pad{side}", "revolute", f"crank{side}", f"pad{side}", (x, 0, z), (0, -1, 0), (-0.6, 0))
    return body


def test_a_parallelogram_whose_loop_was_cut_keeps_its_pads_parallel(bullet):
    gripper = Gripper.load(save(parallelograms()))
    assert gripper.max_width == pytest.approx(2 * 0.06 * math.sin(0.6), abs=0.001) and not gripper.warnings
    for width in (0.02, 0.04, 0.06):
        joints = gripper.grasp((0, 0, 0), 0, width).joints
        assert joints["to_crank1"] == pytest.approx(0.6 - math.asin(width / 2 / 0.06), abs=0.01)
        assert joints["to_bar1"] == pytest.approx(joints["to_crank1"]) == -joints["to_pad1"]
    assert lifts_cube(bullet, gripper)


def test_without_the_bars_it_is_a_doubt_and_the_offered_description_loads():
    gripper = Gripper.load(save(parallelograms(bars=False)))
    (warning,) = gripper.warnings
    assert "nothing says how to_pad" in warning
    Path("hand.toml").write_text(warning.split("\n\n")[1])
    described = Gripper.load("hand.toml")
    assert described.max_width == pytest.approx(gripper.max_width, abs=0.0005) and not described.warnings


def test_equal_fingers_move_alike_and_wrap_around_what_stops_their_roots(bullet):
    gripper = Gripper.load(f"generated_test_{family_members('generated_wrapping', 'test')[0]}")
    assert len({tuple(np.round(gripper.motion[f"finger_{n}_0_joint"], 3)) for n in range(3)}) == 1
    grasp = gripper.grasp((0, 0, gripper.opening(gripper.max_width).dip + 0.003), 0.0, gripper.max_width)
    hinge, under_palm = gripper.mechanism.joints[0].T_parent_child[0, 3], grasp.T_world_base[2, 3] - 0.03
    cap = cylinder(hinge + 0.011, 0.01).moved(pose(translation=(0, 0, under_palm)))
    mushroom = Solid.of(
        "mushroom", [box((0.015, 0.015, under_palm)).moved(pose(translation=(0, 0, under_palm / 2))), cap]
    )
    middle = under_palm + 0.005 - all_vertices(mushroom.pieces)[:, 2].max()
    at_the_tips = cube_job(gripper, 0.03)
    at_the_roots = replace(
        at_the_tips, scene=Scene((mushroom,)), poses={0: np.array([0, 0, middle, 0, 0, 0, 1])}, actions=(grasp,)
    )
    for job, bends in ((at_the_tips, False), (at_the_roots, True)):
        (trial,) = run_job(bullet, job).trials
        assert trial.outcome == "success"
        assert [trial.frames[-1].joints[f"finger_{n}_1_joint"] > 0.05 for n in range(3)] == [bends] * 3


@pytest.mark.parametrize("kind", ["fixed_jaw", "cut_linkage", "wrapping", "full_opening"])
def test_generated_hands_with_each_drive_lift_a_cube(bullet, kind):
    for number in family_members(f"generated_{kind}", "tune")[:2]:
        gripper = Gripper.load(f"generated_tune_{number}")
        assert lifts_cube(bullet, gripper) and not gripper.warnings


@pytest.mark.parametrize("kind", ["planar", "floating"])
def test_a_joint_that_carries_the_whole_hand_about_is_ignored(kind):
    gripper = Gripper.load(save(arm_above(jaws(0.07), [kind])))
    assert gripper.mechanism.bodies[0].name == "palm" and gripper.max_width == pytest.approx(0.07, abs=0.0005)


def test_a_joint_with_equal_limits_is_locked():
    gripper = Gripper.load(save(jaws(0.07, limits=(-0.01, -0.01))))
    assert gripper.motion["b"] == (-0.01, -0.01) and "locked: b" in gripper.warnings[0]
    assert gripper.max_width == pytest.approx(0.045, abs=0.0005)


def test_limits_that_are_placeholders_are_named():
    with pytest.raises(InputError, match=r"limits of joint b, -1e\+09 to 1e\+09, cannot be real"):
        Gripper.load(save(jaws(limits=(-1e9, 1e9))))
    gripper = Gripper.load(save(claw(3).replace("1.57", "1e9")))
    assert gripper.fingers == 3 and "limits of joint hinge0" in gripper.warnings[0]


def test_fingers_that_brush_each_other_side_by_side_still_close():
    """The knuckles of this hand's two rows are wider than the rows' spacing. Its pads are made to meet."""
    assert Gripper.load("generated_test_13").stroke.width[-1] < 0.02


def test_a_hinged_jaw_that_is_wide_open_comes_down_until_its_own_tip_has_a_hold(policy):
    """When the hinged jaw is wide open, its tip is well above that of the fixed jaw."""
    hand = Gripper.load(f"generated_tune_{family_members('generated_fixed_jaw', 'tune')[0]}")
    cube = replace(BOX, size=(0.7 * hand.max_width,) * 3, degrees=0)
    (grasp,) = policy.predict([view([cube])], hand)
    assert grasp.position[2] + hand.opening(grasp.width).fingers[:, TIP_HEIGHTS].max() < cube.size[2] - 0.005
