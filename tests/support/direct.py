"""The first architecture run the plain way, as an oracle for its fast one.

The whole scene is encoded once for each rotation, and all openings' kernels slide over it in one grouped convolution.
"""

import math

import numpy as np
import torch

from grasp_envs.perception.height_map import BORDER
from grasp_envs.planning.candidates import STRIDE
from grasping.models.devices import CPU
from grasping.models.stored.cross_convolution import (
    CROP,
    KERNEL,
    HeadInputs,
    gripper_image,
    gripper_tensor,
    scene_image,
    turned_windows,
)
from grasping.models.stored.features import features_of, lattice_of


@torch.inference_mode()
def direct_logits(network, candidates):
    lattice, (fingers, summary, _) = lattice_of(candidates), features_of(candidates)
    radius = math.ceil(np.linalg.norm(candidates.height_map.half_size - BORDER) / STRIDE)
    side, middles = CROP + 4 * radius, np.zeros((len(lattice.yaws), 2))
    image = scene_image(candidates.height_map)[None]
    scenes = network.encode_scene(turned_windows(image, middles, lattice.yaws, (side, side), CPU))
    kernels = network.encode_gripper(gripper_tensor([gripper_image(opening) for opening in candidates.openings], CPU))
    openings, channels = kernels.shape[:2]
    weights = kernels.transpose(0, 1).reshape(-1, 1, KERNEL, KERNEL)
    maps = torch.nn.functional.conv2d(scenes, weights, groups=channels).unflatten(1, (channels, openings))

    x, y = lattice.cell.T + radius
    scales = torch.tensor([opening.scale for opening in candidates.openings])[candidates.opening]
    features = HeadInputs(torch.from_numpy(fingers), None, torch.from_numpy(summary), scales)
    return network.head_logits(maps[lattice.rotation, :, candidates.opening, y, x], features).numpy()
