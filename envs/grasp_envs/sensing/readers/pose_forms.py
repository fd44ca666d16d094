"""A rigid transform from a matrix, from a translation and a rotation, or from seven numbers."""

from typing import Any, Literal

import cv2
import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.sensing.arrays import as_pose
from grasp_envs.sensing.readers.directions import words_of
from grasp_envs.sensing.readers.documents import matrix, numbers, squeezed

QuaternionOrder = Literal["xyzw", "wxyz"]

_TRANSLATION_WORDS = {"t", "tvec", "translation", "trans", "position", "pos", "xyz"}
_ROTATION_WORDS = {"r", "rvec", "rotation", "rot", "orientation", "quaternion", "quat", "q", "xyzw", "wxyz"}
_NORM_TOLERANCE = 0.02
"""A quaternion that was rounded to two decimals is still this near to unit length."""


def part_keys(content: Any) -> tuple[str, ...]:
    """The keys that give a pose in parts, if there are any: translation and rotation, or all seven numbers."""
    if not isinstance(content, dict):
        return ()
    if {"qx", "qy", "qz", "qw"} <= set(squeezed(content)):
        return tuple(content)
    translations, rotations = (
        [key for key in content if words & set(words_of(key))] for words in (_TRANSLATION_WORDS, _ROTATION_WORDS)
    )
    translations = [key for key in translations if key not in rotations]
    return (translations[0], rotations[0]) if len(translations) == len(rotations) == 1 else ()


def as_transform(content: Any, order: QuaternionOrder | None) -> np.ndarray:
    keys = part_keys(content)
    if len(keys) == 2:
        return as_pose(pose(_rotation(keys[1], content[keys[1]], order), _translation(content[keys[0]])))
    if keys:
        return pose(_rotation("", content, order), _translation(content))
    array = numbers(content, "a 4 × 4 matrix, or a translation and a rotation")
    if array.size == 7:
        return pose(_quaternion(array.ravel()[3:], order), array.ravel()[:3])
    return as_pose(matrix(array, (4, 4), (3, 4)))


def _named(content: Any, axes: str, prefixes: tuple[str, ...]) -> Any:
    """The values of keys such as qx, qy, qz and qw as a list, or None."""
    entries = squeezed(content) if isinstance(content, dict) else {}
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
    array, words = numbers(content, "a 3 × 3 rotation or a quaternion x, y, z, w"), words_of(key)
    if array.size == 4:
        return _quaternion(array.ravel(), "xyzw" if "xyzw" in words else "wxyz" if "wxyz" in words else order)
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
