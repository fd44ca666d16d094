"""From rays to the rows and columns of an organised cloud, whose intrinsics and lens are not known."""

import cv2
import numpy as np
from numpy.polynomial.polynomial import polyval2d, polyvander2d

from grasp_envs.sensing.clouds.pinhole import some

_DEGREE = 5
"""Enough for a lens's k1 and k2."""
_FITTED_POINTS = 3000


class GridMap:
    """A homography, which is all that a pinhole camera needs, and a polynomial for what a lens adds to it."""

    def __init__(self, slopes: np.ndarray, pixels: np.ndarray) -> None:
        chosen = some(len(slopes), _FITTED_POINTS)
        self._bounds = slopes.min(axis=0), slopes.max(axis=0)
        slopes, pixels = slopes[chosen], pixels[chosen].astype(float)
        homography = cv2.findHomography(slopes, pixels)[0]
        self._homography = np.eye(3) if homography is None else homography
        terms = polyvander2d(slopes[:, 0], slopes[:, 1], [_DEGREE, _DEGREE])
        weights = np.linalg.lstsq(terms, pixels - self._without_lens(slopes))[0]
        self._weights = weights.reshape(_DEGREE + 1, _DEGREE + 1, 2)

    def project(self, slopes: np.ndarray) -> np.ndarray:
        x, y = np.clip(slopes, *self._bounds).T  # A polynomial runs wild beyond its data.
        return self._without_lens(slopes) + polyval2d(x, y, self._weights).T

    def _without_lens(self, slopes: np.ndarray) -> np.ndarray:
        scaled = slopes @ self._homography[:, :2].T + self._homography[:, 2]
        return scaled[:, :2] / scaled[:, 2:]
