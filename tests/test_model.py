from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from support.scenes import BOX, Box, view

from benchmarks.direct import CPU, direct_scores
from grasp_envs.grippers.opening import NOTHING
from grasp_envs.planning.actions import allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.contacts import FREE_TRAVEL, TRAVEL_SCALE, find_contacts, mirror
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sensing.fusion import fuse
from grasp_envs.sensing.observation import Observation
from grasping import Gripper, Workspace
from grasping.model.calibration import Calibration
from grasping.model.inputs import Example, crop_batch, scene_image
from grasping.model.network import Network
from grasping.model.scoring import caution, score_actions

YAWS = np.arange(8) * np.pi / 4


@pytest.fixture(scope="module")
def observation():
    return fuse([view([BOX, Box((0.05, 0.02, 0.07), (-0.02, 0.01), 80), Box((0.02,) * 3, (-0.15, 0.15))])], Workspace())


@pytest.fixture(scope="module")
def openings():
    gripper = Gripper.load("three_finger")
    return [gripper.opening(gripper.max_width * scale) for scale in (0.7, 1)]


def network(model_type="adagrasp"):
    torch.manual_seed(0)
    return Network(model_type)


def examples(actions, chosen):
    terrain, image = Terrain(actions.observation), scene_image(actions.observation)
    return [
        Example.of(terrain, image, actions.openings[actions.opening[i]], actions.position[i], actions.yaw[i])
        for i in chosen
    ]


@pytest.mark.parametrize("model_type", ["adagrasp", "adagrasp_init_only", "scene_only"])
def test_crops_give_the_dense_networks_values(observation, openings, model_type):
    net, actions = network(model_type), allowed_actions(Terrain(observation), openings, YAWS + 0.1, shift=0.002)
    dense, chosen = score_actions(net, actions), np.linspace(0, len(actions) - 1, 40).astype(int)
    assert dense.std() > 0.003
    np.testing.assert_allclose(net(*crop_batch(examples(actions, chosen), CPU)).detach(), dense[chosen], atol=1e-4)


def test_fast_inference_equals_direct_convolution(observation, openings):
    net, actions = network(), allowed_actions(Terrain(observation), openings, YAWS)
    np.testing.assert_allclose(score_actions(net, actions), direct_scores(net, actions), atol=1e-4)


def test_turning_the_scene_by_90_degrees_turns_the_scores(observation, openings):
    turned = Observation(observation.center, np.rot90(observation.maps, -1, (1, 2)).copy())  # Rows run along +y.
    scores = []
    for seen, back in ((observation, 0), (turned, 2)):
        # Off the cells' borders, where rounding could go either way.
        actions = allowed_actions(Terrain(seen), openings, YAWS + 0.1, shift=0.0007)
        keys = zip(actions.opening, (actions.rotation - back) % 8, *actions.cell.T, strict=True)
        scores.append(dict(zip(keys, score_actions(network(), actions), strict=True)))
    shared = scores[0].keys() & scores[1].keys()
    assert len(shared) > 0.99 * max(map(len, scores)) > 100
    assert np.mean([abs(scores[0][key] - scores[1][key]) < 1e-3 for key in shared]) > 0.97


@pytest.mark.parametrize(
    ("model_type", "sees_open", "sees_closed"),
    [("adagrasp", True, True), ("adagrasp_init_only", True, False), ("scene_only", False, False)],
)
def test_each_model_type_sees_what_it_should_of_the_gripper(observation, gripper, model_type, sees_open, sees_closed):
    terrain, image, net = Terrain(observation), scene_image(observation), network(model_type)
    own, other = gripper.opening(gripper.max_width), Gripper.load("angular_100")
    blind = replace(own, undersides=np.stack([own.undersides[0], np.full_like(own.undersides[1], NOTHING)]))
    batch = [
        Example.of(terrain, image, opening, np.array([*BOX.at, 0.01]), 0.5)
        for opening in (own, other.opening(other.max_width), blind)
    ]
    base, *changed = net(*crop_batch(batch, CPU)).tolist()
    assert [abs(logit - base) > 1e-5 for logit in changed] == [sees_open, sees_closed]


def test_mirrored_features_are_those_of_the_mirrored_scene(observation, gripper):
    opening, z = gripper.opening(0.08), np.array([0.005])
    flipped = Observation(observation.center, observation.maps[:, ::-1].copy())
    own, other = (
        find_contacts(Terrain(seen), opening, np.array([[0.0513, -0.0217 * sign]]), z, np.array([0.2 * sign])).fingers
        for seen, sign in ((observation, 1), (flipped, -1))
    )
    assert np.abs(own - other).max() > 0.1
    np.testing.assert_allclose(mirror(own, np.array([False]), np.array([True])), other, atol=1e-3)


def test_augmentation_mirrors_scene_and_gripper_together(observation, openings):
    example = Example.of(
        Terrain(observation), scene_image(observation), openings[1], np.array([0.03, -0.01, 0.01]), 0.0
    )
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
    assert Calibration().refit(logits, rng.random(len(logits)) < expit(0.5 * logits + 1)) == pytest.approx(
        (0.5, 1), abs=0.05
    )


def test_the_shipped_policys_gripper_encoder_is_alive(policy, observation, gripper):
    """With the contact features held fixed, another gripper's picture must still move the scores."""
    actions = allowed_actions(Terrain(observation), [gripper.opening(0.08)], YAWS)
    other = Gripper.load("three_finger")
    swapped = replace(actions, openings=[other.opening(other.max_width)])
    assert np.abs(score_actions(policy._network, actions) - score_actions(policy._network, swapped)).mean() > 0.02


def test_of_grasps_that_score_alike_the_first_is_centred_with_room_beside_the_object():
    openings = ActionGrid().openings(Gripper.load("parallel_80"))
    actions = allowed_actions(Terrain(fuse([view()], Workspace())), openings, ActionGrid().yaws(openings))
    travels = actions.fingers[..., FREE_TRAVEL] ** 2 * TRAVEL_SCALE
    costs = caution(actions.fingers, actions.summary)
    assert travels[costs.argmin()].min() >= 0.011 and np.ptp(travels[costs.argmin()]) < 0.003
    assert costs[travels.min(axis=1) < 0.005].min() > costs.min() + 0.4
