"""The network run the plain way: whole scenes and direct convolution. It is a baseline, and the tests' oracle."""

import math

import numpy as np
import torch
from torch import Tensor

from grasp_envs.planning.actions import STRIDE, Actions
from grasping.model.inputs import gripper_image, gripper_tensor, scene_image, turned_windows
from grasping.model.network import CROP, ActionFeatures, Network

CPU = torch.device("cpu")


def cross_map(network: Network, image: np.ndarray, gripper: Tensor, yaw: float, radius: int) -> Tensor:
    """(C, 2 radius + 1, 2 radius + 1) for one opening and one rotation."""
    side = CROP + 4 * radius
    scene = network.encode_scene(turned_windows(image[None], np.zeros((1, 2)), np.array([yaw]), (side, side), CPU))
    kernel = network.encode_gripper(gripper)[0, :, None]
    return torch.nn.functional.conv2d(scene, kernel, groups=len(kernel))[0]


def lattice_radius(half_size: np.ndarray) -> int:
    return math.ceil(np.linalg.norm(half_size - 0.032) / STRIDE)


@torch.inference_mode()
def direct_scores(network: Network, actions: Actions) -> np.ndarray:
    logits = np.zeros(len(actions), np.float32)
    image, radius = scene_image(actions.observation), lattice_radius(actions.observation.half_size)
    for number, opening in enumerate(actions.openings):
        for rotation, yaw in enumerate(actions.yaws):
            maps = cross_map(network, image, gripper_tensor([gripper_image(opening)], CPU), yaw, radius)
            own = (actions.opening == number) & (actions.rotation == rotation)
            x, y = actions.cell[own].T + radius
            fingers, summary = torch.from_numpy(actions.fingers[own]), torch.from_numpy(actions.summary[own])
            features = ActionFeatures(fingers, None, summary, torch.full((len(x),), opening.scale))
            logits[own] = network.score(maps[:, y, x].T, features).numpy()
    return logits
