"""Rigid transforms as 4 × 4 arrays. `T_a_b` maps points in frame b to frame a."""

import math

import numpy as np
from numpy.typing import ArrayLike

_IDENTITY = np.eye(3)
X, Y, Z = _IDENTITY
DOWN = np.array([0.0, 0.0, -1.0])


def pose(rotation: ArrayLike | None = None, translation: ArrayLike = (0.0, 0.0, 0.0)) -> np.ndarray:
    T = np.eye(4)
    if rotation is not None:
        T[:3, :3] = rotation
    T[:3, 3] = translation
    return T


def apply(T_a_b: np.ndarray, points_b: np.ndarray) -> np.ndarray:
    return points_b @ T_a_b[:3, :3].T + T_a_b[:3, 3]


def inverse(T: np.ndarray) -> np.ndarray:
    return pose(T[:3, :3].T, -T[:3, :3].T @ T[:3, 3])


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


def rotation_about(axis: np.ndarray, angle: float) -> np.ndarray:
    """Return the 3 × 3 rotation about a unit axis."""
    x, y, z = axis
    cross = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    return _IDENTITY + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross


def from_rpy(roll: float, pitch: float, yaw: float) -> np.ndarray:
    return rotation_about(Z, yaw) @ rotation_about(Y, pitch) @ rotation_about(X, roll)


def to_rpy(R: np.ndarray) -> tuple[float, float, float]:
    level = math.hypot(R[0, 0], R[1, 0])
    pitch = math.atan2(-R[2, 0], level)
    if level < 1e-8:
        return math.atan2(-R[1, 2], R[1, 1]), pitch, 0.0
    return math.atan2(R[2, 1], R[2, 2]), pitch, math.atan2(R[1, 0], R[0, 0])


def from_quaternion(xyzw: ArrayLike) -> np.ndarray:
    x, y, z, w = np.asarray(xyzw, float).tolist()
    cross = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    return _IDENTITY + 2 / (x * x + y * y + z * z + w * w) * (w * cross + cross @ cross)


def to_quaternion(R: np.ndarray) -> np.ndarray:
    """Return the rotation as x, y, z, w, with w not negative."""
    from scipy.spatial.transform import Rotation  # Slow to import, and seldom needed.

    return np.asarray(Rotation.from_matrix(R).as_quat(canonical=True))


def approach_rotation(approach: np.ndarray, yaw: float) -> np.ndarray:
    """Return the rotation whose z points against `approach`, which is not level, and whose `heading` is `yaw`."""
    turn = rotation_about(Z, yaw)
    z = -approach @ turn
    x = unit(np.array([1.0, 0.0, -z[0] / z[2]]))
    return turn @ np.column_stack([x, np.cross(z, x), z])


def heading(R: np.ndarray) -> float:
    """Return the direction of a rotation's x axis, seen along z [rad]."""
    return math.atan2(R[1, 0], R[0, 0])


def wrap_angle(angle: float) -> float:
    """Return the same angle in [-π, π)."""
    wrapped = (angle + math.pi) % (2 * math.pi) - math.pi
    return float(wrapped) if wrapped < math.pi else -math.pi


def look_at(target: ArrayLike, distance: float, tilt: float, azimuth: float) -> np.ndarray:
    """Return `T_world_camera`, with OpenCV's axes, of a camera that faces `target` from `tilt` off the vertical."""
    R = rotation_about(Z, azimuth + math.pi / 2) @ rotation_about(X, math.pi + tilt)
    return pose(R, np.asarray(target) - distance * R[:, 2])
