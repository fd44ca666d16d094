"""From evaluation's flags to the policies that play."""

from collections.abc import Callable
from dataclasses import replace

from grasp_envs.errors import require
from grasp_envs.sim.episode import Episode
from grasping.evaluation.settings import Evaluate
from grasping.inference.baselines import Chance, Rule
from grasping.inference.policy import Policy
from grasping.runs import SHIPPED_NAME, is_exported

Contestant = Callable[[Episode], Policy]
"""Chance draws from each episode's own generator, so a policy is asked for by episode."""
_BASELINES = ("geometric", "random")


def contestants(flags: Evaluate) -> list[Contestant]:
    """The policy under test, and with --compare its rival. A baseline gets the action grid of a learned opponent."""
    names = [flags.policy, *([flags.compare] if flags.compare else [])]
    own = flags.load_checkpoint or SHIPPED_NAME
    checkpoints = {name: own if name == "learned" else name for name in names if name not in _BASELINES}
    learned = {name: _learned(checkpoint, flags, name == "learned") for name, checkpoint in checkpoints.items()}
    grid = next((policy.grid for policy in learned.values()), flags.grid())

    def contestant(name: str) -> Contestant:
        if name == "random":
            return lambda episode: Policy(Chance(episode.rng), grid=grid)
        return lambda _: learned.get(name) or Policy(Rule(), grid=grid)

    return [contestant(name) for name in names]


def _learned(name: str, flags: Evaluate, is_under_test: bool) -> Policy:
    if is_exported(name):
        policy = Policy.load(name)
        return replace(policy, grid=flags.grid(policy.grid))
    import torch  # The baselines do without it.

    from grasping.models.checkpoint import read_checkpoint
    from grasping.models.devices import pick_device

    torch.set_num_threads(1)  # Sums then come out the same however many cores there are.
    device, stored = pick_device(flags.gpu), read_checkpoint(name, flags.model)
    require(
        not is_under_test or flags.model_type in (None, stored.model.model_type),
        f"--model_type is {flags.model_type}, but the checkpoint's is {stored.model.model_type}.",
    )
    return Policy(stored.model.to(device), stored.calibration, flags.grid(stored.grid), stored.values)
