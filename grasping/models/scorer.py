"""What every policy is made of. Nothing here needs torch."""

from typing import Protocol

import numpy as np

from grasp_envs.planning.actions import Actions


class Scorer(Protocol):
    """A network, a rule, chance, or your own."""

    def score(self, actions: Actions) -> np.ndarray:
        """A logit for each of one scene's allowed actions, (N,). The policy takes the highest."""
