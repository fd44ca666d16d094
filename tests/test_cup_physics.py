"""A cup's seal and hold, against cases that are worked by hand."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from grasp_envs.geometry.convex import box, cylinder
from grasp_envs.geometry.transforms import X, Y, pose, rotation_about
from grasp_envs.objects.solid import Solid, triangles_of
from grasp_envs.sim.cup import Cup, find_seal
from grasp_envs.sim.jobs import Job, run_job
from grasp_envs.sim.scene import Scene
from grasp_envs.sim.world import World
from grasping import Gripper

G = 9.81
FORCE = 60_000 * math.pi * 0.015**2  # [N] What the 30 mm cup holds with: 42.4.


def block(size, at=(0, 0, 0), rotation=None):
    return box(size).moved(pose(rotation, at))


def lying(solids, heights, xs=None, quaternion=(0, 0, 0, 1)):
    places = zip(xs or [0] * len(solids), heights, strict=True)
    return Scene(tuple(solids)), {n: np.array([x, 0, z, *quaternion]) for n, (x, z) in enumerate(places)}


def seal_on(*bodies, diameter=0.03, T=None):
    """The cup comes straight down onto the origin."""
    surfaces = {number: triangles_of(pieces) for number, pieces in enumerate(bodies)}
    return find_seal(surfaces, np.eye(4) if T is None else T, diameter)


def slab(top=0.0, x=0.0, width=0.1):
    return block((width, 0.1, 0.02), (x, 0, top - 0.01))


def holds(bullet, name, solid, offset, approach=(0, 0, -1), quaternion=(0, 0, 0, 1)):
    """Whether it hangs on in mid-air as gravity is slowly turned up. The cup is `offset` from its centre."""
    world, gripper = World(bullet, *lying([solid], [0.3], quaternion=quaternion)), Gripper.load(name)
    grasp = gripper.grasp(np.add(offset, (0, 0, 0.3)), 0.4, gripper.max_width, approach=approach)
    cup = Cup(bullet, gripper, tilts=True)
    cup.place(grasp, 0.0)
    cup.suck(world, grasp.T_world_grasp)
    assert cup.held == 0
    for step in range(300):
        bullet.setGravity(0, 0, -G * min(step / 240, 1))
        bullet.step()
        cup.bear_load()
    assert world.height(0) > 0.28 or cup.held is None
    return cup.held == 0


@pytest.mark.parametrize(("name", "newtons"), [("suction_20", 18.8), ("suction_30", 42.4), ("suction_40", 75.4)])
@pytest.mark.parametrize("share", [0.95, 1.05])
def test_a_hanging_weight_drops_at_pressure_times_area(bullet, name, newtons, share):
    cube = Solid.of("cube", [box([0.06] * 3)], share * newtons / G)
    assert holds(bullet, name, cube, (0, 0, 0.03)) == (share < 1)


@pytest.mark.parametrize("share", [0.95, 1.05])
@pytest.mark.parametrize(("lever", "degrees"), [(0.05, 0), (0.15, 50)])
def test_a_cantilevered_weight_peels_off_when_it_tips_the_cup_about_its_edge(bullet, share, lever, degrees):
    """About the edge of the lip that is furthest from it, the weight has lever + r, and the vacuum has r."""
    bar = Solid.of("bar", [box((0.36, 0.05, 0.01))], share * FORCE * 0.015 / (lever + 0.015) / G)
    turn = Rotation.from_euler("z", degrees, degrees=True)
    position = turn.apply((lever, 0, 0.005))
    assert holds(bullet, "suction_30", bar, position, quaternion=turn.as_quat()) == (share < 1)


@pytest.mark.parametrize("share", [0.95, 1.05])
def test_a_weight_that_is_held_by_its_side_slides_off_at_half_the_force(bullet, share):
    plate = Solid.of("plate", [box((0.02, 0.08, 0.2))], share * 0.5 * FORCE / G)
    assert holds(bullet, "suction_30", plate, (0.01, 0, 0), approach=(-1, 0, -0.01)) == (share < 1)


def test_it_seals_on_a_face_but_not_over_its_edge():
    assert seal_on([slab(x=0.05 - 0.016)]).body == 0
    assert seal_on([slab(x=0.05 - 0.014)]) is None
    ridge = block((0.1, 0.1, 0.1), (0, 0, -0.05 * math.sqrt(2) + 0.01), rotation_about(Y, math.pi / 4))
    assert seal_on([ridge]) is None


def test_it_does_not_seal_over_a_hole_or_a_slot():
    def frame(gap, length):
        sides = [slab(x=side * (0.025 + gap / 2), width=0.05) for side in (-1, 1)]
        return sides + [block((0.1, 0.04, 0.02), (0, side * (0.02 + length / 2), -0.01)) for side in (-1, 1)]

    assert seal_on(frame(0.005, 0.005), T=pose(translation=(0.0041, 0.0013, 0))) is None  # Well inside the lip.
    assert seal_on(frame(0.004, 0.1)) is None
    assert seal_on([*frame(0.005, 0.005), slab(top=-0.004)]) is not None  # A shallow dent leaks nothing.
    assert seal_on(frame(0.005, 0.005), [slab(top=-0.02)]) is None


def test_it_does_not_seal_across_two_objects_or_a_step():
    left, right = slab(x=-0.05), slab(x=0.05)
    assert seal_on([left, right]) is not None
    assert seal_on([left], [right]) is None
    assert seal_on([left, slab(0.003, 0.05)]) is None


@pytest.mark.parametrize(("radius", "seals"), [(0.019, True), (0.016, False)])
def test_the_lip_stretches_only_so_far_around_a_pipe(radius, seals):
    """The steepest rise along a lip of radius r is (R - √(R² - r²)) / r: 0.49 and 0.70. 15% allows 0.57."""
    pipe = cylinder(radius, 0.1, sides=24).moved(pose(rotation_about(X, math.pi / 2), (0, 0, 0.005 - radius)))
    assert (seal_on([pipe]) is not None) == seals


@pytest.mark.parametrize(("top", "seals"), [(-0.003, False), (-0.001, True), (0.014, True), (0.016, False)])
def test_the_bellows_reach_two_millimetres_and_give_way_by_their_radius(top, seals):
    assert (seal_on([slab(top)]) is not None) == seals


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(0, 60).filter(lambda tilt: not 29 < tilt < 30), st.floats(0, 360), st.integers(0, 1000))
def test_a_plane_seals_within_thirty_degrees_of_square_in_any_frame(tilt, azimuth, seed):
    T = pose(Rotation.random(random_state=seed).as_matrix(), (0.3, -0.1, 0.2))
    face = T @ pose(Rotation.from_euler("yz", (tilt, azimuth), degrees=True).as_matrix())
    seal = seal_on([slab().moved(face)], T=T)
    assert (seal is not None) == (tilt < 30)
    if seal:
        np.testing.assert_allclose([seal.point, seal.normal], [T[:3, 3], face[:3, 2]], atol=1e-6)


def test_a_trial_tells_a_lift_from_a_leak_a_drop_and_a_double_pick(bullet):
    cup = Gripper.load("suction_30")

    def trial(mass, x, rider=False):
        solids = [Solid.of("box", [box((0.16, 0.08, 0.03))], mass), Solid.of("rider", [box([0.03] * 3)])][: 1 + rider]
        scene, poses = lying(solids, [0.015, 0.045][: len(solids)], [0, -0.05][: len(solids)])
        result = run_job(bullet, Job(scene, poses, 1, cup, (cup.grasp((x, 0, 0.03), 0, 0.03),), observe=False))
        return result.trials[0], result.poses

    lift, left = trial(0.3, 0.0)
    assert (lift.outcome, lift.gripped, left) == ("success", 0, {})
    assert lift.raised == pytest.approx(0.15, abs=0.005) and lift.turned < 0.01
    leak, left = trial(0.3, 0.07)
    assert (leak.outcome, leak.gripped, leak.raised) == ("empty", None, 0)
    np.testing.assert_allclose(left[0][:3], (0, 0, 0.015), atol=0.001)
    drop, left = trial(1.5, 0.05)
    assert (drop.outcome, drop.gripped) == ("slipped", 0) and left[0][2] < 0.05
    double, _ = trial(0.3, 0.0, rider=True)
    assert double.outcome == "several objects" and len(double.moved) == 1
