"""The first architecture run the plain way, as an oracle for its fast one.

The whole scene is encoded once for each rotation, and all openings' kernels slide over it in one grouped convolution.
"""

import math

import numpy as np
import torch

from grasp_envs.perception.height_map import BORDER
from grasp_envs.planning.actions import STRIDE, Actions
from grasping.models.cross_convolution.inputs import gripper_image, gripper_tensor, scene_image, turned_windows
from grasping.models.cross_convolution.network import CROP, KERNEL, ActionFeatures, Network
from grasping.models.devices import CPU


@torch.inference_mode()
def direct_logits(network: Network, actions: Actions) -> np.ndarray:
    radius = math.ceil(np.linalg.norm(actions.observation.half_size - BORDER) / STRIDE)
    side, middles = CROP + 4 * radius, np.zeros((len(actions.yaws), 2))
    image = scene_image(actions.observation)[None]
    scenes = network.encode_scene(turned_windows(image, middles, actions.yaws, (side, side), CPU))
    kernels = network.encode_gripper(gripper_tensor([gripper_image(opening) for opening in actions.openings], CPU))
    openings, channels = kernels.shape[:2]
    weights = kernels.transpose(0, 1).reshape(-1, 1, KERNEL, KERNEL)
    maps = torch.nn.functional.conv2d(scenes, weights, groups=channels).unflatten(1, (channels, openings))

    x, y = actions.cell.T + radius
    scales = torch.tensor([opening.scale for opening in actions.openings])[actions.opening]
    features = ActionFeatures(torch.from_numpy(actions.fingers), None, torch.from_numpy(actions.summary), scales)
    return network.head_logits(maps[actions.rotation, :, actions.opening, y, x], features).numpy()
