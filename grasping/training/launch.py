"""What surrounds a run: the lock, the signals, the workers, and its last words."""

import contextlib
import shlex

from grasping.simulators import start_pool
from grasping.training.plan import Plan
from grasping.training.settings import Settings
from grasping.training.stopping import Stop


def launch(plan: Plan, started: float) -> str:
    """Train, and return what to tell the user. `started` is the command's start on the monotonic clock."""
    folder, resume = plan.run.folder, resume_command(plan.settings)
    with contextlib.ExitStack() as stack:
        # A window that cannot open is a refusal, so that comes before any file.
        pool = stack.enter_context(start_pool(plan.settings)) if plan.stage and plan.settings.gui else None
        stack.enter_context(plan.run.locked())
        plan.asked.write(plan.run.args)  # At once, so that --resume knows the run however early it is killed.
        stop = stack.enter_context(Stop(folder / "stop"))
        if plan.stage and not pool:
            pool = stack.enter_context(start_pool(plan.settings))

        from grasping.training.assembly import train  # It imports torch, which takes as long as the workers' start.

        ending = train(plan, pool, stop, started)
    if ending.had_ended:
        ended = f"{folder} has ended at epoch {ending.epoch}, and holds {ending.attempts} attempts."
        return f"{ended} To go on: {resume} --minutes 10"
    saved = f"Saved epoch {ending.epoch} and {ending.attempts} attempts in {folder}."
    if stop.reason:
        return f"Stopped by {stop.reason}. {saved} Resume with: {resume}"
    return f"{saved} See {plan.run.pages / 'index.html'}, or go on with: {resume} --minutes 10"


def resume_command(settings: Settings) -> str:
    model = ["--model", settings.model] if settings.model else []
    return shlex.join(["grasping", "train", "--exp", settings.exp, *model, "--resume"])
