"""Playing a snapshot's episodes for its page."""

from itertools import takewhile

from grasp_envs.workers.pool import Pool
from grasping.evaluation.play import Rules, play
from grasping.planner.policy import Policy
from grasping.reports.snapshot import write_snapshot
from grasping.training.plan import Plan
from grasping.training.stopping import Stop

_MOST_STEPS = 5
_AT_ONCE = 4


def draw_snapshot(plan: Plan, pool: Pool | None, stop: Stop, policy: Policy, epoch: int) -> None:
    """Every snapshot of a run plays the same scenes, so that they can be compared. Without simulators there is none."""
    if plan.stage is None or pool is None or stop.reason:
        return
    settings = plan.settings
    episodes = [plan.stage.episode(settings.seed, number, film=True) for number in range(settings.num_vis)]
    for episode in episodes:
        episode.most_steps = min(episode.most_steps, _MOST_STEPS)
    rules = Rules(max_tilt=settings.max_tilt or 0.0, pushes=settings.pushes, memory=settings.pushes)
    played = play(episodes, lambda _: policy, rules, pool, 1 if settings.gui else _AT_ONCE)
    page = plan.run.pages / f"epoch_{epoch:06}" / "vis.html"
    write_snapshot(page, settings.exp, epoch, policy, takewhile(lambda _: not stop.reason, played))
