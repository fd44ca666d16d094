import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
from support.attempts import stored
from support.processes import SMALL, Trainer, contents, metrics
from support.scenes import capture_of, view

from grasp_envs.workers import pipes
from grasping import Policy
from grasping.planner.search import Pass, Tool
from grasping.replay.store import ReplayStore
from grasping.training.exploration import epsilon_greedy
from grasping.training.learner import Learner, Validation
from grasping.training.settings import Settings

LEARN = "--learn_only --iter_per_epoch 2 --batch_size 8"


def checkpoint(run):
    return torch.load(Path(run, "models/latest.pth"), weights_only=True)


def assert_same_weights(one, other):
    for name, weights in checkpoint(one)["weights"].items():
        assert torch.equal(weights, checkpoint(other)["weights"][name]), name


def test_epsilon_falls_linearly_and_then_stays():
    settings = Settings(max_epsilon=0.8, min_epsilon=0.2, exploration_epoch=6)
    assert [settings.epsilon(epoch) for epoch in (0, 1, 3, 6, 50)] == pytest.approx([0.8, 0.7, 0.5, 0.2, 0.2])


@pytest.mark.parametrize("epsilon", [0, 0.3, 0.8, 1])
def test_the_share_of_exploring_attempts_follows_epsilon(gripper, epsilon):
    rng = np.random.default_rng(0)
    policy = Policy(SimpleNamespace(score=lambda candidates: rng.normal(0, 2, len(candidates))))
    search = policy.search(capture_of([view()]), [Tool(gripper, [gripper.opening(0.08)])])
    search.look(Pass())
    scenes, logits = [epsilon_greedy(search, 8, epsilon, rng) for _ in range(200)], search.ranking.logits
    assert np.mean([explores for scene in scenes for _, explores in scene]) == pytest.approx(epsilon, abs=0.04)
    assert all(len({index for index, _ in scene}) == 8 for scene in scenes)
    assert all(explores or index == logits.argmax() for (index, explores), *_ in scenes)
    explored = [logits[index] for scene in scenes for index, explores in scene if explores]
    assert not explored or 1 < np.mean(explored) < logits.max() - 1


def test_a_run_folder_holds_what_it_should(finished_run):
    rows = metrics(finished_run)
    assert [(row["epoch"], row["attempts"]) for row in rows] == [(1, 16), (2, 32), (3, 48)]
    assert [row["epsilon"] for row in rows] == pytest.approx([0.9, 0.65, 0.4])
    assert rows[0]["explored_fraction"] > rows[2]["explored_fraction"]
    assert rows[-1]["buffer_successes"] == sum(attempt.success for attempt in stored(finished_run / "replay_buffer"))
    assert all(row[key] > 0 for row in rows for key in ("loss", "collect_seconds", "train_seconds"))
    assert json.loads((finished_run / "args.txt").read_text())["num_rotations"] == 8
    assert {path.name for path in (finished_run / "models").iterdir()} >= {"latest.pth", "best.pth", "epoch_000003.pth"}
    events = next(finished_run.glob("events.out.tfevents.*")).read_bytes()
    for tag in ("Data Collection/Reward", "Data Collection/Score", "Policy Training/Positive Score Prediction"):
        assert tag.encode() in events


def test_the_output_is_plain_progress_lines_and_nothing_else(finished_run):
    *progress, last = (finished_run.parents[1] / "output.txt").read_text().splitlines()
    assert progress and all(
        re.fullmatch(r"epoch \d, \d+ attempts, \d+/s, .*greedy.*, \d+:\d\d left", line) for line in progress
    )
    assert last.startswith("Saved epoch 3 and 48 attempts")


def test_the_pages_work_offline(finished_run):
    index = (finished_run / "visualization/index.html").read_text()
    page = (finished_run / "visualization/epoch_000003/vis.html").read_text()
    assert 'href="epoch_000003/vis.html"' in index and "<polyline" in index
    assert page.count('alt="Score map"') == 2 * 4 and "Why this grasp?" in page
    assert not re.search(r'src="(?!data:)|https?:', index + page)


def test_a_seed_reproduces_a_run(cli, finished_run):
    assert cli("train", SMALL, "--epoch 3 --attempts_per_scene 8 --seq_len 2 --exploration_epoch 2").status == 0
    assert_same_weights("exp/run", finished_run)
    one, other = (
        [(*a.position, a.outcome) for a in stored(Path(run, "replay_buffer"))] for run in ("exp/run", finished_run)
    )
    assert one == other


def test_a_checkpoint_moves_to_another_machine_with_its_settings(finished_run):
    shutil.copy(finished_run / "models/latest.pth", "moved.pth")
    content = torch.load("moved.pth", weights_only=True)
    assert (content["format_version"], content["settings"]["batch_size"]) == (1, 8)
    assert Policy.load("moved.pth").grid.num_rotations == 8


def test_resuming_equals_never_having_stopped(cli, finished_run):
    """So weights, optimizer, priorities and random state all came back."""
    for name, epochs in (("whole", 4), ("parts", 2)):
        assert cli(f"train --exp {name} --epoch {epochs}", LEARN, "--load_replay_buffer", finished_run).status == 0
    assert cli("train --exp parts --resume --epoch 4").status == 0
    assert_same_weights("exp/whole", "exp/parts")
    one, other = (ReplayStore(Path(f"exp/{name}/replay_buffer")) for name in ("whole", "parts"))
    assert one.priorities(one.ids).min() < 1 and (one.priorities(one.ids) == other.priorities(other.ids)).all()
    assert [row["epoch"] for row in metrics("exp/parts")] == [1, 2, 3, 4]


def test_another_runs_attempts_load_under_another_capacity_and_grid(cli, finished_run):
    before = contents(finished_run)
    flags = "--epoch 4 --replay_buffer_size 20 --num_rotations 6 --num_open_scale 3 --load_checkpoint"
    assert cli("train", SMALL, flags, finished_run, "--load_replay_buffer", finished_run).status == 0
    assert [row["epoch"] for row in metrics()] == [4]
    old, new = (stored(Path(run, "replay_buffer")) for run in (finished_run, "exp/run"))
    assert len(new) == 20 and [tuple(a.position) for a in new[:16]] == [tuple(a.position) for a in old[-16:]]
    assert contents(finished_run) == before


def test_a_run_named_by_another_path_loses_nothing(cli, finished_run):
    shutil.copytree(finished_run, "exp/run")
    Path("alias").symlink_to("exp/run")
    Path("exp/run/notes.txt").write_text("mine")
    assert "already exists" in cli("train --exp run --load_replay_buffer alias").err
    assert cli("train --exp run --epoch 4 --load_replay_buffer alias --load_checkpoint run", LEARN).status == 0
    assert len(stored(Path("exp/run/replay_buffer"))) == 48 and Path("exp/run/notes.txt").read_text() == "mine"


def test_old_snapshots_are_pruned_and_the_best_is_kept(cli, finished_run, monkeypatch):
    losses = iter([0.7, 0.2, 0.5, 0.3, 0.6, 0.4, 0.9, 0.8])
    monkeypatch.setattr(Learner, "validate", lambda _: Validation(next(losses)))
    assert cli("train --epoch 8 --snapshot_gap 1", LEARN, "--load_replay_buffer", finished_run).status == 0
    names = {path.stem for path in Path("exp/default/models").iterdir()}
    assert names == {"latest", "previous", "best", *(f"epoch_{epoch:06}" for epoch in range(4, 9))}
    assert torch.load("exp/default/models/best.pth", weights_only=True)["epoch"] == 2


def test_collect_only_leaves_the_weights_alone(cli):
    from grasping.runs import SHIPPED

    assert cli("train", SMALL, "--collect_only --epoch 1").status == 0
    for name, weights in torch.load(SHIPPED, weights_only=True)["weights"].items():
        assert torch.equal(weights, checkpoint("exp/run")["weights"][name])
    assert len(stored(Path("exp/run/replay_buffer"))) == 4


def test_a_run_without_gradient_steps_only_calibrates(cli, finished_run):
    flags = "--epoch 1 --iter_per_epoch 0 --max_epsilon 0 --load_checkpoint"
    assert cli("train", SMALL, flags, finished_run).status == 0
    assert_same_weights(finished_run, "exp/run")
    before, after = (Policy.load(run).calibration for run in (finished_run, "exp/run"))
    attempts = stored(Path("exp/run/replay_buffer"))
    logits, successes = before.logit(np.array([a.score for a in attempts])), np.array([a.success for a in attempts])
    assert after != before and after == pytest.approx(before.refit(logits, successes, firmness=10), abs=0.001)


def test_a_geometric_warm_up_seeds_the_buffer_with_successes(cli):
    assert cli("train", SMALL, "--warmup_policy geometric --warmup_attempts 12 --epoch 1").status == 0
    attempts = stored(Path("exp/run/replay_buffer"))
    assert len(attempts) == 16 and sum(attempt.success for attempt in attempts[:12]) >= 6


def test_learn_only_needs_no_pybullet_and_reports_validation_loss(finished_run):
    prelude = "import sys; sys.modules['pybullet'] = sys.modules['pybullet_data'] = None"
    trainer = Trainer(f"--learn_only --epoch 2 --load_replay_buffer {finished_run}", prelude=prelude)
    assert trainer.wait() == 0, trainer.output
    assert "validation loss" in trainer.output and metrics()[-1]["validation_loss"] > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--num_envs 0", "--num_envs"),
        ("--num-envs many", "many"),
        ("--min_epsilon 0.9 --max_epsilon 0.1", "above --max_epsilon"),
        ("--num_cam 5", "--num_cam"),
        ("--gpu 99", "--gpu 99"),
        ("--load_checkpoint nowhere", "nowhere"),
        ("--load_replay_buffer nowhere", "nowhere"),
        ("--gripper_types claw", "parallel_80"),
        ("--objects nowhere", "nowhere"),
        ("--exp ../out", "inside exp/"),
        ("--exp /out", "inside exp/"),
        ("--minutes nan", "--minutes"),
        ("--min_open_scale 0", "--min_open_scale"),
        ("--learn_only", "--load_replay_buffer"),
        ("--gui", "DISPLAY"),
    ],
)
def test_impossible_settings_are_refused_before_any_worker_or_file(cli, monkeypatch, flags, cause):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delattr(pipes, "PipeLink")
    ran = cli("train", flags)
    assert ran.status == 2 and cause in ran.err and "Traceback" not in ran.err
    assert not list(Path().iterdir())


def test_workers_never_load_torch():
    Path("parts").mkdir()
    trimesh.creation.box((0.02, 0.03, 0.041)).export("parts/box.obj")
    with Trainer("--minutes 5 --objects parts") as trainer:
        trainer.advance()
        assert len(trainer.workers()) == 2
        for worker in trainer.workers():
            files = " ".join(region.path for region in worker.memory_maps())
            assert "pybullet" in files and "libtorch" not in files


@pytest.mark.parametrize(("script", "flag"), [("train.py", "--exploration_epoch"), ("test.py", "--category_name")])
def test_the_scripts_are_the_commands(script, flag):
    assert flag in subprocess.check_output([sys.executable, Path(__file__).parents[1] / script, "--help"], text=True)
