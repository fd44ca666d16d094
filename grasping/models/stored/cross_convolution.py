"""The architecture `cross-convolution-1`: a scene encoder, a gripper encoder, their cross convolution, and a head.

The scene's convolutions are unpadded, so a `CROP` of the scene around a grasp gives exactly the value that a pass over
the whole scene gives there. It therefore acts on whole scenes, and learns on crops.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.candidates import STRIDE, Candidates, lattice_points
from grasping.models.model import Model
from grasping.models.scorer import ModelType
from grasping.models.stored.features import Features, clearance_penalty, cross_convolve, features_of, lattice_of
from grasping.models.stored.finger_features import FINGER_FEATURES, GRASP_FEATURES, mirror

KERNEL = 16  # [strides of 8 mm] The side of the gripper's encoding, which covers a common hand's fingers.
CROP = 2 * KERNEL + 10  # [pixels] The side of one grasp's receptive field.
PIXEL = 2 * CELL  # [m] The scene's image is this coarse, for speed.
_PATCH = 64  # [pixels] A square that holds a crop at any yaw.
_CHANNELS = 24  # Of both encodings.
_SLICES = (0.0, 0.01, 0.025, 0.045, 0.075, 0.13)  # [m] Heights are shown as slices, finest near the table.
_UNDERSIDE_REACH = np.array([0.02, 0.06, 0.15], np.float32)  # [m] The gripper is shown at three scales of height.
_UNITS = torch.tensor([0.001, 1 / 255, 1 / 255, 1 / 255])[:, None, None]  # What one step of each byte stands for.

_JITTER = 0.001  # [m] Training moves crops by up to this, which is too little to change a result.
_TWIST = np.radians(2)  # It turns them by up to this.
_FEATURE_NOISE = 0.1  # The standard deviation that it adds to the features, against overfitting.

_CELLS_AT_ONCE = {"cpu": 8_000, "cuda": 400_000}  # Few enough to stay in a CPU's cache, and all of them on a GPU.
_CANDIDATES_AT_ONCE = {"cpu": 1024, "cuda": 200_000}  # Likewise.


class HeadInputs(NamedTuple):
    """What the head is given for N grasps, beside the cross convolution."""

    fingers: Tensor  # (N, F, FINGER_FEATURES)
    present: Tensor | None  # (N, F) of 0 and 1, if some rows of `fingers` are padding.
    summary: Tensor  # (N, GRASP_FEATURES)
    scale: Tensor  # (N,) The share of the widest opening.


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    """One grasp, ready to be cropped."""

    scene: np.ndarray
    gripper: np.ndarray
    xy: np.ndarray
    yaw: float
    scale: float
    fingers: np.ndarray
    summary: np.ndarray


class CrossConvolution(Model):
    architecture = "cross-convolution-1"
    knows_cups = False
    slice_floors: Tensor
    slice_depths: Tensor
    places: Tensor

    def __init__(self, model_type: ModelType = "adagrasp") -> None:
        super().__init__(model_type)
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

    def score(self, candidates: Candidates) -> np.ndarray:
        features = features_of(candidates)
        return _dense_logits(self, candidates, features) - clearance_penalty(features.fingers, features.summary)

    def examples(self, candidates: Candidates) -> list[Example]:
        scene, (fingers, summary, _) = scene_image(candidates.height_map), features_of(candidates)
        openings = [candidates.openings[number] for number in candidates.opening]
        xy, yaw = candidates.position[:, :2], candidates.yaw
        return [
            Example(scene, opening.derived(gripper_image), xy[i], yaw[i], opening.scale, fingers[i], summary[i])
            for i, opening in enumerate(openings)
        ]

    def forward(self, examples: Sequence[Example], rng: np.random.Generator | None = None) -> Tensor:
        return self.crop_logits(*crop_batch(examples, self.device, rng))

    def penalties(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([clearance_penalty(example.fingers, example.summary) for example in examples])

    def decays(self, parameter_name: str) -> bool:
        """The gripper encoder does not: its gradient is weak at first, and decay would switch it off for good."""
        return not parameter_name.startswith("gripper_encoder")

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

    def head_logits(self, cross: Tensor, features: HeadInputs) -> Tensor:
        """Logits (N,) from the cross convolution at each grasp, (N, C)."""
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

    def crop_logits(self, crops: Tensor, grippers: Tensor, features: HeadInputs) -> Tensor:
        """Logits for N grasps, each with its own gripper-aligned crop, (N, 4, CROP, CROP)."""
        return self.head_logits((self.encode_scene(crops) * self.encode_gripper(grippers)).sum(dim=(2, 3)), features)


@torch.inference_mode()
def _dense_logits(network: CrossConvolution, candidates: Candidates, features: Features) -> np.ndarray:
    """The scene is turned once for each yaw, and encoded only where that yaw has candidates."""
    device, lattice = network.device, lattice_of(candidates)
    image = scene_image(candidates.height_map)[None]
    grippers = gripper_tensor([opening.derived(gripper_image) for opening in candidates.openings], device)
    kernels = _channels_last(network.encode_gripper(grippers))

    cells = [lattice.cell[lattice.rotation == i] for i in range(len(lattice.yaws))]
    firsts = np.array([own.min(axis=0) for own in cells])
    sizes = np.array([own.max(axis=0) for own in cells]) - firsts + 1
    step = max(_CELLS_AT_ONCE[device.type] // int(np.prod(sizes.max(axis=0) + CROP // 2)), 1)
    cross = np.empty((len(candidates), kernels.shape[-1]), np.float32)
    for start in range(0, len(lattice.yaws), step):
        batch = slice(start, start + step)
        size, yaws = sizes[batch].max(axis=0), lattice.yaws[batch]
        middles = lattice_points(firsts[batch] + (size - 1) / 2, yaws, lattice.shift)
        width, height = (CROP + 2 * (size - 1)).tolist()
        scenes = _channels_last(network.encode_scene(turned_windows(image, middles, yaws, (height, width), device)))
        members = np.flatnonzero((lattice.rotation >= start) & (lattice.rotation < start + step))
        rotation = lattice.rotation[members]
        corners = lattice.cell[members] - firsts[rotation]
        cross[members] = cross_convolve(scenes, kernels, rotation - start, candidates.opening[members], corners)

    logits = np.zeros(len(candidates), np.float32)
    scales = np.array([opening.scale for opening in candidates.openings], np.float32)[candidates.opening]
    for start in range(0, len(candidates), _CANDIDATES_AT_ONCE[device.type]):
        batch = slice(start, start + _CANDIDATES_AT_ONCE[device.type])
        arrays = (cross[batch], features.fingers[batch], features.summary[batch], scales[batch])
        own, fingers, summary, scale = (torch.from_numpy(array).to(device) for array in arrays)
        logits[batch] = network.head_logits(own, HeadInputs(fingers, None, summary, scale)).cpu().numpy()
    return logits


def _channels_last(maps: torch.Tensor) -> np.ndarray:
    return maps.permute(0, 2, 3, 1).contiguous().cpu().numpy()


def scene_image(height_map: HeightMap) -> np.ndarray:
    """(H / 2, W / 2, 4) uint8: ceiling in mm above the table, and the share of target, obstacle and unknown cells."""
    millimetres = (
        ((height_map.ceiling - height_map.table_height) * np.float32(HEIGHT_UNIT * 1000)).clip(0, 255).astype(np.uint8)
    )
    kinds = [(height_map.kind == kind) * np.uint8(255) for kind in (Kind.TARGET, Kind.OBSTACLE, Kind.UNKNOWN)]
    return cv2.resize(cv2.merge([millimetres, *kinds]), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def gripper_image(opening: Opening) -> np.ndarray:
    """(6, KERNEL, KERNEL) uint8: how low the open, then the closed, gripper reaches over each stride, at 3 scales."""
    per_stride = round(STRIDE / CELL)
    heights = opening.window(KERNEL * per_stride)[:, None] * np.float32(HEIGHT_UNIT)
    nearness = (1 - heights / _UNDERSIDE_REACH[:, None, None]).clip(0, 1)
    return np.rint(255 * nearness.reshape(6, KERNEL, per_stride, KERNEL, per_stride).mean(axis=(2, 4))).astype(np.uint8)


def gripper_tensor(images: Sequence[np.ndarray], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack(images)).to(device) / 255


def turned_windows(
    images: np.ndarray, middles: np.ndarray, yaws: np.ndarray, shape: tuple[int, int], device: torch.device
) -> Tensor:
    """(N, 4, *shape) windows whose x runs along each yaw. `images` is (N or 1, H, W, 4), and `middles` (N, 2) are
    measured from its centre [m]. Beyond the image lies bare table."""
    source = torch.from_numpy(images).to(device).permute(0, 3, 1, 2) * _UNITS.to(device)
    cos, sin = np.cos(yaws), np.sin(yaws)
    per_metre = 2 / (np.array(images.shape[2:0:-1]) * PIXEL)
    along, across, middle = (
        torch.from_numpy((vectors * per_metre).astype(np.float32)).to(device)[:, None, None]
        for vectors in (np.column_stack([cos, sin]) * PIXEL, np.column_stack([-sin, cos]) * PIXEL, middles)
    )
    y, x = (torch.arange(side, device=device) - (side - 1) / 2 for side in shape)
    grid = (middle + across * y[:, None, None]) + along * x[:, None]
    return torch.nn.functional.grid_sample(source.expand(len(yaws), -1, -1, -1), grid, align_corners=False)


def crop_batch(
    examples: Sequence[Example], device: torch.device, rng: np.random.Generator | None = None
) -> tuple[Tensor, Tensor, HeadInputs]:
    """The arguments of `crop_logits`. With `rng`, crops are jittered, and mirrored together with the gripper."""
    count = len(examples)
    patches, middles = np.zeros((count, _PATCH, _PATCH, 4), np.uint8), np.empty((count, 2))
    fingers = np.zeros((count, *max(example.fingers.shape for example in examples)), np.float32)
    present = np.zeros(fingers.shape[:2], np.float32)
    for i, example in enumerate(examples):
        rows, columns = example.scene.shape[:2]
        x, y = example.xy[0] / PIXEL + columns / 2, example.xy[1] / PIXEL + rows / 2
        left, top = round(x) - _PATCH // 2, round(y) - _PATCH // 2
        part = example.scene[max(top, 0) : max(top + _PATCH, 0), max(left, 0) : max(left + _PATCH, 0)]
        patches[i, max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
        middles[i] = (x - round(x)) * PIXEL, (y - round(y)) * PIXEL
        fingers[i, : len(example.fingers)], present[i, : len(example.fingers)] = example.fingers, 1
    yaws = np.array([example.yaw for example in examples])
    if rng is not None:
        middles += rng.uniform(-_JITTER, _JITTER, middles.shape)
        yaws += rng.uniform(-_TWIST, _TWIST, count)
    summary = np.stack([example.summary for example in examples])
    crops = turned_windows(patches, middles, yaws, (CROP, CROP), device)
    grippers = gripper_tensor([example.gripper for example in examples], device)
    if rng is not None:
        flips = rng.random((2, count)) < 0.5
        fingers = mirror(fingers, *flips)
        for features in (fingers, summary):
            features += _FEATURE_NOISE * rng.standard_normal(features.shape, np.float32)
        for chosen, axis in zip(torch.from_numpy(flips), (-1, -2), strict=True):
            crops[chosen], grippers[chosen] = crops[chosen].flip(axis), grippers[chosen].flip(axis)
    scale = np.array([example.scale for example in examples], np.float32)
    tensors = (torch.from_numpy(array).to(device) for array in (fingers, present, summary, scale))
    return crops, grippers, HeadInputs(*tensors)
