"""The virtual camera that a cloud is drawn with. It sits at the origin; a ray's slopes are (x / z, y / z)."""

from dataclasses import dataclass

import numpy as np

from grasp_envs.geometry.transforms import unit


@dataclass(frozen=True, eq=False)
class Pinhole:
    R_cloud_camera: np.ndarray
    intrinsics: np.ndarray
    shape: tuple[int, int]

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's column and row (N, 2), and its depth (N,)."""
        scaled = points @ (self.R_cloud_camera @ self.intrinsics.T)
        return scaled[:, :2] / scaled[:, 2:], scaled[:, 2]

    def nearest_points(self, points: np.ndarray) -> np.ndarray:
        """For each pixel, the index of the nearest of the points in it, or -1. All must be in the image."""
        pixels, depths = self.project(points)
        column, row = np.rint(pixels).astype(np.intp).T
        nearest = np.full(self.shape, np.inf)
        np.minimum.at(nearest.ravel(), row * self.shape[1] + column, depths)
        shown = np.flatnonzero(depths == nearest[row, column])
        source = np.full(self.shape, -1)
        source[row[shown], column[shown]] = shown
        return source


@dataclass(frozen=True, eq=False)
class Rendering:
    camera: Pinhole
    depth: np.ndarray
    source: np.ndarray
    """For each pixel, the index of the point that it shows, or -1."""
    spacing: float = 0.0
    """The distance between points that was bridged [m]."""


def facing(points: np.ndarray) -> np.ndarray:
    """`R_cloud_camera` of a camera that looks at the middle of the points."""
    z = unit((1 / np.linalg.norm(points, axis=1)) @ points)
    along = np.array([1.0, 0, 0]) if abs(z[0]) < 0.8 else np.array([0, -1.0, 0])
    y = unit(np.cross(z, along))
    return np.column_stack([np.cross(y, z), y, z])


def slopes_of(points: np.ndarray, R_cloud_camera: np.ndarray) -> np.ndarray:
    points_camera = points @ R_cloud_camera
    return points_camera[:, :2] / points_camera[:, 2:]


def some(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` indices. They are drawn at random, since a stride could pick one column of a grid."""
    return np.arange(count) if count <= most else np.random.default_rng(0).choice(count, most, replace=False)
