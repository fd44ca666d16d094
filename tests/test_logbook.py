"""`ReplayBuffer`: logging a robot's attempts, reading them, and learning from them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.attempts import fill, number_of, numbered
from support.hands import jaws, save
from support.robot import GOOD, SLIPPERY, best_score, log_attempts
from support.scenes import BOX, Box, view

from grasping import Gripper, InputError, Policy, ReplayBuffer, Workspace
from grasping.replay import logbook
from grasping.replay.folder import Folder
from grasping.replay.shards import Shard


def test_logged_attempts_can_be_read_back(cli, gripper):
    for number in range(3):
        grasp = gripper.grasp((*BOX.at, 0.005), 0.5 + number, 0.07)
        ReplayBuffer.open("robot").add([view()], gripper, grasp, success=number == 0, workspace=Workspace())
    log = ReplayBuffer.open("robot")
    assert [(a.yaw, a.success, a.outcome) for a in log] == [
        (0.5, True, "success"),
        (1.5, False, "failed"),
        (2.5, False, "failed"),
    ]
    last = log[-1]
    assert (len(log), last.gripper, last.width, last.source) == (3, "parallel_80", 0.07, "real")
    assert (last.position.tolist(), last.approach.tolist()) == ([*BOX.at, 0.005], [0, 0, -1])
    assert last.height_map[96 - 15, 96 + 25] == pytest.approx(0.04, abs=0.001) and last.height_map[0, 0] == 0
    with pytest.raises(IndexError):
        log[3]
    assert cli("replay info robot --json result.json").json["sources"] == {"real": 3}
    with pytest.raises(InputError, match="outside the workspace"):
        log.add([view()], gripper, gripper.grasp((1, 0, 0), 0, 0.07), success=True)


def test_a_runs_buffer_iterates_oldest_first():
    fill(Path("exp/run/replay_buffer"), range(300), capacity=280)
    assert list(map(number_of, ReplayBuffer.open("exp/run"))) == list(range(20, 300))


@pytest.mark.parametrize(("name", "stroke"), [("hand_long", 0.07), ("hand_2", 0.09), ("other/hand", 0.09)])
def test_a_grasp_for_another_gripper_is_refused(name, stroke):
    own = Gripper.load(save(jaws(0.07)))
    other = Gripper.load(save(jaws(stroke, finger=(0.01, 0.02, 0.07 if stroke > 0.07 else 0.06)), f"{name}.urdf"))
    with pytest.raises(InputError, match="gripper"):
        ReplayBuffer.open("log").add([view()], own, other.grasp((0, 0, 0.01), 0, 0.06), success=True)
    ReplayBuffer.open("log").add(
        [view()], own, replace(own.grasp((0, 0, 0.01), 0, 0.06), gripper="hand_2"), success=True
    )
    assert len(ReplayBuffer.open("log")) == 1


def test_a_long_log_keeps_few_files_and_is_counted_without_opening_any(monkeypatch):
    log = ReplayBuffer.open("log")
    for number in range(100):
        logbook.append(Path("log"), numbered(number))
    assert len(Folder(Path("log")).shards()) == 3 + 4 and list(map(number_of, log)) == list(range(100))
    monkeypatch.delattr(Shard, "__init__")
    assert len(ReplayBuffer.open("log")) == 100


@pytest.mark.parametrize("survives", [0, 10])
def test_a_kill_while_packing_neither_loses_nor_repeats_an_attempt(monkeypatch, survives):
    log, unlink, removed = ReplayBuffer.open("log"), Path.unlink, []

    def die_among_the_shards(path, **options):
        if path.name.startswith("shard-"):
            if len(removed) == survives:
                raise KeyboardInterrupt
            removed.append(path)
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", die_among_the_shards)
        for number in range(32):
            logbook.append(Path("log"), numbered(number))
    assert list(map(number_of, log)) == list(range(32))
    logbook.append(Path("log"), numbered(32))
    assert list(map(number_of, log)) == list(range(33)) and len(list(Path("log").glob("shard-*"))) == 2


def test_add_syncs_the_shard_and_then_every_folder_that_leads_to_it(gripper, monkeypatch, tmp_path):
    synced, fsync = [], os.fsync

    def note(descriptor):
        synced.append((Path(os.readlink(f"/proc/self/fd/{descriptor}")), len(list(tmp_path.rglob("shard-*")))))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    ReplayBuffer.open("new/log").add([view()], gripper, gripper.grasp((0, 0, 0.01), 0, 0.06), success=True)
    assert {(tmp_path, 0), (tmp_path / "new", 0), (tmp_path / "new/log", 1)} <= set(synced)


@pytest.mark.slow
def test_fine_tuning_follows_a_log_and_keeps_what_the_log_does_not_touch(cli, policy, gripper):
    rng = np.random.default_rng(0)
    assert min(best_score(policy, gripper, box, rng) for box in (GOOD, SLIPPERY)) > 0.9
    log_attempts("log", policy, gripper, 50, rng)
    command = "train --exp robot --resume --learn_only --load_checkpoint shipped --load_replay_buffer log"
    assert cli(command, "--epoch 2 --iter_per_epoch 110 --batch_size 32").status == 0
    tuned = Policy.load("robot")
    good, slippery = (np.mean([best_score(tuned, gripper, box, rng) for _ in range(5)]) for box in (GOOD, SLIPPERY))
    print(f"scores after the log: {good:.2f} and {slippery:.2f}")
    assert good > 0.8 and slippery < good - 0.3
    for other in (Box((0.02, 0.1, 0.02), degrees=75), Box((0.025, 0.025, 0.07))):
        (grasp,) = tuned.predict([view([other])], gripper)
        from_middle = np.abs((other.centre - grasp.position) @ grasp.T_world_grasp[:3, :3])
        assert grasp.score > 0.6 and from_middle[0] + other.size[0] / 2 < grasp.width / 2
        assert from_middle[1] < other.size[1] / 2 + 0.005  # Between the pads, if not always centred.
    for degrees in (10, 40, 75):  # A cube looks much like the slippery box, but its corners are no better for that.
        (grasp,) = tuned.predict([view([Box((0.057, 0.057, 0.057), degrees=degrees)])], gripper, min_score=0)
        assert abs((np.degrees(grasp.yaw) - degrees + 45) % 90 - 45) < 15
