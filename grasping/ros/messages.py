"""Turns `sensor_msgs` and `geometry_msgs` into views and poses, for the node and for bags. Start with `view_of`."""

from typing import Any

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.io.intrinsics import camera_info_in
from grasp_envs.io.point_cloud import PointCloud
from grasp_envs.io.views import DepthView, check_image_size, check_point_count

DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}  # Integers are millimetres, and floats are metres.
_FLOAT_TYPES = {7: "f4", 8: "f8"}  # These are the numbers of FLOAT32 and FLOAT64 in `sensor_msgs/PointField`.


def view_of(
    message: Any,
    camera_info: Any,
    T_world_sensor: np.ndarray | None,
    raw: bool | None = None,
    scale: float | None = None,
    viewpoint: np.ndarray | None = None,
    **options: Any,
) -> DepthView:
    """Make a view of an `Image` with its `CameraInfo`, or of a `PointCloud2`. `options` are those of `DepthView`.

    `viewpoint` is where the camera is in a cloud's frame, if that frame is not the camera's own.
    """
    if hasattr(message, "fields"):
        eye = np.zeros(3) if viewpoint is None else viewpoint
        return PointCloud(_points_of(message) * (scale or 1.0), T_world_sensor, viewpoint=eye, **options)
    require(camera_info is not None, "the depth image has no CameraInfo.")
    frames = [each.header.frame_id.lstrip("/") for each in (message, camera_info)]
    require(
        frames[0] == frames[1] or not all(frames),
        f"the image's frame_id is '{frames[0]}', but the CameraInfo's is '{frames[1]}', so it is of another camera.",
    )
    depth = depth_of(message)
    calibration = camera_info_in(_as_dictionary(camera_info), depth.shape, raw)
    return calibration.view(depth, T_world_sensor, scale, **options)


def is_raw_topic(topic: str) -> bool | None:
    """Whether ROS's conventions say that a topic's images still have their distortion. None if they say nothing."""
    words = topic.rpartition("/")[2].split("_")
    if "rect" in words or "rectified" in words:  # RealSense's image_rect_raw is rectified too.
        return False
    return True if "raw" in words else None


def depth_of(image: Any) -> np.ndarray:
    require(
        image.encoding in DEPTH_ENCODINGS,
        f"the image's encoding is {image.encoding}, but depth comes as {' or '.join(DEPTH_ENCODINGS)}.",
    )
    check_image_size(image.width, image.height)
    dtype = _dtype(image, DEPTH_ENCODINGS[image.encoding])
    return _strided_values(image, dtype, 0, (image.step, dtype.itemsize))


def pose_of(transform: Any) -> np.ndarray:
    """Turn a `geometry_msgs/Transform` into a 4 × 4 matrix."""
    q, t = transform.rotation, transform.translation
    return pose(from_quaternion([q.x, q.y, q.z, q.w]), [t.x, t.y, t.z])


def seconds_of(message: Any) -> float:
    return float(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9)


def _points_of(cloud: Any) -> np.ndarray:
    """Return (H, W, 3) points if the cloud is organised, and otherwise (N, 3)."""
    fields = {field.name: field for field in cloud.fields if field.datatype in _FLOAT_TYPES}
    require(fields.keys() >= set("xyz"), "the cloud has no floating-point fields x, y and z.")
    check_point_count(cloud.width * cloud.height)
    coordinates = []
    for axis in "xyz":
        dtype = _dtype(cloud, _FLOAT_TYPES[fields[axis].datatype])
        coordinates.append(_strided_values(cloud, dtype, fields[axis].offset, (cloud.row_step, cloud.point_step)))
    points = np.dstack(coordinates)
    return points if cloud.height > 1 else points.reshape(-1, 3)


def _dtype(message: Any, kind: str) -> np.dtype:
    return np.dtype((">" if message.is_bigendian else "<") + kind)


def _strided_values(message: Any, dtype: np.dtype, offset: int, strides: tuple[int, int]) -> np.ndarray:
    """Copy (height, width) values out of a message's bytes. `offset` and `strides` are in bytes."""
    shape = (message.height, message.width)
    data = np.frombuffer(message.data, np.uint8)
    needed = offset + np.dot(np.subtract(shape, 1), strides) + dtype.itemsize
    require(min(shape) and needed <= len(data), f"{len(data)} bytes are too few for {shape[1]} × {shape[0]} values.")
    return np.ndarray(shape, dtype, data, offset, strides).astype(dtype.newbyteorder("="))


def _as_dictionary(info: Any) -> dict[str, Any]:
    """Put a `CameraInfo` into the form that a calibration file has."""
    fields = {name: getattr(info, name) for name in ("width", "height", "distortion_model", "binning_x", "binning_y")}
    fields["roi"] = {name: getattr(info.roi, name) for name in ("x_offset", "y_offset", "width", "height")}
    for name in ("k", "p", "d"):
        matrix = getattr(info, name if hasattr(info, name) else name.upper())  # ROS 1 names them in capitals.
        if len(matrix):
            fields[name] = np.array(matrix).tolist()
    fields.setdefault("d", [0.0] * 5)  # A driver for a lens without distortion may leave it empty.
    require(any(fields.get("k", ())), "the CameraInfo is not calibrated: its K is all zeros.")
    return fields
