"""The flags of `grasping predict` that name its views and workspace, and reading what they name."""

from dataclasses import dataclass
from pathlib import Path

from grasp_envs.errors import InputError, require
from grasp_envs.sensing import readers
from grasp_envs.sensing.observation import SIZE
from grasp_envs.sensing.views import MAX_VIEWS, DepthView
from grasp_envs.sensing.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Inputs:
    depth: tuple[Path, ...]
    """One image for each view: 16-bit PNG, TIFF or .npy."""
    intrinsics: tuple[Path, ...]
    """A 3 × 3 matrix for each view, or one for all: text, JSON, .npy or ROS camera_info YAML."""
    pose: tuple[Path, ...]
    """T_world_camera for each view: 4 × 4, with OpenCV's camera axes."""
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


def read_workspace(flags: Inputs) -> Workspace:
    require(len(flags.workspace_size) in (1, 2), "--workspace_size takes one number or two.")
    return Workspace(flags.workspace, (flags.workspace_size[0], flags.workspace_size[-1]))


def read_views(flags: Inputs) -> list[DepthView]:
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
