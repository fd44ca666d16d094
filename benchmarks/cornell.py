"""Does the best grasp agree with those that people marked, on real Kinect frames of the Cornell grasping data set?"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tyro
from numpy.typing import ArrayLike

from benchmarks.data import shared
from benchmarks.policies import RULE, load_policy
from benchmarks.size import Size
from grasping import DepthView, Grasp, Gripper, InputError, Policy, Workspace

MAX_PIXELS, MAX_ANGLE = 25, math.radians(30)
"""From one marked grasp's centre, and from its closing direction."""


def agrees(grasp: Grasp, view: DepthView, centres: ArrayLike, directions: ArrayLike) -> bool:
    """`centres` and `directions` are (N, 2), as columns and rows of the image."""
    along = grasp.T_world_grasp[:3, 0] * grasp.width / 2
    middle, one, other = view.pixels([grasp.position, grasp.position - along, grasp.position + along])
    closing = (other - one) / np.linalg.norm(other - one)
    is_aligned = np.abs(np.dot(directions, closing)) >= math.cos(MAX_ANGLE) * np.linalg.norm(directions, axis=1)
    return bool((is_aligned & (np.linalg.norm(centres - middle, axis=1) <= MAX_PIXELS)).any())


def agreement(policy: Policy, gripper: Gripper) -> dict[str, Any]:
    """A frame for which no grasp is offered does not agree."""
    folder, missed = shared("depth/cornell"), []
    K, T_world_camera = np.loadtxt(folder / "intrinsics.txt"), np.loadtxt(folder / "pose.txt")
    labels = json.loads((folder / "labels.json").read_text())
    for name, label in labels.items():
        view = DepthView(cv2.imread(str(folder / f"{name}.png"), cv2.IMREAD_UNCHANGED), K, T_world_camera)
        grasps = policy.predict(view, gripper, Workspace(label["workspace"]))
        if not (grasps and agrees(grasps[0], view, label["centres"], label["directions"])):
            missed.append(name)
    return {"frames": len(labels), "agreeing": len(labels) - len(missed), "missed": missed}


def cornell(_folder: Path, _size: Size) -> Iterator[tuple[str, Any]]:
    for name in ("shipped", RULE):
        yield name, agreement(load_policy(name), Gripper.load("parallel_80"))


def main(policy: str = "shipped", model: str | None = None, gripper: str = "parallel_80") -> None:
    """Count the Cornell frames in which the best grasp agrees with people's. Needs GRASPING_DATA.

    Args:
        policy: shipped, geometric, a run or a file.
        model: The package.module:Class of a checkpoint that was trained with --model.
        gripper: A hand with two fingers.
    """
    print(json.dumps(agreement(load_policy(policy, model), Gripper.load(gripper))))


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
