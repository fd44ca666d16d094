"""What surrounds the loop: the lock, the workers, and saving however the run ends."""

import contextlib
import shlex

from grasping.display import Display, say
from grasping.training.plan import Plan
from grasping.training.run import never_fatal
from grasping.training.stopping import Diverged, Stop


def launch(plan: Plan, started: float) -> None:
    """`started` is the command's start on the monotonic clock."""
    folder, resume = plan.run.folder, resume_command(plan.settings.exp)
    with contextlib.ExitStack() as stack:
        # A window that cannot open is a refusal, so that comes before any file.
        pool = stack.enter_context(plan.stage.pool()) if plan.stage and plan.settings.gui else None
        stack.enter_context(plan.run.locked())
        stop = stack.enter_context(Stop(folder / "stop"))
        if plan.stage and not pool:
            pool = stack.enter_context(plan.stage.pool())

        from grasping.training.loop import Trainer  # It imports torch, which takes as long as the workers' start.

        trainer = Trainer(plan, pool, stop, started)
        stack.callback(trainer.replay.close)
        if trainer.seconds_left() <= 0 and plan.continues and not plan.new_minutes:
            say(f"{folder} has ended at epoch {trainer.epoch}. To go on: {resume} --minutes 10")
            return
        try:
            with Display() as display:
                trainer.run_epochs(display)
        except Diverged:
            trainer.replay.flush()  # The attempts are sound, but the weights are not.
            raise
        except Exception:
            with never_fatal("save"):
                trainer.save()
            raise
        trainer.finish()

        saved = f"Saved epoch {trainer.epoch} and {len(trainer.replay)} attempts in {folder}."
        if stop.reason:
            say(f"Stopped by {stop.reason}. {saved} Resume with: {resume}")
        else:
            say(f"{saved} See {plan.run.pages / 'index.html'}, or go on with: {resume} --minutes 10")


def resume_command(name: str) -> str:
    return f"grasping train --exp {shlex.quote(name)} --resume"
