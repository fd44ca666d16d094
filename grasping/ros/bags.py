"""`read_bag` takes one depth image or cloud from a ROS 1 or ROS 2 bag, and places its sensor by the bag's tf."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from grasp_envs.errors import InputError, decoding, naming, require
from grasp_envs.geometry.transforms import inverse
from grasping.ros.messages import DEPTH_ENCODINGS, pose_of, seconds_of

_IMAGE = "sensor_msgs/msg/Image"
_CLOUD = "sensor_msgs/msg/PointCloud2"
_INFO = "sensor_msgs/msg/CameraInfo"
_TF = "tf2_msgs/msg/TFMessage"
_MOST_TF_AGE = 0.5  # [s] Poses are not interpolated, so a moving frame needs a sample this near in time to the image.


class Reading(NamedTuple):
    """One `Image` or `PointCloud2`, with what is needed to make a view of it."""

    topic: str
    message: Any
    camera_info: Any  # A cloud has None.
    T_world_sensor: np.ndarray | None  # This is None if no world frame was named.


def read_bag(path: Path, topic: str | None, seconds: float | None, world_frame: str | None) -> Reading:
    """Read the topic's last message, or its last one up to so many seconds into the bag."""
    require(path.exists(), f"{path} does not exist.")
    require(seconds is None or 0 <= seconds < math.inf, f"--bag_time must be 0 or more seconds, not {seconds}.")
    types = get_typestore(Stores.LATEST)  # For older ROS 2 bags, which hold no definitions.
    with naming(path), decoding("a ROS bag"), AnyReader([path], default_typestore=types) as bag:
        topic = _choose_topic(bag, topic)
        stop = None if seconds is None else bag.start_time + round(seconds * 1e9) + 1
        message = _last_message(bag, topic, stop)
        info = _camera_info(bag, topic, message) if bag.topics[topic].msgtype == _IMAGE else None
        return Reading(topic, message, info, _sensor_pose(bag, message, world_frame) if world_frame else None)


def _topics(bag: AnyReader, kind: str) -> list[str]:
    return [name for name, each in bag.topics.items() if each.msgtype == kind and each.msgcount]


def _messages(bag: AnyReader, topic: str) -> Iterator[Any]:
    for connection, _, data in bag.messages(bag.topics[topic].connections):
        yield bag.deserialize(data, connection.msgtype)


def _last_message(bag: AnyReader, topic: str, stop: int | None) -> Any:
    """Decode only the last message before `stop`, which is in nanoseconds."""
    last = deque(bag.messages(bag.topics[topic].connections, stop=stop), maxlen=1)
    require(last, f"{topic} has no message up to that time.")
    connection, _, data = last[0]
    return bag.deserialize(data, connection.msgtype)


def _choose_topic(bag: AnyReader, given: str | None) -> str:
    """Unless a topic is given, prefer a depth image to a cloud, since clouds are mostly made from those."""
    images = [name for name in _topics(bag, _IMAGE) if next(_messages(bag, name)).encoding in DEPTH_ENCODINGS]
    usable = images + _topics(bag, _CLOUD)
    require(usable, f"it holds no uncompressed depth image or PointCloud2. Its topics are: {', '.join(bag.topics)}.")
    fitting = [name for name in usable if _bare(name) == _bare(given)] if given else (images or usable)
    require(len(fitting) == 1, f"give --topic as one of: {', '.join(usable)}.")
    return fitting[0]


def _camera_info(bag: AnyReader, topic: str, image: Any) -> Any:
    """Find the CameraInfo beside the image's topic, as ROS names them, or else the only one of its frame."""
    infos = {name: next(_messages(bag, name)) for name in _topics(bag, _INFO)}
    fitting = [name for name in infos if name == f"{topic.rpartition('/')[0]}/camera_info"]
    fitting = fitting or [name for name, info in infos.items() if info.header.frame_id == image.header.frame_id]
    require(len(fitting) == 1, f"{topic} needs one CameraInfo topic of its frame, but there are {len(fitting)}.")
    return infos[fitting[0]]


def _sensor_pose(bag: AnyReader, message: Any, world_frame: str) -> np.ndarray:
    tree = _TransformTree(seconds_of(message))
    for topic in _topics(bag, _TF):
        for tf_message in _messages(bag, topic):
            for stamped in tf_message.transforms:
                tree.add(stamped, is_static=topic.endswith("tf_static"))
    return tree.pose(world_frame, message.header.frame_id)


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
