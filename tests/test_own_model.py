"""A researcher's model, added in one new file."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from support.processes import SMALL, metrics
from support.scenes import assert_across, view

from grasping import InputError, Policy

MODEL = "my_model:Toy"


@pytest.fixture(autouse=True)
def _model_file(_in_own_folder, monkeypatch):
    shutil.copy(Path(__file__).parent / "support/toy_model.py", "my_model.py")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("my_model", None)


def test_it_trains_saves_loads_and_predicts(cli, gripper, random_attempts):
    flags = f"--model {MODEL} --learning_rate 0.02 --load_replay_buffer"
    assert cli("train --exp run --learn_only --epoch 2 --iter_per_epoch 100", flags, random_attempts).status == 0
    assert metrics()[-1]["positive_score"] > metrics()[-1]["negative_score"] + 0.2
    assert_across(Policy.load("run", model=MODEL).predict([view()], gripper)[0])

    ran = cli("train", SMALL, f"--resume --no_learn_only --epoch 3 --num_vis 1 --seq_len 1 --model {MODEL}")
    assert ran.status == 0 and f"--model {MODEL} --resume" in ran.out and "warning" not in ran.err
    assert "Why this grasp?" in Path("exp/run/visualization/epoch_000003/vis.html").read_text()
    assert cli(f"evaluate --load_checkpoint run --model {MODEL} --n_test 1 --target_num 1 --num_envs 1").status == 0
    assert torch.load("exp/run/models/latest.pth", weights_only=True)["architecture"] == "toy-1"

    del sys.modules["my_model"]
    with pytest.raises(InputError, match=r"'toy-1'.*--model"):
        Policy.load("run")
    assert cli("train --exp run --resume --epoch 4").status == 2
    assert "my_model" not in sys.modules


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model my_model", "package.module:Class"),
        ("--model nowhere:Toy", "No module named 'nowhere'"),
        ("--model my_model:np", "is not a Model"),
        ("--model my_model:Model", "lacks architecture, examples, forward"),
        (f"--model {MODEL} --load_checkpoint shipped", "the checkpoint holds a '"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cause(cli, flags, cause):
    ran = cli("train", flags)
    assert ran.status == 2 and cause in ran.err and not Path("exp").exists()
