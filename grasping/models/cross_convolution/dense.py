"""Dense inference: a logit for every allowed action in a scene."""

import numpy as np
import torch

from grasp_envs.planning.actions import Actions, lattice_points
from grasping.models.cross_convolution.inputs import gripper_image, gripper_tensor, scene_image, turned_windows
from grasping.models.cross_convolution.network import CROP, ActionFeatures, Network, cross_convolve

_CELLS_AT_ONCE = {"cpu": 8_000, "cuda": 400_000}
"""Lattice cells in one batch of rotations: few enough to stay in a CPU's cache, and all of them on a GPU."""
_ACTIONS_AT_ONCE = {"cpu": 1024, "cuda": 200_000}


@torch.inference_mode()
def dense_logits(network: Network, actions: Actions) -> np.ndarray:
    """The scene is turned once per rotation, and encoded only where that rotation has actions."""
    logits = np.zeros(len(actions), np.float32)
    if not len(actions):
        return logits
    device = network.device
    image = scene_image(actions.observation)[None]
    kernels = network.encode_gripper(gripper_tensor([gripper_image(opening) for opening in actions.openings], device))
    scales = np.array([opening.scale for opening in actions.openings], np.float32)

    rotations, slot = np.unique(actions.rotation, return_inverse=True)
    cells = [actions.cell[slot == i] for i in range(len(rotations))]
    firsts = np.array([own.min(axis=0) for own in cells])
    sizes = np.array([own.max(axis=0) for own in cells]) - firsts + 1
    step = max(_CELLS_AT_ONCE[device.type] // int(np.prod(sizes.max(axis=0) + CROP // 2)), 1)
    cross = torch.empty(len(actions), kernels.shape[1], device=device)
    for start in range(0, len(rotations), step):
        batch = slice(start, start + step)
        size, yaws = sizes[batch].max(axis=0), actions.yaws[rotations[batch]]
        middles = lattice_points(firsts[batch] + (size - 1) / 2, yaws, actions.shift)
        width, height = (CROP + 2 * (size - 1)).tolist()
        maps = cross_convolve(
            network.encode_scene(turned_windows(image, middles, yaws, (height, width), device)), kernels
        )
        members = np.flatnonzero((slot >= start) & (slot < start + step))
        x, y = (actions.cell[members] - firsts[slot[members]]).T
        cross[members] = maps[actions.opening[members], slot[members] - start, :, y, x]

    for start in range(0, len(actions), _ACTIONS_AT_ONCE[device.type]):
        batch = slice(start, start + _ACTIONS_AT_ONCE[device.type])
        arrays = (actions.fingers[batch], actions.summary[batch], scales[actions.opening[batch]])
        fingers, summary, scale = (torch.from_numpy(array).to(device) for array in arrays)
        logits[batch] = network.head_logits(cross[batch], ActionFeatures(fingers, None, summary, scale)).cpu().numpy()
    return logits
