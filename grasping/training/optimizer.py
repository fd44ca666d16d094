"""Taking one gradient step, and keeping the running average of the weights that acts."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from grasping.models.model import Model
from grasping.training.muon import Muon
from grasping.training.stopping import Diverged

_MAX_GRADIENT_NORM = 5.0  # Larger gradients are scaled down, so that one odd batch does no harm.
_AVERAGED_SHARE = 1 / 8  # The weights that act are an average over this share of the steps so far, which is steadier.
_MAX_AVERAGED_STEPS = 3000  # A longer average would lag behind.


class Optimizer:
    """Adam, or Muon where the model asks for it; with weight decay towards an anchor, and a running average."""

    def __init__(self, model: Model, is_loaded: bool) -> None:
        self.averaged = model  # It is steadier than the trained weights, and so the one to act with.
        self.trained = copy.deepcopy(model).train()
        self.steps = 0
        named = dict(self.trained.named_parameters())
        self._adam = torch.optim.Adam([named[name] for name in named if not model.takes_muon(name)], fused=True)
        self._muon = Muon(named[name] for name in named if model.takes_muon(name))
        self._decaying = [named[name] for name in named if model.decays(name)]
        # Weights decay towards zero, or towards loaded ones, so that a few new attempts do not wipe those out.
        self._anchor = [each.detach().clone() if is_loaded else torch.zeros_like(each) for each in self._decaying]
        pairs = list(zip(model.state_dict().values(), self.trained.state_dict().values(), strict=True))
        self._averaged_floats = [averaged for averaged, _ in pairs if averaged.is_floating_point()]
        self._trained_floats = [trained for _, trained in pairs if trained.is_floating_point()]
        self._others = [pair for pair in pairs if not pair[0].is_floating_point()]

    def step(self, loss: Tensor, learning_rate: float, decay: float) -> None:
        self.trained.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.trained.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        if not (loss + norm).isfinite():
            raise Diverged("the loss is NaN or infinite. Try a lower --learning_rate")
        for each in (self._adam, self._muon):
            each.param_groups[0]["lr"] = learning_rate
            each.step()
        self.steps += 1
        _move_towards(self._decaying, self._anchor, learning_rate * decay)
        averaged_steps = min(1 + _AVERAGED_SHARE * self.steps, _MAX_AVERAGED_STEPS)
        _move_towards(self._averaged_floats, self._trained_floats, 1 / averaged_steps)
        for averaged, trained in self._others:
            averaged.copy_(trained)

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.trained.state_dict(),
            "optimizer": self._adam.state_dict(),
            "muon": self._muon.state_dict(),
            "anchor": dict(enumerate(self._anchor)),
            "steps": self.steps,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.trained.load_state_dict(state["weights"])
        self.restore_adam(state)
        self._muon.load_state_dict(state.get("muon", self._muon.state_dict()))  # Earlier architectures have none.
        self._anchor = [saved.to(own) for saved, own in zip(state["anchor"].values(), self._anchor, strict=True)]
        self.steps = state["steps"]

    def restore_adam(self, state: dict[str, Any]) -> None:
        """Take over Adam's moments, which keep the first steps small. Another run's `steps` would stall the average."""
        self._adam.load_state_dict(state["optimizer"])


def _move_towards(weights: list[Any], goals: list[Any], share: float) -> None:
    """Move each tensor this share of the way, all in one call."""
    if weights:
        get_ema_multi_avg_fn(1 - min(share, 1))(weights, goals, None)
