"""A whole model: a small network on the heights around each grasp."""

import numpy as np
from torch import nn

from grasping.models.model import Model


class Toy(Model):
    architecture = "toy-1"

    def __init__(self, model_type):
        super().__init__(model_type)
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(13 * 13 * 2, 64), nn.ReLU(), nn.Linear(64, 1))

    def examples(self, candidates):
        """Two images of the 2 cm above the fingertips: how much of that the scene fills, and how much the hand does."""
        scene = candidates.crops(candidates.height, side=13, pixel=0.008) - candidates.position[:, 2, None, None]
        open_hand = candidates.hands(side=13, pixel=0.008)[..., 0]
        return np.stack([scene.clip(0, 0.02), 0.02 - open_hand.clip(0, 0.02)], axis=1) / 0.02

    def forward(self, examples, rng=None):
        return self.layers(self.tensor(examples))[:, 0]
