"""The network's layers, and how they are joined. The same code runs on numpy's arrays and on torch's tensors.

Both stages see the scene turned into the grasp's frame, so neither has to learn a rotation twice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from grasping.models.layers import Layer, Stack
from grasping.models.two_stage import inputs
from grasping.models.two_stage.images import KERNEL, NEAR_CHANNELS, SCENE_CHANNELS, WIDE
from grasping.models.two_stage.inputs import Batch, Features

Array = Any
"""Of numpy or of torch."""
HEADS = 5
"""Each learns from its own draw of the attempts, so they disagree where attempts were few."""
SLIPPED, COLLIDED, DISTURBED_IF_HELD, DISTURBED_IF_NOT, RAISED, TURNED = range(6)
"""Columns of `Answers.endings`. The first two are logits given that the grasp fails."""
CROSS_CHANNELS = 8
FIELD = KERNEL + 4
"""Side of the first stage's receptive field, in pixels of the wide view."""
_FINE_SHARE = 0.4
"""Of a grasp's logit. The larger stage fits its attempts more closely, so on new ones the two do best together."""
_VIEW_WIDTH = 48
"""How many numbers sum up each of the second stage's two views."""

STACKS = {
    # The first stage.
    "scene": Stack(SCENE_CHANNELS, (Layer(CROSS_CHANNELS, 3), Layer(CROSS_CHANNELS, 3))),
    "kernel": Stack(inputs.KERNEL_CHANNELS, (Layer(16), Layer(CROSS_CHANNELS))),
    "coarse_finger": Stack(inputs.FINGER_WIDTH, (Layer(32),)),
    "coarse_head": Stack(CROSS_CHANNELS + 2 * 32 + inputs.GRASP_WIDTH, (Layer(48), Layer(1))),
    # The second. Each view's last convolution covers all that is left of it.
    "wide": Stack(SCENE_CHANNELS + 1, (Layer(12, 4, 2), Layer(24, 3, 2), Layer(24, 4, 2), Layer(_VIEW_WIDTH, 3))),
    "near": Stack(NEAR_CHANNELS + 2, (Layer(16, 4, 2), Layer(24, 3, 2), Layer(24, 3, 2), Layer(_VIEW_WIDTH, 3))),
    "finger": Stack(inputs.FINGER_WIDTH, (Layer(96), Layer(64))),
    "trunk": Stack(2 * _VIEW_WIDTH + 2 * 64 + inputs.GRASP_WIDTH, (Layer(192), Layer(96))),
    **{f"held_{number}": Stack(96, (Layer(32), Layer(1))) for number in range(HEADS)},
    "endings": Stack(96, (Layer(32), Layer(6))),
    "load": Stack(2 * _VIEW_WIDTH, (Layer(4),)),
}  # fmt: skip


class Answers(NamedTuple):
    """The second stage's, for N actions."""

    held: Array
    """(N, HEADS) logits."""
    endings: Array
    load: Array
    """(N, 4): where the gripped object's weight is, and how much. Only learned, to teach the views what matters."""

    def joined_with(self, coarse: Array) -> Array:
        """The logits (N,) of both stages together."""
        return _FINE_SHARE * self.held.mean(axis=1) + (1 - _FINE_SHARE) * coarse


@dataclass(frozen=True)
class Network:
    run: Callable[[str, Array], Array]
    """Applies the stack of that name."""
    concatenate: Callable[..., Array] = np.concatenate
    amax: Callable[..., Array] = np.amax
    """Or torch's two. All else that is used here, arrays and tensors both have as methods."""

    def encode_scene(self, scenes: Array) -> Array:
        """Windows of any size. Each side shrinks by `FIELD - KERNEL`."""
        return self.run("scene", scenes)

    def encode_gripper(self, images: Array) -> Array:
        return self.run("kernel", images) / KERNEL

    def coarse_head(self, cross: Array, features: Features) -> Array:
        """Logits (N,) from the cross convolution of scene and gripper at each action."""
        fingers = self._pooled("coarse_finger", features)
        correction = self.run("coarse_head", self._joined(cross, fingers, features.grasp))[:, 0]
        return features.grasp[:, inputs.PRIOR] + correction

    def coarse(self, batch: Batch) -> Array:
        """The first stage on crops. Its convolutions are unpadded, so this is what a whole scene gives there."""
        middle = slice((WIDE - FIELD) // 2, (WIDE + FIELD) // 2)
        scenes = self.encode_scene(batch.wide[:, middle, middle, :SCENE_CHANNELS])
        return self.coarse_head((scenes * self.encode_gripper(batch.kernel)).sum(axis=(1, 2)), batch.features)

    def fine(self, batch: Batch) -> Answers:
        views = self._joined(self.run("wide", batch.wide), self.run("near", batch.near))[:, 0, 0].clip(0)
        fingers = self._pooled("finger", batch.features)
        trunk = self.run("trunk", self._joined(views, fingers, batch.features.grasp)).clip(0)
        corrections = self._joined(*(self.run(f"held_{number}", trunk) for number in range(HEADS)))
        held = batch.features.grasp[:, inputs.PRIOR, None] + corrections
        return Answers(held, self.run("endings", trunk), self.run("load", views))

    def _pooled(self, stack: str, features: Features) -> Array:
        """The mean and the most over the fingers, so that their number and order do not matter."""
        fingers = self.run(stack, features.fingers).clip(0) * features.present
        mean = fingers.sum(axis=1) / features.present.sum(axis=1).clip(1)
        return self._joined(mean, self.amax(fingers, axis=1))

    def _joined(self, *parts: Array) -> Array:
        return self.concatenate(parts, axis=-1)
