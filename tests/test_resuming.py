"""What --resume goes on with, and what it refuses."""

import errno
import json
import shutil
from pathlib import Path

import pytest
import torch
from support.attempts import fill, stored
from support.hands import jaws, save
from support.processes import SMALL, contents, metrics

from grasping import Policy
from grasping.replay import logbook
from grasping.replay.folder import Folder
from grasping.runs import SHIPPED

RELEASED_RUN = Path(__file__).parent / "stored/release_1/run"
QUICK = "--learn_only --iter_per_epoch 1 --batch_size 4"
REPLAY = Path("exp/run/replay_buffer")


def args():
    return json.loads(Path("exp/run/args.txt").read_text())


@pytest.fixture
def old_run(finished_run):
    shutil.copytree(finished_run, "exp/run")


@pytest.fixture
def real(finished_run):
    return stored(finished_run / "replay_buffer")


def test_a_growing_log_is_taken_in_once_also_when_it_is_packed_or_dropped_meanwhile(cli, real):
    Path("log").mkdir()
    command = "train --exp run --resume --learn_only --iter_per_epoch 0 --load_replay_buffer log"
    for end, start in ((10, 0), (25, 10), (40, 25)):
        for attempt in real[start:end]:
            logbook.append(Path("log"), attempt)
        assert cli(command).status == 0
        assert [attempt.id for attempt in stored(REPLAY)] == [attempt.id for attempt in real[:end]]
    assert len(Folder(Path("log")).shards()) == 9 and len(metrics()) == 3
    assert "has ended at epoch 3" in cli(command).out

    assert cli(command, "--replay_buffer_size 5 --epoch 4").status == 0
    logbook.append(Path("log"), real[40])
    assert cli(command, "--epoch 5").status == 0
    assert [attempt.id for attempt in stored(REPLAY)] == [attempt.id for attempt in real[36:41]]

    shutil.rmtree("log")
    ran = cli("train --exp run --resume --epoch 6")
    assert ran.status == 0 and "what was loaded from it before" in ran.err


def test_a_full_disk_while_loading_resumes_as_the_run_that_was_asked_for(cli, real, monkeypatch):
    for start in (0, 16, 32):
        Folder(Path("source")).write(real[start : start + 16])
    adopt = Folder.adopt_shard

    def adopt_only_one(self, shard):
        if self.shards():
            raise OSError(errno.ENOSPC, "No space left on device")
        adopt(self, shard)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "adopt_shard", adopt_only_one)
        assert cli("train --exp run --epoch 2 --learning_rate 0.01 --load_replay_buffer source", QUICK).status == 1
    assert cli("train --exp run --resume").status == 0
    assert (args()["learning_rate"], args()["learn_only"], len(metrics()), len(stored(REPLAY))) == (0.01, True, 2, 48)


def test_a_run_of_the_first_release_resumes_and_derived_values_are_derived_again(cli):
    """It had 2 workers, 4 attempts a scene and batches of 8: 16 samples an attempt make 16 steps."""
    shutil.copytree(RELEASED_RUN, "exp/run")
    (shard,) = Folder(REPLAY).shards()
    before = shard.read_bytes()
    assert args()["iter_per_epoch"] == 16
    assert cli("train --exp run --resume --epoch 3 --num_envs 1").status == 0
    assert (args()["iter_per_epoch"], metrics()[-1]["samples"], len(stored(REPLAY))) == (8, 64, 20)
    assert shard.read_bytes() == before
    assert torch.load("exp/run/models/latest.pth", weights_only=True)["training"]["steps"] == 2 * 16 + 8

    assert cli("train --exp run --resume --epoch 4 --learn_only --iter_per_epoch 8").status == 0
    assert cli("train --exp run --resume --epoch 5 --num_envs 3").status == 0
    assert args()["iter_per_epoch"] == 8


def test_without_its_checkpoints_a_run_is_refused_and_keeps_its_metrics(cli, old_run):
    shutil.rmtree("exp/run/models")
    before = contents("exp")
    ran = cli("train --exp run --resume --epoch 5")
    assert ran.status == 2 and "holds no checkpoint" in ran.err and contents("exp") == before


def test_a_changed_gripper_file_gives_a_warning(cli):
    flags = f"--resume --gripper_types {save(jaws(0.07))} --num_envs 1 --epoch"
    assert "changed" not in cli("train", SMALL, flags, 1).err
    save(jaws(0.08))
    ran = cli("train", SMALL, flags, 2)
    assert ran.status == 0 and "the gripper hand has changed" in ran.err


@pytest.mark.parametrize(
    ("key", "value"),
    [("learning_rate", "1e-3"), ("epoch", 2.5), ("gripper_types", "a"), ("noise", "loud"), ("pile", None)],
)
def test_a_wrong_value_in_args_txt_is_named(cli, old_run, key, value):
    Path("exp/run/args.txt").write_text(json.dumps(args() | {key: value}))
    ran = cli("train --exp run --resume")
    assert ran.status == 2 and f'"{key}" is {json.dumps(value)}' in ran.err


def test_a_run_named_shipped_does_not_stand_in_for_the_shipped_policy(finished_run):
    shutil.copytree(finished_run, "exp/shipped")
    assert Policy.load().grid == Policy.load("shipped").grid == Policy.load(SHIPPED).grid
    assert Policy.load("exp/shipped").grid.num_rotations == 8 != Policy.load().grid.num_rotations


def test_nothing_is_refused_for_a_flag_that_was_not_given(cli):
    fill(Path("old"), range(4))
    flags = "--collect_only --load_replay_buffer old --epoch 1 --max_epsilon 0.3 --max_open_scale 0.45"
    assert cli("train", SMALL, flags).status == 0
    assert (metrics()[0]["epoch"], metrics()[0]["epsilon"], args()["min_open_scale"]) == (1, 0.3, 0.45)


def test_an_error_in_tensorboards_file_is_only_a_warning(cli, finished_run, monkeypatch):
    from tensorboardX.record_writer import RecordWriter

    write, calls = RecordWriter.write, []

    def fail_later(self, data):
        calls.append(data)
        if len(calls) > 3:
            raise OSError(errno.EIO, "Input/output error")
        write(self, data)

    monkeypatch.setattr(RecordWriter, "write", fail_later)
    ran = cli("train --exp run --epoch 15", QUICK, "--load_replay_buffer", finished_run)
    assert ran.status == 0 and "could not write TensorBoard events" in ran.err and len(metrics()) == 15
