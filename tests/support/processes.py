"""A real trainer in a process group of its own, and commands that are cut off from the network."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SMALL = (
    "--exp run --gpu -1 --num_envs 2 --attempts_per_scene 2 --target_num 2 --num_cam 1 --num_vis 0 --iter_per_epoch 2 "
    "--batch_size 8 --num_rotations 8 --num_open_scale 2 --gripper_types parallel_80"
)
PATIENCE = 180
# A network with only loopback, and a process namespace that takes every process with it when it ends.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


def can_isolate():
    return shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return value


def metrics(run="exp/run"):
    path = Path(run, "metrics.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Trainer:
    def __init__(self, flags="", folder=".", prelude="", prefix=()):
        """`prelude` is Python that runs first, in the learner and in every worker."""
        self.run = Path(folder, "exp/run")
        script = Path(folder, "trainer_script.py").resolve()
        script.write_text(f"{prelude}\nif __name__ == '__main__':\n from grasping.cli import main\n exit(main())\n")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*prefix, sys.executable, script, "train", *SMALL.split(), *flags.split()]
        self.process = subprocess.Popen(command, cwd=folder, stdout=self._log, stderr=self._log, start_new_session=True)
        self.children = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, 9)
            self.process.wait()

    @property
    def output(self):
        return os.pread(self._log.fileno(), 10**7, 0).decode()

    @property
    def epoch(self):
        return len(metrics(self.run))

    def workers(self):
        self.children = psutil.Process(self.process.pid).children(recursive=True)
        return [child for child in self.children if is_alive(child) and "spawn_main" in " ".join(child.cmdline())]

    def advance(self, epochs=1):
        goal = self.epoch + epochs
        wait_until(lambda: self.epoch >= goal or self.process.poll() is not None, f"epoch {goal}")
        assert self.process.poll() is None, self.output
        self.workers()

    def wait(self):
        """The exit status, once every process that it started has gone."""
        with self:
            status = self.process.wait(PATIENCE)
        wait_until(lambda: not any(map(is_alive, self.children)), "the workers exit")
        return status
