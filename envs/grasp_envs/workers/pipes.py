"""A spawned worker process at the end of a pipe. `PipeLink` is the pool's end, and `_serve` is the worker's."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any

import cv2

from grasp_envs.errors import InputError, require
from grasp_envs.sim.bullet import Bullet
from grasp_envs.workers.link import START_SECONDS, Deadline, Reply, Work, WorkerError, answers_in_time, usage_of

# Workers already fill the cores, so the numerical libraries in each get one thread.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_LOOK_SECONDS = 0.25  # [s] How often a worker that has not answered is looked at.
_starting = threading.Lock()  # Starting a worker changes this process's environment, so only one starts at a time.


class PipeLink:
    """A `Link` to a new process on this machine."""

    def __init__(self, niceness: int = 0, gui: bool = False) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, niceness, gui), daemon=True)
        with _worker_environment():
            self._process.start()
        far_end.close()
        self._is_ready = False
        if gui:  # Without a usable display, PyBullet ends the process and raises nothing.
            try:
                self._exchange(None, Deadline(START_SECONDS))
            except WorkerError as error:
                display = os.environ.get("DISPLAY")
                raise InputError(f"--gui cannot open an OpenGL window on display {display}: {error}") from error

    def run(self, job: Work[Reply], deadline: Deadline) -> Reply:
        if not self._is_ready:
            self._exchange(None, Deadline(START_SECONDS))
        reply = self._exchange(job, deadline)
        if isinstance(reply, str):
            raise WorkerError(f"process {self._process.pid} raised {reply}")
        return reply

    def _exchange(self, job: Work[Any] | None, deadline: Deadline) -> Any:
        """Send a job, or with None only await the handshake. Sending can block too, so a thread keeps watch."""
        answered, frozen = threading.Event(), threading.Event()

        def watch() -> None:
            if not answers_in_time(deadline, answered.wait, partial(usage_of, self._process.pid or 0), _LOOK_SECONDS):
                frozen.set()
                self._process.kill()

        threading.Thread(target=watch, daemon=True).start()
        try:
            if job is not None:
                self._pipe.send(job)
            reply = self._pipe.recv()
        except (EOFError, OSError) as error:
            self._process.join(1)
            cause = f"froze for {deadline.seconds:.0f} s" if frozen.is_set() else _ending(self._process.exitcode)
            raise WorkerError(f"process {self._process.pid} {cause}") from error
        finally:
            answered.set()
        self._is_ready = True
        return reply

    def kill(self) -> None:
        self._process.kill()
        self._process.join(5)


def check_display() -> None:
    require(
        not sys.platform.startswith("linux") or os.environ.get("DISPLAY"),
        "--gui needs a display, but DISPLAY is not set. Use a desktop, `ssh -X` or xvfb-run, or drop --gui.",
    )


def _serve(pipe: Connection, niceness: int, gui: bool) -> None:
    """Run jobs until the pipe closes. This is the worker's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        os.nice(niceness)
    for descriptor in (1, 2):  # The window's thread chatters at any time. Faults travel through the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    cv2.setNumThreads(1)
    bullet = Bullet(gui)
    with contextlib.suppress(EOFError, OSError):  # The learner is gone, so the worker goes too.
        pipe.send("ready")
        while True:
            job = pipe.recv()
            try:
                reply = job.run(bullet)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                reply = f"{type(error).__name__}: {error} (in {place.name}, line {place.lineno})"
            pipe.send(reply)


@contextlib.contextmanager
def _worker_environment() -> Iterator[None]:
    """Set what a new worker inherits: one thread for arithmetic, and no Ctrl-C, which its whole group would get."""
    with _starting:
        saved = {name: os.environ.get(name) for name in _ONE_THREAD}
        os.environ.update(_ONE_THREAD)
        if os.name == "posix":
            resource_tracker.ensure_running()  # Starting it later would unblock the signal.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            yield
        finally:
            if os.name == "posix":
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for name, value in saved.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value


def _ending(code: int | None) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code and code < 0 else f"exited with status {code}"
