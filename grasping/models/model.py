"""The protocol of a scorer that learns. docs/code.md shows how to write one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from grasp_envs.planning.actions import Placement
from grasp_envs.planning.clearance import Terrain
from grasping.models.scorer import Scorer

ModelType = Literal["adagrasp", "adagrasp_init_only", "scene_only"]


class Model(Scorer, Protocol):
    """A `torch.nn.Module` that is made from a `ModelType` alone. Inherit from both to get the defaults below."""

    architecture: str
    """The name that its checkpoints carry."""
    model_type: ModelType

    def examples(self, terrain: Terrain, placements: Sequence[Placement]) -> list[Any]:
        """Actions in one scene, each in the form that `forward` takes. The learner makes them once and keeps them."""

    def forward(self, examples: Sequence[Any], rng: np.random.Generator | None = None) -> Tensor:
        """Their logits, (N,), to take gradients through. With `rng` it may augment them."""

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
