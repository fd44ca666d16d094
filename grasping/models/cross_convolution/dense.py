"""Dense inference: a logit for every allowed action in a scene."""

import numpy as np
import torch

from grasp_envs.planning.actions import Actions, lattice_points
from grasping.models.cross import cross_convolve
from grasping.models.cross_convolution.inputs import gripper_image, gripper_tensor, scene_image, turned_windows
from grasping.models.cross_convolution.network import CROP, ActionFeatures, Network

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
    grippers = gripper_tensor([opening.derived(gripper_image) for opening in actions.openings], device)
    kernels = _channels_last(network.encode_gripper(grippers))
    scales = np.array([opening.scale for opening in actions.openings], np.float32)

    rotations, slot = np.unique(actions.rotation, return_inverse=True)
    cells = [actions.cell[slot == i] for i in range(len(rotations))]
    firsts = np.array([own.min(axis=0) for own in cells])
    sizes = np.array([own.max(axis=0) for own in cells]) - firsts + 1
    step = max(_CELLS_AT_ONCE[device.type] // int(np.prod(sizes.max(axis=0) + CROP // 2)), 1)
    cross = np.empty((len(actions), kernels.shape[-1]), np.float32)
    for start in range(0, len(rotations), step):
        batch = slice(start, start + step)
        size, yaws = sizes[batch].max(axis=0), actions.yaws[rotations[batch]]
        middles = lattice_points(firsts[batch] + (size - 1) / 2, yaws, actions.shift)
        width, height = (CROP + 2 * (size - 1)).tolist()
        scenes = _channels_last(network.encode_scene(turned_windows(image, middles, yaws, (height, width), device)))
        members = np.flatnonzero((slot >= start) & (slot < start + step))
        corners = actions.cell[members] - firsts[slot[members]]
        cross[members] = cross_convolve(scenes, kernels, slot[members] - start, actions.opening[members], corners)

    for start in range(0, len(actions), _ACTIONS_AT_ONCE[device.type]):
        batch = slice(start, start + _ACTIONS_AT_ONCE[device.type])
        arrays = (cross[batch], actions.fingers[batch], actions.summary[batch], scales[actions.opening[batch]])
        own, fingers, summary, scale = (torch.from_numpy(array).to(device) for array in arrays)
        logits[batch] = network.head_logits(own, ActionFeatures(fingers, None, summary, scale)).cpu().numpy()
    return logits


def _channels_last(maps: torch.Tensor) -> np.ndarray:
    return maps.permute(0, 2, 3, 1).contiguous().cpu().numpy()
