"""The first stage over a whole scene: a logit for every allowed action."""

import numpy as np

from grasp_envs.planning.actions import Actions, lattice_points
from grasping.models.cross import cross_convolve
from grasping.models.scorer import ModelType
from grasping.models.two_stage import inputs
from grasping.models.two_stage.images import SceneImages
from grasping.models.two_stage.network import CROSS_CHANNELS, FIELD, Network

_ACTIONS_AT_ONCE = 1024
"""Few enough to stay in the processor's cache."""


def coarse_logits(network: Network, model_type: ModelType, images: SceneImages, actions: Actions) -> np.ndarray:
    cross, logits = _cross(network, model_type, images, actions), np.empty(len(actions), np.float32)
    for start in range(0, len(actions), _ACTIONS_AT_ONCE):
        some = slice(start, start + _ACTIONS_AT_ONCE)
        fingers = actions.fingers[some]
        present = np.ones((*fingers.shape[:2], 1))
        features = inputs.features(fingers, present, inputs.grasp_features(actions, some), model_type)
        logits[some] = network.coarse_head(cross[some], features)
    return logits


def _cross(network: Network, model_type: ModelType, images: SceneImages, actions: Actions) -> np.ndarray:
    """The scene is turned once for each rotation, and encoded only where that rotation has actions."""
    kernels = network.encode_gripper(inputs.kernels_of(actions.openings, model_type))
    cross = np.empty((len(actions), CROSS_CHANNELS), np.float32)
    for rotation in np.unique(actions.rotation):
        members, yaw = np.flatnonzero(actions.rotation == rotation), actions.yaws[[rotation]]
        cells = actions.cell[members]
        first, last = cells.min(axis=0), cells.max(axis=0)
        width, height = last - first + FIELD
        window = images.windows(lattice_points((first + last) / 2, yaw, actions.shift), yaw, (height, width))
        scene = network.encode_scene(window * inputs.PER_BYTE)
        cross[members] = cross_convolve(scene, kernels, np.zeros_like(members), actions.opening[members], cells - first)
    return cross
