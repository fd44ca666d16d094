"""A camera's pose: finding it in a file, and turning it the right way round."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.errors import require
from grasp_envs.sensing.readers.directions import Direction, direction_of, words_of
from grasp_envs.sensing.readers.documents import read_document, squeezed
from grasp_envs.sensing.readers.naming import naming
from grasp_envs.sensing.readers.pose_forms import QuaternionOrder, as_transform, part_keys

_NEUTRAL_KEYS = ("pose", "camera_pose", "transform", "transformation", "matrix", "data", "arr_0")
"""These hold T_world_camera, unless a name around them says otherwise."""
_DOUBTFUL_WORDS = {"extrinsic", "extrinsics", "rvec", "gripper", "hand", "tool", "flange", "ee", "tcp"}
"""Tools differ on which way extrinsics map, and a pose on the hand is not one in the world."""


@dataclass(frozen=True)
class _Found:
    content: Any
    names: tuple[str, ...] = ()
    """The keys that lead to it, outermost first."""
    is_plain: bool = True
    """Whether it stands for T_world_camera when no name gives a direction."""


def read_pose(path: Path, quaternion_order: QuaternionOrder | None = None) -> np.ndarray:
    """`T_world_camera`, also from a file whose key, or else whose name, says that it holds the inverse."""
    content = read_document(path)
    with naming(path):
        poses = [_pose(found, path.stem, quaternion_order) for found in _search(_Found(content))]
        require(
            all(np.allclose(each, poses[0], atol=1e-3) for each in poses),
            f"it holds {len(poses)} different poses. Keep only this camera's, or name its key T_world_camera.",
        )
        return poses[0]


def _search(found: _Found) -> Iterator[_Found]:
    content = found.content
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        content = content[0]
    if not isinstance(content, dict):
        yield found
        return
    names, parts = found.names + _ros_frames(content), part_keys(content)
    exact = [key for key in content if key.lower() == "t_world_camera"]
    if parts and not exact:
        yield _Found(content, names + parts)
        return
    directed = [key for key in content if direction_of(key)]
    neutral = [key for each in _NEUTRAL_KEYS for key in content if words_of(key) == words_of(each)]
    doubtful = [key for key in content if _is_doubtful(key)]
    keys = exact or directed or neutral[:1] or doubtful[:1] or (list(content) if len(content) == 1 else [])
    require(
        keys,
        "it must hold a 4 × 4 matrix, alone or under a key such as T_world_camera or pose, or else a translation "
        f"and a rotation. Its keys are {', '.join(content)[:200]}.",
    )
    for key in keys:
        yield from _search(_Found(content[key], (*names, key), is_plain=key in neutral and not _is_wrapped(found)))


def _is_wrapped(found: _Found) -> bool:
    """Whether this is only ROS's way to write a matrix, so that the key above it is the matrix's name."""
    return not found.is_plain and "rows" in found.content


def _ros_frames(content: dict[str, Any]) -> tuple[str, ...]:
    """A stamped transform maps its child frame to its header's frame."""
    entries = squeezed(content)
    header = entries.get("header")
    parent = (squeezed(header) if isinstance(header, dict) else entries).get("frameid")
    return (f"{entries['childframeid']} to {parent}",) if parent and "childframeid" in entries else ()


def _is_doubtful(name: str) -> bool:
    return bool(_DOUBTFUL_WORDS & set(words_of(name)))


def _pose(found: _Found, file_name: str, order: QuaternionOrder | None) -> np.ndarray:
    direction = next(filter(None, map(direction_of, (*found.names[::-1], file_name))), None)
    if direction is None:
        unclear = [*filter(_is_doubtful, found.names), *(() if found.is_plain else found.names[-1:])]
        require(
            not unclear,
            f"'{''.join(unclear[:1])}' does not say which way it maps between the camera and the world. Name the key "
            "or the file T_world_camera if it maps camera points to the world, or T_camera_world if it is the inverse.",
        )
    T = as_transform(found.content, order)
    return np.linalg.inv(T) if direction is Direction.WORLD_TO_CAMERA else T
