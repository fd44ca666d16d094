"""Planning pushes, running them, and a Picker that pushes and digs."""

import math
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.scenes import POSE, Box, K, camera, capture_of, render, view

import grasping
from grasp_envs.geometry.convex import box
from grasp_envs.gym import DiscreteGrasps
from grasp_envs.objects.solid import Solid
from grasp_envs.planning.pushes import free_travel
from grasp_envs.planning.segments import parts_under
from grasp_envs.sim.cameras import place_bin_cameras
from grasp_envs.sim.jobs import Job, run_job
from grasp_envs.sim.layouts import packed_blocks
from grasp_envs.sim.scene import Scene
from grasping import DepthView, Grasp, Gripper, InputError, Picker, Policy, Push, ReplayBuffer, Workspace
from grasping.models.scorer import ScoreCalibration
from grasping.models.stored.values import LearnedValues
from grasping.planner.lookahead import ActionSet
from grasping.replay.store import ReplayStore

ABOVE = camera((0.0, -0.01, 0.7))
PACKED = [Box((0.05, 0.05, 0.03), (0.052 * x, 0.052 * y), 0) for x in (-0.5, 0.5) for y in (-0.5, 0.5)]
CUBE = Solid.of("cube", [box([0.04] * 3)])


def cube_at(x, y=0.0):
    return np.array([x, y, 0.02, 0, 0, 0, 1])


def test_a_thing_travels_until_what_it_shoves_meets_a_fixture_or_the_edge():
    """Along x: 20 mm to the next box, and 35 mm from that to the wall. Back: 100 mm to the edge. 16 mm are left."""
    boxes = [Box((0.04,) * 3, (-0.04, 0), 0), Box((0.04,) * 3, (0.02, 0), 0)]
    wall = grasping.Box((0.08, 0, 0.05), (0.01, 0.2, 0.1))
    top = capture_of([view(boxes, ABOVE)], Workspace(fixtures=[wall])).top
    parts = parts_under(top, np.array([each.at for each in boxes]))
    assert free_travel(top, 0.0)[parts] == pytest.approx([0.039, 0.019], abs=0.005)
    assert free_travel(top, math.pi)[parts] == pytest.approx([0.084, 0.104], abs=0.005)


@pytest.mark.parametrize("yaw", [0.0, math.pi / 2, 2.5])
def test_the_simulator_slides_the_hand_by_the_displacement(bullet, gripper, yaw):
    push = gripper.push((-0.06, 0, 0.01), yaw, (0.09, 0, 0))
    job = Job(Scene((CUBE,)), {0: cube_at(0)}, gripper=gripper, actions=(push,), observe=False, film=True)
    result = run_job(bullet, job)
    (trial,) = result.trials
    assert trial.outcome == "pushed" and 0.04 < result.poses[0][0] < 0.075
    moves = np.array([frame.T_world_base[:3, 3] for frame in trial.frames]) - push.T_world_base[:3, 3]
    assert moves[-1, :2] == pytest.approx([0.09, 0], abs=0.001) and np.abs(moves[:, 1]).max() < 0.001
    assert np.abs(moves[(moves[:, 0] > 0.002) & (moves[:, 0] < 0.088), 2]).max() < 0.001


def test_a_push_that_crushes_something_or_moves_an_obstacle_is_a_failure(bullet, gripper):
    job = Job(Scene((CUBE,), bin=(0.3, 0.3, 0.03)), {0: cube_at(0.11)}, gripper=gripper, observe=False)
    job = replace(job, actions=(gripper.push((0.06, 0, 0.01), 0.0, (0.07, 0, 0)),))
    assert run_job(bullet, job).trials[0].outcome == "collision"
    assert run_job(bullet, replace(job, scene=Scene((CUBE,), frozenset([0])))).trials[0].outcome == "obstacle"


@settings(max_examples=4, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.sampled_from(["parallel_80", "three_finger"]))
def test_planned_pushes_move_something_and_touch_no_wall(bullet, seed, name):
    rng, hand, size = np.random.default_rng(seed), Gripper.load(name), (0.36, 0.3, 0.06)
    blocks, arrangement = packed_blocks(rng)
    cameras = tuple((T, T) for T in place_bin_cameras(2, size, False, rng))
    start = run_job(bullet, Job(scene := Scene(blocks, bin=size, cameras=cameras, arrangement=arrangement)))
    actions = ActionSet(start.capture)
    actions.add_pushes(hand)
    pushes = tuple(actions.action(number) for number in rng.choice(len(actions), 3, replace=False))
    result = run_job(bullet, Job(scene, start.poses, gripper=hand.with_wrist(), actions=pushes, observe=False))
    assert [(trial.outcome, trial.hit_fixture) for trial in result.trials] == [("pushed", False)] * 3
    assert max(math.dist(state[:2], start.poses[n][:2]) for n, state in result.poses.items()) > 0.003


@pytest.mark.parametrize("name", ["load", "geometric"])
def test_a_picker_pushes_only_when_asked_and_only_where_no_grasp_is_good(gripper, name):
    policy, packed = getattr(Policy, name)(), view(PACKED, ABOVE)
    assert not isinstance(Picker(policy, gripper).next(packed), Push)
    grasp = Picker(policy, gripper, pushes=True).next(view())
    assert isinstance(grasp, Grasp) and not hasattr(grasp, "displacement")
    push = Picker(policy, gripper, pushes=True, reachable=lambda action: action.position[0] < 0).next(packed)
    assert (
        isinstance(push, Push)
        and push.position[0] < 0
        and push.joints == pytest.approx(gripper.joints_at(1.0), abs=1e-3)
    )
    assert (
        push.displacement[2] == 0 and push.position[2] < 0.025 and push.T_world_pregrasp[2, 3] > push.T_world_base[2, 3]
    )
    assert not any(each.is_under(push.position) for each in PACKED)
    assert any(each.is_under(push.position + push.displacement / 2) for each in PACKED)


def test_pushes_that_lead_nowhere_are_logged_and_given_up(policy, gripper):
    picker, packed, pushes = Picker(policy, gripper, pushes=True, min_score=0.9, log="log"), view(PACKED, ABOVE), []
    while (action := picker.next(packed)) and len(pushes) < 9:
        pushes.append(action.displacement.tolist())
        picker.report(True)
    assert len(pushes) == 4 and picker.reason.startswith("stuck") and picker.next(packed) is None
    assert [(a.displacement.tolist(), a.outcome) for a in ReplayBuffer.open("log")] == [
        (each, "pushed") for each in pushes
    ]
    assert not len(ReplayStore(ReplayBuffer.open("log").path).sample(8, np.random.default_rng(0)))
    assert isinstance(picker.next(view([replace(each, at=np.add(each.at, 0.03)) for each in PACKED], ABOVE)), Push)


def always_scoring(score):
    alike = SimpleNamespace(score=lambda candidates: np.full(len(candidates), math.log(score / (1 - score))))
    return Policy(alike, ScoreCalibration())


ROOMY_BIN = Workspace.bin((0, 0, 0), (0.45, 0.45, 0.02))


@pytest.mark.parametrize(
    ("score", "workspace", "pushes"), [(0.6, None, 0), (0.3, None, 4), (0.3, ROOMY_BIN, 0), (0.1, ROOMY_BIN, 1)]
)
def test_in_a_bin_it_pushes_once_and_only_before_a_poor_grasp(gripper, score, workspace, pushes):
    picker, count = Picker(always_scoring(score), gripper, workspace, pushes=True), 0
    while isinstance(picker.next(view([Box((0.04, 0.1, 0.04), (0, 0), 0)], ABOVE)), Push):
        picker.report(True)
        count += 1
    assert count == pushes


def test_a_failure_counts_half_after_a_push(gripper):
    picker, bar = Picker(always_scoring(0.5), gripper, pushes=True), Box((0.04, 0.1, 0.04), (0, 0), 0)
    for kind, success in ((Grasp, False), (Push, False)):  # A push that jams is the last.
        assert isinstance(picker.next(view([bar], ABOVE)), kind)
        picker.report(success)
    assert picker.next(view([replace(bar, at=(0.02, 0))], ABOVE)).score == pytest.approx(1 / (1 + math.exp(0.5)))


def test_a_push_that_jams_is_the_last_until_the_scene_is_changed(policy, gripper):
    picker, packed = Picker(policy, gripper, pushes=True, min_score=0.9), view(PACKED, ABOVE)
    assert isinstance(picker.next(packed), Push)
    picker.report(False)
    assert picker.next(packed) is None and picker.reason.startswith("stuck")
    assert isinstance(picker.next(view([replace(each, at=np.add(each.at, 0.03)) for each in PACKED], ABOVE)), Push)


WANTED, COVER = Box((0.03, 0.05, 0.02), (0, 0), 0), Box((0.12, 0.04, 0.025), (0, 0), 0, lift=0.02)
FAR = Box((0.03, 0.03, 0.04), (0.1, -0.1), 0)


def marked(boxes, obstacles=()):
    depth, label = render(boxes, ABOVE)
    obstacle_mask = np.isin(label, obstacles) if obstacles else None
    return DepthView(depth, K, ABOVE, target_mask=label == 0, obstacle_mask=obstacle_mask)


@pytest.mark.parametrize("name", ["load", "geometric"])
def test_digging_takes_away_what_lies_on_the_target_and_no_more(gripper, name):
    picker = Picker(getattr(Policy, name)(), gripper, dig=True)
    first = picker.next(marked([WANTED, COVER, FAR]))
    assert COVER.is_under(first.position) and first.clears_way
    picker.report(True)
    second = picker.next(marked([WANTED, FAR]))
    assert WANTED.is_under(second.position) and not second.clears_way
    nothing = DepthView(render([FAR], ABOVE)[0], K, ABOVE, target_mask=np.zeros((480, 640)))
    assert picker.next(nothing) is None and picker.reason.startswith("empty")


def test_learned_values_choose_and_the_picker_shows_the_motions_that_they_expect(policy, gripper):
    """These values like pushes best, and expect two more motions after any that does not lift the target."""

    def run(name, features):
        return 9 * features[..., :1] if name == "later_lifts" else 0 * features[..., :1]

    valued, awkward = (
        replace(policy, values=LearnedValues(run, 0.5, knows_pushes=True)),
        view([Box((0.078, 0.09, 0.03))]),
    )
    assert isinstance(Picker(valued, gripper, pushes=True).next(awkward), Push)
    picker = Picker(valued, gripper, dig=True)
    grasp = picker.next(marked([WANTED, FAR]))
    assert picker.motions_needed == pytest.approx(1 + 2 * (1 - grasp.score), abs=1e-4)


def test_digging_leaves_an_obstacle_alone(policy, gripper):
    picker = Picker(policy, gripper, dig=True, pushes=True, min_score=0.9)
    while action := picker.next(marked([WANTED, COVER, FAR], obstacles=[1])):
        assert isinstance(action, Grasp) and action.position[1] < -0.017 and not action.clears_way
        picker.report(False)
    assert picker.reason.startswith("stuck")


def test_what_cannot_push_or_dig_is_refused(policy, gripper):
    with pytest.raises(InputError, match="suction cup"):
        Picker(policy, Gripper.load("suction_30"), pushes=True)
    with pytest.raises(InputError, match="target_mask"):
        Picker(policy, gripper, dig=True).next(DepthView(render()[0], K, POSE))


def test_gymnasium_offers_pushes():
    env = gymnasium.make(
        "grasp_envs/Grasp-v0", gripper_types="parallel_80", target_num=1, seq_len=3, num_cam=4, pushes=True
    )
    scene = env.reset(seed=3)[0]["scene"]
    rows, columns = np.nonzero(scene[1])
    y, x = (np.array([rows.mean(), columns.min()]) - 95.5) * 0.002 / 0.16
    observation, reward, _, _, info = env.step(np.array([x - 0.17, y, 0, 1, 1], np.float32))
    assert (info["outcome"], reward) == ("pushed", 0) and np.nonzero(observation["scene"][1])[
        1
    ].mean() > columns.mean() + 5
    assert env.step(np.array([0.9, 0.9, 0, 1, 1], np.float32))[4]["outcome"] == "declined"
    discrete = DiscreteGrasps(env, cells=4, rotations=2, openings=2)
    assert discrete.action_space.n == 128 and [discrete.action(n)[4] for n in (63, 64)] == [-1, 1]
    env.close()
