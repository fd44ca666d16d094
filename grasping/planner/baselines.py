"""Scorers that do not learn. They choose among the same allowed actions as a network, and see what it sees."""

from dataclasses import dataclass

import numpy as np

from grasp_envs.planning.actions import Actions
from grasping.models.rule import rule_logits


class Rule:
    def score(self, actions: Actions) -> np.ndarray:
        return rule_logits(actions.fingers, actions.summary, actions.seal)


@dataclass(frozen=True)
class Chance:
    """Every allowed action is as likely as any other to come first."""

    rng: np.random.Generator

    def score(self, actions: Actions) -> np.ndarray:
        return self.rng.random(len(actions))
