"""Which workers count as stuck, and how many may be busy at once."""

import math
import os
import subprocess
import sys
import time
from functools import partial
from itertools import count

import psutil
import pytest

from grasp_envs.sim.cube import cube_job
from grasp_envs.workers import pool
from grasp_envs.workers.link import Deadline, Usage, answers_in_time, usage_of


def seconds_until_given_up(deadline, cpu_share, wants_core, answers_after=math.inf):
    """On a made-up clock. None if the worker's answer was awaited."""
    clock = 0.0

    def wait(seconds):
        nonlocal clock
        clock += seconds
        return clock >= answers_after

    def look():
        return Usage(1000 + cpu_share * clock, wants_core)

    return None if answers_in_time(deadline, wait, look, interval=0.25) else clock


@pytest.mark.parametrize(
    ("cpu_share", "wants_core", "seconds"),
    [(1, True, 20), (0.1, True, 200), (0, False, 20), (0.001, False, 20), (0, True, 120)],
    ids=["looping", "looping on a busy core", "deadlocked", "polling a lock", "said to run, and never running"],
)
def test_a_worker_that_never_answers_is_given_up(cpu_share, wants_core, seconds):
    assert seconds_until_given_up(Deadline(20), cpu_share, wants_core) == pytest.approx(seconds, abs=1)


def test_a_worker_with_a_hundredth_of_a_core_is_awaited_unless_the_timeout_is_explicit():
    assert seconds_until_given_up(Deadline(20), 0.01, True, answers_after=1000) is None
    assert seconds_until_given_up(Deadline(20, by_the_clock=True), 0.01, True, answers_after=1000) == 20


@pytest.mark.parametrize("code", ["while True: pass", "import threading; threading.Event().wait()"])
def test_a_real_process_that_loops_or_deadlocks_is_given_up(code):
    looks = count()

    def wait(seconds):
        assert next(looks) < 2000, "it was never given up"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(seconds)
        return False

    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            assert not answers_in_time(Deadline(0.3), wait, partial(usage_of, process.pid), 0.05)
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_a_starved_worker_is_kept_and_a_suspended_one_is_replaced(gripper, caplog, monkeypatch):
    """Against a busy process the worker gets about 3% of a core, so its job outlasts its seconds on the clock."""
    monkeypatch.setattr(pool, "_SPARE_SECONDS", 1.0)
    job, core, others = cube_job(gripper, 0.04), [min(os.sched_getaffinity(0))], psutil.Process().children()
    with pool.Pool(1) as workers:
        workers.submit(job).result()
        (worker,) = (c for c in psutil.Process().children() if c not in others and "spawn_main" in str(c.cmdline()))
        with psutil.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                busy.cpu_affinity(core)
                worker.cpu_affinity(core)
                worker.nice(max(worker.nice(), 15))
                assert workers.submit(job).result().trials[0].outcome == "success"
            finally:
                busy.kill()
        assert not caplog.text
        worker.suspend()
        assert workers.submit(job).result().trials[0].outcome == "success"
        assert "froze" in caplog.text


def test_no_more_workers_are_busy_than_the_cores_can_serve(gripper, monkeypatch):
    monkeypatch.setattr(pool, "cpu_count", lambda: 1)
    used, job = set(), cube_job(gripper, 0.04)

    class Link:
        def __init__(self, *_):
            pass

        def run(self, *_):
            used.add(self)
            time.sleep(0.01)

        def kill(self):
            pass

    monkeypatch.setattr(pool.pipes, "PipeLink", Link)
    with pool.Pool(8) as workers:
        for future in [workers.submit(job) for _ in range(24)]:
            future.result()
    assert len(used) == 2
