"""A whole model in one file: logistic regression on the grasp features and the mean finger features."""

import numpy as np
import torch

from grasp_envs.planning.contacts import FINGER_FEATURES, GRASP_FEATURES, find_contacts
from grasping.models.model import Model


class Toy(torch.nn.Module, Model):
    architecture = "toy-1"

    def __init__(self, model_type):
        super().__init__()
        self.model_type = model_type
        self.linear = torch.nn.Linear(FINGER_FEATURES + GRASP_FEATURES, 1)

    def examples(self, terrain, placements):
        found = [
            find_contacts(terrain, opening, position[None, :2], position[2:], np.array([yaw]), keep_all=True)
            for opening, position, yaw in placements
        ]
        return [features(fingers, summary)[0] for _, fingers, summary in found]

    def forward(self, examples, rng=None):
        return self.linear(torch.as_tensor(np.asarray(examples), device=self.linear.weight.device))[:, 0]

    @torch.no_grad()
    def score(self, actions):
        return self.forward(features(actions.fingers, actions.summary)).cpu().numpy()


def features(fingers, summary):
    return np.hstack([fingers.mean(axis=1), summary])
