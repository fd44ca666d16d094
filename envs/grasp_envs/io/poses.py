"""Reading a camera's pose from a file.

`read_pose` takes three steps, each with a section below: it finds the pose among the file's keys, tells from the names
which way it maps, and turns its numbers into a 4 × 4 matrix.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from grasp_envs.errors import naming, require
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.io.calibration_files import matrix, normalise_keys, numbers, read_document
from grasp_envs.io.views import as_pose

QuaternionOrder = Literal["xyzw", "wxyz"]


def read_pose(path: Path, quaternion_order: QuaternionOrder | None = None) -> np.ndarray:
    """Return `T_world_camera`. The file's key, or else its name, may say that it holds the inverse."""
    content = read_document(path)
    with naming(path):
        poses = [_pose(found, path.stem, quaternion_order) for found in _search(_Found(content))]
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
    return (f"{entries['childframeid']} to {parent}",) if parent and "childframeid" in entries else ()


def _is_ambiguous(name: str) -> bool:
    return bool(_AMBIGUOUS_WORDS & set(_words_of(name)))


def _pose(found: _Found, file_name: str, order: QuaternionOrder | None) -> np.ndarray:
    """Return `T_world_camera`. The innermost name that gives a direction counts, and the file's name comes last."""
    direction = next(filter(None, map(_direction_of, (*found.names[::-1], file_name))), None)
    if direction is None:
        unclear = [name for name in found.names if _is_ambiguous(name)]
        if not found.is_neutral:
            unclear += found.names[-1:]
        require(
            not unclear,
            f"'{''.join(unclear[:1])}' does not say which way it maps between the camera and the world. Name the key "
            "or the file T_world_camera if it maps camera points to the world, or T_camera_world if it is the inverse.",
        )
    T = _as_transform(found.content, order)
    return np.linalg.inv(T) if direction is _Direction.WORLD_TO_CAMERA else T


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


class _Direction(Enum):
    CAMERA_TO_WORLD = "T_world_camera"
    WORLD_TO_CAMERA = "T_camera_world"


def _direction_of(name: str) -> _Direction | None:
    symbols = re.sub(r"(.)\1+", r"\1", "".join(map(_symbols, _words_of(name))))
    for forward, backward in _PATTERNS:
        is_forward, is_backward = bool(re.search(forward, symbols)), bool(re.search(backward, symbols))
        if is_forward != is_backward:
            return _Direction.CAMERA_TO_WORLD if is_forward != ("!" in symbols) else _Direction.WORLD_TO_CAMERA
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
