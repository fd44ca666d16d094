"""A caller's depth, calibration and masks as checked arrays."""

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import InputError, require
from grasp_envs.sensing.limits import check_image_size

MIN_IMAGE_SIDE = 16


def as_numbers(name: str, value: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array of numbers.") from error
    require(array.dtype.kind in "buif", f"{name} must hold numbers, not {array.dtype}.")
    return array


def is_cloud(array: np.ndarray) -> bool:
    """Whether it holds x, y, z rather than depths or colours."""
    return array.ndim in (2, 3) and array.shape[-1] == 3 and array.dtype.kind in "if"


def as_depth_image(depth: ArrayLike) -> np.ndarray:
    image = as_numbers("depth", depth)
    if image.ndim == 3 and 1 in (image.shape[0], image.shape[2]):
        image = image[..., 0] if image.shape[2] == 1 else image[0]
    require(
        not is_cloud(image),
        f"depth must be (H, W), but {image.shape} looks like a point cloud, or else a colour picture. "
        "Give a cloud as PointCloud(points), or with --cloud.",
    )
    advice = "Give the camera's raw depth: one channel of 16-bit integers or floats."
    require(image.ndim != 3 or image.shape[2] > 4, f"this is a colour picture, {image.shape}, not depth. {advice}")
    require(image.dtype.itemsize > 1, f"this is an 8-bit picture, which is too coarse to be depth. {advice}")
    is_image = image.ndim == 2 and min(image.shape) >= MIN_IMAGE_SIDE
    require(is_image, f"depth must be (H, W), at least {MIN_IMAGE_SIDE} × {MIN_IMAGE_SIDE}, not {image.shape}.")
    check_image_size(*image.shape[::-1])
    return image


def as_intrinsics(intrinsics: ArrayLike) -> np.ndarray:
    K = as_numbers("intrinsics", intrinsics).astype(float)
    form = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
    require(K.shape == (3, 3) and np.isfinite(K).all(), f"intrinsics must be a finite 3 × 3 matrix, {form}: {K.shape}.")
    require(not (K[2, :2].all() and not K[:2, 2].any()), f"the intrinsics are transposed. They must be {form}.")
    valid = np.allclose(K[2], [0, 0, 1]) and K[1, 0] == 0 and min(K[0, 0], K[1, 1]) > 10 and abs(K[0, 1]) < 1
    require(valid, f"intrinsics must be {form} in pixels, not {K.tolist()}.")
    return K


def as_pose(T_world_camera: ArrayLike) -> np.ndarray:
    T = as_numbers("the camera pose", T_world_camera).astype(float)
    if T.shape == (3, 4):
        T = np.vstack([T, [0, 0, 0, 1]])
    require(T.shape == (4, 4) and np.isfinite(T).all(), f"the camera pose must be a finite 4 × 4 matrix: {T.shape}.")
    if not np.allclose(T[3], [0, 0, 0, 1], atol=1e-6):
        cause = " It looks transposed." if np.allclose(T[:, 3], [0, 0, 0, 1]) else ""
        raise InputError(f"the camera pose's last row must be 0 0 0 1, not {T[3].tolist()}.{cause}")
    R = T[:3, :3]
    require(np.allclose(R @ R.T, np.eye(3), atol=0.02), "the camera pose's upper left 3 × 3 is not a rotation.")
    require(np.linalg.det(R) > 0, "the camera pose is a mirror image: one axis is flipped. Use x right, y down.")
    return T


def as_mask(name: str, mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """True where a picture with a transparent background is visible, and in any other where it is not zero."""
    if mask is None:
        return None
    array = as_numbers(name, mask)
    if array.shape == (1, *shape):
        array = array[0]
    require(
        shape in (array.shape, array.shape[:-1]),
        f"{name} has shape {array.shape}, but the depth image or cloud has {shape}.",
    )
    channels = array.reshape(*shape, -1) > 0
    if channels.shape[-1] in (2, 4):
        is_visible, channels = channels[..., -1], channels[..., :-1]
        if is_visible.any() and not is_visible.all():
            return np.ascontiguousarray(is_visible)
    return channels.max(axis=-1)
