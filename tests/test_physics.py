"""How grasps with fingers end in the simulator, on cubes whose outcome is known beforehand."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from grasp_envs.geometry.convex import box
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.bullet import CONTACT_NORMAL, Part
from grasp_envs.sim.cube import cube_job
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.jobs import Job, run_job
from grasp_envs.sim.scene import Scene
from grasp_envs.sim.trial import GraspExecution
from grasp_envs.sim.world import World
from grasping import Gripper


def cubes(gripper, grasp, places, side=0.03, obstacles=()):
    scene = Scene((Solid.of("cube", [box([side] * 3)]),) * len(places), frozenset(obstacles))
    poses = {i: np.array([x, y, side / 2, 0, 0, 0, 1]) for i, (x, y) in enumerate(places)}
    return Job(scene, poses, 1, gripper, (grasp,), observe=False, film=True)


@pytest.mark.parametrize(("name", "side"), [*product(["parallel_80"], [0.01, 0.02, 0.04]), ("parallel_140", 0.02)])
def test_centred_grasps_hold_cubes_without_sinking_in(bullet, name, side):
    job = cube_job(Gripper.load(name), side)
    world = World(bullet, job.scene, job.poses)
    hand = Hand(bullet, job.gripper)
    assert GraspExecution(world, hand, job.actions[0]).run().outcome == "success"
    assert world.poses()[0][2] == pytest.approx(0.15 + side / 2, abs=0.005)
    assert min(contact[8] for contact in bullet.getContactPoints(hand.id)) > -0.001


def test_contacts_that_were_forgotten_have_the_normals_of_the_bodies_as_they_are_now(bullet):
    bullet.reset()
    cube = Part([box([0.04] * 3)], 0.1, np.full(3, 1e-4))
    lower, upper = bullet.load([cube], fixed=True), bullet.load([cube], fixed=False)
    for body, z in ((lower, 0.5), (upper, 0.54)):
        bullet.resetBasePositionAndOrientation(body, (0, 0, z), (0, 0, 0, 1))
    bullet.step(30)
    for body in (lower, upper):  # They turn together, as a finger and its load do.
        turn = bullet.getQuaternionFromEuler((0, 1.0, 0))
        turned = bullet.multiplyTransforms((0, 0, 0), turn, *bullet.getBasePositionAndOrientation(body))
        bullet.resetBasePositionAndOrientation(body, *turned)

    def worst_error():
        bullet.performCollisionDetection()
        normals = np.array([contact[CONTACT_NORMAL] for contact in bullet.getContactPoints(upper, lower)])
        return np.abs(normals - (np.sin(1.0), 0, np.cos(1.0))).max()

    assert worst_error() > 0.5
    bullet.forget_contacts(upper)
    assert worst_error() < 0.05


@pytest.mark.parametrize("has_stops", [False, True])
def test_end_stops_keep_fingers_from_being_forced_beyond_their_stroke(bullet, gripper, has_stops):
    bullet.reset()
    hand, opened = Hand(bullet, gripper), gripper.joints_at(0.0)
    if has_stops:
        hand.add_end_stops()
    hand.place(gripper.grasp((0, 0, 0.5), 0, gripper.max_width), 0.0)
    hand.open_to(opened)
    finger = hand.palm + 1
    outwards = np.subtract(bullet.getLinkState(hand.id, finger)[0], bullet.getLinkState(hand.id, finger + 1)[0])
    for _ in range(30):
        force = 400 * outwards / np.linalg.norm(outwards)
        bullet.applyExternalForce(hand.id, finger, force, bullet.getLinkState(hand.id, finger)[0], bullet.WORLD_FRAME)
        bullet.step()
    beyond = max(abs(value - opened[name]) for name, value in hand.joints().items())
    assert beyond < 0.002 if has_stops else beyond > 0.02


def test_a_grasp_on_air_is_empty(bullet, gripper):
    (trial,) = run_job(bullet, cubes(gripper, gripper.grasp((0, 0.1, 0.002), 0, 0.08), [(0, 0)])).trials
    assert trial.outcome == "empty"


@pytest.mark.parametrize(("force", "mass", "outcome"), [(10, 5, "slipped"), (20, 2.6, "slipped"), (20, 0.7, "success")])
def test_friction_limits_the_weight_that_can_be_lifted(bullet, gripper, force, mass, outcome):
    """Two pads at 20 N and a friction of 0.6 hold 24 N: 2.4 kg at rest, and less while accelerating."""
    assert run_job(bullet, cube_job(replace(gripper, force=force), 0.04, mass)).trials[0].outcome == outcome


def test_a_finger_that_lands_on_an_object_is_a_collision(bullet, gripper):
    (trial,) = run_job(bullet, cubes(gripper, gripper.grasp((0.045, 0, 0.002), 0, 0.08), [(0, 0)])).trials
    assert trial.outcome == "collision"


def test_lifting_two_objects_or_an_obstacle_fails(bullet, gripper):
    grasp = gripper.grasp((0, 0, 0.002), 0, 0.08)
    assert run_job(bullet, cubes(gripper, grasp, [(-0.016, 0), (0.016, 0)])).trials[0].outcome == "several objects"
    assert run_job(bullet, cubes(gripper, grasp, [(0, 0), (0, 0.1)], obstacles=[0])).trials[0].outcome == "obstacle"


@pytest.mark.parametrize("corner", list(product((-0.16, 0.16), repeat=2)))
def test_at_each_corner_the_executed_pose_is_the_stored_pose(bullet, gripper, corner):
    grasp = gripper.grasp((*corner, 0.004), -np.pi / 2, 0.06)
    job = cubes(gripper, grasp, [corner])
    world = World(bullet, job.scene, job.poses)
    hand = Hand(bullet, gripper)
    assert GraspExecution(world, hand, grasp).descend()
    np.testing.assert_allclose(hand.T_world_base(), grasp.T_world_base, atol=1e-4)
    assert hand.joints() == pytest.approx(grasp.joints, abs=1e-4)
    assert run_job(bullet, job).trials[0].outcome == "success"


def test_the_lift_is_15_cm_and_the_shake_1_cm(bullet, gripper):
    job = cube_job(gripper, 0.04)
    moves = np.array([frame.T_world_base[:3, 3] for frame in run_job(bullet, job).trials[0].frames])
    moves -= job.actions[0].T_world_base[:3, 3]
    assert moves[-1, 2] == pytest.approx(0.15, abs=1e-4)
    assert np.linalg.norm(moves[:, :2], axis=1).max() == pytest.approx(0.01, abs=0.001)


def test_each_grasp_starts_from_the_same_state_and_only_the_first_advances_it(bullet, gripper):
    on_cube, on_air = gripper.grasp((0, 0, 0.002), 0, 0.08), gripper.grasp((0, 0.1, 0.002), 0, 0.08)
    job = cubes(gripper, on_cube, [(0, 0)])
    result = run_job(bullet, replace(job, actions=(on_air, on_cube, on_cube)))
    assert [trial.outcome for trial in result.trials] == ["empty", "success", "success"]
    np.testing.assert_allclose(result.poses[0][:3], (0, 0, 0.015), atol=0.001)
    assert run_job(bullet, replace(job, actions=(on_cube, on_air))).poses == {}


def test_an_object_whose_centre_leaves_the_workspace_is_lost(bullet, gripper):
    result = run_job(bullet, cubes(gripper, gripper.grasp((0, 0.1, 0.002), 0, 0.08), [(0.15, 0), (-0.17, 0)]))
    assert (list(result.poses), result.lost) == ([0], [1])
