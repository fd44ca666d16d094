"""From evaluation's flags to the policies that play."""

from functools import partial

from grasp_envs.errors import require
from grasping.evaluation.play import Player, best_grasp
from grasping.evaluation.settings import Evaluate
from grasping.inference.baselines import Chance, Rule
from grasping.inference.policy import Policy
from grasping.runs import SHIPPED_NAME

_BASELINES = ("geometric", "random")


def players(flags: Evaluate) -> list[Player]:
    """The policy under test, and with --compare its rival. A baseline gets the action grid of a learned opponent."""
    names = [flags.policy, *([flags.compare] if flags.compare else [])]
    own = flags.load_checkpoint or SHIPPED_NAME
    checkpoints = {name: own if name == "learned" else name for name in names if name not in _BASELINES}
    learned = {name: _learned(checkpoint, flags, name == "learned") for name, checkpoint in checkpoints.items()}
    grid = next((policy.grid for policy in learned.values()), flags.grid())

    def player(name: str) -> Player:
        best = partial(best_grasp, random_opening=flags.random_open_scale)
        if name == "random":
            return lambda episode: best(Policy(Chance(episode.rng), grid=grid), episode)
        return partial(best, learned.get(name) or Policy(Rule(), grid=grid))

    return [player(name) for name in names]


def _learned(name: str, flags: Evaluate, is_under_test: bool) -> Policy:
    import torch  # The baselines do without it.

    from grasping.models.checkpoint import read_checkpoint
    from grasping.models.devices import pick_device

    torch.set_num_threads(1)  # Sums then come out the same however many cores there are.
    device, stored = pick_device(flags.gpu), read_checkpoint(name, flags.model)
    require(
        not is_under_test or flags.model_type in (None, stored.model.model_type),
        f"--model_type is {flags.model_type}, but the checkpoint's is {stored.model.model_type}.",
    )
    return Policy(stored.model.to(device), stored.calibration, flags.grid(stored.grid))
