"""Scenes in which an earlier policy chose wrongly, with a high score. Nothing but training mends these."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.processes import SMALL
from support.scenes import POSE, SHAPE, Box, K, render, view

from grasp_envs.geometry.convex import box
from grasp_envs.grippers.catalog import GripperSet
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.sim.scene import SceneSettings
from grasping import DepthView, Gripper, Policy

TURNS = (0, 25, 70)  # [degrees]
STILL_WRONG = pytest.mark.xfail(strict=True, reason="The shipped policy chooses wrongly here too.")


def cases(*values, still_wrong):
    return [pytest.param(*each, marks=[STILL_WRONG] * (each in still_wrong)) for each in itertools.product(*values)]


def side_by_side(size, offsets, degrees, at=(0.01, -0.02)):
    rotation = Box(degrees=degrees).rotation[:2, :2]
    return [Box(size, tuple(at + rotation @ offset), degrees) for offset in offsets]


def without_depth(boxes, is_lost):
    """`is_lost` takes the points at which the pixels' rays pass the height of the first box's top, in its frame."""
    v, u = np.indices(SHAPE)
    rays = np.stack([u, v, np.ones(SHAPE)], axis=-1) @ np.linalg.inv(K).T @ POSE[:3, :3].T
    points = POSE[:3, 3] + rays * ((boxes[0].size[2] - POSE[2, 3]) / rays[..., 2:])
    return DepthView(np.where(is_lost(boxes[0].local(points)), 0, render(boxes)[0]), K, POSE)


def degrees_off(grasp, direction, period=180):
    return abs((np.degrees(grasp.yaw) - direction + period / 2) % period - period / 2)


def room_on(top, position):
    """How far a point is inside the edges of a box's top."""
    return (np.array(top.size[:2]) / 2 - np.abs(top.local(position)[:2])).min()


BOTH_TAKEN = [(0.002, 0), (0.002, 70), (0.003, 70), (0.004, 25)]


@pytest.mark.parametrize(("gap", "degrees"), cases((0.002, 0.003, 0.004), TURNS, still_wrong=BOTH_TAKEN))
def test_of_two_bars_side_by_side_one_is_taken_end_to_end(policy, gripper, gap, degrees):
    bars = side_by_side((0.022, 0.06, 0.03), [(0, 0), (0.022 + gap, 0)], degrees)
    (grasp,) = policy.predict(view(bars), gripper)
    assert degrees_off(grasp, degrees + 90) < 15 and max(room_on(bar, grasp.position) for bar in bars) > 0.003


@pytest.mark.parametrize(("gap", "degrees"), list(itertools.product((0.003, 0.005), TURNS)))
def test_a_cup_keeps_off_gaps_that_give_no_depth(policy, gap, degrees):
    pitch = np.array([0.07, 0.05]) + gap
    cartons = side_by_side((0.07, 0.05, 0.04), pitch * [(0, 0), (0, 1), (1, 0), (1, 1)], degrees, at=(-0.03, -0.03))

    def is_in_a_gap(points):
        from_middle = np.abs(points[..., :2] - pitch / 2)
        return (from_middle < gap / 2).any(axis=-1) & (from_middle < pitch - gap / 2).all(axis=-1)

    (grasp,) = policy.predict(without_depth(cartons, is_in_a_gap), Gripper.load("suction_30"))
    assert max(room_on(carton, grasp.position) for carton in cartons) > 0.015


@pytest.mark.parametrize(("bore", "degrees"), list(itertools.product((0.005, 0.008, 0.012), TURNS)))
def test_a_cup_goes_beside_a_bore_that_gives_no_depth(policy, bore, degrees):
    plate = Box((0.12, 0.08, 0.01), (0.01, -0.02), degrees)
    seen = without_depth([plate], lambda points: np.hypot(points[..., 0], points[..., 1]) < bore / 2)
    (grasp,) = policy.predict(seen, Gripper.load("suction_30"))
    assert np.hypot(*plate.local(grasp.position)[:2]) > 0.015 + bore / 2 and room_on(plate, grasp.position) > 0.015


@pytest.mark.parametrize(("degrees", "crossing"), list(itertools.product((0, 25, 70, 130), (45, 70, 90))))
def test_of_two_crossed_bars_the_upper_one_is_taken(policy, gripper, degrees, crossing):
    lower = Box((0.025, 0.15, 0.025), (0.01, -0.02), degrees)
    upper = replace(lower, degrees=degrees + crossing, lift=0.025)
    (grasp,) = policy.predict(view([lower, upper]), gripper)
    assert upper.is_under(grasp.position) and degrees_off(grasp, upper.degrees) < 20


@pytest.mark.parametrize("degrees", range(0, 90, 7))
def test_the_pads_meet_a_cube_squarely(policy, gripper, degrees):
    (grasp,) = policy.predict(view([Box((0.04,) * 3, (0.013, -0.021), degrees)]), gripper)
    assert degrees_off(grasp, degrees, period=90) < 5


@STILL_WRONG
def test_a_cup_takes_a_flat_carton_from_the_top_of_a_heap_near_its_centre(policy):
    heap = [
        Box((0.08, 0.05, 0.04), at, 40 * n) for n, at in enumerate([(-0.07, 0), (0.06, 0.02), (0, 0.09), (0.02, -0.09)])
    ]
    carton = Box((0.2, 0.09, 0.02), (0, 0), 10, lift=0.04)
    (grasp,) = policy.predict(view([*heap, carton]), Gripper.load("suction_20"))
    assert np.hypot(*carton.local(grasp.position)[:2]) < 0.025 and grasp.score > 0.5


@pytest.mark.slow
def test_a_block_on_a_totes_floor_is_gripped_high_enough_to_survive_a_noisy_camera(policy, gripper, bullet):
    objects = ObjectSet("test", [Solid.of("block", [box((0.05, 0.04, 0.035))])])
    totes = SceneSettings(targets=1, bin=(0.4, 0.3, 0.14), noise="sensor")
    outcomes = []
    for number in range(40):
        episode = EpisodeSampler(GripperSet([gripper.name], "test"), objects, totes).episode(0, number)
        episode.record(episode.first_job().run(bullet))
        if grasps := policy.choose(episode.capture, policy.tools([gripper])):
            (attempt,) = episode.record(replace(episode.try_actions(gripper, grasps), observe=False).run(bullet))
            outcomes += [attempt.outcome.value] * (grasps[0].score > 0.8)
    assert len(outcomes) > 25 and outcomes.count("collision") <= 1


@pytest.mark.slow
def test_a_little_fine_tuning_in_a_bin_leaves_sure_scores_sure(cli, policy):
    assert (
        cli("train", SMALL, "--load_checkpoint shipped --bin 0.4 0.3 0.14 --epoch 3 --attempts_per_scene 8").status == 0
    )
    seen = view([Box((0.05, 0.07, 0.04))])
    for tool in map(Gripper.load, ("parallel_80", "suction_30")):
        before, after = (each.predict(seen, tool)[0].score for each in (policy, Policy.load("run")))
        assert before > 0.85 and after == pytest.approx(before, abs=0.1)  # So few attempts move it by about 0.05.
