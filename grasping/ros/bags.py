"""`read_bag` takes one depth image or cloud from a ROS 1 or ROS 2 bag, and places its sensor by the bag's tf."""

import math
import re
import struct
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from grasp_envs.errors import InputError, decoding, naming, require
from grasp_envs.geometry.transforms import inverse
from grasping.ros.messages import DEPTH_ENCODINGS, pose_of, seconds_of

_IMAGE = "sensor_msgs/msg/Image"
_CLOUD = "sensor_msgs/msg/PointCloud2"
_INFO = "sensor_msgs/msg/CameraInfo"
_TF = "tf2_msgs/msg/TFMessage"
_OLD_TF = "tf/msg/tfMessage"  # It has the same fields, and old nodes publish it on the same topic.
_FLOAT = "std_msgs/msg/Float32"
_NOT_DEPTH = re.compile(r"(^|[/_])(ir|infra(red)?|amplitude|intensity|confidence)\d*($|[/_])", re.IGNORECASE)
_MOST_TF_AGE = 0.5  # [s] Poses are not interpolated, so a moving frame needs a sample this near in time to the image.


class Reading(NamedTuple):
    """One `Image` or `PointCloud2`, with what is needed to make a view of it."""

    topic: str
    message: Any
    camera_info: Any  # A cloud has None.
    depth_scale: float | None  # Only the RealSense Viewer's recordings state one.
    T_world_sensor: np.ndarray | None  # This is None if no world frame was named.
    viewpoint: np.ndarray | None  # Where the frame that was named as the camera's is, in the message's frame.


def read_bag(
    path: Path, topic: str | None, seconds: float | None, world_frame: str | None, camera_frame: str | None = None
) -> Reading:
    """Read the topic's last message, or its last one up to so many seconds into the bag."""
    require(path.exists(), f"{path} does not exist.")
    require(seconds is None or 0 <= seconds < math.inf, f"--bag_time must be 0 or more seconds, not {seconds}.")
    is_ros1 = path.suffix == ".bag"
    with naming(path), decoding("a ROS bag"), rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path) as reader:
        bag = _Bag(reader)
        topic = _choose_topic(bag, topic)
        message = bag.last(topic, None if seconds is None else reader.start_time + round(seconds * 1e9) + 1)
        is_image, frame = topic in bag.topics(_IMAGE), message.header.frame_id
        require(not (is_image and camera_frame), f"--camera_frame is for a cloud, but {topic} is an image.")
        tree = _transforms(bag, seconds_of(message)) if world_frame or camera_frame else _TransformTree(0.0)
        return Reading(
            topic,
            message,
            _camera_info(bag, topic, message) if is_image else None,
            _stated_scale(bag, topic),
            tree.pose(world_frame, frame) if world_frame else None,
            tree.pose(frame, camera_frame)[:3, 3] if camera_frame else None,
        )


class _Bag:
    """It decodes by ROS's standard definitions, so that a vendor's types elsewhere in the bag cannot get in the way."""

    def __init__(self, reader: rosbag1.Reader | rosbag2.Reader) -> None:
        self._reader, self._is_ros1 = reader, isinstance(reader, rosbag1.Reader)
        self._types = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.LATEST)
        if self._is_ros1:
            self._types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", _TF))

    def topics(self, *kinds: str) -> list[str]:
        """Those with messages of these types, or else all."""
        used = (each for each in self._reader.connections if each.msgcount)
        return list(dict.fromkeys(each.topic for each in used if not kinds or each.msgtype in kinds))

    def messages(self, topic: str) -> Iterator[Any]:
        return (self._decoded(connection, data) for connection, _, data in self._raw(topic))

    def last(self, topic: str, stop: int | None) -> Any:
        """Decode only the last message before `stop`, which is in nanoseconds."""
        last = deque(self._raw(topic, stop), maxlen=1)
        require(last, f"{topic} has no message up to that time.")
        connection, _, data = last[0]
        return self._decoded(connection, data)

    def _raw(self, topic: str, stop: int | None = None) -> Iterator[tuple[Connection, int, bytes]]:
        return self._reader.messages([each for each in self._reader.connections if each.topic == topic], stop=stop)

    def _decoded(self, connection: Connection, data: bytes) -> Any:
        kind = _TF if connection.msgtype == _OLD_TF else connection.msgtype
        if not self._is_ros1:
            return self._types.deserialize_cdr(data, kind)
        try:
            return self._types.deserialize_ros1(data, kind)
        except SerdeError:
            if kind != _IMAGE:
                raise
            # The RealSense Viewer appends a float that the definition lacks.
            return self._types.deserialize_ros1(data[: -struct.calcsize("f")], kind)


def _choose_topic(bag: _Bag, given: str | None) -> str:
    """Unless a topic is given, prefer a depth image to a cloud, since clouds are mostly made from those."""
    images = [name for name in bag.topics(_IMAGE) if next(bag.messages(name)).encoding in DEPTH_ENCODINGS]
    usable = images + bag.topics(_CLOUD)
    require(usable, f"it holds no uncompressed depth image or PointCloud2. Its topics are: {', '.join(bag.topics())}.")
    if given:
        fitting = [name for name in usable if _bare(name) == _bare(given)]
    else:  # Infrared images have 16 bits too. Of those that are called mono16, only their name tells depth from them.
        depths = [name for name in images if not _NOT_DEPTH.search(name)]
        depths = [name for name in depths if "depth" in name.lower() or next(bag.messages(name)).encoding != "mono16"]
        fitting = depths or bag.topics(_CLOUD)
    require(len(fitting) == 1, f"give --topic as one of: {', '.join(usable)}.")
    return fitting[0]


def _camera_info(bag: _Bag, topic: str, image: Any) -> Any:
    """Find the CameraInfo beside the image's topic, as ROS or RealSense name it, or else the only one of its frame."""
    infos = {name: next(bag.messages(name)) for name in bag.topics(_INFO)}
    if info := infos.get(f"{topic.removesuffix('/image/data')}/info/camera_info"):
        info.header.frame_id = ""  # The RealSense Viewer uses that field for a version number.
        return info
    fitting = [name for name in infos if name == f"{topic.rpartition('/')[0]}/camera_info"]
    fitting = fitting or [name for name, info in infos.items() if info.header.frame_id == image.header.frame_id]
    require(len(fitting) == 1, f"{topic} needs one CameraInfo topic of its frame, but there are {len(fitting)}.")
    return infos[fitting[0]]


def _stated_scale(bag: _Bag, topic: str) -> float | None:
    """The RealSense Viewer records each of a sensor's options. A D405's unit is a tenth of a millimetre."""
    sensor = topic.partition("/Depth_")[0]
    names = (name for name in bag.topics(_FLOAT) if name.replace(" ", "_") == f"{sensor}/option/Depth_Units/value")
    return next((float(bag.last(name, None).data) for name in names), None)


def _transforms(bag: _Bag, seconds: float) -> "_TransformTree":
    tree = _TransformTree(seconds)
    for topic in bag.topics(_TF, _OLD_TF):
        for tf_message in bag.messages(topic):
            for stamped in tf_message.transforms:
                tree.add(stamped, is_static=topic.endswith("tf_static"))
    return tree


def _bare(name: str) -> str:
    """The name of a topic or a frame means the same with and without a leading slash."""
    return name.lstrip("/")


class _Link(NamedTuple):
    """Where a frame is in its parent frame."""

    parent: str
    transform: Any  # A `geometry_msgs/Transform`.
    age: float  # [s] How far this sample is from the moment that is wanted.


class _TransformTree:
    """The tree of coordinate frames at one moment. For each frame it keeps the sample that is nearest in time."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._links: dict[str, _Link] = {}  # By the child frame.

    def add(self, stamped: Any, is_static: bool) -> None:
        """Take in one `TransformStamped`."""
        child = _bare(stamped.child_frame_id)
        age = 0.0 if is_static else abs(seconds_of(stamped) - self._seconds)
        if child not in self._links or age <= self._links[child].age:
            self._links[child] = _Link(_bare(stamped.header.frame_id), stamped.transform, age)

    def pose(self, target: str, source: str) -> np.ndarray:
        """Return `T_target_source`, by way of the two frames' nearest common ancestor."""
        from_target, from_source = self._ancestors(_bare(target)), self._ancestors(_bare(source))
        common = next((frame for frame in from_source if frame in from_target), None)
        if common is None:
            known = ", ".join(sorted({*self._links, *(link.parent for link in self._links.values())}))
            raise InputError(f"tf does not join '{source}' to '{target}'. Its frames are: {known or 'none'}.")
        return inverse(self._pose_in(common, from_target)) @ self._pose_in(common, from_source)

    def _ancestors(self, frame: str) -> list[str]:
        """List the frame, its parent, and so on. A loop ends where it closes."""
        chain = [frame]
        while (link := self._links.get(chain[-1])) and link.parent not in chain:
            chain.append(link.parent)
        return chain

    def _pose_in(self, ancestor: str, chain: list[str]) -> np.ndarray:
        """Return the pose of a chain's first frame in one of its ancestors."""
        T_ancestor_first = np.eye(4)
        for frame in chain[: chain.index(ancestor)]:
            link = self._links[frame]
            require(link.age <= _MOST_TF_AGE, f"the nearest pose of '{frame}' is {link.age:.1f} s from the image.")
            T_ancestor_first = pose_of(link.transform) @ T_ancestor_first
        return T_ancestor_first
