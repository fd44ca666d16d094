"""What a learned policy is compared with. The baselines see what a network sees, and choose among the same actions."""

from dataclasses import dataclass

import numpy as np

from grasp_envs.planning.candidates import Candidates
from grasping.models.stored.rule import Rule
from grasping.models.stored.values import HeuristicValues

__all__ = ["Chance", "HeuristicValues", "Rule"]


@dataclass(frozen=True)
class Chance:
    """Every candidate is as likely as any other to come first."""

    rng: np.random.Generator

    def score(self, candidates: Candidates) -> np.ndarray:
        return self.rng.random(len(candidates))
