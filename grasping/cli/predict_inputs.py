"""The flags that describe views and a workspace. `read_views` and `read_workspace` load what they name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from grasp_envs.errors import naming, require
from grasp_envs.io.array_files import holds_cloud, read_cloud, read_image, read_mask
from grasp_envs.io.intrinsics import read_camera_info
from grasp_envs.io.point_cloud import PointCloud
from grasp_envs.io.poses import PoseDirection, QuaternionOrder, read_pose
from grasp_envs.io.views import MAX_VIEWS, DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import SIZE
from grasp_envs.setup.workspace import Workspace
from grasping.ros.messages import is_raw_topic, view_of

_BOX_NUMBERS = 7  # A box in --fixtures has three numbers for its centre, three for its size, and its yaw.


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The flags that `predict` and `workspace` share."""

    depth: tuple[Path, ...] = ()
    """One image for each view: 16-bit PNG, TIFF, .npy or .npz."""
    cloud: tuple[Path, ...] = ()
    """Point clouds, as views after those of --depth: PLY, PCD, .npy or .npz."""
    bag: Path | None = None
    """Or one view from a ROS 1 or ROS 2 bag: a depth image with its CameraInfo, or a PointCloud2."""
    topic: str | None = None
    """The topic of that image or cloud, if the bag has several."""
    bag_time: float | None = None
    """Take the last message up to this many seconds into the bag. By default the last of all."""
    world_frame: str | None = None
    """The frame that results are in. A bag's camera is placed in it by the bag's tf."""
    camera_frame: str | None = None
    """The tf frame of the camera that saw a bag's cloud, if the cloud is in another frame."""
    intrinsics: tuple[Path, ...] = ()
    """For each depth image, or one for all: a 3 × 3 matrix, or a file from ROS, OpenCV or RealSense."""
    raw: bool = False
    """The images are not rectified: use the calibration's K and distortion, and not its P."""
    rectified: bool = False
    """The images have been undistorted. This or --raw is needed if the calibration leaves it open."""
    pose: tuple[Path, ...] = ()
    """T_world_camera or T_world_cloud for each view. Without it, results are in the camera's or the cloud's frame."""
    pose_direction: PoseDirection | None = None
    """Which way the poses map, if their files do not say."""
    quaternion_order: QuaternionOrder | None = None
    """The order of a pose's quaternion, if its parts have no names. Seven numbers start with x, y, z."""
    viewpoint: tuple[float, ...] = ()
    """The camera's x, y, z in the frame of each cloud, or of all. By default a PCD's VIEWPOINT, or the origin."""
    depth_scale: float | None = None
    """Metres per unit of depth or of a cloud. By default 0.001 for images of integers, and otherwise 1."""
    fixtures: tyro.conf.UseAppendAction[tuple[tuple[float, ...], ...]] = ()
    """Solid boxes, seven numbers each: the centre's x, y, z, the size's x, y, z, and the yaw."""
    clear_above: float | None = None
    """Declare that unseen space is free from this height above the floor, out of view and outside the workspace."""

    def view_options(self, number: int) -> dict[str, Any]:
        """The further keyword arguments of one view, which images and clouds share."""
        return {}

    def files_by_view(self) -> dict[str, tuple[Path, ...]]:
        """The flags that take one file for each view."""
        return {"pose": self.pose}

    @property
    def is_raw(self) -> bool | None:
        require(not (self.raw and self.rectified), "--raw and --rectified exclude each other.")
        return self.raw if self.raw or self.rectified else None


@dataclass(frozen=True, kw_only=True)
class Inputs(Scene):
    workspace_file: Path | None = None
    """A workspace that `grasping workspace` or Workspace.save wrote. It takes the place of the next five flags."""
    workspace: tuple[float, float, float] | None = None
    """The centre of the table surface, or of the bin's inner floor, in the world frame. By default the origin."""
    workspace_size: tuple[float, ...] = ()
    """The side of the observed square, or its sides along x and y. By default 0.384, and at most 1.4."""
    yaw: float | None = None
    """The turn of the workspace or bin about world z."""
    bin: tuple[float, float, float] | None = None
    """The inner size of a bin: x, y, z."""
    wall: float | None = None
    """The thickness of the bin's walls. By default 0.006."""
    fit_scale: bool = False
    """Trust the pose and the table's height, and rescale the depths to agree."""
    target_mask: tuple[Path, ...] = ()
    """For each view, an image that is non-zero on what may be grasped."""
    obstacle_mask: tuple[Path, ...] = ()
    """For each view, an image that is non-zero on what must stay."""

    def view_options(self, number: int) -> dict[str, Any]:
        masks = {"target_mask": self.target_mask, "obstacle_mask": self.obstacle_mask}
        return {name: read_mask(paths[number]) for name, paths in masks.items() if paths} | {
            "fit_scale": self.fit_scale
        }

    def files_by_view(self) -> dict[str, tuple[Path, ...]]:
        return {"pose": self.pose, "target_mask": self.target_mask, "obstacle_mask": self.obstacle_mask}


def read_workspace(flags: Inputs) -> Workspace | None:
    """Make the workspace, or return None if no flag says anything about it."""
    is_placed = flags.workspace_size or (flags.workspace, flags.yaw, flags.bin, flags.wall) != (None,) * 4
    if flags.workspace_file:
        others = "--workspace, --workspace_size, --yaw, --bin and --wall"
        require(not is_placed, f"--workspace_file says where the workspace is, so leave out {others}.")
        return Workspace.load(flags.workspace_file).with_declared(read_fixtures(flags), flags.clear_above)
    if not is_placed and not flags.fixtures and flags.clear_above is None:
        return None
    center = flags.workspace or (0.0, 0.0, 0.0)
    shared: dict[str, Any] = {
        "yaw": flags.yaw or 0.0,
        "fixtures": read_fixtures(flags),
        "clear_above": flags.clear_above,
    }
    if flags.bin:
        require(not flags.workspace_size, "--bin sets the size of the workspace, so leave out --workspace_size.")
        if flags.wall is not None:
            shared["wall"] = flags.wall
        return Workspace.bin(center, flags.bin, **shared)
    require(flags.wall is None, "--wall is the thickness of a bin's walls, and needs --bin X Y Z.")
    size = flags.workspace_size or (SIZE,)
    require(len(size) <= 2, "--workspace_size takes one number or two.")
    return Workspace(center, (size[0], size[-1]), **shared)


def read_views(flags: Scene) -> list[DepthView]:
    """Read the views of --depth and then those of --cloud, or the one view of --bag."""
    is_about_bag = (flags.topic, flags.bag_time, flags.camera_frame) != (None,) * 3
    require(flags.bag or not is_about_bag, "--topic, --bag_time and --camera_frame need --bag.")
    paths = flags.depth + flags.cloud
    if flags.bag and not paths:
        paths = (flags.bag,)
    require(paths, "give a depth image with --depth, a point cloud with --cloud, or a ROS bag with --bag.")
    require(len(paths) <= MAX_VIEWS, f"--depth and --cloud take 1 to {MAX_VIEWS} files in all, not {len(paths)}.")
    for name, files in flags.files_by_view().items():
        require(
            len(files) in (0, len(paths)),
            f"--{name} has {len(files)} file(s), but there are {len(paths)} view(s). Give one for each view.",
        )
    if flags.bag:
        return [_read_bag(flags, flags.bag)]
    # A file under --depth may turn out to hold a cloud.
    is_cloud = [number >= len(flags.depth) or holds_cloud(path) for number, path in enumerate(paths)]
    calibrations = iter(_calibrations(flags, is_cloud.count(False)))
    viewpoints = iter(_viewpoints(flags, is_cloud.count(True)))
    return [
        _read_cloud(flags, number, next(viewpoints))
        if is_cloud[number]
        else _read_image(flags, number, next(calibrations))
        for number in range(len(paths))
    ]


def read_fixtures(flags: Scene) -> list[Box]:
    for numbers in flags.fixtures:
        require(
            numbers and len(numbers) % _BOX_NUMBERS == 0,
            f"--fixtures takes seven numbers for each box (centre x y z, size x y z, yaw), not {len(numbers)}.",
        )
    rows = [row for numbers in flags.fixtures for row in np.reshape(numbers, (-1, _BOX_NUMBERS))]
    return [Box(center=tuple(row[:3].tolist()), size=tuple(row[3:6].tolist()), yaw=row[6]) for row in rows]


def _calibrations(flags: Scene, images: int) -> tuple[Path, ...]:
    """List one calibration file for each depth image."""
    given = len(flags.intrinsics)
    require(
        images == 0 or given in (1, images),
        f"--intrinsics has {given} file(s), but --depth has {images} image(s). Give one for each, or one for all.",
    )
    return flags.intrinsics * images if given == 1 else flags.intrinsics


def _viewpoints(flags: Scene, clouds: int) -> list[np.ndarray | None]:
    """List one viewpoint for each cloud. None leaves it to the cloud's file."""
    if not flags.viewpoint:
        return [None] * clouds
    require(clouds, "--viewpoint is for point clouds. A depth image's camera is placed by --pose.")
    require(len(flags.viewpoint) in (3, 3 * clouds), "--viewpoint takes x y z for each cloud, or once for all.")
    return list(np.broadcast_to(np.reshape(flags.viewpoint, (-1, 3)), (clouds, 3)))


def _read_image(flags: Scene, number: int, calibration_file: Path) -> DepthView:
    depth = read_image(flags.depth[number])
    pose = _read_pose(flags, number)
    options = flags.view_options(number)
    calibration = read_camera_info(calibration_file, depth.shape, flags.is_raw)
    with naming(_files(flags, number, calibration_file)):
        return calibration.view(depth, pose, flags.depth_scale, **options)


def _read_bag(flags: Scene, path: Path) -> DepthView:
    from grasping.ros.bags import read_bag  # It takes a while to import.

    others = flags.depth or flags.cloud or flags.intrinsics
    require(not others, "--bag holds the view and its calibration, so leave out --depth, --cloud and --intrinsics.")
    require(not (flags.pose and flags.world_frame), "--pose and --world_frame both place the camera. Give one.")
    require(not (flags.viewpoint and flags.camera_frame), "--viewpoint and --camera_frame say the same. Give one.")
    reading = read_bag(path, flags.topic, flags.bag_time, flags.world_frame, flags.camera_frame)
    viewpoint = _viewpoints(flags, int(reading.camera_info is None))[0] if flags.viewpoint else reading.viewpoint
    scale = reading.depth_scale if flags.depth_scale is None else flags.depth_scale
    pose = reading.T_world_sensor if flags.world_frame else _read_pose(flags, 0)
    options = flags.view_options(0)
    raw = is_raw_topic(reading.topic) if flags.is_raw is None else flags.is_raw
    with naming(path):
        return view_of(reading.message, reading.camera_info, pose, raw, scale, viewpoint, **options)


def _read_cloud(flags: Scene, number: int, viewpoint: np.ndarray | None) -> PointCloud:
    cloud = read_cloud((flags.depth + flags.cloud)[number])
    pose = _read_pose(flags, number)
    options = flags.view_options(number)
    points, stated_viewpoint = cloud.points, np.array(cloud.viewpoint)
    if (scale := flags.depth_scale) is not None:
        require(0 < scale < np.inf, f"--depth_scale must be a positive number of metres per unit: {scale}.")
        points, stated_viewpoint = points * scale, stated_viewpoint * scale
    with naming(_files(flags, number)):
        return PointCloud(points, pose, viewpoint=stated_viewpoint if viewpoint is None else viewpoint, **options)


def _read_pose(flags: Scene, number: int) -> np.ndarray | None:
    return read_pose(flags.pose[number], flags.quaternion_order, flags.pose_direction) if flags.pose else None


def _files(flags: Scene, number: int, *others: Path) -> str:
    """Name the files that make up one view, for an error message."""
    path = (flags.depth + flags.cloud)[number]
    rest = [*others, flags.pose[number]] if flags.pose else list(others)
    return f"{path} with {' and '.join(map(str, rest))}" if rest else str(path)
