"""The protocol of a scorer that learns. docs/code.md shows how to write one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from grasping.models.scorer import ModelType, Preparer, Scorer
from grasping.models.truth import Truth


class Model(Scorer, Preparer, Protocol):
    """A `torch.nn.Module` that is made from a `ModelType` alone. Inherit from both to get the defaults below."""

    architecture: str
    """The name that its checkpoints carry."""
    model_type: ModelType

    def forward(self, examples: Sequence[Any], rng: np.random.Generator | None = None) -> Tensor:
        """Their logits, (N,), to take gradients through. With `rng` it may augment them."""

    def loss(
        self, examples: Sequence[Any], truths: Sequence[Truth], rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """What a gradient step lowers, and the logits."""
        logits = self.forward(examples, rng).float()
        held = torch.tensor([truth.held for truth in truths]).to(logits)
        return binary_cross_entropy_with_logits(logits, held), logits

    def answers(self, examples: Sequence[Any]) -> Tensor:
        """All that it says of each, (N, ...). Fine-tuning on few attempts keeps these as they were elsewhere."""
        return self.forward(examples)

    def portable(self) -> Scorer | None:
        """A copy that pickles and needs no torch, for workers to act with. With none, the learner acts for them."""
        return None

    def costs(self, examples: Sequence[Any]) -> np.ndarray:
        """What `score` takes off the logits that `forward` gives, (N,)."""
        return np.zeros(len(examples), np.float32)

    def decays(self, parameter_name: str) -> bool:
        """Whether weight decay applies to this parameter."""
        return True

    # What we use of `torch.nn.Module`.
    def parameters(self) -> Iterator[Tensor]: ...
    def named_parameters(self) -> Iterator[tuple[str, Tensor]]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> object: ...
    def to(self, device: torch.device) -> Self: ...
    def train(self, mode: bool = True) -> Self: ...
    def eval(self) -> Self: ...
