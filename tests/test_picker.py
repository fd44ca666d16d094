"""`Picker`, and the limits that it shares with `predict`."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from support.scenes import BOX, POSE, Box, K, assert_across, render, view

from grasp_envs.sim.cameras import add_sensor_noise
from grasping import DepthView, Gripper, InputError, Picker, Policy, ReplayBuffer
from grasping.models.scorer import ScoreCalibration

OTHER = Box((0.04, 0.04, 0.03), (-0.09, 0.08), 0)


def noisy(boxes, seed):
    return DepthView(add_sensor_noise(render(boxes)[0], 1.0, np.random.default_rng(seed)), K, POSE)


def is_alike(one, other):
    return np.linalg.norm(one.position[:2] - other.position[:2]) < 0.015 and abs(math.sin(one.yaw - other.yaw)) < 0.45


def scores_until_it_gives_up(gripper, score, **limits):
    """On a bar whose grasps all start with this score, and all fail."""
    alike = SimpleNamespace(score=lambda actions: np.full(len(actions), math.log(score / (1 - score))))
    picker, scores = Picker(Policy(alike, ScoreCalibration()), gripper, **limits), []
    while action := picker.next(view([Box((0.04, 0.2, 0.03), (0, 0), 0)])):
        picker.report(False)
        scores.append(action.score)
    return scores


@pytest.mark.parametrize("name", ["load", "geometric"])
def test_a_failed_grasp_is_not_offered_again_until_its_surroundings_change(gripper, name):
    picker, near = Picker(getattr(Policy, name)(), gripper), Box((0.015,) * 3, (0.035, 0.018), 30)
    first = picker.next(view())
    picker.report(False)
    for seen in (view(), noisy([BOX], 0), noisy([BOX], 1), view([BOX, Box((0.3, 0.02, 0.4), (0, 0.17), 0)])):
        assert not is_alike(picker.next(seen), first)
    picker.next(view([Box(at=(0.06, -0.03)), near]))
    assert picker.next(view()).to_dict()["position"] == first.to_dict()["position"]


def test_after_failures_on_one_object_the_others_get_their_turn(policy, gripper):
    picker, seen, tried = Picker(policy, gripper), view([BOX, OTHER]), []
    for _ in range(4):
        tried.append(bool(picker.next(seen).position[0] > 0))
        picker.report(False)
    assert set(tried) == {True, False}


def test_it_tells_empty_from_stuck(policy, gripper):
    picker, seen, tried = Picker(policy, gripper), view(), []
    assert picker.next(view([])) is None and picker.reason.startswith("empty")
    while (action := picker.next(seen)) and len(tried) < 20:
        assert picker.reason is None and not any(is_alike(action, earlier) for earlier in tried)
        tried.append(action)
        picker.report(False)
    assert 2 <= len(tried) < 20 and picker.reason.startswith("stuck") and "failed already" in picker.reason
    picker = Picker(policy, gripper, min_score=0.7)
    assert picker.next(view([Box((0.15, 0.15, 0.03))])) is None and picker.reason.startswith("stuck")


def test_a_thing_that_slips_and_shifts_every_time_is_given_up_until_someone_moves_it(policy, gripper):
    picker, motions = Picker(policy, gripper), 0
    while picker.next(view([Box(at=(0.05 + 0.02 * (motions % 2), -0.03))])) and motions < 20:
        picker.report(False)
        motions += 1
    assert motions == 5 and picker.reason.startswith("stuck")
    assert picker.next(view([Box(degrees=120)]))


@pytest.mark.parametrize(("score", "motions"), [(0.01, 1), (0.1, 2), (0.25, 3), (0.99, 5)])
def test_the_less_likely_an_object_is_to_hold_the_sooner_it_is_given_up(gripper, score, motions):
    """Each failure takes 1 off the logit, and 3% is -3.5. With the default min_score, 5% is -2.9."""
    assert len(scores_until_it_gives_up(gripper, score, min_score=0)) == motions
    assert len(scores_until_it_gives_up(gripper, score)) == motions - (score < 0.99)


def test_scores_count_the_failures_on_their_object_in(gripper):
    """Logits of 0, -1, -2 and -3."""
    assert scores_until_it_gives_up(gripper, 0.5, min_score=0) == pytest.approx([0.5, 0.269, 0.119, 0.047], abs=0.001)
    assert scores_until_it_gives_up(gripper, 0.5, min_score=0.2) == pytest.approx([0.5, 0.269], abs=0.001)


class Cell:
    """Every grasp has a logit of 0, and the test says which box the next one is on."""

    def __init__(self, *tools):
        alike = SimpleNamespace(score=lambda actions: np.zeros(len(actions)))
        self._picker = Picker(Policy(alike, ScoreCalibration()), tools, reachable=self._is_wanted)

    def _is_wanted(self, grasp):
        return math.dist(grasp.position[:2], self._box.at) < 0.012 and grasp.gripper == self._tool.name

    def cost(self, tool, box, others=(), success=None):
        """What is taken off the logit of a grasp on this box, which is then reported to have ended so."""
        self._tool, self._box = tool, box
        score = self._picker.next(view([box, *others])).score
        if success is not None:
            self._picker.report(success)
        return -math.log(score / (1 - score))


def cube(x, y=0.0):
    return Box((0.04, 0.04, 0.04), (x, y), 0)


def test_a_failure_counts_less_for_things_further_away_and_for_other_tools(gripper):
    cup, (first, near, far) = Gripper.load("suction_20"), map(cube, (-0.1, -0.025, 0.12))
    cell = Cell(gripper, cup)
    assert cell.cost(gripper, first, [near, far], success=False) == 0
    assert cell.cost(gripper, first, [near, far]) == pytest.approx(1)
    assert cell.cost(cup, first, [near, far]) == pytest.approx(0.4)
    assert cell.cost(gripper, near, [first, far]) == pytest.approx(0.5, abs=0.17)
    assert cell.cost(gripper, far, [first, near]) == 0


def test_a_failure_fades_as_neighbours_are_lifted_and_goes_with_its_object(gripper):
    cell, hard, neighbour = Cell(gripper), cube(0), Box((0.11, 0.03, 0.06), (0.08, 0), 0)
    cell.cost(gripper, hard, [neighbour], success=False)
    cell.cost(gripper, neighbour, [hard], success=True)
    assert cell.cost(gripper, hard, success=True) == pytest.approx(0.5)
    assert cell.cost(gripper, hard) == 0


def test_it_keeps_to_min_score(policy, gripper):
    awkward = view([Box((0.074, 0.12, 0.008))])
    best = policy.predict(awkward, gripper)[0].score
    picker = Picker(policy, gripper, min_score=(1 + best) / 2)
    assert picker.next(awkward) is None and f"scores {best:.2f}" in picker.reason and picker.reason.startswith("stuck")
    assert min(grasp.score for grasp in policy.predict(view(), gripper, top_k=100, min_score=0.6)) >= 0.6


def test_reachable_is_asked_best_first_and_about_the_twin(policy, gripper):
    asked = []

    def only_backwards_and_left(grasp):
        asked.append(grasp)
        return grasp.yaw < 0 and grasp.position[0] < 0 and grasp.T_world_pregrasp[2, 3] > grasp.T_world_base[2, 3]

    seen = view([BOX, OTHER])
    action = Picker(policy, gripper, reachable=only_backwards_and_left).next(seen)
    assert_across(action, OTHER)
    assert action.yaw < 0 and [each.score for each in asked] == sorted((each.score for each in asked), reverse=True)
    assert abs(asked[0].yaw - asked[1].yaw) == pytest.approx(math.pi)
    picker = Picker(policy, gripper, reachable=lambda _: False)
    assert picker.next(seen) is None and "reachable" in picker.reason


def test_it_logs_each_reported_attempt_once(cli, policy, gripper):
    picker, actions = Picker(policy, gripper, log="log"), []
    for success in (False, True):
        actions.append(picker.next(view()))
        picker.report(success)
    with pytest.raises(InputError, match="no action to report"):
        picker.report(True)
    logged = [(a.position.tolist(), a.success, a.step) for a in ReplayBuffer.open("log")]
    assert logged == [(actions[0].position.tolist(), False, 0), (actions[1].position.tolist(), True, 1)]
    assert cli("train --learn_only --load_replay_buffer log --epoch 1 --iter_per_epoch 1").status == 0
