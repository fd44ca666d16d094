"""One gradient step: Adam, weight decay towards an anchor, and a running average of the weights."""

import copy
from typing import Any

import torch
from torch import Tensor

from grasping.models.model import Model
from grasping.training.stopping import Diverged

_MOST_GRADIENT_NORM = 5.0
_AVERAGED_SHARE, _MOST_AVERAGED_STEPS = 1 / 8, 1000
"""The average spans this share of the run's steps so far, and at most this many."""


class Optimization:
    def __init__(self, model: Model, learning_rate: float, is_loaded: bool) -> None:
        self.averaged = model
        """Steadier than the trained weights, and so the one to act with."""
        self.trained = copy.deepcopy(model)
        self.steps = 0
        self._learning_rate = learning_rate
        self._adam = torch.optim.Adam(self.trained.parameters(), learning_rate, fused=True)
        # Weights decay towards zero, or towards loaded ones, so that a few new attempts do not wipe those out.
        self._anchor = [weights.detach() * is_loaded for weights in _decaying(model)]

    def step(self, loss: Tensor, decay: float) -> None:
        self._adam.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.trained.parameters(), _MOST_GRADIENT_NORM, foreach=True)
        if not (loss + norm).isfinite():
            raise Diverged("the loss is NaN or infinite. Try a lower --learning_rate")
        self._adam.step()
        self.steps += 1
        span = min(1 + _AVERAGED_SHARE * self.steps, _MOST_AVERAGED_STEPS)
        with torch.no_grad():
            for weights, anchor in zip(_decaying(self.trained), self._anchor, strict=True):
                weights.lerp_(anchor, self._learning_rate * decay)
            for averaged, trained in zip(_values(self.averaged), _values(self.trained), strict=True):
                averaged.copy_(averaged.lerp(trained, 1 / span) if trained.is_floating_point() else trained)

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.trained.state_dict(),
            "optimizer": self._adam.state_dict(),
            "anchor": dict(enumerate(self._anchor)),
            "steps": self.steps,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.trained.load_state_dict(state["weights"])
        self.restore_adam(state)
        self._anchor = [saved.to(own) for saved, own in zip(state["anchor"].values(), self._anchor, strict=True)]
        self.steps = state["steps"]

    def restore_adam(self, state: dict[str, Any]) -> None:
        """Another run's sizes of gradients keep the first steps small. Its step count would freeze the average."""
        self._adam.load_state_dict(state["optimizer"])
        self._adam.param_groups[0]["lr"] = self._learning_rate


def _decaying(model: Model) -> list[Tensor]:
    return [weights for name, weights in model.named_parameters() if model.decays(name)]


def _values(model: Model) -> list[Tensor]:
    return list(model.state_dict().values())
