"""What every policy is made of. Nothing here needs torch."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.special import expit

from grasp_envs.errors import require
from grasp_envs.planning.actions import Actions, Placement
from grasp_envs.planning.clearance import Terrain

ModelType = Literal["adagrasp", "adagrasp_init_only", "scene_only"]

_FINGERS_ONLY = ("cross-convolution-1",)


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


class Forecast(NamedTuple):
    """How N actions may end. All but the first are probabilities, (N,)."""

    disagreement: np.ndarray
    """(N, heads): how far each head's logit is from the one that they give together."""
    slipped: np.ndarray
    collided: np.ndarray
    """These two are given that the grasp fails."""
    disturbed_if_held: np.ndarray
    disturbed_if_not: np.ndarray
    """That another object is moved."""

    def uncertainty(self, logits: np.ndarray) -> np.ndarray:
        """The standard deviation of the heads' probabilities, for actions with these logits."""
        return np.asarray(expit(logits[:, None] + self.disagreement).std(axis=1))

    def outcomes(self, held: np.ndarray) -> dict[str, np.ndarray]:
        """Their probabilities, for actions that are this likely to hold."""
        return {
            "held": held,
            "slipped": (1 - held) * self.slipped,
            "collided": (1 - held) * self.collided,
            "disturbed": held * self.disturbed_if_held + (1 - held) * self.disturbed_if_not,
        }


@runtime_checkable
class Forecaster(Protocol):
    """A scorer that can say more of a few actions."""

    def forecast(self, actions: Actions, numbers: np.ndarray) -> Forecast: ...


@runtime_checkable
class Preparer(Protocol):
    """A scorer that learns, or a copy of one."""

    def examples(self, terrain: Terrain, placements: Sequence[Placement]) -> list[Any]:
        """Actions in one scene, each in the form that it learns from. The learner makes them once and keeps them."""
