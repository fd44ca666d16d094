import shutil
from pathlib import Path

import pytest
from support.processes import Trainer, metrics


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
@pytest.mark.slow
def test_the_window_runs_one_worker():
    trainer = Trainer("--gui --num_envs 16 --epoch 1 --attempts_per_scene 1 --target_num 1", prefix=["xvfb-run", "-a"])
    assert trainer.wait() == 0, trainer.output
    assert metrics()[-1]["attempts"] == 1 and len(trainer.output.splitlines()) == 2


def test_a_display_that_does_not_answer_is_refused(cli, monkeypatch):
    monkeypatch.setenv("DISPLAY", "no display")
    ran = cli("train --gui")
    assert ran.status == 2 and "cannot open an OpenGL window" in ran.err and not Path("exp").exists()
