"""The architecture `cross-convolution-2`: the first one, told which way is down so that it can judge tilted grasps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grasp_envs.geometry.transforms import unit
from grasp_envs.planning.actions import Actions, Placement
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.contacts import ALONG_X, ALONG_Y, FINGER_FEATURES
from grasp_envs.sensing.observation import Observation
from grasping.models.cross_convolution.inputs import Example
from grasping.models.cross_convolution.model import CrossConvolution
from grasping.models.scorer import require_knows_cups

_GRAVITY_FEATURES = 3
_SCALE = 2.0
"""So that a tilt of 30° gives about 1, like the other features."""


class WithGravity(CrossConvolution):
    architecture = "cross-convolution-2"
    finger_features = FINGER_FEATURES + _GRAVITY_FEATURES

    def score(self, actions: Actions) -> np.ndarray:
        return super().score(replace(actions, fingers=_with_gravity(actions.fingers, actions.yaw, actions.observation)))

    def examples(self, terrain: Terrain, placements: Sequence[Placement]) -> list[Example]:
        for cup in (each.opening for each in placements if each.opening.is_cup):
            require_knows_cups(self, cup.gripper)
        return [
            replace(each, fingers=_with_gravity(each.fingers, np.array(each.yaw), terrain.observation))
            for each in super().examples(terrain, placements)
        ]


def _with_gravity(fingers: np.ndarray, yaw: np.ndarray, observation: Observation) -> np.ndarray:
    """Each finger's features, then how far gravity pulls along its closing direction, across it, and sideways at all.

    Mirroring the scene and the gripper together changes none of the three.
    """
    down_x, down_y, _ = _SCALE * unit(np.array([*observation.table[:2], -1.0]))
    cos, sin = np.cos(yaw)[..., None], np.sin(yaw)[..., None]
    x, y = cos * down_x + sin * down_y, cos * down_y - sin * down_x  # In the grasp's frame.
    along = x * fingers[..., ALONG_X] + y * fingers[..., ALONG_Y]
    across = np.abs(y * fingers[..., ALONG_X] - x * fingers[..., ALONG_Y])
    added = np.stack([along, across, np.full_like(along, np.hypot(down_x, down_y))], axis=-1)
    return np.concatenate([fingers, added], axis=-1, dtype=np.float32)
