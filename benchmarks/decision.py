"""The time of one top-down decision among five boxes, beside that of the first release in the same run.

This file also runs under that release, so it uses nothing newer.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

_RELEASE = "4aaf090"
_ROOT = Path(__file__).parents[1]
INTRINSICS = np.array([[600.0, 0, 319.5], [0, 600.0, 239.5], [0, 0, 1]])
T_WORLD_CAMERA = np.array([[1.0, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 0.6], [0, 0, 0, 1]])
_SCENES, _ROUNDS = 20, 3


def decision(folder: Path, _: int):
    """The two take turns, since a shared machine's speed drifts."""
    release = folder / "release"
    release.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], cwd=release, input=subprocess.check_output(["git", "archive", _RELEASE], cwd=_ROOT))
    times = {"now": [], "release": []}
    for _ in range(_ROUNDS):
        for name, root in (("now", _ROOT), ("release", release)):
            environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(root), str(root / "envs")])}
            times[name] += json.loads(subprocess.check_output([sys.executable, "-P", __file__], env=environment))
    now, then = map(np.median, times.values())
    yield "median_seconds", {"now": now, "release": then, "ratio": now / then, "count": _SCENES * _ROUNDS}


def five_boxes(rng: np.random.Generator) -> np.ndarray:
    """A 640 × 480 depth image of their tops, from straight above."""
    rows, columns = np.mgrid[:480, :640]
    rays, depth = ((columns - 319.5) + 1j * (rows - 239.5)) / 600, np.full((480, 640), 0.6, np.float32)
    for place in 0.09 * np.exp(2j * np.pi * (np.arange(5) / 5 + rng.random())):
        length, width, height = rng.uniform([0.04, 0.02, 0.02], [0.08, 0.05, 0.06])
        local = (rays * (0.6 - height) - place) * np.exp(1j * rng.uniform(0, np.pi))
        depth[(np.abs(local.real) < length / 2) & (np.abs(local.imag) < width / 2)] = 0.6 - height
    return depth


def _time_decisions() -> list[float]:
    from grasping import DepthView, Gripper, Policy

    policy, gripper, rng, times = Policy.load(), Gripper.load("parallel_80"), np.random.default_rng(0), []
    for _ in range(1 + _SCENES):
        view, start = DepthView(five_boxes(rng), INTRINSICS, T_WORLD_CAMERA), time.perf_counter()
        assert policy.predict([view], gripper)
        times.append(time.perf_counter() - start)
    return times[1:]  # The first also loads the compiled kernels.


if __name__ == "__main__":
    print(json.dumps(_time_decisions()))
