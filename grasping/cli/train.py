"""`grasping train`"""

import sys
import time
from collections.abc import Sequence

from grasp_envs.workers.link import WorkerError

from grasping.cli.parsing import flags_given, parse
from grasping.training.plan import make_plan
from grasping.training.settings import Settings


def train(arguments: Sequence[str]) -> int:
    started = time.monotonic()
    plan = make_plan(parse(Settings, "train", arguments), flags_given(arguments))
    from grasping.training import loop  # It imports torch, which a refusal should not wait for.

    try:
        loop.train(plan, started)
    except (loop.Diverged, WorkerError, OSError) as error:
        resume = loop.resume_command(plan.settings.exp)
        print(f"error: {error}. The last good state is kept. Resume with: {resume}", file=sys.stderr)
        return 1
    return 0
