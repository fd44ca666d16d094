"""The network as a `Model`: dense when it acts, and on crops when it learns."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from grasp_envs.planning.actions import Actions, Placement
from grasp_envs.planning.clearance import Terrain
from grasping.models.caution import caution
from grasping.models.cross_convolution.dense import dense_logits
from grasping.models.cross_convolution.inputs import Example, crop_batch, make_examples
from grasping.models.cross_convolution.network import Network
from grasping.models.model import Model


class CrossConvolution(Network, Model):
    architecture = "cross-convolution-1"

    def score(self, actions: Actions) -> np.ndarray:
        return dense_logits(self, actions) - caution(actions.fingers, actions.summary)

    def examples(self, terrain: Terrain, placements: Sequence[Placement]) -> list[Example]:
        return make_examples(terrain, placements)

    def forward(self, examples: Sequence[Example], rng: np.random.Generator | None = None) -> Tensor:
        return self.crop_logits(*crop_batch(examples, self.device, rng))

    def costs(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([caution(example.fingers, example.summary) for example in examples])

    def decays(self, parameter_name: str) -> bool:
        """Not the gripper encoder: its gradient is weak at first, and decay would switch it off for good."""
        return not parameter_name.startswith("gripper_encoder")
