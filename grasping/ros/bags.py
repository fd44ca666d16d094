"""One depth image or cloud from a ROS 1 or ROS 2 bag."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from grasp_envs.errors import require
from grasp_envs.sensing.readers.naming import decoding, naming
from grasping.ros.frames import Frames
from grasping.ros.messages import DEPTH_ENCODINGS, seconds_of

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
