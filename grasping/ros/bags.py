"""One depth image or cloud from a ROS 1 or ROS 2 bag."""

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

# The tree of coordinate frames at one moment, from recorded `tf` messages.

_MOST_AGE = 0.5
"""A moving frame must have been recorded this near to the moment [s]."""


class Frames:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._nearest: dict[str, tuple[float, Any]] = {}
        """For each child, the age and the `TransformStamped` that is nearest in time."""

    def add(self, stamped: Any, is_static: bool) -> None:
        child, age = _name(stamped.child_frame_id), 0.0 if is_static else abs(seconds_of(stamped) - self._seconds)
        if age <= self._nearest.get(child, (math.inf,))[0]:
            self._nearest[child] = (age, stamped)

    def pose(self, target: str, source: str) -> np.ndarray:
        """`T_target_source`."""
        from_target, from_source = self._ancestors(_name(target)), self._ancestors(_name(source))
        common = next((frame for frame in from_source if frame in from_target), None)
        if common is None:
            known = sorted({*self._nearest, *(_name(each.header.frame_id) for _, each in self._nearest.values())})
            raise InputError(
                f"tf does not join '{source}' to '{target}'. Its frames are: {', '.join(known) or 'none'}."
            )
        return inverse(self._up(from_target, common)) @ self._up(from_source, common)

    def _ancestors(self, frame: str) -> list[str]:
        """Itself first. A loop ends where it closes."""
        chain = [frame]
        while (
            chain[-1] in self._nearest and (parent := _name(self._nearest[chain[-1]][1].header.frame_id)) not in chain
        ):
            chain.append(parent)
        return chain

    def _up(self, chain: list[str], ancestor: str) -> np.ndarray:
        T_ancestor_first = np.eye(4)
        for frame in chain[: chain.index(ancestor)]:
            age, stamped = self._nearest[frame]
            require(age <= _MOST_AGE, f"the nearest pose of '{frame}' is {age:.1f} s from the image.")
            T_ancestor_first = pose_of(stamped.transform) @ T_ancestor_first
        return T_ancestor_first


def _name(frame: str) -> str:
    return frame.lstrip("/")


# One depth image or cloud from a ROS 1 or ROS 2 bag.

_IMAGE, _CLOUD, _INFO = (f"sensor_msgs/msg/{name}" for name in ("Image", "PointCloud2", "CameraInfo"))
_TF = "tf2_msgs/msg/TFMessage"


class Frame(NamedTuple):
    message: Any
    camera_info: Any
    """None for a cloud."""
    T_world_sensor: np.ndarray | None


def read_bag(path: Path, topic: str | None, seconds: float | None, world_frame: str | None) -> Frame:
    """The topic's last message up to so many seconds into the bag."""
    require(path.exists(), f"{path} does not exist.")
    require(seconds is None or 0 <= seconds < math.inf, f"--bag_time must be 0 or more seconds, not {seconds}.")
    types = get_typestore(Stores.LATEST)  # For older ROS 2 bags, which hold no definitions.
    with naming(path), decoding("a ROS bag"), AnyReader([path], default_typestore=types) as bag:
        topic = _choose_topic(bag, topic)
        message = _last(bag, topic, None if seconds is None else bag.start_time + round(seconds * 1e9) + 1)
        info = _camera_info(bag, topic, message) if bag.topics[topic].msgtype == _IMAGE else None
        return Frame(message, info, _pose(bag, message, world_frame) if world_frame else None)


def _topics(bag: AnyReader, kind: str) -> list[str]:
    return [name for name, each in bag.topics.items() if each.msgtype == kind and each.msgcount]


def _messages(bag: AnyReader, topic: str) -> Iterator[Any]:
    return (bag.deserialize(data, each.msgtype) for each, _, data in bag.messages(bag.topics[topic].connections))


def _last(bag: AnyReader, topic: str, before: int | None) -> Any:
    """Only that one is decoded."""
    last = deque(bag.messages(bag.topics[topic].connections, stop=before), maxlen=1)
    require(last, f"{topic} has no message up to that time.")
    return bag.deserialize(last[0][2], last[0][0].msgtype)


def _choose_topic(bag: AnyReader, given: str | None) -> str:
    """Depth images go before clouds, which are mostly made from them."""
    images = [name for name in _topics(bag, _IMAGE) if next(_messages(bag, name)).encoding in DEPTH_ENCODINGS]
    usable = images + _topics(bag, _CLOUD)
    require(usable, f"it holds no uncompressed depth image or PointCloud2. Its topics are: {', '.join(bag.topics)}.")
    fitting = [name for name in usable if name.lstrip("/") == given.lstrip("/")] if given else images or usable
    require(len(fitting) == 1, f"give --topic as one of: {', '.join(usable)}.")
    return fitting[0]


def _camera_info(bag: AnyReader, topic: str, image: Any) -> Any:
    """The one beside the image's topic, as ROS names them, or else the only one of its frame."""
    infos = {name: next(_messages(bag, name)) for name in _topics(bag, _INFO)}
    fitting = [name for name in infos if name == f"{topic.rpartition('/')[0]}/camera_info"]
    fitting = fitting or [name for name, info in infos.items() if info.header.frame_id == image.header.frame_id]
    require(len(fitting) == 1, f"{topic} needs one CameraInfo topic of its frame, but there are {len(fitting)}.")
    return infos[fitting[0]]


def _pose(bag: AnyReader, message: Any, world_frame: str) -> np.ndarray:
    frames = Frames(seconds_of(message))
    for topic in _topics(bag, _TF):
        for stamped in (each for tf in _messages(bag, topic) for each in tf.transforms):
            frames.add(stamped, is_static=topic.endswith("tf_static"))
    return frames.pose(world_frame, message.header.frame_id)
