"""Simulated depth cameras: where they stand, what they see, and the faults that real ones have.

`photograph` takes one view. `add_sensor_noise` adds the noise that evaluation has too, and `DepthFaults` are what only
training adds.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.raycast import cast
from grasp_envs.geometry.transforms import Z, from_rpy, look_at, pose, rotation_about
from grasp_envs.io.views import DepthView

MAX_CAMERAS = 4  # Each costs a rendering in every step, and four see a scene from all sides.
SHAPE = (384, 512)  # [pixels] The rows and columns of an image.
# [pixels] These give a view of 65° × 51°, like that of a common RGB-D camera.
INTRINSICS = np.array([[400.0, 0.0, 255.5], [0.0, 400.0, 191.5], [0.0, 0.0, 1.0]])

# Where cameras stand. Each pair is the range of a uniform draw, and tilts are from the vertical.
_TABLE_DISTANCES = (0.5, 0.7)  # [m] From the middle of an open table.
_LONE_TILTS = (0, 30)  # [°] The only camera over a table.
_OBLIQUE_TILTS = (30, 62)  # [°] Such a camera in some training scenes.
_SPREAD_TILTS = (15, 45)  # [°] Each of several cameras over a table.
_BIN_HEIGHTS = (0.7, 0.7)  # [m] Above a bin's floor. Evaluation fixes it.
_BIN_TILTS = (0, 10)  # [°] The first camera over a bin, in evaluation.
_VARIED_HEIGHTS = (0.55, 0.9)  # [m] Above a bin's floor, in training.
_VARIED_TILTS = (0, 20)  # [°] The first camera over a bin, in training.
_SIDE_TILTS = (15, 30)  # [°] Any further camera over a bin.
_ABOVE_RIM = 0.3  # [m] The least height above a bin's rim, since a depth camera sees nothing nearer.

# The sensor model at a noise level of 1, as docs/evaluation.md states it.
_DEPTH_SIGMA = 0.0015  # [m] The standard deviation of depth at `_AT_RANGE`. It grows with the square of the range.
_AT_RANGE = 0.6  # [m]
_EDGE_STEP = 0.01  # [m] A pixel is on an edge if the depths around it differ by more than this.
_EDGE_SHARE = 0.5  # The share of edge pixels that have no depth.
_PATCH_SHARE = 0.02  # The share of the image that lies in round patches with no depth.
_PATCH_RADII = (2, 7)  # [pixels] The range of those patches' radii, without its upper end.
_POSITION_SIGMA = 0.002  # [m] The standard deviation of a calibration's error along each axis.
_ANGLE_SIGMA = math.radians(0.3)  # The same, about each axis.

_GAP_DEPTH = 0.004  # [m] A groove that is shallower than this reflects enough light to be seen.
_RIPPLE_LENGTHS = (6, 40)  # [pixels] The range of a ripple's length.
_GRAZING_STEP = 0.005  # [m] Where the depth changes by more than this from pixel to pixel, a surface is seen edge on.


class DepthFaults(NamedTuple):
    """What real cameras do beyond the sensor model. By default they do nothing."""

    gap_pixels: int = 0  # Gaps and bores narrower than this give no depth, since the projector's light does not get in.
    ripple: float = 0.0  # [m] The RMS of smooth waves in the depth.
    loses_grazing: bool = False  # Whether surfaces that are seen edge on give no depth.

    def added_to(self, depth: np.ndarray, true_depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        is_lost = depth == 0
        if self.gap_pixels:
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (self.gap_pixels | 1,) * 2)
            is_lost |= cv2.morphologyEx(true_depth, cv2.MORPH_TOPHAT, disc) > _GAP_DEPTH
        if self.loses_grazing:
            is_lost |= cv2.morphologyEx(true_depth, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > _GRAZING_STEP
        if self.ripple:
            knots = rng.standard_normal(np.array(depth.shape) // rng.integers(*_RIPPLE_LENGTHS) + 2, np.float32)
            depth = depth + np.float32(self.ripple) * cv2.resize(
                knots, depth.shape[::-1], interpolation=cv2.INTER_CUBIC
            )
        return np.where(is_lost, np.float32(0), depth)


def place_oblique_camera(rng: np.random.Generator) -> np.ndarray:
    """Draw `T_world_camera` for a lone camera that looks at a table from well to one side."""
    tilt = math.radians(rng.uniform(*_OBLIQUE_TILTS))
    return look_at((0, 0, 0), rng.uniform(*_TABLE_DISTANCES), tilt, rng.uniform(0, 2 * math.pi))


def place_cameras(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw `T_world_camera` for one camera near the vertical, or for several spread around an open table."""
    first = rng.uniform(0, 2 * math.pi)
    tilts = np.radians(rng.uniform(*(_LONE_TILTS if count == 1 else _SPREAD_TILTS), count))
    azimuths = first + 2 * math.pi * (np.arange(count) + rng.uniform(-0.1, 0.1, count)) / count
    return [look_at((0, 0, 0), rng.uniform(*_TABLE_DISTANCES), *angles) for angles in zip(tilts, azimuths, strict=True)]


def place_bin_cameras(count: int, size: Sequence[float], vary: bool, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw one camera near the vertical, and any others spread around it. Their images lie along the bin."""
    first = rng.uniform(0, 2 * math.pi)
    along = 0.0 if size[0] >= size[1] else math.pi / 2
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
    """Return the pose that a calibration would report, which is a little off along and about each axis."""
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
    faults: DepthFaults | None = None,
) -> DepthView:
    """Render one view. `obstacles` and `target` are the labels to put in its masks, and `noise` may be 0."""
    depth, label = cast(pieces, INTRINSICS, T_world_camera, SHAPE)
    sensed = add_sensor_noise(depth, noise, rng) if noise else depth
    return DepthView(
        faults.added_to(sensed, depth, rng) if faults else sensed,
        INTRINSICS,
        T_reported,
        target_mask=None if target is None else label == target,
        obstacle_mask=np.isin(label, obstacles) if obstacles else None,
    )


def add_sensor_noise(depth: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    """Add Gaussian noise to a depth image, and leave depth out along edges and in patches. 0 means no depth."""
    sigma = np.float32(noise * _DEPTH_SIGMA / _AT_RANGE**2) * depth**2
    noisy = depth + sigma * rng.standard_normal(depth.shape, np.float32)
    edges = np.flatnonzero(cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > _EDGE_STEP)
    noisy.flat[edges[rng.random(len(edges)) < _EDGE_SHARE]] = 0
    mean_area = math.pi * np.mean(np.arange(*_PATCH_RADII) ** 2)
    count = round(_PATCH_SHARE * depth.size / mean_area)
    for x, y, radius in rng.integers((0, 0, _PATCH_RADII[0]), (*depth.shape[::-1], _PATCH_RADII[1]), (count, 3)):
        cv2.circle(noisy, (int(x), int(y)), int(radius), 0.0, -1)
    return noisy
