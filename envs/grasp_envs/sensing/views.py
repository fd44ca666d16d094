"""One depth image with its calibration."""

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import apply
from grasp_envs.sensing.arrays import as_depth_image, as_intrinsics, as_mask, as_numbers, as_pose
from grasp_envs.sensing.lens import make_lens
from grasp_envs.sensing.limits import MAX_VIEWS

__all__ = ["MAX_VIEWS", "DepthView"]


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
        """In metres, and 0 where unknown."""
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
        """From rays (x / z, y / z) to the given image."""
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
