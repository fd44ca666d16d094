"""One depth image with its calibration."""

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import InputError, require

MAX_PIXELS = 4096 * 3072
MAX_VIEWS = 16


class DepthView:
    """A depth image, its 3 × 3 intrinsics, and the 4 × 4 pose of the camera, with OpenCV's axes, in the world.

    Depth is along the optical axis; 0, NaN and ±inf mean unknown. `depth_scale` is metres per unit: by default 1
    for floats and 0.001 for integers. Masks are images of the same size, non-zero on targets or on obstacles.
    """

    def __init__(
        self,
        depth: ArrayLike,
        intrinsics: ArrayLike,
        T_world_camera: ArrayLike | None = None,
        depth_scale: float | None = None,
        *,
        target_mask: ArrayLike | None = None,
        obstacle_mask: ArrayLike | None = None,
        fit_scale: bool = False,
    ) -> None:
        image = _depth_image(depth)
        if depth_scale is None:
            depth_scale = 1.0 if image.dtype.kind == "f" else 0.001
        require(0 < depth_scale < np.inf, f"depth_scale must be a positive number of metres per unit: {depth_scale}.")
        with np.errstate(over="ignore", invalid="ignore"):
            metres = image.astype(np.float32) * np.float32(depth_scale)
            known = (metres > 0) & (metres < np.inf)
        if image.dtype == np.uint16:
            known &= image != np.iinfo(np.uint16).max  # Sensors report out of range this way.
        if not known.any():
            negative = " Depth must be positive, in front of the camera." if (metres < 0).mean() > 0.5 else ""
            raise InputError(f"the depth image has no valid pixel: all are 0, negative, NaN or infinite.{negative}")
        self.depth: np.ndarray = np.where(known, metres, np.float32(0))
        """In metres, and 0 where unknown."""
        self.depth_scale = float(depth_scale)
        self.intrinsics = _intrinsics(intrinsics)
        self.is_posed = T_world_camera is not None
        """Without a pose, the camera's own frame stands for the world, and the table may lie any way in it."""
        self.T_world_camera = np.eye(4) if T_world_camera is None else _pose(T_world_camera)
        self.fit_scale = bool(fit_scale)
        self.target_mask = _mask("target_mask", target_mask, image.shape)
        self.obstacle_mask = _mask("obstacle_mask", obstacle_mask, image.shape)


def check_image_size(width: int, height: int) -> None:
    require(width * height <= MAX_PIXELS, f"the image is {width} × {height}; the limit is {MAX_PIXELS:,} pixels.")


def _array(name: str, value: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array of numbers.") from error
    require(array.dtype.kind in "buif", f"{name} must hold numbers, not {array.dtype}.")
    return array


def _depth_image(depth: ArrayLike) -> np.ndarray:
    image = _array("depth", depth)
    if image.ndim == 3 and 1 in (image.shape[0], image.shape[2]):
        image = image[..., 0] if image.shape[2] == 1 else image[0]
    advice = "Give the camera's raw depth: one channel of 16-bit integers or floats."
    require(image.ndim != 3 or image.shape[2] > 4, f"this is a colour picture, {image.shape}, not depth. {advice}")
    require(image.dtype.itemsize > 1, f"this is an 8-bit picture, which is too coarse to be depth. {advice}")
    require(image.ndim == 2 and min(image.shape) >= 16, f"depth must be (H, W), at least 16 × 16, not {image.shape}.")
    check_image_size(*image.shape[::-1])
    return image


def _intrinsics(intrinsics: ArrayLike) -> np.ndarray:
    K = _array("intrinsics", intrinsics).astype(float)
    form = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
    require(K.shape == (3, 3) and np.isfinite(K).all(), f"intrinsics must be a finite 3 × 3 matrix, {form}: {K.shape}.")
    require(not (K[2, :2].all() and not K[:2, 2].any()), f"the intrinsics are transposed. They must be {form}.")
    valid = np.allclose(K[2], [0, 0, 1]) and K[1, 0] == 0 and min(K[0, 0], K[1, 1]) > 10 and abs(K[0, 1]) < 1
    require(valid, f"intrinsics must be {form} in pixels, not {K.tolist()}.")
    return K


def _pose(T_world_camera: ArrayLike) -> np.ndarray:
    T = _array("the camera pose", T_world_camera).astype(float)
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


def _mask(name: str, mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray | None:
    if mask is None:
        return None
    array = _array(name, mask)
    if array.ndim == 3:
        array = array[..., :3].max(axis=2)
    require(array.shape == shape, f"{name} has shape {array.shape}, but the depth image has {shape}.")
    return array > 0
