"""The time of one top-down decision among five boxes."""

import time
from pathlib import Path

import numpy as np

from benchmarks.size import Size
from grasping import DepthView, Gripper, Policy

INTRINSICS = np.array([[600.0, 0, 319.5], [0, 600.0, 239.5], [0, 0, 1]])
T_WORLD_CAMERA = np.array([[1.0, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 0.6], [0, 0, 0, 1]])
_SCENES = 60


def decision(_folder: Path, size: Size):
    policy, gripper, rng, times = Policy.load(), Gripper.load("parallel_80"), np.random.default_rng(0), []
    policy.warm_up()
    for _ in range(size.of(_SCENES)):
        view, start = DepthView(five_boxes(rng), INTRINSICS, T_WORLD_CAMERA), time.perf_counter()
        assert policy.predict([view], gripper)
        times.append(time.perf_counter() - start)
    yield "seconds", {"median": np.median(times), "count": len(times)}


def five_boxes(rng: np.random.Generator) -> np.ndarray:
    """A 640 × 480 depth image of their tops, from straight above."""
    rows, columns = np.mgrid[:480, :640]
    rays, depth = ((columns - 319.5) + 1j * (rows - 239.5)) / 600, np.full((480, 640), 0.6, np.float32)
    for place in 0.09 * np.exp(2j * np.pi * (np.arange(5) / 5 + rng.random())):
        length, width, height = rng.uniform([0.04, 0.02, 0.02], [0.08, 0.05, 0.06])
        local = (rays * (0.6 - height) - place) * np.exp(1j * rng.uniform(0, np.pi))
        depth[(np.abs(local.real) < length / 2) & (np.abs(local.imag) < width / 2)] = 0.6 - height
    return depth
