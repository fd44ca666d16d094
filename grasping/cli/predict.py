"""`grasping predict`"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grasp_envs.errors import InputError, require
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sensing import readers
from grasp_envs.sensing.fusion import fuse
from grasp_envs.sensing.observation import SIZE, Workspace
from grasp_envs.sensing.views import MAX_VIEWS, DepthView
from grasping.cli.outputs import check_output, print_table, write_json, write_png
from grasping.cli.parsing import parse
from grasping.observing import as_grippers
from grasping.policy import Policy
from grasping.reports.prediction import SIDE, explanation_picture, prediction_picture, stacked

log = logging.getLogger("grasping")


@dataclass(frozen=True, kw_only=True)
class Predict:
    """Rank grasps in depth images. Metres and radians, in the frame of the camera poses."""

    depth: tuple[Path, ...]
    """One image for each view: 16-bit PNG, TIFF or .npy."""
    intrinsics: tuple[Path, ...]
    """A 3 × 3 matrix for each view, or one for all: text, JSON, .npy or ROS camera_info YAML."""
    pose: tuple[Path, ...]
    """T_world_camera for each view: 4 × 4, with OpenCV's camera axes."""
    gripper: tuple[str, ...]
    """Built-in names, or .urdf, .xacro and .toml files. Of several, each grasp uses the best."""
    depth_scale: float | None = None
    """Metres per unit of depth. By default 0.001 for integers and 1 for floats."""
    workspace: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The centre of the table surface in the world frame."""
    workspace_size: tuple[float, ...] = (SIZE,)
    """The side of the observed square, or its sides along x and y. At most 1.2."""
    target_mask: tuple[Path, ...] = ()
    """For each view, an image that is non-zero on what may be grasped."""
    obstacle_mask: tuple[Path, ...] = ()
    """For each view, an image that is non-zero on what must stay."""
    top_k: int = 1
    load_checkpoint: str | None = None
    """A run or a .pth file. By default the shipped policy."""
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
    require(len(flags.workspace_size) in (1, 2), "--workspace_size takes one number or two.")
    workspace = Workspace(flags.workspace, (flags.workspace_size[0], flags.workspace_size[-1]))
    views = _read_views(flags)
    grippers = {each.name: each for each in as_grippers([Gripper.load(source) for source in flags.gripper])}
    for gripper in grippers.values():
        for warning in gripper.warnings:
            log.warning("%s: %s", gripper.name, warning)
    policy = Policy.load(flags.load_checkpoint)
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
                explanation_picture(policy, observation, grippers[grasps[0].gripper], grasps[0], 2 * SIDE // 3)
            )
        write_png(image, stacked(parts))
        print(f"Picture: {image}")


def _read_views(flags: Predict) -> list[DepthView]:
    count = len(flags.depth)
    require(1 <= count <= MAX_VIEWS, f"--depth takes 1 to {MAX_VIEWS} images, not {count}.")
    for name, other in (("intrinsics", 1), ("pose", count), ("target_mask", 0), ("obstacle_mask", 0)):
        given = len(getattr(flags, name))
        require(
            given in (count, other), f"--{name} has {given} file(s), but --depth has {count}. Give one for each view."
        )
    views = []
    for number, path in enumerate(flags.depth):
        depth, pose = readers.read_image(path), readers.read_pose(flags.pose[number])
        calibration = flags.intrinsics[number % len(flags.intrinsics)]
        intrinsics = readers.read_intrinsics(calibration, depth.shape)
        target, obstacle = (
            readers.read_image(masks[number]) if masks else None for masks in (flags.target_mask, flags.obstacle_mask)
        )
        try:
            views.append(
                DepthView(depth, intrinsics, pose, flags.depth_scale, target_mask=target, obstacle_mask=obstacle)
            )
        except InputError as error:
            raise InputError(f"{path} with {calibration} and {flags.pose[number]}: {error}") from error
    return views
