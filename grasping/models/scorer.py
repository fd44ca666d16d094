"""What every policy is made of. Nothing here needs torch."""

from typing import Protocol

import numpy as np

from grasp_envs.errors import require
from grasp_envs.planning.actions import Actions

_FINGERS_ONLY = ("cross-convolution-1", "cross-convolution-2")


class Scorer(Protocol):
    """A network, a rule, chance, or your own."""

    def score(self, actions: Actions) -> np.ndarray:
        """A logit for each of one scene's allowed actions, (N,). The policy takes the highest."""


def require_knows_cups(scorer: Scorer, cup: str) -> None:
    architecture = getattr(scorer, "architecture", None)
    require(
        architecture not in _FINGERS_ONLY,
        f"{cup} is a suction cup, but this policy's architecture, {architecture}, knows only fingers. Use a newer "
        "checkpoint, or the geometric rule.",
    )
