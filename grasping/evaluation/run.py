"""One evaluation, from flags to figures."""

from typing import Any

import cv2

from grasp_envs.grasp import Outcome
from grasp_envs.planning.grid import ActionGrid
from grasping.display import Display
from grasping.evaluation import choosers
from grasping.evaluation.episodes import Episode, Protocol, Step, plan_episode, play
from grasping.evaluation.settings import Evaluate
from grasping.evaluation.summary import scene_record, summarize
from grasping.stage import Stage

_FILMED = {False: 32, True: 8}
"""How many failures and successes are kept for the page."""
_REPORTED = (
    "policy", "load_checkpoint", "mode", "gripper_types", "objects", "targets", "obstacle_num", "pile", "seq_len",
    "num_cam", "noise", "random_open_scale", "n_test", "seed",
)  # fmt: skip


def evaluate(flags: Evaluate) -> tuple[dict[str, Any], list[tuple[Episode, Step]]]:
    """The figures, and with `flags.save` the first failures and successes, in that order."""
    flags.check()
    stage = Stage.of(flags, "test")
    choose, grid = _chooser(flags)
    protocol = Protocol(
        flags.seed, flags.noise, flags.mode == "select_gripper", flags.random_open_scale, bool(flags.save)
    )
    episodes = (plan_episode(stage, protocol, number) for number in range(flags.n_test))
    records: list[dict[str, Any]] = []
    filmed: dict[bool, list[tuple[Episode, Step]]] = {False: [], True: []}
    cv2.setNumThreads(1)
    with stage.pool() as pool, Display() as display:
        for episode in play(episodes, choose, grid, protocol, pool, 1 if flags.gui else 2 * flags.workers + 1):
            records.append(scene_record(episode))
            display.show(f"scene {len(records)} of {flags.n_test}", len(records) / flags.n_test)
            for success, kept in filmed.items() if flags.save else ():
                kept += [
                    (episode, step) for step in episode.steps if (step.trial.outcome == Outcome.SUCCESS) == success
                ]
                kept[:] = sorted(kept, key=lambda pair: pair[0].number)[: _FILMED[success]]
    settings = {name: getattr(flags, name) for name in _REPORTED}
    return {"settings": settings} | summarize(records), filmed[False] + filmed[True]


def _chooser(flags: Evaluate) -> tuple[choosers.Chooser, ActionGrid]:
    if flags.policy != "learned":
        grid = ActionGrid()
        return (choosers.geometric if flags.policy == "geometric" else choosers.random)(grid), grid
    import torch

    from grasping.devices import pick_device
    from grasping.policy import Policy

    torch.set_num_threads(1)  # Sums then come out the same however many cores there are.
    device = pick_device(flags.gpu)
    policy = Policy.load(flags.load_checkpoint)
    policy._network.to(device)
    return choosers.learned(policy._choose), policy._grid
