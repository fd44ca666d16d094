"""What a grasp would meet, the teacher that judges it from that, and the labels that it makes."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.attempts import stored
from support.scenes import placed

from grasp_envs.geometry.convex import box
from grasp_envs.geometry.transforms import Z, rotation_about, to_quaternion
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.contacts import Finger, Lip, Load
from grasp_envs.sim.scene import SceneSettings, draw_scene
from grasping import Gripper, Policy
from grasping.models.checkpoint import read_checkpoint
from grasping.models.scorer import HELD
from grasping.replay.store import ReplayStore
from grasping.simulators import load_sampler
from grasping.training.judging import Judge
from grasping.training.label_buffer import LabelBuffer
from grasping.training.labelling import LabellingJob
from grasping.training.settings import Settings
from grasping.training.teacher_fitting import TeacherFit

SIZE = np.array([0.06, 0.04, 0.03])


def blocks(*poses):
    """A judge of blocks that each have an x, a y, a height above the table and a turn; and the view of them."""
    solid = Solid.of("block", [box(SIZE)])
    scene = draw_scene([solid], SceneSettings(targets=len(poses), cameras=1), np.random.default_rng(0))
    states = {
        number: np.array([x, y, z + SIZE[2] / 2, *to_quaternion(rotation_about(Z, turn))])
        for number, (x, y, z, turn) in enumerate(poses)
    }
    scene = replace(scene, solids=(solid,) * len(poses))
    return Judge(scene, states), scene.look(states, 0).top


def grasp_at(top, tool, position, yaw=0.0):
    place, yaw = top.from_world(np.array(position), yaw)
    return placed(top, [tool.opening(tool.max_width)], [place], [yaw])


@pytest.fixture(scope="module")
def teacher():
    return TeacherFit(read_checkpoint("shipped").training["teachers"]).teacher()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(turn=st.floats(-3, 3), aside=st.floats(-0.01, 0.01), along=st.floats(-0.012, 0.012), askew=st.floats(-0.2, 0.2))
def test_the_rays_tell_how_a_jaw_would_meet_a_block(gripper, turn, aside, along, askew):
    judge, top = blocks((0.02, -0.03, 0, turn))
    place = [0.02, -0.03, 0.005] + rotation_about(Z, turn) @ [along, aside, 0]
    contacts = judge.true_contacts(grasp_at(top, gripper, place, turn + np.pi / 2 + askew), gripper.force)
    fingers, load = Finger(*contacts.parts[0].T), Load(*contacts.load[0])
    assert load.takes_hold and not load.other_share and not load.covered and load.room > 0
    assert fingers.slant / 2.5 == pytest.approx([abs(askew)] * 2, abs=0.02)
    assert contacts.misfit[0] == pytest.approx([-aside, -askew], abs=0.004)
    assert np.linalg.norm(contacts.lever[0]) == pytest.approx(np.linalg.norm([aside, along, 0.01]), abs=1e-4)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(turn=st.floats(-3, 3), along=st.floats(0.005, 0.02))
def test_a_block_that_is_gripped_off_its_middle_hangs_by_its_far_end_and_lifts_its_near_one(gripper, turn, along):
    judge, top = blocks((0, 0, 0, turn))
    place = rotation_about(Z, turn) @ [along, 0, 0.005]
    contacts = judge.true_contacts(grasp_at(top, gripper, place, turn + np.pi / 2), gripper.force)
    load = Load(*contacts.load[0])
    assert 0.05 * load.tail == pytest.approx(SIZE[0] / 2 - along, abs=0.001)
    assert SIZE[0] / 2 + along - 0.002 < 0.06 * load.hanging_length < np.hypot(SIZE[0] / 2 + along, SIZE[2])
    assert load.drags < -0.99 and load.meets_palm < 0 < load.palm_gap


def test_the_rays_tell_a_cup_on_a_face_from_one_over_an_edge_or_a_seam():
    judge, top, cup = *blocks((0, 0, 0, 0), (0, 0.043, 0, 0)), Gripper.load("suction_20")
    lips = [judge.true_contacts(grasp_at(top, cup, (0, y, 0.027)), cup.force) for y in (0, -0.015, 0.02)]
    assert [bool(Lip(*each.parts[0, 0]).seals) for each in lips] == [True, False, False]
    assert [bool(Load(*each.load[0]).other_share) for each in lips] == [False, False, True]


def test_the_rays_tell_two_blocks_between_the_pads_from_one():
    judge, top, jaw = *blocks((0, 0, 0, 0), (0, 0.043, 0, 0)), Gripper.load("parallel_140")
    both, one = (
        judge.true_contacts(grasp_at(top, jaw, (0, y, 0.005), yaw), jaw.force) for y, yaw in ((0.02, np.pi / 2), (0, 0))
    )
    assert not Load(*both.load[0]).takes_hold and not both.parts.any()
    assert Load(*one.load[0]).takes_hold and Finger(*one.parts[0].T).touches.all()
    ends_of_both = judge.true_contacts(grasp_at(top, jaw, (0, 0.018, 0.005)), jaw.force)
    assert not Load(*ends_of_both.load[0]).takes_hold


@settings(max_examples=12, deadline=None, derandomize=True)
@given(turn=st.floats(-3, 3), shift=st.floats(0, 0.05))
def test_a_block_rides_on_another_as_far_as_its_middle_is_over_it(turn, shift):
    x, y, _ = [0.05, -0.08, 0] + rotation_about(Z, turn) @ [shift, 0, 0]
    judge, _ = blocks((0.05, -0.08, 0, turn), (x, y, SIZE[2], turn))
    assert judge.shapes.overhang.tolist() == [pytest.approx(max(shift - SIZE[0] / 2, 0), abs=0.007), np.inf]
    assert judge.shapes.bears_alone.tolist() == [True, False]


def test_a_block_across_two_others_rests_on_neither_alone():
    judge, _ = blocks((-0.035, 0, 0, 0), (0.035, 0, 0, 0), (0, 0, SIZE[2], 0))
    assert not judge.shapes.bears_alone.any()


def test_the_shipped_teacher_knows_a_good_grasp_from_a_collision_a_miss_and_a_buried_block(teacher, gripper):
    judge, top = blocks((0, 0, 0, 0), (0, 0.15, 0, 0), (0.02, 0.15, 0.03, 0))

    def chance(x, y):
        candidate, rng = grasp_at(top, gripper, (x, y, 0.005), np.pi / 2), np.random.default_rng(0)
        return judge.verdict(teacher, candidate, gripper.force, np.zeros((1, 1)), 8, rng).endings[0, 0, HELD]

    assert chance(0, 0) > 0.9 and max(chance(0, 0.04), chance(0.06, 0)) < 0.1 and chance(-0.02, 0.15) < 0.6


def test_a_label_falls_off_smoothly_where_the_cameras_error_decides(teacher):
    """A cup's lip ends 4 mm inside an edge. A good camera places it surely enough, and a noisy one does not."""
    judge, top, cup = *blocks((0, 0, 0, 0)), Gripper.load("suction_20")
    noisy = Judge(replace(judge.shapes.scene, noise=1.0), judge.shapes.poses)
    candidate, rng = grasp_at(top, cup, (0.016, 0, 0.027)), np.random.default_rng(0)
    sure, unsure = (each.verdict(teacher, candidate, cup.force, np.zeros((1, 1)), 40, rng) for each in (judge, noisy))
    assert 0.3 < unsure.endings[0, 0, HELD] < sure.endings[0, 0, HELD] - 0.08


def test_a_few_hundred_attempts_fit_a_teacher_which_is_saved_and_resumed(random_attempts):
    attempts, fit, rng = stored(random_attempts), TeacherFit(), np.random.default_rng(0)
    fit.add(attempts[:20])
    assert fit.fit(rng) is None and not fit.teacher().knows(is_cup=False)
    fit.add(attempts[20:])
    assert fit.fit(rng) < 0.5 and fit.teacher().knows(is_cup=False)

    resumed = TeacherFit(copy.deepcopy(fit.state()), continues=True)
    resumed.load(ReplayStore(random_attempts), is_new=False)
    for each in (fit, resumed):
        each.add(attempts[:50])
        each.fit(np.random.default_rng(1))
    for name, weights in fit.teacher().fingers.items():
        np.testing.assert_array_equal(weights, resumed.teacher().fingers[name])


@pytest.fixture(scope="module")
def labelled(teacher, policy, bullet):
    flags = Settings(target_num=3, num_cam=1)
    sampler, acting = load_sampler(flags, flags.scene_settings(), "train"), Policy(policy.scorer.portable())
    return [LabellingJob(sampler, flags, acting, teacher, seed).run(bullet) for seed in range(3)]


def test_a_scene_gives_hundreds_of_labels_for_both_stages_and_both_kinds_of_tool(labelled):
    assert all(scene.count > 500 and scene.windows for scene in labelled)
    blocks = [each for scene in labelled for each in scene.crops]
    assert {each.crops.is_cup for each in blocks} == {False, True}
    held = np.concatenate([each.targets.endings[:, 0, HELD] for each in blocks])
    assert 0 <= held.min() < 0.1 and 0.9 < held.max() <= 1


def test_the_label_buffer_keeps_the_newest_within_its_memory(labelled):
    buffer, rng = LabelBuffer(max_mb=8), np.random.default_rng(0)
    for scene in labelled[:2] * 10 + labelled[2:] * 30:
        buffer.add(scene)
        assert 0 < buffer.nbytes <= 8e6
    windows, crops = buffer.sample(20, 64, rng)
    assert all(any(each is own for own in labelled[2].windows) for each in windows) and len(windows) == 20
    assert all(any(each.crops.wide.base is own.crops.wide for own in labelled[2].crops) for each in crops)
    assert sum(each.size for each in crops) == 64
