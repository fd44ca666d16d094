"""`grasping predict` ranks the grasps in the views that `predict_inputs` reads, and prints, saves and draws them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import cv2
import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.array_files import read_colour
from grasp_envs.io.views import DepthView
from grasp_envs.planning.inputs import as_grippers
from grasp_envs.setup.survey import survey
from grasping import formats
from grasping.cli.common import check_output, parse, print_table, write_json, write_png
from grasping.cli.predict_inputs import Inputs, read_views, read_workspace
from grasping.installs import require_installed
from grasping.planner.policy import Grasps, Policy
from grasping.planner.search import MIN_SCORE
from grasping.reports.prediction import SIDE, prediction_picture, stacked
from grasping.runs import is_exported

log = logging.getLogger("grasping")


@dataclass(frozen=True, kw_only=True)
class Predict(Inputs):
    """Rank grasps in depth images. Metres and radians, in the frame of the camera poses."""

    gripper: tuple[str, ...]
    """Built-in names, or .urdf, .xacro and .toml files. Of several, each grasp uses the best."""
    top_k: int = 1
    max_tilt: float = 0.0
    """How far from straight down a grasp may come in [rad]."""
    min_score: float = MIN_SCORE
    """Offer no grasp that is less likely to hold."""
    clearance: float = 0.0
    """The room to leave around the hand, for a poor calibration [m]."""
    policy: Literal["learned", "geometric"] = "learned"
    """The geometric rule has learned nothing, and gives no scores."""
    load_checkpoint: str | None = None
    """A run, or a .pth or .onnx file. By default the shipped policy."""
    model: str | None = None
    """The package.module:Class of a checkpoint that was trained with --model."""
    image: Path | None = None
    """Draw the grasps on the cameras' images and the height map to this PNG, also when the input is refused."""
    color: tuple[Path, ...] = ()
    """For each view, the colour image that is aligned with it, to draw on instead of the depth."""
    explain: bool = False
    """Add to the picture what drove the best grasp's score. Without --image it goes to explanation.png."""
    json: Path | None = None
    """Write the result to this file."""
    formats: tuple[Literal["moveit", "graspnet"], ...] = ()
    """Add the grasps to that file as moveit_msgs/Grasp fields, and as graspnetAPI's rows of 17 numbers."""


def predict(arguments: Sequence[str]) -> None:
    flags = parse(Predict, "predict", arguments)
    image = flags.image or (Path("explanation.png") if flags.explain else None)
    require(image or not flags.color, "--color is only drawn on, so it needs --image.")
    is_rule = flags.policy == "geometric"
    needs_network = flags.load_checkpoint or flags.model or flags.explain
    require(not (is_rule and needs_network), "--load_checkpoint, --model and --explain are for a learned policy.")
    if flags.explain:
        require_installed("--explain", "torch")
        require(not is_exported(flags.load_checkpoint or ""), "--explain needs the checkpoint, not its ONNX file.")
    require(flags.json or not flags.formats, "--formats adds to the file that --json names.")
    check_output(image, "--image")
    check_output(flags.json, "--json")
    workspace = read_workspace(flags)
    views = read_views(flags)
    colours = _read_colours(flags.color, views)
    grippers = _load_grippers(flags.gripper)
    policy = Policy.geometric() if is_rule else Policy.load(flags.load_checkpoint, model=flags.model)
    try:
        grasps = policy.predict(
            views,
            list(grippers.values()),
            workspace,
            flags.top_k,
            max_tilt=flags.max_tilt,
            min_score=flags.min_score,
            clearance=flags.clearance,
        )
    except InputError as error:
        if image:  # The picture often shows what is wrong with the input.
            write_png(image, prediction_picture(survey(views, workspace), colours, [], grippers, [str(error)]))
        raise

    result = grasps.to_dict()
    for each in result["grasps"] if is_rule else ():
        each["score"] = None  # JSON has no NaN.
    if "moveit" in flags.formats:
        result["moveit"] = formats.to_moveit(grasps, flags.world_frame or "")
    if "graspnet" in flags.formats:
        result["graspnet"] = formats.to_graspnet(grasps, list(grippers.values())).tolist()
    write_json(flags.json, result)
    _print_grasps(grasps)
    if image:
        surveyed = survey(views, workspace)
        parts = [prediction_picture(surveyed, colours, grasps, grippers, [grasps.reason or "", *grasps.warnings])]
        if flags.explain and grasps:
            from grasping.reports.explanation import explanation_picture  # It imports torch.

            best = grasps[0]
            height_map = surveyed.capture().project(best.approach)
            model = cast(Any, policy.scorer)
            parts.append(explanation_picture(model, height_map, grippers[best.gripper], best, 2 * SIDE // 3))
        write_png(image, stacked(parts))
        print(f"Picture: {image}")


def _read_colours(paths: Sequence[Path], views: Sequence[DepthView]) -> list[np.ndarray]:
    require(
        len(paths) in (0, len(views)), f"--color has {len(paths)} file(s) for {len(views)} view(s). Give one for each."
    )
    colours = []
    for path, view in zip(paths, views, strict=False):
        colour, (rows, columns) = read_colour(path), view.given_shape
        require(
            abs(colour.shape[0] * columns / colour.shape[1] - rows) < 1,
            f"{path} has shape {colour.shape[:2]}, but its view has {view.given_shape}. Give the colour image that is "
            "aligned with the depth, at any resolution.",
        )
        colours.append(cv2.resize(colour, (columns, rows), interpolation=cv2.INTER_AREA))
    return colours


def _load_grippers(sources: Sequence[str]) -> dict[str, Gripper]:
    grippers = as_grippers([Gripper.load(source) for source in sources])
    for gripper in grippers:
        for warning in gripper.warnings:
            log.warning("%s: %s", gripper.name, warning)
    return {gripper.name: gripper for gripper in grippers}


def _print_grasps(grasps: Grasps) -> None:
    for warning in grasps.warnings:
        log.warning("%s", warning)
    if not grasps:
        print(f"No grasp: {grasps.reason}.")
        return
    rows = [
        (
            "-" if math.isnan(grasp.score) else f"{grasp.score:.3f}",
            *(f"{value:.4f}" for value in grasp.position),
            f"{math.degrees(grasp.yaw):.1f}",
            f"{grasp.width:.4f}",
            grasp.gripper,
            " ".join(f"{value:.2f}" for value in grasp.approach.round(2) + 0.0),
            *(f"{value:.2f}" for value in _forecast(grasp).values()),
        )
        for grasp in grasps
    ]
    headings = ["score", "x [m]", "y [m]", "z [m]", "yaw [°]", "width [m]", "gripper", "approach"]
    print_table([*headings, *_forecast(grasps[0])], rows)


def _forecast(grasp: Grasp) -> dict[str, float]:
    """Return the score's uncertainty and the chance of each way to fail, if the policy estimates them."""
    if grasp.uncertainty is None:
        return {}
    risks = {name: chance for name, chance in grasp.outcomes.items() if name != "held"}
    return {"uncertainty": grasp.uncertainty} | risks
