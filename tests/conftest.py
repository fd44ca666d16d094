import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

# Tests share the cores, so the libraries' threads would only spin while they wait for each other. This must be set
# before numpy and torch load, which is why this file imports the product only inside its fixtures.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
pytest.register_assert_rewrite("support")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(Path("result.json").read_text())


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["GRASPING_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Run `grasping` in this process. Text is split into words, and anything else is one word."""
    from grasping.cli import main

    def run(*parts):
        words = [word for part in parts for word in (part.split() if isinstance(part, str) else [str(part)])]
        capfd.readouterr()
        try:
            status = main(words)
        except SystemExit as error:
            status = error.code
        return Ran(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("GRASPING_DATA"):
        pytest.skip("GRASPING_DATA does not name a folder of real grippers, objects and depth frames")
    return Path(os.environ["GRASPING_DATA"])


@pytest.fixture(scope="session")
def bullet():
    from grasp_envs.sim.bullet import Bullet

    return Bullet()


@pytest.fixture(scope="session")
def policy():
    from grasping import Policy

    return Policy.load()


@pytest.fixture(scope="session")
def gripper():
    from grasping import Gripper

    return Gripper.load("parallel_80")


def trained_once(tmp_path_factory, name, flags):
    """A run folder that all of pytest's processes share. The first one that needs it trains it."""
    from support.processes import Trainer

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / "output.txt").exists():
            folder.mkdir()
            trainer = Trainer(flags, folder)
            assert trainer.wait() == 0, trainer.output
            (folder / "output.txt").write_text(trainer.output)
    return folder / "exp" / "run"


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """Three epochs of 16 attempts, with one snapshot. Tests only read it."""
    flags = "--epoch 3 --attempts_per_scene 8 --num_vis 1 --seq_len 2 --exploration_epoch 2"
    return trained_once(tmp_path_factory, "finished", flags)


@pytest.fixture(scope="session")
def random_attempts(tmp_path_factory):
    """A replay folder of 400 allowed grasps, drawn at random. Tests only read it."""
    flags = "--collect_only --warmup_policy random --epoch 25 --attempts_per_scene 8 --noise none"
    return trained_once(tmp_path_factory, "random", flags) / "replay_buffer"
