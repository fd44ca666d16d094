"""The layers of the network's two stages, in torch. docs/network.md draws them, and `inputs` makes what they are shown.

Images come in as bytes with their channels last. Nothing here depends on the number of grasps or fingers, or on a
window's size, so one exported graph serves them all.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from grasping.models import inputs
from grasping.models.dense_labels import HEADS, LOAD_GUESSES, PART_GUESSES
from grasping.models.inputs import HEIGHTS, TAPS
from grasping.models.scorer import ENDINGS

_SCENE_CHANNELS = 16  # The first stage runs on the whole scene at every yaw, so it is narrow.
_KERNELS = 6  # The tool's shape is turned into so many kernels, each of which weighs all of those channels.
_COARSE_WIDTH = 64
_PART_WIDTH = 128  # How many numbers sum up one crop.
_TRUNK_WIDTH = 192
_HEAD_WIDTH = 32
_USUAL_BYTE = 32  # What counts as 1 in an image.
# The CPU compiles a convolution anew for each size of its input. So training pads sizes to a multiple of this.
_ROUNDED = 8


class FirstStage(nn.Module):
    """A fully convolutional encoder of the scene, and a cross convolution with kernels made from the tool's shape."""

    def __init__(self) -> None:
        super().__init__()
        self.scene = nn.Sequential(
            *(nn.Conv2d(inputs.WINDOW_CHANNELS, _SCENE_CHANNELS, 4, 2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(_SCENE_CHANNELS, 2 * _SCENE_CHANNELS, 3), nn.ReLU(inplace=True)),
            *(nn.Conv2d(2 * _SCENE_CHANNELS, _SCENE_CHANNELS, 3), nn.ReLU(inplace=True)),
            nn.Conv2d(_SCENE_CHANNELS, _SCENE_CHANNELS, 3),
        )
        self.kernels = nn.Sequential(
            nn.Linear(inputs.HAND_CHANNELS, 32), nn.ReLU(inplace=True), nn.Linear(32, _KERNELS)
        )
        self.from_cross = nn.Linear(_KERNELS * _SCENE_CHANNELS, _COARSE_WIDTH)
        self.from_centre = nn.Linear(_SCENE_CHANNELS + inputs.COARSE_NUMBERS, _COARSE_WIDTH)
        self.head = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Linear(_COARSE_WIDTH, _COARSE_WIDTH),
            nn.ReLU(inplace=True),
            nn.Linear(_COARSE_WIDTH, 1),
        )

    def forward(self, images: Tensor, hands: Tensor, taps: Tensor, opening: Tensor, numbers: Tensor) -> Tensor:
        """The logits (N,) of a `Window`'s candidates. The convolution is worked out only where one lies."""
        images = (images.float() - numbers.new_tensor(inputs.WINDOW_ZEROS)) / _USUAL_BYTE
        rows, columns = (-side % (2 * _ROUNDED) if self.training else 0 for side in images.shape[1:3])
        padded = nn.functional.pad(images, (0, 0, 0, columns, 0, rows)) if self.training else images
        encoded = self.scene(padded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        pixels = encoded[:, : -rows // 2 or None, : -columns // 2 or None].reshape(-1, _SCENE_CHANNELS)
        under_kernel = pixels.index_select(0, taps.reshape(-1)).reshape(-1, TAPS**2, _SCENE_CHANNELS)
        kernels = self.kernels(hands).softmax(dim=1).transpose(1, 2).index_select(0, opening)
        cross = (kernels @ under_kernel).flatten(1)
        centre = torch.cat([pixels.index_select(0, taps[:, TAPS**2 // 2]), numbers], dim=1)
        return self.head(self.from_cross(cross) + self.from_centre(centre))[:, 0]


class Outputs(NamedTuple):
    """What the second stage says of N grasps, with P parts in all."""

    held: Tensor  # (N, HEIGHTS, HEADS) Logits.
    endings: Tensor  # (N, HEIGHTS, ENDINGS - 1) The logits of the other endings.
    misfit: Tensor  # (N, 2) As `Contacts.misfit`, in units of `inputs.MISFIT_UNITS`.
    # These two only teach the crops' layers what matters, and nothing acts by them.
    part_guesses: Tensor  # (P, PART_GUESSES)
    load_guesses: Tensor  # (N, LOAD_GUESSES)


class SecondStage(nn.Module):
    """Every finger's crop goes through the same layers, and they are pooled, so a hand may have any number."""

    def __init__(self) -> None:
        super().__init__()
        self.finger = _CropEncoder(inputs.FINGER_SHAPE, inputs.NEAR_CHANNELS, [(32, 4, 2), (64, 3, 2)])
        self.cup = _CropEncoder(inputs.CUP_SHAPE, inputs.NEAR_CHANNELS, [(32, 4, 2), (64, 3, 2)])
        self.wide = _CropEncoder((inputs.WIDE_SIDE,) * 2, inputs.WIDE_CHANNELS, [(32, 4, 4), (48, 2, 2)])
        self.part_numbers = nn.Linear(inputs.PART_NUMBERS, _PART_WIDTH)
        self.part = _Residual(_PART_WIDTH)
        self.joined = nn.Linear(3 * _PART_WIDTH, _TRUNK_WIDTH)
        self.numbers = nn.Sequential(nn.Linear(inputs.FINE_NUMBERS, 64), nn.ReLU(), nn.Linear(64, _TRUNK_WIDTH))
        self.trunk = nn.Sequential(_Residual(_TRUNK_WIDTH), _Residual(_TRUNK_WIDTH), nn.LayerNorm(_TRUNK_WIDTH))

        self.heads = nn.Linear(_TRUNK_WIDTH, HEADS * _HEAD_WIDTH)
        self.held = nn.Parameter(0.05 * torch.randn(HEADS, _HEAD_WIDTH, HEIGHTS))
        self.endings = nn.Linear(_TRUNK_WIDTH, HEIGHTS * (ENDINGS - 1))
        self.misfit = nn.Linear(_TRUNK_WIDTH, 2)
        self.part_guesses = nn.Linear(_PART_WIDTH, PART_GUESSES)
        self.load_guesses = nn.Linear(_TRUNK_WIDTH, LOAD_GUESSES)

    def forward(
        self, fingers: Tensor, cups: Tensor, parts: Tensor, slots: Tensor, shares: Tensor, wide: Tensor, numbers: Tensor
    ) -> Outputs:
        """The arguments are those of a `Batch`."""
        near = torch.cat([self.finger(fingers), self.cup(cups)])
        parts = self.part(near + self.part_numbers(parts))
        by_grasp = parts[slots]
        views = [(by_grasp * shares).sum(dim=1), by_grasp.amax(dim=1), self.wide(wide)]
        trunk = self.trunk(self.joined(torch.cat(views, dim=1)) + self.numbers(numbers))
        by_head = self.heads(trunk).relu().reshape(-1, HEADS, _HEAD_WIDTH).transpose(0, 1)
        return Outputs(
            held=(by_head @ self.held).permute(1, 2, 0),
            endings=self.endings(trunk).reshape(-1, HEIGHTS, ENDINGS - 1),
            misfit=self.misfit(trunk),
            part_guesses=self.part_guesses(parts),
            load_guesses=self.load_guesses(trunk),
        )


class _CropEncoder(nn.Module):
    """Unpadded convolutions, each given as its channels, side and stride, and then a dense layer on the result."""

    def __init__(self, shape: tuple[int, ...], channels: int, layers: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for outputs, side, stride in layers:
            self.convolutions.extend([nn.Conv2d(channels, outputs, side, stride), nn.ReLU(inplace=True)])
            channels, shape = outputs, tuple((each - side) // stride + 1 for each in shape)
        self.dense = nn.Linear(channels * shape[0] * shape[1], _PART_WIDTH)

    def forward(self, crops: Tensor) -> Tensor:
        count = crops.shape[0]
        if self.training:
            crops = torch.cat([crops, crops.new_zeros(-count % _ROUNDED, *crops.shape[1:])])
        images = self.convolutions((crops.float() / _USUAL_BYTE).permute(0, 3, 1, 2))
        return self.dense(images.permute(0, 2, 3, 1).flatten(1))[:count]


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width))

    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)
