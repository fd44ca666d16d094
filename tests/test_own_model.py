"""A researcher's model, added in one new file."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.processes import SMALL, metrics
from support.scenes import assert_across, view

from grasping import InputError, Policy
from grasping.replay.store import ReplayStore
from grasping.training.examples import ExampleCache

MODEL = "my_model:Toy"


@pytest.fixture(autouse=True)
def _model_file(_in_own_folder, monkeypatch):
    shutil.copy(Path(__file__).parent / "support/toy_model.py", "my_model.py")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("my_model", None)


@pytest.mark.slow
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
    ("right", "wrong", "cause"),
    [
        ("))[:, 0]", "))", "Toy.forward gave the shape (3, 1) for 3 examples"),
        ("axis=1)", "axis=0)", "Toy.examples gave 2 examples for 3 candidates"),
        ("open_hand.clip(0, 0.02)", "open_hand", "NaN or infinite"),
    ],
)
def test_a_beginners_mistake_is_named_before_any_file_is_written(cli, right, wrong, cause):
    Path("my_model.py").write_text(Path("my_model.py").read_text().replace(right, wrong))
    ran = cli(f"train --model {MODEL}")
    assert ran.status == 2 and cause in ran.err and not Path("exp").exists()


def test_the_manual_shows_this_very_model():
    _, code = Path("my_model.py").read_text().split('"""\n\n', 1)
    assert code in (Path(__file__).parents[1] / "docs/code.md").read_text()


def test_large_examples_keep_to_the_caches_size(finished_run):
    large = SimpleNamespace(examples=lambda candidates: np.zeros((len(candidates), 200_000), np.uint8))
    replay = ReplayStore(finished_run / "replay_buffer")
    cache = ExampleCache(replay, large, cache_mb=1)
    assert len(cache.get(replay.ids).examples) == 48 and len(cache._cache) == 5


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
