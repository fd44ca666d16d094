"""`grasping train`"""

import sys
import time
from collections.abc import Sequence

from grasp_envs.workers.link import WorkerError
from grasping.cli.common import flags_given, parse
from grasping.display import say
from grasping.installs import require_installed
from grasping.training.launch import launch, resume_command
from grasping.training.plan import make_plan
from grasping.training.settings import Settings
from grasping.training.stopping import Diverged


def train(arguments: Sequence[str]) -> int:
    started = time.monotonic()
    flags = parse(Settings, "train", arguments)
    require_installed("training", "torch")
    plan = make_plan(flags, flags_given(arguments))
    try:
        say(launch(plan, started))
    except (Diverged, WorkerError, OSError) as error:
        resume = resume_command(plan.settings)
        print(f"error: {error}. The last good state is kept. Resume with: {resume}", file=sys.stderr)
        return 1
    return 0
