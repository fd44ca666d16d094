"""`grasping train`: what surrounds a run, such as its lock, its workers and its last words."""

import contextlib
import shlex
import sys
import time
from collections.abc import Sequence

from grasp_envs.workers.link import WorkerError
from grasping.cli.common import flags_given, parse
from grasping.display import say
from grasping.installs import require_installed
from grasping.simulators import start_pool
from grasping.training.plan import Plan, make_plan
from grasping.training.settings import Settings
from grasping.training.stopping import Diverged, Stop


def train(arguments: Sequence[str]) -> int:
    started = time.monotonic()
    flags = parse(Settings, "train", arguments)
    require_installed("training", "torch")
    plan = make_plan(flags, flags_given(arguments))
    try:
        say(_launch(plan, started))
    except (Diverged, WorkerError, OSError) as error:
        resume = _resume_command(plan.settings)
        print(f"error: {error}. The last good state is kept. Resume with: {resume}", file=sys.stderr)
        return 1
    return 0


def _launch(plan: Plan, started: float) -> str:
    """Train, and return what to tell the user. `started` is the command's start on the monotonic clock."""
    folder, resume = plan.run.path, _resume_command(plan.settings)
    with contextlib.ExitStack() as stack:
        # A window that cannot open is a refusal, so that comes before any file.
        pool = stack.enter_context(start_pool(plan.settings)) if plan.sampler and plan.settings.gui else None
        stack.enter_context(plan.run.locked())
        plan.asked.write(plan.run.args)  # At once, so that --resume knows the run however early it is killed.
        stop = stack.enter_context(Stop(folder / "stop"))
        if plan.sampler and not pool:
            pool = stack.enter_context(start_pool(plan.settings))

        from grasping.training import loop  # It imports torch, which takes as long as the workers' start.

        ending = loop.train(plan, pool, stop, started)
    if ending.had_ended:
        ended = f"{folder} has ended at epoch {ending.epoch}, and holds {ending.attempts} attempts."
        return f"{ended} To go on: {resume} --minutes 10"
    saved = f"Saved epoch {ending.epoch} and {ending.attempts} attempts in {folder}."
    if ending.verdict:
        saved += f" {ending.verdict}"
    if stop.reason:
        return f"Stopped by {stop.reason}. {saved} Resume with: {resume}"
    return f"{saved} See {plan.run.pages / 'index.html'}, or go on with: {resume} --minutes 10"


def _resume_command(settings: Settings) -> str:
    model = ["--model", settings.model] if settings.model else []
    return shlex.join(["grasping", "train", "--exp", settings.exp, *model, "--resume"])
