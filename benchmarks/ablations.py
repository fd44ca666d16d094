"""The network with one part taken away at a time. Each is trained through `--model`, like a user's own."""

import torch

from grasping.models.with_gravity import WithGravity


class WithoutCrossConvolution(WithGravity):
    architecture = "ablation-without-cross-convolution"

    def head_logits(self, cross, features):
        return super().head_logits(torch.zeros_like(cross), features)


class WithoutFingerFeatures(WithGravity):
    architecture = "ablation-without-finger-features"

    def head_logits(self, cross, features):
        return super().head_logits(cross, features._replace(fingers=torch.zeros_like(features.fingers)))


class WithoutGripperImage(WithGravity):
    architecture = "ablation-without-gripper-image"

    def encode_gripper(self, images):
        return super().encode_gripper(torch.zeros_like(images))
