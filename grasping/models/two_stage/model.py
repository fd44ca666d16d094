"""The network as a `Model`: its layers in torch, and what it learns from an attempt."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from grasp_envs.grasp import Outcome
from grasp_envs.planning.actions import Actions, Placement
from grasp_envs.planning.clearance import Terrain
from grasping.models.model import Model
from grasping.models.scorer import Forecast, ModelType
from grasping.models.torch_layers import TorchStacks
from grasping.models.truth import Truth
from grasping.models.two_stage import network
from grasping.models.two_stage.acting import SURE, TwoStageScorer, costs_of
from grasping.models.two_stage.inputs import Batch, Example, Features, batch_of, examples_at
from grasping.models.two_stage.network import HEADS, STACKS, Answers, Network

_BOOTSTRAP_SHARE = 0.7
"""Of the scenes, that each head learns from."""
_TAUGHT_SHARE = 0.5
"""Of the first stage's target, that is the second stage's answer and not the attempt's result."""
_ENDINGS_WEIGHT, _LOAD_WEIGHT = 0.15, 0.3
_LEVER_SCALE, _MASS_SCALE, _RAISED_SCALE, _TURNED_SCALE = 0.03, 0.2, 0.15, 1.0
"""What counts as 1 in the side tasks [m, kg, m, rad]."""


class TwoStage(nn.Module, Model):
    architecture = "two-stage-1"

    def __init__(self, model_type: ModelType = "adagrasp") -> None:
        super().__init__()
        self.model_type = model_type
        self.stacks = TorchStacks(STACKS)

    def score(self, actions: Actions) -> np.ndarray:
        return self.scorer().score(actions)

    def forecast(self, actions: Actions, numbers: np.ndarray) -> Forecast:
        return self.scorer().forecast(actions, numbers)

    def scorer(self, sure: float = SURE) -> TwoStageScorer:
        """On the CPU it shares this model's weights."""
        return TwoStageScorer(Network(self.stacks.in_numpy()), self.model_type, sure)

    def portable(self) -> TwoStageScorer:
        return self.scorer(sure=math.inf)  # Training wants to know about the hard objects too.

    def examples(self, terrain: Terrain, placements: Sequence[Placement]) -> list[Example]:
        return examples_at(terrain, placements)

    def costs(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([costs_of(example.fingers, example.summary) for example in examples])

    def decays(self, parameter_name: str) -> bool:
        """Not the gripper's kernel: its gradient is weak at first, and decay would switch it off for good."""
        return not parameter_name.startswith("stacks.kernel")

    def forward(self, examples: Sequence[Example], rng: np.random.Generator | None = None) -> Tensor:
        coarse, fine = self.both_stages(self.batch(examples, rng=rng))
        return fine.joined_with(coarse)

    def answers(self, examples: Sequence[Example]) -> Tensor:
        coarse, fine = self.both_stages(self.batch(examples))
        return torch.column_stack([coarse, fine.held, fine.endings])

    def both_stages(self, batch: Batch) -> tuple[Tensor, Answers]:
        return self._network.coarse(batch).float(), Answers(*(each.float() for each in self._network.fine(batch)))

    def loss(
        self, examples: Sequence[Example], truths: Sequence[Truth], rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        flips = np.zeros((2, len(examples)), bool) if rng is None else rng.random((2, len(examples))) < 0.5
        coarse, fine = self.both_stages(self.batch(examples, flips, rng))
        held, logits = self._tensor(np.array([truth.held for truth in truths])), fine.held.mean(dim=1)
        by_head = binary_cross_entropy_with_logits(fine.held, held[:, None].expand(-1, HEADS), reduction="none")
        loss = (by_head * self._tensor(_bootstrap(truths))).mean() / _BOOTSTRAP_SHARE
        loss += binary_cross_entropy_with_logits(coarse, held.lerp(logits.detach().sigmoid(), _TAUGHT_SHARE))
        endings, load = self._tensor(_endings(truths)), self._tensor(_load(truths, flips))
        errors = binary_cross_entropy_with_logits(fine.endings, endings.nan_to_num(), reduction="none")
        loss += _ENDINGS_WEIGHT * (errors * endings.isfinite()).sum(dim=1).mean()
        errors = huber_loss(fine.load, load.nan_to_num(), reduction="none", delta=0.5)
        return loss + _LOAD_WEIGHT * (errors * load.isfinite()).sum(dim=1).mean(), logits

    def batch(
        self, examples: Sequence[Example], flips: np.ndarray | None = None, rng: np.random.Generator | None = None
    ) -> Batch:
        wide, near, kernel, features = batch_of(examples, self.model_type, flips, rng)
        return Batch(
            self._tensor(wide), self._tensor(near), self._tensor(kernel), Features(*map(self._tensor, features))
        )

    @property
    def _network(self) -> Network:
        return Network(lambda name, values: self.stacks[name](values), torch.concatenate, torch.amax)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(next(self.parameters()))


def _bootstrap(truths: Sequence[Truth]) -> np.ndarray:
    """(N, HEADS): whether each head learns from each attempt. Each head reads one byte of the scene's draw."""
    draws = np.array([truth.draw for truth in truths], "<u8")[:, None].view(np.uint8)
    return draws[:, :HEADS] < 256 * _BOOTSTRAP_SHARE


def _endings(truths: Sequence[Truth]) -> np.ndarray:
    """Targets from 0 to 1 for `Answers.endings`, and NaN where an attempt says nothing."""
    targets = np.full((len(truths), 6), np.nan)
    for row, truth in zip(targets, truths, strict=True):
        if truth.outcome not in (Outcome.SUCCESS, Outcome.FAILED):
            row[network.SLIPPED] = truth.outcome == Outcome.SLIPPED
            row[network.COLLIDED] = truth.outcome == Outcome.COLLISION
        row[network.DISTURBED_IF_HELD if truth.held else network.DISTURBED_IF_NOT] = truth.disturbed
        row[network.RAISED], row[network.TURNED] = truth.raised / _RAISED_SCALE, truth.turned / _TURNED_SCALE
    return targets.clip(0, 1)


def _load(truths: Sequence[Truth], flips: np.ndarray) -> np.ndarray:
    levers = np.array([truth.lever for truth in truths]) / _LEVER_SCALE
    levers[:, :2] *= np.where(flips.T, -1, 1)
    return np.column_stack([levers, np.log([truth.mass / _MASS_SCALE for truth in truths])])
