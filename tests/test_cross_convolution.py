"""The first architecture, and what all models share: their calibration and their devices."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit
from support.direct import direct_logits
from support.scenes import BOX, Box, capture_of, placed, view

from grasp_envs.grippers.opening import NOTHING
from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.candidates import find_candidates
from grasping import Gripper, Policy
from grasping.models.devices import CPU, has_fast_bfloat16
from grasping.models.scorer import ScoreCalibration
from grasping.models.stored.cross_convolution import CrossConvolution, crop_batch
from grasping.models.stored.features import clearance_penalty, features_of, lattice_of
from grasping.models.stored.finger_features import finger_features, mirror

YAWS = np.arange(8) * np.pi / 4


@pytest.fixture(scope="module")
def top():
    return capture_of([view([BOX, Box((0.05, 0.02, 0.07), (-0.02, 0.01), 80), Box((0.02,) * 3, (-0.15, 0.15))])]).top


@pytest.fixture(scope="module")
def openings():
    gripper = Gripper.load("three_finger")
    return [gripper.opening(gripper.max_width * scale) for scale in (0.7, 1)]


def network(model_type="adagrasp"):
    torch.manual_seed(0)
    return CrossConvolution(model_type)


def dense_logits(net, candidates):
    return net.score(candidates) + clearance_penalty(*features_of(candidates)[:2])


@pytest.mark.parametrize("model_type", ["adagrasp", "adagrasp_init_only", "scene_only"])
def test_crops_give_the_dense_networks_values(top, openings, model_type):
    net, candidates = network(model_type), find_candidates(top, openings, YAWS + 0.1, shift=0.002)
    dense, chosen = dense_logits(net, candidates), np.linspace(0, len(candidates) - 1, 40).astype(int)
    assert dense.std() > 0.003
    np.testing.assert_allclose(net(net.examples(candidates.only(chosen))).detach(), dense[chosen], atol=1e-4)


def test_fast_inference_equals_direct_convolution(top, openings):
    net, candidates = network(), find_candidates(top, openings, YAWS)
    np.testing.assert_allclose(dense_logits(net, candidates), direct_logits(net, candidates), atol=1e-4)


def test_turning_the_scene_by_90_degrees_turns_the_scores(top, openings):
    turned = HeightMap(top.center, np.rot90(top.maps, -1, (1, 2)).copy())  # Rows run along +y.
    scores = []
    for seen, back in ((top, 0), (turned, 2)):
        # Off the cells' borders, where rounding could go either way.
        candidates = find_candidates(seen, openings, YAWS + 0.1, shift=0.0007)
        lattice = lattice_of(candidates)
        keys = zip(candidates.opening, (lattice.rotation - back) % 8, *lattice.cell.T, strict=True)
        scores.append(dict(zip(keys, dense_logits(network(), candidates), strict=True)))
    shared = scores[0].keys() & scores[1].keys()
    assert len(shared) > 0.99 * max(map(len, scores)) > 100
    assert np.mean([abs(scores[0][key] - scores[1][key]) < 1e-3 for key in shared]) > 0.97


@pytest.mark.parametrize(
    ("model_type", "sees_open", "sees_closed"),
    [("adagrasp", True, True), ("adagrasp_init_only", True, False), ("scene_only", False, False)],
)
def test_each_model_type_sees_what_it_should_of_the_gripper(top, gripper, model_type, sees_open, sees_closed):
    net = network(model_type)
    own, other = gripper.opening(gripper.max_width), Gripper.load("angular_100")
    blind = replace(own, undersides=np.stack([own.undersides[0], np.full_like(own.undersides[1], NOTHING)]))
    openings = (own, other.opening(other.max_width), blind)
    batch = net.examples(placed(top, openings, [(*BOX.at, 0.01)] * 3, [0.5] * 3))
    base, *changed = net(batch).tolist()
    assert [abs(logit - base) > 1e-5 for logit in changed] == [sees_open, sees_closed]


def test_mirrored_features_are_those_of_the_mirrored_scene(top, gripper):
    opening, z = gripper.opening(0.08), np.array([0.005])
    flipped = HeightMap(top.center, top.maps[:, ::-1].copy())
    own, other = (
        finger_features(seen, opening, np.array([[0.0513, -0.0217 * sign]]), z, np.array([0.2 * sign]))[0]
        for seen, sign in ((top, 1), (flipped, -1))
    )
    assert np.abs(own - other).max() > 0.1
    np.testing.assert_allclose(mirror(own, np.array([False]), np.array([True])), other, atol=1e-3)


def test_augmentation_mirrors_scene_and_gripper_together(top, openings):
    (example,) = network().examples(placed(top, openings[1:], [(0.03, -0.01, 0.01)], [0.0]))
    (crop,), (hand,), _ = crop_batch([example], CPU)
    crops, hands, _ = crop_batch([example] * 32, CPU, np.random.default_rng(0))
    flips, seen = [(), (-1,), (-2,), (-1, -2)], set()
    for own_crop, own_hand in zip(crops, hands, strict=True):
        seen.add(flip := min(flips, key=lambda axes: (crop.flip(axes) - own_crop).abs().sum()))
        assert torch.equal(hand.flip(flip), own_hand)
    assert len(seen) == 4


def test_calibration_recovers_a_known_skew():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, 20_000)
    assert ScoreCalibration().refit(logits, rng.random(len(logits)) < expit(0.5 * logits + 1)) == pytest.approx(
        (0.5, 1, 1, 0), abs=0.05
    )


def test_calibration_finds_that_cups_are_overrated_and_can_be_undone():
    rng = np.random.default_rng(0)
    logits, is_cup = rng.normal(0, 3, 40_000), rng.random(40_000) < 0.4
    chances = expit(np.where(is_cup, 0.6 * logits - 1, logits - 0.5))
    fit = ScoreCalibration().refit(logits, rng.random(len(logits)) < chances, is_cup)
    scores = fit.probability(fit.aligned(logits, is_cup))
    assert scores == pytest.approx(chances, abs=0.02) and fit.scorers_logit(scores, is_cup) == pytest.approx(logits)


def test_of_grasps_that_score_alike_the_first_is_centred_with_room_beside_the_object(gripper):
    """Measured on the box itself. A network that rates all grasps alike leaves the choice to its fixed costs."""
    indifferent = network()
    indifferent.head[-1].weight.data.zero_()
    for box in (BOX, Box((0.04, 0.04, 0.03), (-0.07, 0.013), 0)):
        (grasp,) = Policy(indifferent).predict([view([box])], gripper)
        closing = np.array([np.cos(grasp.yaw), np.sin(grasp.yaw), 0]) @ box.rotation
        line = box.local(grasp.position) + np.linspace(-0.5, 0.5, 201)[:, None] * grasp.width * closing
        swept = line[:, None] + np.linspace(-0.008, 0.008, 5)[:, None] * np.cross(closing, (0, 0, 1))  # By the pads.
        inside = np.flatnonzero((np.abs(swept[..., :2]) < np.array(box.size[:2]) / 2).all(axis=2).any(axis=1))
        gaps = np.array([inside[0], 200 - inside[-1]]) * grasp.width / 200
        assert gaps.min() > 0.011 and np.ptp(gaps) < 0.005


@pytest.mark.parametrize(("capability", "is_used"), [((7, 5), False), ((8, 0), True), ((9, 0), True)])
def test_bfloat16_is_used_only_where_it_is_not_emulated(monkeypatch, capability, is_used):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert (has_fast_bfloat16(torch.device("cuda:0")), has_fast_bfloat16(CPU)) == (is_used, False)


def test_predict_works_in_a_forked_child_after_the_parent_has_predicted():
    script = """
import multiprocessing, torch
from support.scenes import view
from grasping import Gripper, Policy
torch.set_num_threads(2)
policy, gripper = Policy.load(), Gripper.load("parallel_80")
def best(): return policy.predict([view()], gripper)[0].position.round(4).tolist()
own = best()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(best).get(60) == own
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)
