"""Observations as the network takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.actions import STRIDE, Placement
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.contacts import find_contacts, mirror
from grasping.models.cross_convolution.network import CROP, KERNEL, ActionFeatures

PIXEL = 2 * CELL
_UNITS = torch.tensor([0.001, 1 / 255, 1 / 255, 1 / 255])[:, None, None]
_UNDERSIDE_REACH = np.array([0.02, 0.06, 0.15], np.float32)
_PATCH = 64
"""Pixels that hold a crop at any yaw."""
_JITTER, _TWIST = 0.001, np.radians(2)
_FEATURE_NOISE = 0.1


def scene_image(observation: HeightMap) -> np.ndarray:
    """(H / 2, W / 2, 4) uint8: ceiling in mm above the table, and the share of target, obstacle and unknown cells."""
    millimetres = (
        ((observation.ceiling - observation.table_height) * np.float32(HEIGHT_UNIT * 1000))
        .clip(0, 255)
        .astype(np.uint8)
    )
    kinds = [(observation.kind == kind) * np.uint8(255) for kind in (Kind.TARGET, Kind.OBSTACLE, Kind.UNKNOWN)]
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


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    """One action, ready to be cropped."""

    scene: np.ndarray
    gripper: np.ndarray
    xy: np.ndarray
    yaw: float
    scale: float
    fingers: np.ndarray
    summary: np.ndarray


def make_examples(terrain: Terrain, placements: Sequence[Placement]) -> list[Example]:
    scene = scene_image(terrain.observation)
    examples = []
    for opening, position, yaw in placements:
        xy, z = position[None, :2].copy(), position[2:].copy()
        _, fingers, summary = find_contacts(terrain, opening, xy, z, np.array([yaw], float), keep_all=True)
        examples.append(
            Example(scene, opening.derived(gripper_image), xy[0], yaw, opening.scale, fingers[0], summary[0])
        )
    return examples


def crop_batch(
    examples: Sequence[Example], device: torch.device, rng: np.random.Generator | None = None
) -> tuple[Tensor, Tensor, ActionFeatures]:
    """For `Network.crop_logits`. With `rng`, crops are jittered, and mirrored together with the gripper."""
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
    return crops, grippers, ActionFeatures(*tensors)
