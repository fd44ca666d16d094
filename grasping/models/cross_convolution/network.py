"""Scene encoder, gripper encoder, cross convolution, and a head that scores one action.

The scene's convolutions are unpadded, so a `CROP` of the scene around an action gives exactly the value that a pass
over the whole scene gives there.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from grasp_envs.planning.contacts import FINGER_FEATURES, GRASP_FEATURES
from grasping.models.scorer import ModelType

KERNEL = 16
"""Side of the gripper's encoding, in strides of 8 mm."""
CROP = 2 * KERNEL + 10
"""Side of one action's receptive field, in pixels of 4 mm."""
_CHANNELS = 24
_SLICES = (0.0, 0.01, 0.025, 0.045, 0.075, 0.13)


class ActionFeatures(NamedTuple):
    """For N actions: what the head is given beside the cross convolution."""

    fingers: Tensor
    """(N, F, FINGER_FEATURES)"""
    present: Tensor | None
    """(N, F) of 0 and 1, if some rows of `fingers` are padding."""
    summary: Tensor
    """(N, GRASP_FEATURES)"""
    scale: Tensor
    """(N,) the share of the widest opening."""


class Network(nn.Module):
    slice_floors: Tensor
    slice_depths: Tensor
    places: Tensor

    def __init__(self, model_type: ModelType = "adagrasp") -> None:
        super().__init__()
        self.model_type = model_type
        edges = torch.tensor(_SLICES)[:, None, None]
        self.register_buffer("slice_floors", edges[:-1], persistent=False)
        self.register_buffer("slice_depths", edges.diff(dim=0), persistent=False)
        ramp = torch.linspace(-1, 1, KERNEL)
        self.register_buffer("places", torch.stack(torch.meshgrid(ramp, ramp, indexing="xy")), persistent=False)
        self.scene_encoder = nn.Sequential(
            nn.Conv2d(8, 16, 4, stride=2),
            nn.ReLU(True),
            nn.Conv2d(16, 16, 3),
            nn.ReLU(True),
            nn.Conv2d(16, _CHANNELS, 3),
        )
        self.gripper_encoder = nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(True), nn.Conv2d(16, _CHANNELS, 1))
        # What any gripper cares about. It starts as blobs of many sizes around the grasp.
        widths = torch.logspace(-1, -0.2, _CHANNELS)[:, None, None]
        blobs = torch.exp(-(self.places**2).sum(dim=0) / (2 * widths**2))
        self.common_kernel = nn.Parameter(8 * blobs / blobs.sum(dim=(1, 2), keepdim=True).sqrt())
        self.finger_encoder = nn.Sequential(
            nn.Linear(FINGER_FEATURES, 64), nn.ReLU(True), nn.Linear(64, 48), nn.ReLU(True)
        )
        self.head = nn.Sequential(
            nn.Linear(_CHANNELS + 2 * 48 + GRASP_FEATURES + 1, 96),
            nn.ReLU(True),
            nn.Linear(96, 48),
            nn.ReLU(True),
            nn.Linear(48, 1),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer is not self.head[-1]:
                nn.init.kaiming_normal_(layer.weight, a=0.5)

    @property
    def device(self) -> torch.device:
        return self.common_kernel.device

    def encode_scene(self, images: Tensor) -> Tensor:
        """(B, 4, H, W) of height [m], target, obstacle and unknown, to (B, C, H / 2 - 5, W / 2 - 5)."""
        slices = ((images[:, :1] - self.slice_floors) / self.slice_depths).clamp(0, 1)
        return self.scene_encoder(
            torch.cat([slices, images[:, 1:]], dim=1).contiguous(memory_format=torch.channels_last)
        )

    def encode_gripper(self, images: Tensor) -> Tensor:
        """(B, 6, KERNEL, KERNEL) of the open and the closed underside, to kernels (B, C, KERNEL, KERNEL)."""
        seen = {"adagrasp": 6, "adagrasp_init_only": 3, "scene_only": 0}[self.model_type]
        hidden = images.new_zeros(len(images), 6 - seen, KERNEL, KERNEL)
        inputs = torch.cat([images[:, :seen], hidden, self.places.expand(len(images), -1, -1, -1)], dim=1)
        return (self.gripper_encoder(inputs.contiguous(memory_format=torch.channels_last)) + self.common_kernel) / 64

    def head_logits(self, cross: Tensor, features: ActionFeatures) -> Tensor:
        """Logits (N,) from the cross convolution at each action, (N, C)."""
        if self.model_type == "adagrasp":
            fingers = self.finger_encoder(features.fingers)
            if features.present is None:
                pooled = torch.cat([fingers.mean(dim=1), fingers.amax(dim=1)], dim=1)
            else:
                fingers = fingers * features.present[..., None]
                mean = fingers.sum(dim=1) / features.present.sum(dim=1, keepdim=True)
                pooled = torch.cat([mean, fingers.amax(dim=1)], dim=1)
        else:  # The fingers' paths would give away how the gripper closes.
            pooled = cross.new_zeros(len(cross), 2 * 48)
        summary = torch.zeros_like(features.summary) if self.model_type == "scene_only" else features.summary
        return self.head(torch.cat([cross, pooled, summary, features.scale[:, None]], dim=1))[:, 0]

    def crop_logits(self, crops: Tensor, grippers: Tensor, features: ActionFeatures) -> Tensor:
        """Logits for N actions, each with its own gripper-aligned crop, (N, 4, CROP, CROP)."""
        return self.head_logits((self.encode_scene(crops) * self.encode_gripper(grippers)).sum(dim=(2, 3)), features)
