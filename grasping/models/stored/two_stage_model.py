"""How the architecture `two-stage-1` learns: its layers in torch, and its loss."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from grasp_envs.grasp import Outcome
from grasp_envs.planning.candidates import Candidates
from grasping.models.model import Labels, Model
from grasping.models.scorer import Forecast, ModelType
from grasping.models.stored import two_stage
from grasping.models.stored.torch_layers import TorchStacks
from grasping.models.stored.two_stage import HEADS, STACKS, SURE, Network, Outputs, TwoStageScorer, penalties_of
from grasping.models.stored.two_stage_inputs import Batch, Example, Rows, batch_of, examples_of

_BOOTSTRAP_SHARE = 0.7  # Each head learns from this share of the scenes, so that the heads differ.
_TAUGHT_SHARE = 0.5  # This share of the first stage's target is the second stage's answer, which is less noisy.
_ENDINGS_WEIGHT = 0.15  # The outcome heads are a side task, and count for less in the loss.
_LOAD_WEIGHT = 0.3  # So does guessing the object's weight.

# What counts as 1 in the side tasks. These are usual sizes.
_LEVER_SCALE = 0.03  # [m]
_MASS_SCALE = 0.2  # [kg]
_RAISED_SCALE = 0.15  # [m]
_TURNED_SCALE = 1.0  # [rad]


class TwoStage(Model):
    architecture = "two-stage-1"

    def __init__(self, model_type: ModelType = "adagrasp") -> None:
        super().__init__(model_type)
        self.stacks = TorchStacks(STACKS)

    def score(self, candidates: Candidates) -> np.ndarray:
        return self.scorer().score(candidates)

    def forecast(self, candidates: Candidates) -> Forecast:
        return self.scorer().forecast(candidates)

    def scorer(self, sure: float = SURE) -> TwoStageScorer:
        """The network in numpy. On the CPU it shares this model's weights."""
        return TwoStageScorer(Network(self.stacks.in_numpy()), self.model_type, sure)

    def portable(self) -> TwoStageScorer:
        return self.scorer(sure=math.inf)  # Training wants to know about the hard objects too.

    def examples(self, candidates: Candidates) -> list[Example]:
        return examples_of(candidates)

    def penalties(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([penalties_of(example.fingers, example.summary) for example in examples])

    def decays(self, parameter_name: str) -> bool:
        """The gripper's kernel does not: its gradient is weak at first, and decay would switch it off for good."""
        return not parameter_name.startswith("stacks.kernel")

    def forward(self, examples: Sequence[Example], rng: np.random.Generator | None = None) -> Tensor:
        coarse, fine = self.both_stages(self.batch(examples, rng=rng))
        return fine.joined_with(coarse)

    def outputs(self, examples: Sequence[Example]) -> Tensor:
        coarse, fine = self.both_stages(self.batch(examples))
        return torch.column_stack([coarse, fine.held, fine.endings])

    def both_stages(self, batch: Batch) -> tuple[Tensor, Outputs]:
        return self._network.coarse(batch).float(), Outputs(*(each.float() for each in self._network.fine(batch)))

    def loss(
        self, examples: Sequence[Example], labels: Sequence[Labels], rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        flips = np.zeros((2, len(examples)), bool) if rng is None else rng.random((2, len(examples))) < 0.5
        coarse, fine = self.both_stages(self.batch(examples, flips, rng))
        held, logits = self.tensor(np.array([each.held for each in labels])), fine.held.mean(dim=1)
        by_head = binary_cross_entropy_with_logits(fine.held, held[:, None].expand(-1, HEADS), reduction="none")
        loss = (by_head * self.tensor(_bootstrap(labels))).mean() / _BOOTSTRAP_SHARE
        loss += binary_cross_entropy_with_logits(coarse, held.lerp(logits.detach().sigmoid(), _TAUGHT_SHARE))

        # The side tasks count only where their targets are known.
        endings, load = self.tensor(_endings(labels)), self.tensor(_load(labels, flips))
        errors = binary_cross_entropy_with_logits(fine.endings, endings.nan_to_num(), reduction="none")
        loss += _ENDINGS_WEIGHT * (errors * endings.isfinite()).sum(dim=1).mean()
        errors = huber_loss(fine.load, load.nan_to_num(), reduction="none", delta=0.5)
        return loss + _LOAD_WEIGHT * (errors * load.isfinite()).sum(dim=1).mean(), logits

    def batch(
        self, examples: Sequence[Example], flips: np.ndarray | None = None, rng: np.random.Generator | None = None
    ) -> Batch:
        wide, near, kernel, rows = batch_of(examples, self.model_type, flips, rng)
        return Batch(self.tensor(wide), self.tensor(near), self.tensor(kernel), Rows(*map(self.tensor, rows)))

    @property
    def _network(self) -> Network:
        return Network(lambda name, values: self.stacks[name](values), torch.concatenate, torch.amax)


def _bootstrap(labels: Sequence[Labels]) -> np.ndarray:
    """(N, HEADS): whether each head learns from each attempt. Each head reads one byte of the scene's draw."""
    draws = np.array([each.draw for each in labels], "<u8")[:, None].view(np.uint8)
    return draws[:, :HEADS] < 256 * _BOOTSTRAP_SHARE


def _endings(labels: Sequence[Labels]) -> np.ndarray:
    """Targets from 0 to 1 for `Outputs.endings`, and NaN where an attempt says nothing."""
    targets = np.full((len(labels), 6), np.nan)
    for row, each in zip(targets, labels, strict=True):
        if each.outcome not in (Outcome.SUCCESS, Outcome.FAILED):
            row[two_stage.SLIPPED] = each.outcome == Outcome.SLIPPED
            row[two_stage.COLLIDED] = each.outcome == Outcome.COLLISION
        row[two_stage.DISTURBED_IF_HELD if each.held else two_stage.DISTURBED_IF_NOT] = each.disturbed
        row[two_stage.RAISED], row[two_stage.TURNED] = each.raised / _RAISED_SCALE, each.turned / _TURNED_SCALE
    return targets.clip(0, 1)


def _load(labels: Sequence[Labels], flips: np.ndarray) -> np.ndarray:
    levers = np.array([each.lever for each in labels]) / _LEVER_SCALE
    levers[:, :2] *= np.where(flips.T, -1, 1)
    return np.column_stack([levers, np.log([each.mass / _MASS_SCALE for each in labels])])
