"""Files as each version of each format stored them. Every release must open them, so never change `stored/`."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support.attempts import stored
from support.scenes import assert_across, view

from grasping import Gripper, Policy
from grasping.replay.store import ReplayStore
from grasping.training.examples import Examples

STORED = Path(__file__).parent / "stored" / "version_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_replay_buffer_opens_whole(cli):
    assert cli("replay verify", STORED).status == 0
    attempts = [
        [*a.position, a.yaw, a.opening.width, a.outcome, int(a.capture.top.maps.sum()), int(a.opening.undersides.sum())]
        for a in stored(STORED / "replay_buffer")
    ]
    assert attempts == EXPECTED["attempts"]


def test_the_checkpoint_scores_the_attempts_as_it_did():
    policy, replay = Policy.load(STORED / "checkpoint.pth"), ReplayStore(STORED / "replay_buffer")
    logits = policy.scorer(Examples(replay, policy.scorer).get(replay.ids).examples).detach()
    assert policy.calibration.probability(logits.numpy()) == pytest.approx(EXPECTED["scores"], abs=1e-3)


def test_the_gripper_description_opens_and_grasps():
    gripper = Gripper.load(STORED / "gripper.toml")
    assert (gripper.name, gripper.force, gripper.max_width) == ("old hand", 30, pytest.approx(0.06, abs=1e-4))
    assert len(Policy.load(STORED / "checkpoint.pth").predict([view()], gripper)) == 1


def test_version_2_opens_whole_with_its_fixtures_and_tilts_and_merges_with_version_1(cli):
    folder = STORED.with_name("version_2")
    expected, attempts = json.loads((folder / "expected.json").read_text()), stored(folder / "replay_buffer")
    for a, row in zip(attempts, expected["attempts"], strict=True):
        *exact, projected, has_next = row
        assert [*a.position, a.yaw, *a.approach, a.width, a.outcome, a.id, int(a.capture.top.maps.sum())] == exact
        assert a.capture.project(a.approach).maps.sum() == pytest.approx(projected, rel=1e-4)
        assert (a.next_capture is not None) == has_next
    model, replay = Policy.load(folder / "checkpoint.pth").scorer, ReplayStore(folder / "replay_buffer")
    _, second_stage = model.both_stages(model.batch(Examples(replay, model).get(replay.ids).examples))
    assert second_stage.held.mean(dim=1).tolist() == pytest.approx(expected["logits"], abs=1e-3)

    assert cli("replay merge", STORED, folder, STORED, "--out both --json result.json").json["attempts"] == 8 + 6
    (old,) = (STORED / "replay_buffer").glob("shard-*")
    assert min(Path("both").glob("shard-*")).read_bytes() == old.read_bytes()


def test_training_goes_on_from_both(cli):
    flags = "--learn_only --epoch 2 --iter_per_epoch 1 --load_checkpoint"
    assert cli("train", flags, STORED / "checkpoint.pth", "--load_replay_buffer", STORED).status == 0
    assert torch.load("exp/default/models/latest.pth", weights_only=True)["epoch"] == 2


@pytest.mark.parametrize("command", ["replay info", "train --load_replay_buffer"])
def test_a_newer_replay_format_is_refused_by_name(cli, command):
    shutil.copytree(STORED / "replay_buffer", "newer")
    with h5py.File(next(Path("newer").glob("shard-*")), "r+") as file:
        file.attrs["format_version"] = np.int64(3)
    ran = cli(command, "newer")
    assert ran.status == 2 and "format version 3" in ran.err


@pytest.mark.parametrize(("key", "value"), [("format_version", 2), ("architecture", "transformer-9")])
def test_a_newer_checkpoint_is_refused_by_name(cli, key, value):
    torch.save(torch.load(STORED / "checkpoint.pth", weights_only=True) | {key: value}, "newer.pth")
    ran = cli("evaluate --load_checkpoint newer.pth")
    assert ran.status == 2 and str(value) in ran.err and "Upgrade" in ran.err


def test_an_onnx_policy_of_version_1_opens_and_acts(gripper):
    (grasp,) = Policy.load(STORED / "policy.onnx").predict(view(), gripper)
    assert_across(grasp)
    assert grasp.score > 0.9
