"""Simulated depth cameras, and the faults of real ones."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.raycast import cast
from grasp_envs.geometry.transforms import Z, from_rpy, look_at, pose, rotation_about
from grasp_envs.io.views import DepthView

MAX_CAMERAS = 4
SHAPE = (384, 512)
INTRINSICS = np.array([[400.0, 0.0, 255.5], [0.0, 400.0, 191.5], [0.0, 0.0, 1.0]])
"""65° × 51°, like a common RGB-D camera."""

# Cameras over a bin: the least and most height above its floor [m], and tilt from the vertical [°].
_BIN_HEIGHTS, _BIN_TILTS = (0.7, 0.7), (0, 10)
_VARIED_HEIGHTS, _VARIED_TILTS = (0.55, 0.9), (0, 20)
_SIDE_TILTS = (15, 30)
_ABOVE_RIM = 0.3
"""A depth camera sees nothing nearer [m]."""

# The sensor model at a noise level of 1.
_DEPTH_SIGMA, _AT_RANGE = 0.0015, 0.6
_EDGE_STEP, _EDGE_SHARE = 0.01, 0.5
_PATCH_SHARE, _PATCH_RADII = 0.02, (2, 7)
_POSITION_SIGMA, _ANGLE_SIGMA = 0.002, math.radians(0.3)


def place_cameras(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """`T_world_camera` for one camera near the vertical, or for several spread around."""
    first = rng.uniform(0, 2 * math.pi)
    tilts = np.radians(rng.uniform(0, 30, 1) if count == 1 else rng.uniform(15, 45, count))
    azimuths = first + 2 * math.pi * (np.arange(count) + rng.uniform(-0.1, 0.1, count)) / count
    return [look_at((0, 0, 0), rng.uniform(0.5, 0.7), *angles) for angles in zip(tilts, azimuths, strict=True)]


def place_bin_cameras(count: int, size: Sequence[float], vary: bool, rng: np.random.Generator) -> list[np.ndarray]:
    """One camera near the vertical, and any others spread around it. Their images lie along the bin."""
    first, along = rng.uniform(0, 2 * math.pi), 0.0 if size[0] >= size[1] else math.pi / 2
    heights, tilts = (_VARIED_HEIGHTS, _VARIED_TILTS) if vary else (_BIN_HEIGHTS, _BIN_TILTS)
    cameras = []
    for number in range(count):
        height = max(rng.uniform(*heights), size[2] + _ABOVE_RIM)
        tilt = math.radians(rng.uniform(*(_SIDE_TILTS if number else tilts)))
        azimuth = first + 2 * math.pi * number / count
        roll = pose(rotation_about(Z, azimuth + math.pi / 2 - along))
        cameras.append(look_at((0, 0, 0), height / math.cos(tilt), tilt, azimuth) @ roll)
    return cameras


def miscalibrated(T_world_camera: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    """The pose that a calibration would report: off along and about each axis."""
    error = pose(from_rpy(*rng.normal(0, noise * _ANGLE_SIGMA, 3)), rng.normal(0, noise * _POSITION_SIGMA, 3))
    return T_world_camera @ error


def photograph(
    pieces: Sequence[tuple[Convex, int]],
    obstacles: Sequence[int],
    T_world_camera: np.ndarray,
    T_reported: np.ndarray,
    noise: float,
    rng: np.random.Generator,
    target: int | None = None,
) -> DepthView:
    """`obstacles` and `target` are the labels to put in the masks. `noise` is 0 for a perfect camera."""
    depth, label = cast(pieces, INTRINSICS, T_world_camera, SHAPE)
    return DepthView(
        corrupt(depth, noise, rng) if noise else depth,
        INTRINSICS,
        T_reported,
        target_mask=None if target is None else label == target,
        obstacle_mask=np.isin(label, obstacles) if obstacles else None,
    )


def corrupt(depth: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    sigma = np.float32(noise * _DEPTH_SIGMA / _AT_RANGE**2) * depth**2
    noisy = depth + sigma * rng.standard_normal(depth.shape, np.float32)
    edges = np.flatnonzero(cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > _EDGE_STEP)
    noisy.flat[edges[rng.random(len(edges)) < _EDGE_SHARE]] = 0
    mean_area = math.pi * np.mean(np.arange(*_PATCH_RADII) ** 2)
    count = round(_PATCH_SHARE * depth.size / mean_area)
    for x, y, radius in rng.integers((0, 0, _PATCH_RADII[0]), (*depth.shape[::-1], _PATCH_RADII[1]), (count, 3)):
        cv2.circle(noisy, (int(x), int(y)), int(radius), 0.0, -1)
    return noisy
