"""From `sensor_msgs` and `geometry_msgs` to views and poses."""

from typing import Any

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.io.intrinsics import calibration_in
from grasp_envs.io.point_cloud import PointCloud
from grasp_envs.io.views import DepthView, check_image_size, check_point_count

DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
"""Millimetres as integers, and metres as floats."""
_FLOATS = {7: "f4", 8: "f8"}
"""By their numbers in `PointField`."""


def view_of(
    message: Any,
    camera_info: Any,
    T_world_sensor: np.ndarray | None,
    raw: bool = False,
    scale: float | None = None,
    **options: Any,
) -> DepthView:
    """From an `Image` with its `CameraInfo`, or from a `PointCloud2`. `options` are those of `DepthView`."""
    if hasattr(message, "fields"):
        return PointCloud(points_of(message) * (scale or 1.0), T_world_sensor, **options)
    require(camera_info is not None, "the depth image has no CameraInfo.")
    depth = depth_of(message)
    return calibration_in(_plain(camera_info), depth.shape, raw).view(depth, T_world_sensor, scale, **options)


def depth_of(image: Any) -> np.ndarray:
    require(
        image.encoding in DEPTH_ENCODINGS,
        f"the image's encoding is {image.encoding}, but depth comes as {' or '.join(DEPTH_ENCODINGS)}.",
    )
    check_image_size(image.width, image.height)
    dtype = _dtype(image, DEPTH_ENCODINGS[image.encoding])
    return _grid(image, dtype, 0, (image.step, dtype.itemsize))


def points_of(cloud: Any) -> np.ndarray:
    """(H, W, 3) if it is organised, and otherwise (N, 3)."""
    fields = {field.name: field for field in cloud.fields if field.datatype in _FLOATS}
    require(fields.keys() >= set("xyz"), "the cloud has no floating-point fields x, y and z.")
    check_point_count(cloud.width * cloud.height)
    strides, axes = (cloud.row_step, cloud.point_step), map(fields.__getitem__, "xyz")
    points = np.dstack([_grid(cloud, _dtype(cloud, _FLOATS[each.datatype]), each.offset, strides) for each in axes])
    return points if cloud.height > 1 else points.reshape(-1, 3)


def pose_of(transform: Any) -> np.ndarray:
    """4 × 4, from a `geometry_msgs/Transform`."""
    turn, shift = transform.rotation, transform.translation
    return pose(from_quaternion([turn.x, turn.y, turn.z, turn.w]), [shift.x, shift.y, shift.z])


def seconds_of(message: Any) -> float:
    return float(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9)


def _dtype(message: Any, kind: str) -> np.dtype:
    return np.dtype((">" if message.is_bigendian else "<") + kind)


def _grid(message: Any, dtype: np.dtype, offset: int, strides: tuple[int, int]) -> np.ndarray:
    shape, data = (message.height, message.width), np.frombuffer(message.data, np.uint8)
    needed = offset + np.dot(np.subtract(shape, 1), strides) + dtype.itemsize
    require(min(shape) and needed <= len(data), f"{len(data)} bytes are too few for {shape[1]} × {shape[0]} values.")
    return np.ndarray(shape, dtype, data, offset, strides).astype(dtype.newbyteorder("="))


def _plain(info: Any) -> dict[str, Any]:
    """ROS 1 names its matrices in capitals."""
    matrices = {name: np.array(getattr(info, name if hasattr(info, name) else name.upper())).tolist() for name in "kpd"}
    require(any(matrices["k"]), "the CameraInfo is not calibrated: its K is all zeros.")
    plain = {name: getattr(info, name) for name in ("width", "height", "distortion_model", "binning_x", "binning_y")}
    roi = {name: getattr(info.roi, name) for name in ("x_offset", "y_offset", "width", "height")}
    return {name: values for name, values in matrices.items() if values} | plain | {"roi": roi}
