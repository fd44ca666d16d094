"""A point cloud that goes wherever a depth image does.

`PointCloud` checks the points, has `cloud_rendering.py` draw them as a depth image, and carries the masks over to it.
"""

import math

import cv2
import numpy as np
from numpy.polynomial.polynomial import polyval2d, polyvander2d
from numpy.typing import ArrayLike

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import pose
from grasp_envs.io.cloud_rendering import Rendering, draw_surface, facing, recover_image, sample_indices, slopes_of
from grasp_envs.io.views import MIN_IMAGE_SIDE, DepthView, as_mask, as_numbers, as_pose, check_point_count

_MIN_POINTS = 100  # Fewer valid points do not show a surface.
_MIN_RANGE = 0.001  # [m] A point nearer to the viewpoint stands for missing depth.
_MAX_RANGE = 1e6  # [m] A point farther from the viewpoint stands for missing depth.
_MAX_MEDIAN_RANGE = 10.0  # [m] No camera looks at a table from farther away, so the units must be wrong.
_HALF_VIEW = 70  # [°] The widest angle from the middle of the cloud that is drawn. A pinhole image cannot reach 90°.
_MIN_IN_VIEW = 0.7  # [share of the points] With fewer within that angle, the viewpoint lies among the points.
_MIN_INCIDENCE = math.sin(math.radians(8))  # A camera sees most surfaces from more than this far above their plane.
_COARSE_SPACING = 0.008  # [m] Points that are farther apart may miss a thin obstacle.
_LENS_DEGREE = 5  # A polynomial of this degree can follow a lens's k1 and k2.
_FITTED_POINTS = 3000  # The most points that a `GridMap` is fitted to, to save time.
_VIEWPOINT_ADVICE = (
    "Give the camera's position in the cloud's frame, as viewpoint=(x, y, z) or --viewpoint X Y Z. For a bag or the "
    "ROS node, name its tf frame as camera_frame."
)


class PointCloud(DepthView):
    """Points in metres, (N, 3) or (H, W, 3), that one camera saw from `viewpoint`, in the cloud's own frame.

    NaN, ±inf and (0, 0, 0) mean unknown. Masks hold one value for each point. The cloud is drawn as a depth image,
    so `depth`, `intrinsics`, `T_world_camera` and the masks are those of a virtual camera at the viewpoint. Without
    `T_world_cloud`, the cloud's frame stands for the world, and the table may lie any way in it.
    """

    def __init__(
        self,
        points: ArrayLike,
        T_world_cloud: ArrayLike | None = None,
        *,
        viewpoint: ArrayLike = (0, 0, 0),
        target_mask: ArrayLike | None = None,
        obstacle_mask: ArrayLike | None = None,
        fit_scale: bool = False,
    ) -> None:
        cloud = _as_cloud(points)
        eye = as_numbers("viewpoint", viewpoint)
        require(eye.shape == (3,) and np.isfinite(eye).all(), f"the viewpoint {viewpoint!r} is not x, y, z.")
        T_world_cloud_or_same = np.eye(4) if T_world_cloud is None else as_pose(T_world_cloud)
        shape = cloud.shape[:-1]
        masks = as_mask("target_mask", target_mask, shape), as_mask("obstacle_mask", obstacle_mask, shape)

        indices, offsets = _valid_points(cloud.reshape(-1, 3), eye)
        in_view = _in_view(offsets, eye)
        indices, offsets = indices[in_view], offsets[in_view]
        drawn = recover_image(offsets) or draw_surface(offsets)
        source = np.where(drawn.source >= 0, indices[drawn.source], -1)

        self._grid = None
        if len(shape) == 2 and min(shape) >= MIN_IMAGE_SIDE:
            columns_and_rows = np.column_stack(np.divmod(indices, shape[1])[::-1])
            self._grid = GridMap(slopes_of(offsets, drawn.camera.R_cloud_camera), columns_and_rows)
            if any(mask is not None for mask in masks):  # A mask also counts where there is no depth, as on glass.
                source[source < 0] = _pixels_of_holes(drawn, self._grid, shape)
        target, obstacle = (None if mask is None else mask.ravel()[source] & (source >= 0) for mask in masks)
        super().__init__(
            drawn.depth,
            drawn.camera.intrinsics,
            T_world_cloud_or_same @ pose(drawn.camera.R_cloud_camera, eye),
            target_mask=target,
            obstacle_mask=obstacle,
            fit_scale=fit_scale,
        )
        self.is_posed = T_world_cloud is not None
        self.given_shape = shape if self._grid else drawn.depth.shape
        if not in_view.all():
            self.warnings.append(
                f"{(~in_view).sum():,} points lie more than {_HALF_VIEW}° from the middle of the cloud, as seen from "
                "its viewpoint, and were left out."
            )
        if drawn.spacing > _COARSE_SPACING:
            self.warnings.append(
                f"the cloud's points are about {drawn.spacing * 1000:.0f} mm apart, so thinner things may be missed."
            )

    def _project(self, slopes: np.ndarray) -> np.ndarray:
        return self._grid.project(slopes) if self._grid else super()._project(slopes)


class GridMap:
    """Maps rays to the columns and rows of an organised cloud, whose intrinsics and lens are not known.

    It fits a homography, which is all that a pinhole camera needs, and a polynomial for what a lens adds to that.
    """

    def __init__(self, slopes: np.ndarray, pixels: np.ndarray) -> None:
        chosen = sample_indices(len(slopes), _FITTED_POINTS)
        self._bounds = slopes.min(axis=0), slopes.max(axis=0)
        slopes, pixels = slopes[chosen], pixels[chosen].astype(float)
        homography = cv2.findHomography(slopes, pixels)[0]
        self._homography = np.eye(3) if homography is None else homography
        terms = polyvander2d(slopes[:, 0], slopes[:, 1], [_LENS_DEGREE, _LENS_DEGREE])
        weights = np.linalg.lstsq(terms, pixels - self._without_lens(slopes))[0]
        self._weights = weights.reshape(_LENS_DEGREE + 1, _LENS_DEGREE + 1, 2)

    def project(self, slopes: np.ndarray) -> np.ndarray:
        x, y = np.clip(slopes, *self._bounds).T  # A polynomial runs wild beyond its data.
        return self._without_lens(slopes) + polyval2d(x, y, self._weights).T

    def _without_lens(self, slopes: np.ndarray) -> np.ndarray:
        scaled = slopes @ self._homography[:, :2].T + self._homography[:, 2]
        return scaled[:, :2] / scaled[:, 2:]


def _as_cloud(points: ArrayLike) -> np.ndarray:
    cloud = as_numbers("points", points)
    hint = " Transpose it." if cloud.shape[:1] == (3,) else ""
    is_shaped = cloud.ndim in (2, 3) and cloud.shape[-1] == 3
    require(is_shaped, f"a cloud must be (N, 3) or (H, W, 3), not {cloud.shape}.{hint}")
    require(cloud.dtype.itemsize > 1, f"this is an 8-bit colour picture, {cloud.shape}, not a cloud.")
    check_point_count(cloud.size // 3)
    return cloud


def _valid_points(points: np.ndarray, eye: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the points that are known, and their offsets from the viewpoint."""
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = points.astype(float) - eye
        ranges = np.linalg.norm(offsets, axis=1)
    indices = np.flatnonzero((ranges > _MIN_RANGE) & (ranges < _MAX_RANGE) & points.any(axis=1))
    require(
        len(indices) >= _MIN_POINTS,
        f"the cloud has {len(indices)} valid points, which are not zero, NaN or infinite; {_MIN_POINTS} are needed.",
    )
    distance = np.median(ranges[indices])
    require(
        distance < _MAX_MEDIAN_RANGE,
        f"the cloud's points lie about {distance:.0f} m from its viewpoint, so its units look to be millimetres, not "
        "metres. If so, divide the points and the viewpoint by 1000, or pass --depth_scale 0.001.",
    )
    return indices, offsets[indices]


def _in_view(offsets: np.ndarray, eye: np.ndarray) -> np.ndarray:
    """Mark the points that a camera at the viewpoint can see. Refuse a viewpoint that cannot be the cloud's."""
    in_view = offsets @ facing(offsets)[:, 2] > math.cos(math.radians(_HALF_VIEW)) * np.linalg.norm(offsets, axis=1)
    where = f"the viewpoint {eye.tolist()} lies"
    require(in_view.mean() > _MIN_IN_VIEW, f"{where} among the cloud's points. {_VIEWPOINT_ADVICE}")
    require(_incidence(offsets) > _MIN_INCIDENCE, f"{where} in the plane of the cloud's surface. {_VIEWPOINT_ADVICE}")
    return in_view


def _incidence(offsets: np.ndarray) -> float:
    """Return the sine of the typical angle between a ray and the surface that it meets."""
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    points = offsets[sample_indices(len(offsets), 1000)]
    patches = points[KDTree(points).query(points, 10)[1]]
    normals = np.linalg.svd(patches - patches.mean(axis=1, keepdims=True), full_matrices=False)[2][:, 2]
    return float(np.median(np.abs((normals * points).sum(axis=1)) / np.linalg.norm(points, axis=1)))


def _pixels_of_holes(drawn: Rendering, grid: GridMap, shape: tuple[int, ...]) -> np.ndarray:
    """Return, for each drawn pixel with no depth, its flat index in the organised cloud, or -1."""
    K = drawn.camera.intrinsics
    slopes = (np.argwhere(drawn.source < 0)[:, ::-1] - K[:2, 2]) / K.diagonal()[:2]
    column, row = np.rint(grid.project(slopes)).T
    is_inside = (column >= 0) & (column < shape[1]) & (row >= 0) & (row < shape[0])
    return np.where(is_inside, row * shape[1] + column, -1).astype(int)
