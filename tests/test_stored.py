"""What earlier releases stored. Every later one must open it and act by it as they did, so never change `stored/`.

| folder | content |
|---|---|
| `version_1` | version 1 of a buffer, a `cross-convolution-1` checkpoint, a gripper description and an ONNX policy |
| `version_2` | version 2 of a buffer, with fixtures and tilts, and a `two-stage-1` checkpoint |
| `release_1` | from 4aaf090: a run, the policy that it shipped, and finger features |
| `release_2` | from 0b11632: a run with cups, tilts and values, a robot's log, an ONNX export, and inputs with logits |
| `release_3` | a `raw-heights-1` checkpoint, version 2 of an ONNX policy, their logits, and attempts with contacts |
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support.attempts import stored
from support.processes import metrics
from support.scenes import assert_across, view

from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.candidates import Candidates
from grasping import Gripper, Policy, ReplayBuffer
from grasping.models.stored.features import clearance_penalty
from grasping.models.stored.finger_features import finger_features
from grasping.models.values import Choices
from grasping.replay.store import ReplayStore
from grasping.training.examples import ExampleCache

STORED = Path(__file__).parent / "stored" / "version_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RELEASE_2 = STORED.with_name("release_2")
RELEASE_3 = STORED.with_name("release_3")
ATTEMPTS_2, LOGITS = json.loads((RELEASE_2 / "expected.json").read_text()), np.load(RELEASE_2 / "logits.npz")
TOOLS = {
    "jaw": "parallel_80",
    "three_fingers": "three_finger",
    "cup": "suction_30",
    "tilted_jaw": "parallel_80",
    "tilted_cup": "suction_30",
}
POLICIES = {
    "checkpoint": ("two_stage", lambda: Policy.load(RELEASE_2 / "run")),
    "onnx": ("two_stage", lambda: Policy.load(RELEASE_2 / "policy.onnx")),
    "first architecture": ("cross_convolution", lambda: Policy.load(STORED / "checkpoint.pth")),
    "rule": ("rule", Policy.geometric),
}


def test_the_replay_buffer_opens_whole(cli):
    assert cli("replay verify", STORED).status == 0
    attempts = [
        [*a.position, a.yaw, a.opening.width, a.outcome, int(a.capture.top.maps.sum()), int(a.opening.undersides.sum())]
        for a in stored(STORED / "replay_buffer")
    ]
    assert attempts == EXPECTED["attempts"]


def test_the_checkpoint_scores_the_attempts_as_it_did():
    policy, replay = Policy.load(STORED / "checkpoint.pth"), ReplayStore(STORED / "replay_buffer")
    logits = policy.scorer(ExampleCache(replay, policy.scorer).get(replay.ids).examples).detach()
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
    _, second_stage = model.both_stages(model.batch(ExampleCache(replay, model).get(replay.ids).examples))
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


def stored_map(case):
    return HeightMap(np.zeros(3), *(LOGITS[f"{case}/{name}"] for name in ("maps", "rotation", "table")))


def stored_candidates(case):
    """In a noisy view of a bin. They are stored too, so that perception and planning may change."""
    tool = Gripper.load(TOOLS[case]).with_wrist()
    openings = [tool.opening(width) for width in LOGITS[f"{case}/widths"].tolist()]
    poses = LOGITS[f"{case}/opening"].astype(int), LOGITS[f"{case}/position"], LOGITS[f"{case}/yaw"]
    return Candidates(stored_map(case), openings, *poses)


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name in POLICIES for case in TOOLS if f"{case}/{POLICIES[name][0]}" in LOGITS]
)
def test_stored_inputs_get_the_logits_that_they_had(name, case):
    key, load = POLICIES[name]
    scorer, candidates = load().scorer, stored_candidates(case)
    np.testing.assert_allclose(scorer.score(candidates), LOGITS[f"{case}/{key}"], atol=2e-3)
    if key == "two_stage":
        forecast = scorer.forecast(candidates.only(np.arange(5)))
        np.testing.assert_allclose(np.column_stack(forecast), LOGITS[f"{case}/forecast"], atol=2e-3)


@pytest.mark.parametrize(("name", "key"), [("checkpoint", "learned"), ("onnx", "learned"), ("rule", "heuristic")])
def test_stored_choices_get_the_values_that_they_had(name, key):
    values, top = POLICIES[name][1]().value_function(pushes=True), stored_map("jaw")
    choices = Choices(*(LOGITS[f"values/{field}"] for field in Choices._fields))
    assert values.lifts(top, choices) == pytest.approx(LOGITS[f"values/{key}_lifts"], rel=1e-3)
    motions = values.motions(top, choices, LOGITS["values/wanted"])
    assert motions == pytest.approx(LOGITS[f"values/{key}_motions"], rel=1e-3)


@pytest.mark.parametrize("name", ["parallel_140", "three_finger"])
def test_finger_features_are_those_of_the_first_release(name):
    """For 150 grasps, allowed or not, in a noisy scene with obstacles."""
    sample, gripper = np.load(STORED.with_name("release_1") / "features.npz"), Gripper.load(name)
    top, opening = HeightMap(np.zeros(3), sample["maps"]), gripper.opening(0.8 * gripper.max_width)
    fingers, summary = finger_features(top, opening, sample["xy"], sample[f"{name}_z"], sample["yaw"])
    for key, values in {"fingers": fingers, "summary": summary, "caution": clearance_penalty(fingers, summary)}.items():
        np.testing.assert_allclose(values, sample[f"{name}_{key}"], atol=1e-4, err_msg=key)


@pytest.mark.parametrize("folder", ["run/replay_buffer", "log"])
def test_a_run_and_a_robots_log_with_cups_tilts_and_pushes_open_whole(cli, folder):
    shutil.copytree(RELEASE_2 / folder, "copy")
    assert cli("replay verify copy").status == 0
    for attempt, expected in zip(ReplayBuffer.open("copy"), ATTEMPTS_2[folder], strict=True):
        own = {name: np.asarray(getattr(attempt, name)).tolist() for name in expected.keys() - {"labels", "height_sum"}}
        own |= {"labels": sorted(attempt.labels), "height_sum": pytest.approx(attempt.height_map.sum(dtype=float))}
        assert own == expected
    model, replay = Policy.load(RELEASE_2 / "run").scorer, ReplayStore(Path("copy"))
    logits = model(ExampleCache(replay, model).get(replay.ids).examples)
    assert logits.tolist() == pytest.approx(ATTEMPTS_2[f"{folder} logits"], abs=2e-3)


def test_that_run_resumes_with_its_optimizer_and_values_and_takes_in_the_log(cli):
    shutil.copytree(RELEASE_2 / "run", "exp/run")
    before = torch.load("exp/run/models/latest.pth", weights_only=True)
    ran = cli("train --exp run --resume --epoch 5 --gpu -1 --load_replay_buffer", RELEASE_2 / "log")
    assert ran.status == 0, ran.err
    after, attempts = torch.load("exp/run/models/latest.pth", weights_only=True), list(ReplayBuffer.open("exp/run"))

    old = [each["position"] for folder in ("run/replay_buffer", "log") for each in ATTEMPTS_2[folder]]
    assert [each.position.tolist() for each in attempts[: len(old)]] == old and len(attempts) > len(old)
    assert [row["epoch"] for row in metrics()] == [1, 2, 3, 4, 5] and metrics()[-1]["value_loss"] > 0
    assert after["training"]["steps"] == before["training"]["steps"] + 2 == 10
    assert after["training"]["optimizer"]["state"][0]["step"] == before["training"]["optimizer"]["state"][0]["step"] + 2
    assert after["values"]["discount"] == 0.7
    for old_weights, new_weights in ((before, after), (before["values"], after["values"])):
        changes = [(new_weights["weights"][name] - each).abs().max() for name, each in old_weights["weights"].items()]
        assert 0 < max(changes) < 0.02


@pytest.mark.parametrize("file", ["policy.pth", "policy.onnx"])
def test_a_raw_heights_policy_gives_the_logits_that_it_gave(file):
    scorer, expected = Policy.load(RELEASE_3 / file).scorer, np.load(RELEASE_3 / "logits.npz")
    for case in TOOLS:
        candidates = stored_candidates(case)
        np.testing.assert_allclose(scorer.score(candidates), expected[f"{case}/logits"], atol=2e-3)
        forecast = scorer.forecast(candidates.only(np.arange(5)))
        np.testing.assert_allclose(np.column_stack(forecast), expected[f"{case}/forecast"], atol=2e-3)


def test_attempts_with_contacts_open_whole_and_train_that_policy(cli):
    shutil.copytree(RELEASE_3 / "replay_buffer", "copy")
    attempts = [
        {"gripper": a.gripper, "outcome": a.outcome, "position": a.position.tolist(), "labels": sorted(a.labels)}
        for a in ReplayBuffer.open("copy")
    ]
    assert attempts == json.loads((RELEASE_3 / "expected.json").read_text())
    flags = "--learn_only --epoch 98 --iter_per_epoch 1 --load_replay_buffer copy --load_checkpoint"
    assert cli("train", flags, RELEASE_3 / "policy.pth").status == 0
    assert metrics("exp/default")[-1]["samples"] > 0 and len(ReplayBuffer.open("exp/default")) == len(attempts)
