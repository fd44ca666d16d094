"""Lens distortion, and turning a raw image into the one that a pinhole camera would have taken.

Start at `make_lens`. A ray is given by its slopes, (x / z, y / z) in the camera's frame.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from grasp_envs.errors import require

# RealSense's two variants scale the tangential terms a little differently: by a fraction of a pixel for its lenses.
_POLYNOMIAL_MODELS = (
    "plumb_bob",
    "rational_polynomial",
    "radtan",
    "brown_conrady",
    "modified_brown_conrady",
    "inverse_brown_conrady",
)
FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt4", "equi")
_POLYNOMIAL_LENGTHS = (4, 5, 8, 12, 14)  # The numbers of coefficients that OpenCV accepts.
_MAX_GROWTH = 0.25  # [share of the image] How far an edge may move out, since a wide lens sees more than a pinhole.
_MAX_SLOPE = 6.0  # The tangent of the widest angle from the optical axis that is modelled, about 80°.


@dataclass(frozen=True, eq=False)
class Lens:
    intrinsics: np.ndarray
    """The 3 × 3 camera matrix of the raw image."""
    coefficients: np.ndarray
    is_fisheye: bool

    def project(self, slopes: np.ndarray) -> np.ndarray:
        """Return the raw pixels (N, 2) of the rays, and NaN where the model does not hold."""
        pixels = np.full(slopes.shape, np.nan)
        holds = np.hypot(*slopes.T) < self._max_valid_slope()
        if holds.any():
            pixels[holds] = self._distort(slopes[holds])
        return pixels

    def undistortion(self, shape: tuple[int, ...]) -> "Undistortion":
        """Map a raw image of this shape to the smallest pinhole image that holds what the lens saw."""
        margin = np.rint(_MAX_GROWTH * np.array(shape[::-1])).astype(int)
        width, height = (shape[::-1] + 2 * margin).tolist()
        K = self.intrinsics.copy()
        K[:2, 2] += margin
        make_maps = cv2.fisheye.initUndistortRectifyMap if self.is_fisheye else cv2.initUndistortRectifyMap
        maps = make_maps(self.intrinsics, self.coefficients, np.eye(3), K, (width, height), cv2.CV_32FC1)
        column, row = np.rint(maps[0]), np.rint(maps[1])
        slope = np.hypot((np.arange(width) - K[0, 2]) / K[0, 0], (np.arange(height)[:, None] - K[1, 2]) / K[1, 1])
        seen = (slope < self._max_valid_slope()) & (column >= 0) & (column < shape[1]) & (row >= 0) & (row < shape[0])
        require(
            seen.sum() > 0.25 * shape[0] * shape[1],
            f"the distortion {self.coefficients.tolist()} fits no lens. Check its order: k1, k2, p1, p2, k3.",
        )
        left, top, width, height = cv2.boundingRect(seen.view(np.uint8))
        K[:2, 2] -= left, top
        source = np.where(seen, row.astype(float) * shape[1] + column, -1).astype(np.int32)
        return Undistortion(K, source[top : top + height, left : left + width])

    def _distort(self, slopes: np.ndarray) -> np.ndarray:
        rays = np.column_stack([slopes, np.ones(len(slopes))])[None]
        project = cv2.fisheye.projectPoints if self.is_fisheye else cv2.projectPoints
        rotation, translation = np.zeros(3), np.zeros(3)  # The rays are in the camera's frame already.
        return project(rays, rotation, translation, self.intrinsics, self.coefficients)[0].reshape(-1, 2)

    def _max_valid_slope(self) -> float:
        """Return the slope at which the polynomial turns back, and would show the image's edge a second time."""
        slopes = np.linspace(0, _MAX_SLOPE, 600)
        columns = self._distort(np.column_stack([slopes, np.zeros_like(slopes)]))[:, 0]
        return float(slopes[np.append(np.diff(columns) <= 0, True).argmax()])


@dataclass(frozen=True, eq=False)
class Undistortion:
    intrinsics: np.ndarray
    """The 3 × 3 camera matrix of the pinhole image."""
    source: np.ndarray
    """For each pinhole pixel, the flat index of the nearest raw pixel, or -1."""

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """Values are copied and never blended: a blend of two depths would be a surface in mid-air."""
        return raw.ravel()[self.source] * (self.source >= 0)


def make_lens(intrinsics: np.ndarray, coefficients: np.ndarray, model: str) -> Lens | None:
    """Return the lens, or None if it does not distort. `model` is spelled as ROS or RealSense spell it."""
    name = str(model).lower().removeprefix("distortion.").removeprefix("rs2_distortion_").replace(" ", "_")
    coefficients = coefficients.astype(float).ravel()
    require(np.isfinite(coefficients).all(), f"the distortion must be finite, not {coefficients.tolist()}.")
    if name in FISHEYE_MODELS:  # Such a lens bends rays even when its coefficients are all 0.
        has_four = len(coefficients) >= 4 and not coefficients[4:].any()
        require(has_four, f"the {name} model takes k1, k2, k3, k4, not {coefficients.tolist()}.")
        return Lens(intrinsics, coefficients[:4], is_fisheye=True)
    if name == "none" or not coefficients.any():
        return None
    require(
        name in _POLYNOMIAL_MODELS,
        f"the distortion model '{model}' is not supported. Give a rectified image, or a calibration with one of "
        f"{', '.join(_POLYNOMIAL_MODELS + FISHEYE_MODELS)}.",
    )
    require(
        len(coefficients) in _POLYNOMIAL_LENGTHS,
        f"distortion takes 4, 5, 8, 12 or 14 numbers in OpenCV's order (k1, k2, p1, p2, k3, ...), "
        f"not {len(coefficients)}.",
    )
    return Lens(intrinsics, coefficients, is_fisheye=False)
