"""`grasping predict`"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from grasp_envs.errors import InputError
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.observing import as_grippers
from grasp_envs.sensing.fusion import fuse
from grasping.cli.outputs import check_output, print_table, write_json, write_png
from grasping.cli.parsing import parse
from grasping.cli.predict_inputs import Inputs, read_views, read_workspace
from grasping.inference.policy import Policy
from grasping.models.model import Model
from grasping.reports.prediction import SIDE, explanation_picture, prediction_picture, stacked

log = logging.getLogger("grasping")


@dataclass(frozen=True, kw_only=True)
class Predict(Inputs):
    """Rank grasps in depth images. Metres and radians, in the frame of the camera poses."""

    gripper: tuple[str, ...]
    """Built-in names, or .urdf, .xacro and .toml files. Of several, each grasp uses the best."""
    top_k: int = 1
    load_checkpoint: str | None = None
    """A run or a .pth file. By default the shipped policy."""
    model: str | None = None
    """The package.module:Class of a checkpoint that was trained with --model."""
    image: Path | None = None
    """Draw the height map, the unknown cells and the grasps to this PNG, also when the input is refused."""
    explain: bool = False
    """Add to the picture what drove the best grasp's score. Without --image it goes to explanation.png."""
    json: Path | None = None
    """Write the result to this file."""


def predict(arguments: Sequence[str]) -> None:
    flags = parse(Predict, "predict", arguments)
    image = flags.image or (Path("explanation.png") if flags.explain else None)
    check_output(image, "--image")
    check_output(flags.json, "--json")
    workspace, views = read_workspace(flags), read_views(flags)
    grippers = {each.name: each for each in as_grippers([Gripper.load(source) for source in flags.gripper])}
    for gripper in grippers.values():
        for warning in gripper.warnings:
            log.warning("%s: %s", gripper.name, warning)
    policy = Policy.load(flags.load_checkpoint, model=flags.model)
    try:
        grasps = policy.predict(views, list(grippers.values()), workspace, flags.top_k)
    except InputError as error:
        if image:
            write_png(image, prediction_picture(fuse(views, workspace), [], grippers, [str(error)]))
        raise

    for warning in grasps.warnings:
        log.warning("%s", warning)
    write_json(
        flags.json,
        {"grasps": [each.to_dict() for each in grasps], "reason": grasps.reason, "warnings": grasps.warnings},
    )
    if grasps:
        rows = [
            (
                f"{g.score:.3f}",
                *(f"{value:.4f}" for value in g.position),
                f"{math.degrees(g.yaw):.1f}",
                f"{g.width:.4f}",
                g.gripper,
            )
            for g in grasps
        ]
        print_table(["score", "x [m]", "y [m]", "z [m]", "yaw [°]", "width [m]", "gripper"], rows)
    else:
        print(f"No grasp: {grasps.reason}.")
    if image:
        observation = fuse(views, workspace)
        parts = [prediction_picture(observation, grasps, grippers, [*grasps.warnings, grasps.reason or ""])]
        if flags.explain and grasps:
            parts.append(
                explanation_picture(
                    cast(Model, policy.scorer), observation, grippers[grasps[0].gripper], grasps[0], 2 * SIDE // 3
                )
            )
        write_png(image, stacked(parts))
        print(f"Picture: {image}")
