"""Real processes and real files, mistreated."""

import errno
import fcntl
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import trimesh
from support.attempts import stored
from support.processes import SMALL, Trainer, contents, metrics

from benchmarks import ship
from grasp_envs.grippers.catalog import GripperSet
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.folder import load_folder
from grasp_envs.planning.clearance import lowest_heights
from grasp_envs.sim.jobs import Job
from grasp_envs.sim.scene import SceneSettings, draw_scene
from grasp_envs.workers.pool import Pool
from grasping.replay.datasets import describe

REPLAY = Path("exp/run/replay_buffer")
LEARN_ON = "train --exp run --resume --learn_only --epoch 4"
RAISE_ON_REQUEST = """
import os
from grasp_envs.sim import trial
def run(self, run=trial.Execution.run):
    if os.path.exists("raise_once"):
        os.remove("raise_once")
        raise ZeroDivisionError("once")
    if os.path.exists("raise_always"):
        raise ZeroDivisionError("always")
    return run(self)
trial.Execution.run = run
"""


def saved_epoch():
    return torch.load("exp/run/models/latest.pth", weights_only=True)["epoch"]


def assert_scenes_match_their_grasps():
    """A grasp's three possible heights follow from its own scene, so a grasp stored with another scene shows."""
    assert not describe(REPLAY, verify=True)["damaged"]
    for attempt in stored(REPLAY):
        x, y, z = attempt.position - attempt.capture.top.center
        height = lowest_heights(attempt.capture.top, attempt.opening, np.array([[x, y]]), np.array([attempt.yaw]))
        assert np.abs(z - height - [0, 0.004, 0.01]).min() < 0.001


@pytest.fixture
def old_run(finished_run):
    shutil.copytree(finished_run, "exp/run")


@pytest.mark.slow
def test_faulty_workers_are_replaced_until_the_fault_keeps_coming_back():
    with Trainer("--minutes 10 --worker_timeout 15", prelude=RAISE_ON_REQUEST) as trainer:
        trainer.advance()
        for cause, fault in (
            ("ZeroDivisionError: once", Path("raise_once").touch),
            ("killed by SIGKILL", lambda: trainer.workers()[0].kill()),
            ("froze for 15 s", lambda: trainer.workers()[0].suspend()),
        ):
            fault()
            trainer.advance(4)
            assert cause in Path("exp/run/warnings.log").read_text()
        assert len(trainer.workers()) == 2
        Path("raise_always").touch()
        assert trainer.wait() == 1
    assert "ZeroDivisionError: always" in trainer.output.splitlines()[-1] and "Traceback" not in trainer.output
    assert saved_epoch() == trainer.epoch and len(stored(REPLAY)) >= metrics()[-1]["attempts"]
    assert_scenes_match_their_grasps()


@pytest.mark.parametrize(
    "how", ["SIGINT", pytest.param("SIGTERM", marks=pytest.mark.slow), pytest.param("file", marks=pytest.mark.slow)]
)
def test_a_stop_saves_everything_and_says_how_to_resume(how):
    with Trainer("--minutes 10") as trainer:
        trainer.advance(2)
        if how == "file":
            Path("exp/run/stop").touch()
        else:
            os.killpg(trainer.process.pid, getattr(signal, how))
        assert trainer.wait() == 0
    assert trainer.output.splitlines()[-1].endswith("Resume with: grasping train --exp run --resume")
    assert "Traceback" not in trainer.output and not Path("exp/run/stop").exists()
    assert saved_epoch() == trainer.epoch and len(stored(REPLAY)) == metrics()[-1]["attempts"]
    with pytest.raises(SystemExit, match="has not had all its minutes"):  # So `make policy` ends there.
        ship.main("run", Path("exp/run"))


@pytest.mark.parametrize("kills", [pytest.param(2, marks=pytest.mark.slow), pytest.param(20, marks=pytest.mark.soak)])
def test_a_killed_run_resumes(cli, kills):
    rng = np.random.default_rng(kills)
    for _ in range(kills):
        with Trainer("--resume --minutes 10 --replay_buffer_size 16 --exploration_epoch 1000") as trainer:
            trainer.advance(5)
            time.sleep(rng.uniform(0, 3))
            trainer.process.kill()
            trainer.wait()
        rows = metrics()
        kept = rows[saved_epoch() - 1]["seconds"] if saved_epoch() else rows[0]["seconds"]
        assert rows[-1]["seconds"] - kept < 10
        assert_scenes_match_their_grasps()
    assert cli(f"train --exp run --resume --epoch {saved_epoch() + 2}").status == 0
    assert [row["epoch"] for row in metrics()] == list(range(1, saved_epoch() + 1))
    assert metrics()[-1]["epsilon"] == pytest.approx(0.9 - 0.5 * (saved_epoch() - 1) / 1000)
    assert metrics()[-1]["attempts"] > len(stored(REPLAY)) == 16


@pytest.mark.slow
def test_a_second_trainer_is_refused_while_evaluation_works(cli):
    with Trainer("--minutes 10") as trainer:
        trainer.advance()
        ran = cli("train --exp run --resume")
        assert ran.status == 2 and "another trainer" in ran.err
        assert cli("evaluate --load_checkpoint run --n_test 1 --target_num 1 --num_envs 1").status == 0
        trainer.advance()


def test_a_file_system_without_locks_works(cli, old_run, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    ran = cli(LEARN_ON)
    assert ran.status == 0 and "no locks" in ran.err


def test_a_cut_checkpoint_and_a_cut_shard_cost_only_themselves(cli, old_run):
    shard = max(REPLAY.glob("shard-*"))
    shutil.copy(shard, cut := shard.with_name(f"shard-0000000099-{'0' * 16}.h5"))
    for path in (cut, "exp/run/models/latest.pth"):
        os.truncate(path, 1000)
    ran = cli("evaluate --load_checkpoint exp/run/models/latest.pth")
    assert ran.status == 2 and "damaged" in ran.err
    ran = cli(LEARN_ON)
    assert ran.status == 0 and "latest.pth is damaged" in ran.err and f"{cut.name} is damaged" in ran.err
    assert saved_epoch() == 4 and cut.stat().st_size == 1000


def test_a_full_disk_leaves_the_last_good_state(cli, old_run):
    """A limit on file size makes writes fail half way, as a full disk does."""
    with Trainer("--resume --minutes 10") as trainer:
        trainer.advance()
        resource.prlimit(trainer.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        assert trainer.wait() == 1
    assert "File too large" in trainer.output.splitlines()[-1] and "Traceback" not in trainer.output
    assert not list(Path("exp").rglob("*.partial"))
    assert cli(f"train --exp run --resume --learn_only --epoch {saved_epoch() + 1}").status == 0


def test_a_nan_loss_leaves_the_last_good_weights(cli, old_run):
    before = contents("exp/run/models")
    ran = cli(LEARN_ON, "--learning_rate 1e30")
    assert ran.status == 1 and "NaN" in ran.err
    weights = [
        torch.load(f"exp/run/models/{name}.pth", weights_only=True)["weights"] for name in ("latest", "epoch_000003")
    ]
    assert (
        all(map(torch.equal, *(each.values() for each in weights)))
        and before.keys() == contents("exp/run/models").keys()
    )
    assert cli(LEARN_ON, "--learning_rate 0.001").status == 0


def test_a_failure_in_logging_or_drawing_does_not_stop_training(cli, old_run):
    shutil.rmtree("exp/run/visualization")
    Path("exp/run/visualization").write_text("in the way")
    Path("exp/run/metrics.jsonl").unlink()
    Path("exp/run/metrics.jsonl").mkdir()
    ran = cli("train", SMALL, "--resume --epoch 5 --snapshot_gap 1")
    assert ran.status == 0 and "could not draw the snapshot" in ran.err and "could not write metrics.jsonl" in ran.err
    assert Path("exp/run/models/epoch_000005.pth").exists()


@pytest.mark.parametrize(
    ("first", "last"), [pytest.param(30, 150, marks=pytest.mark.slow), pytest.param(200, 2000, marks=pytest.mark.soak)]
)
def test_worker_memory_does_not_grow_with_resets(first, last):
    Path("meshes").mkdir()
    for number in range(4):
        trimesh.creation.icosphere(3, 0.015 + 0.004 * number).export(f"meshes/{number}.obj")
    objects, grippers = ObjectSet("train", load_folder(Path("meshes")).usable), GripperSet(["generated"], "train")
    rng, others, levels = np.random.default_rng(0), psutil.Process().children(), []
    hands = [grippers.pick(0, rng) for _ in range(10)]
    with Pool(1) as pool:
        (worker,) = (
            c for c in psutil.Process().children() if c not in others and "spawn_main" in " ".join(c.cmdline())
        )
        for number in range(last):
            scene, hand = draw_scene(objects.draw(3, rng), SceneSettings(cameras=1, vary=True), rng), hands[number % 10]
            pool.submit(Job(scene, None, 1, hand, (hand.grasp((0, 0, 0.2), 0, 0.01),))).result()
            levels.append(worker.memory_info().rss)
    assert levels[-1] < 1.1 * levels[first - 1]
