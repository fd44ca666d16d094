"""`DepthView`: one depth image with its calibration, checked as a caller hands it in.

The checks follow the class. Last come the limits on size, which the readers of files apply to headers too.
"""

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import apply
from grasp_envs.io.lens import make_lens

MAX_VIEWS = 16  # Views in one prediction. Each costs time and memory.
_USUAL_DEPTHS = (0.08, 4.0)  # [m] No camera for grasping works nearer or further.
MIN_IMAGE_SIDE = 16  # [pixels] A smaller array is more likely a matrix or a list of points than an image.
MAX_PIXELS = 4096 * 3072  # Pixels in one image, which bounds the memory that a view takes.
MAX_POINTS = MAX_PIXELS  # Points in one cloud, so that the largest image also fits as a cloud.
MAX_DATA_MB = 400  # [MB] For an image or a cloud, on disk and unpacked. The largest cloud takes 302 MB as doubles.


class DepthView:
    """A depth image, its 3 × 3 intrinsics, and the 4 × 4 pose of the camera, with OpenCV's axes, in the world.

    Depth is along the optical axis; 0, NaN and ±inf mean unknown. `depth_scale` is metres per unit: by default 1
    for floats and 0.001 for integers. Masks are images of the same size, non-zero on targets or on obstacles.

    A raw image takes its `distortion` in OpenCV's order, and is undistorted here: the view's `depth`, `intrinsics`
    and masks are always those of a pinhole camera.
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
        distortion: ArrayLike | None = None,
        distortion_model: str = "plumb_bob",
    ) -> None:
        image = as_depth_image(depth)
        if depth_scale is None:
            depth_scale = 1.0 if image.dtype.kind == "f" else 0.001
        self.depth: np.ndarray = _in_metres(image, depth_scale)
        """The depth image in metres, with 0 where it is unknown."""
        self.depth_scale = float(depth_scale)
        self.given_shape: tuple[int, ...] = image.shape
        """The rows and columns of the image that `pixels` refers to."""
        self.intrinsics = as_intrinsics(intrinsics)
        self.is_posed = T_world_camera is not None
        """Without a pose, the camera's own frame stands for the world, and the table may lie any way in it."""
        self.T_world_camera = np.eye(4) if T_world_camera is None else as_pose(T_world_camera)
        self.fit_scale = bool(fit_scale)
        self.target_mask = as_mask("target_mask", target_mask, image.shape)
        self.obstacle_mask = as_mask("obstacle_mask", obstacle_mask, image.shape)
        self.robot_mask: np.ndarray | None = None
        """The pixels that show the robot itself, which will have moved on. A `Cell` fills it in."""
        self.warnings: list[str] = self._mask_warnings()
        """What looked wrong in the input."""
        coefficients = as_numbers("distortion", () if distortion is None else distortion)
        self._lens = make_lens(self.intrinsics, coefficients, distortion_model)
        if self._lens:
            undistortion = self._lens.undistortion(image.shape)
            self.depth, self.intrinsics = undistortion.apply(self.depth), undistortion.intrinsics
            self.target_mask, self.obstacle_mask = (
                None if mask is None else undistortion.apply(mask) for mask in (self.target_mask, self.obstacle_mask)
            )

    def pixels(self, points_world: ArrayLike) -> np.ndarray:
        """Column and row (N, 2) of each point in the image as it was given, and NaN for points behind the camera."""
        points = as_numbers("points_world", points_world)
        require(points.shape[-1:] == (3,), f"points_world must be (N, 3), not {points.shape}.")
        points_camera = apply(np.linalg.inv(self.T_world_camera), points.reshape(-1, 3))
        depth = points_camera[:, 2:]
        return self._project(points_camera[:, :2] / np.where(depth > 0, depth, np.nan))

    def _project(self, slopes: np.ndarray) -> np.ndarray:
        """Map rays (x / z, y / z) to pixels of the image as it was given."""
        if self._lens:
            return self._lens.project(slopes)
        return slopes @ self.intrinsics[:2, :2].T + self.intrinsics[:2, 2]

    def _mask_warnings(self) -> list[str]:
        warnings = []
        advice = "A mask is non-zero on what it marks, and zero or transparent elsewhere."
        for name, mask in (("target_mask", self.target_mask), ("obstacle_mask", self.obstacle_mask)):
            if mask is not None and not mask.any():
                warnings.append(f"{name} is empty: it marks nothing. {advice}")
            elif mask is not None and (mask | (self.depth == 0)).all():
                warnings.append(f"{name} is full: it marks everything that was seen. {advice}")
        return warnings


def _in_metres(image: np.ndarray, depth_scale: float) -> np.ndarray:
    require(0 < depth_scale < np.inf, f"depth_scale must be a positive number of metres per unit: {depth_scale}.")
    with np.errstate(over="ignore", invalid="ignore"):
        metres = image.astype(np.float32) * np.float32(depth_scale)
        known = (metres > 0) & (metres < np.inf)
    if image.dtype == np.uint16:
        known &= image != np.iinfo(np.uint16).max  # Sensors report out of range this way.
    if not known.any():
        negative = " Depth must be positive, in front of the camera." if (metres < 0).mean() > 0.5 else ""
        raise InputError(f"the depth image has no valid pixel: all are 0, negative, NaN or infinite.{negative}")
    return np.where(known, metres, np.float32(0))


# A caller's depth, calibration and masks as checked arrays


def as_numbers(name: str, value: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array of numbers.") from error
    require(array.dtype.kind in "buif", f"{name} must hold numbers, not {array.dtype}.")
    return array


def is_cloud(array: np.ndarray) -> bool:
    """Tell whether an array holds x, y, z rather than depths or colours."""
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
    require(
        not (K[0, 0] < 0 and K[1, 1] < 0),
        "the focal lengths are negative, as CoppeliaSim gives them for a camera whose x is left and whose y is up. "
        "Make both positive, and turn the pose by 180° about the camera's z: T_world_camera @ diag(-1, -1, 1, 1).",
    )
    require(K[0, 0] >= 0 and K[1, 1] >= 0, "one focal length is negative. The image's x must be right, and its y down.")
    valid = np.allclose(K[2], [0, 0, 1]) and K[1, 0] == 0 and min(K[0, 0], K[1, 1]) > 10 and abs(K[0, 1]) < 1
    require(valid, f"intrinsics must be {form} in pixels, not {K.tolist()}.")
    return K


def as_pose(matrix: ArrayLike, name: str = "the camera pose") -> np.ndarray:
    T = as_numbers(name, matrix).astype(float)
    if T.shape == (3, 4):
        T = np.vstack([T, [0, 0, 0, 1]])
    require(T.shape == (4, 4) and np.isfinite(T).all(), f"{name} must be a finite 4 × 4 matrix: {T.shape}.")
    if not np.allclose(T[3], [0, 0, 0, 1], atol=1e-6):
        cause = " It looks transposed." if np.allclose(T[:, 3], [0, 0, 0, 1]) else ""
        raise InputError(f"{name}'s last row must be 0 0 0 1, not {T[3].tolist()}.{cause}")
    R = T[:3, :3]
    require(np.allclose(R @ R.T, np.eye(3), atol=0.02), f"{name}'s upper left 3 × 3 is not a rotation.")
    require(np.linalg.det(R) > 0, f"{name} is a mirror image: one axis is flipped. A camera has x right, y down.")
    return T


def as_mask(name: str, mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """Mark where a picture with a transparent background is visible, or where any other is not zero."""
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


# Limits on size


def check_image_size(width: int, height: int) -> None:
    require(width * height <= MAX_PIXELS, f"the image is {width} × {height}; the limit is {MAX_PIXELS:,} pixels.")


def check_point_count(count: int) -> None:
    require(count <= MAX_POINTS, f"the cloud has {count:,} points; the limit is {MAX_POINTS:,} points.")


def check_unpacked_size(size: int, limit_mb: float = MAX_DATA_MB) -> None:
    require(size <= limit_mb * 1e6, f"it unpacks to {size / 1e6:,.1f} MB; the limit is {limit_mb:g} MB.")


def units_fault(view: DepthView) -> str | None:
    """A message if the median depth is one that no camera for grasping works at."""
    if _USUAL_DEPTHS[0] < np.median(view.depth[view.depth > 0]) < _USUAL_DEPTHS[1]:
        return None
    return f"{depth_range(view)} Check the depth's units: depth_scale is metres per unit."


def depth_range(view: DepthView) -> str:
    known = view.depth[view.depth > 0]
    return f"Its depths range from {known.min():.4g} to {known.max():.4g} m at a depth_scale of {view.depth_scale:g}."
