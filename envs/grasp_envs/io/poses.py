"""Reading a camera's pose from a file.

`read_pose` takes three steps, each with a section below: it finds the pose among the file's keys, tells from the names
which way it maps, and turns its numbers into a 4 × 4 matrix.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from grasp_envs.errors import naming, require
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.io.calibration_files import matrix, normalise_keys, numbers, read_comments, read_document
from grasp_envs.io.views import as_pose

QuaternionOrder = Literal["xyzw", "wxyz"]
PoseDirection = Literal["camera_to_world", "world_to_camera"]

_STATE_IT = (
    "Pass --pose_direction camera_to_world if it maps camera points to the world, or world_to_camera if it is the "
    "inverse. A key or a file name of T_world_camera or T_camera_world says so too."
)


def read_pose(
    path: Path, quaternion_order: QuaternionOrder | None = None, direction: PoseDirection | None = None
) -> np.ndarray:
    """Return `T_world_camera`. The file's keys, `direction` or the file's name may say that it holds the inverse."""
    content, comments = read_document(path), read_comments(path)
    with naming(path):
        poses = []
        for found in _search(_Found(content, _hand_eye_names(content))):
            T = _as_transform(found.content, quaternion_order)
            is_inverse = _direction(found, direction, path.stem, comments) == "world_to_camera"
            poses.append(np.linalg.inv(T) if is_inverse else T)
        require(
            all(np.allclose(each, poses[0], atol=1e-3) for each in poses),
            f"it holds {len(poses)} different poses. Keep only this camera's, or name its key T_world_camera.",
        )
        return poses[0]


# Finding the pose among a file's keys

# These keys hold T_world_camera, unless a name around them says otherwise.
_NEUTRAL_KEYS = ("pose", "camera_pose", "transform", "transformation", "matrix", "data", "arr_0")
# Tools differ on which way extrinsics map, and a pose on the hand is not one in the world.
_AMBIGUOUS_WORDS = {"extrinsic", "extrinsics", "rvec", "gripper", "hand", "tool", "flange", "ee", "tcp"}


@dataclass(frozen=True)
class _Found:
    """A part of a file that may hold the pose."""

    content: Any
    names: tuple[str, ...] = ()
    """The keys that lead to it, outermost first."""
    is_neutral: bool = True
    """Whether it stands for T_world_camera when no name gives a direction."""


def _search(found: _Found) -> Iterator[_Found]:
    """Follow the likeliest keys down to the values that hold a pose."""
    content = found.content
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        content = content[0]
    if not isinstance(content, dict):
        yield found
        return
    names = found.names + _ros_frames(content)
    parts = _part_keys(content)
    exact = [key for key in content if key.lower() == "t_world_camera"]
    if parts and not exact:
        yield _Found(content, names + parts)
        return
    directed = [key for key in content if _direction_of(key)]
    neutral = [key for each in _NEUTRAL_KEYS for key in content if _words_of(key) == _words_of(each)]
    ambiguous = [key for key in content if _is_ambiguous(key)]
    keys = exact or directed or neutral[:1] or ambiguous[:1] or (list(content) if len(content) == 1 else [])
    require(
        keys,
        "it must hold a 4 × 4 matrix, alone or under a key such as T_world_camera or pose, or else a translation "
        f"and a rotation. Its keys are {', '.join(content)[:200]}.",
    )
    for key in keys:
        yield from _search(_Found(content[key], (*names, key), is_neutral=key in neutral and not _is_wrapped(found)))


def _is_wrapped(found: _Found) -> bool:
    """Tell whether this is only ROS's way to write a matrix, so that the key above it is the matrix's name."""
    return not found.is_neutral and "rows" in found.content


def _ros_frames(content: dict[str, Any]) -> tuple[str, ...]:
    """Name a stamped ROS transform by its frames. It maps its child frame to its header's frame."""
    entries = normalise_keys(content)
    header = entries.get("header")
    parent = (normalise_keys(header) if isinstance(header, dict) else entries).get("frameid")
    return (f"{entries.get('childframeid', 'camera')} to {parent}",) if parent else ()


def _hand_eye_names(content: Any) -> tuple[str, ...]:
    """Name the transform in a file of easy_handeye, which always gives the camera's pose in a robot's frame."""
    if not isinstance(content, dict):
        return ()
    parameters = content.get("parameters")
    entries = normalise_keys(content | (parameters if isinstance(parameters, dict) else {}))
    kind = entries.get("eyeonhand", entries.get("calibrationtype"))
    if kind is None or str(kind).lower() not in ("true", "false", "eye_in_hand", "eye_on_base"):
        return ()
    hand = entries.get("roboteffectorframe", "the hand")
    require(
        str(kind).lower() in ("false", "eye_on_base"),
        f"it gives the camera on the hand, in the frame of {hand}, and not in the world. What is missing is the pose "
        "of that frame when the image was taken: give T_world_hand @ T_hand_camera.",
    )
    return ("camera to world",)


def _is_ambiguous(name: str) -> bool:
    return bool(_AMBIGUOUS_WORDS & set(_words_of(name)))


def _direction(found: _Found, stated: PoseDirection | None, file_name: str, comments: list[str]) -> PoseDirection:
    """Which way a pose maps. The innermost key that says so counts, then the user's word, and last the file's name."""
    if by_key := next(filter(None, map(_direction_of, found.names[::-1])), None):
        require(stated in (None, by_key), f"it says that it maps {by_key}, but --pose_direction is {stated}.")
        return by_key
    if stated:
        return stated
    by_name = _direction_of(file_name)
    if by_name is None:
        is_called_pose = any({"pose", "position"} & set(_words_of(name)) for name in found.names)
        unclear = [name for name in (*found.names, "" if is_called_pose else file_name) if _is_ambiguous(name)]
        if not found.is_neutral:
            unclear += found.names[-1:]
        subject = "".join(unclear[:1])
        require(not unclear, f"'{subject}' is ambiguous: it does not say which way the pose maps. {_STATE_IT}")
    # A comment is prose, which may well say what the matrix is not. So it settles nothing, but it can raise a doubt.
    direction = by_name or "camera_to_world"
    for comment in comments:
        by_comment = _direction_of(comment)
        is_doubtful = by_comment != direction if by_comment else not by_name and "extrinsic" in comment.lower()
        require(
            not is_doubtful, f"its comment '{comment[:60]}' leaves it ambiguous which way the pose maps. {_STATE_IT}"
        )
    return direction


# Which way a transform maps, as far as its key or file name says

# A name is reduced to symbols: C and W for the two frames, T for a transform, arrows for the way that it maps, and !
# for an inverse. So `T_base_cam` becomes TWC, and `cam2world` becomes C>W.
_WORDS = {
    "C": "camera cam optical sensor cloud eye depth color c",
    "W": "world base robot map table link0 w b",
    "T": "transformation transform tf t h x r",
    ">": "to 2 in wrt",
    "<": "from",
    "!": "inverted inverse inv",
}
_SYMBOLS = {word: symbol for symbol, words in _WORDS.items() for word in words.split()}
_KNOWN_WORD = re.compile("|".join(sorted(_SYMBOLS, key=len, reverse=True)))
# Pairs of (camera to world, world to camera). Arrows count first: `T_cam_to_world` is not `T_cam_world`.
_PATTERNS = (("C>W|W<C", "W>C|C<W"), ("TWC|WTC", "TCW|CTW"))


def _direction_of(name: str) -> PoseDirection | None:
    symbols = re.sub(r"(.)\1+", r"\1", "".join(map(_symbols, _words_of(name))))
    for forward, backward in _PATTERNS:
        is_forward, is_backward = bool(re.search(forward, symbols)), bool(re.search(backward, symbols))
        if is_forward != is_backward:
            return "camera_to_world" if is_forward != ("!" in symbols) else "world_to_camera"
    return None


def _words_of(name: str) -> list[str]:
    """Split a name into lower-case words. A 2 between letters means "to", and other numbers only count cameras."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"link0|[a-z]+|(?<=[a-z])2(?= ?[a-z])", spaced)


def _symbols(word: str) -> str:
    """Return a word's symbol, or those of words that run together, as in `camtoworld` and `Tcw`."""
    parts = _KNOWN_WORD.findall(word)
    return "".join(_SYMBOLS[part] for part in parts) if "".join(parts) == word else ""


# A rigid transform from a matrix, from a translation and a rotation, or from seven numbers

_TRANSLATION_WORDS = {"t", "tvec", "translation", "trans", "position", "pos", "xyz"}
_ROTATION_WORDS = {"r", "rvec", "rotation", "rot", "orientation", "quaternion", "quat", "q", "xyzw", "wxyz"}
_NORM_TOLERANCE = 0.02  # A quaternion that was rounded to two decimals is still this near to unit length.


def _as_transform(content: Any, order: QuaternionOrder | None) -> np.ndarray:
    keys = _part_keys(content)
    if len(keys) == 2:
        return as_pose(pose(_rotation(keys[1], content[keys[1]], order), _translation(content[keys[0]])))
    if keys:
        return pose(_rotation("", content, order), _translation(content))
    array = numbers(content, "a 4 × 4 matrix, or a translation and a rotation")
    if array.size == 7:
        return pose(_quaternion(array.ravel()[3:], order), array.ravel()[:3])
    return as_pose(matrix(array, (4, 4), (3, 4)))


def _part_keys(content: Any) -> tuple[str, ...]:
    """Return the keys that give a pose in parts, if any do: translation and rotation, or all seven numbers."""
    if not isinstance(content, dict):
        return ()
    if {"qx", "qy", "qz", "qw"} <= set(normalise_keys(content)):
        return tuple(content)
    translations, rotations = (
        [key for key in content if words & set(_words_of(key))] for words in (_TRANSLATION_WORDS, _ROTATION_WORDS)
    )
    translations = [key for key in translations if key not in rotations]
    return (translations[0], rotations[0]) if len(translations) == len(rotations) == 1 else ()


def _named(content: Any, axes: str, prefixes: tuple[str, ...]) -> Any:
    """Return the values of keys such as qx, qy, qz and qw as a list, or None."""
    entries = normalise_keys(content) if isinstance(content, dict) else {}
    for prefix in prefixes:
        if all(prefix + axis in entries for axis in axes):
            return [entries[prefix + axis] for axis in axes]
    return None


def _translation(content: Any) -> np.ndarray:
    translation = numbers(_named(content, "xyz", ("", "t", "p")) or content, "a translation x, y, z").ravel()
    require(translation.size == 3, f"its translation must be x, y, z, but has {translation.size} numbers.")
    return translation


def _rotation(key: str, content: Any, order: QuaternionOrder | None) -> np.ndarray:
    if named := _named(content, "xyzw", ("q", "")):
        return _quaternion(numbers(named, "a quaternion").ravel(), "xyzw")
    array = numbers(content, "a 3 × 3 rotation or a quaternion x, y, z, w")
    words = _words_of(key)
    if array.size == 4:
        if "xyzw" in words:
            order = "xyzw"
        elif "wxyz" in words:
            order = "wxyz"
        return _quaternion(array.ravel(), order)
    if array.size == 3:
        require(
            "rvec" in words,
            f"the three numbers under '{key}' could be angles in many conventions. Give a quaternion or a 3 × 3 "
            "matrix, or name the key rvec if they are OpenCV's rotation vector.",
        )
        return cv2.Rodrigues(array.reshape(3, 1))[0]
    return matrix(array, (3, 3), name="rotation")


def _quaternion(values: np.ndarray, order: QuaternionOrder | None) -> np.ndarray:
    require(
        order,
        "it does not say in which order its quaternion is. Pass --quaternion_order xyzw for x y z qx qy qz qw, as "
        "ROS and SciPy write it, or --quaternion_order wxyz for x y z qw qx qy qz.",
    )
    norm = np.linalg.norm(values)
    require(
        len(values) == 4 and abs(norm - 1) < _NORM_TOLERANCE,
        f"its quaternion {values.tolist()} has length {norm:.3g}, not 1. Of seven numbers, the first three must be "
        "the translation.",
    )
    return from_quaternion(values if order == "xyzw" else np.roll(values, -1))
