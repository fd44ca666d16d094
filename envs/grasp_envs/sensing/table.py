"""Finding the table in a depth image."""

import math
from dataclasses import dataclass

import numpy as np

from grasp_envs.geometry.raycast import pixel_rays
from grasp_envs.geometry.transforms import apply
from grasp_envs.sensing.workspace import Workspace

_SAMPLES = 3000
_GUESSES = 200
_NEAR = 0.005
_MAX_SLOPE = math.tan(math.radians(15))


@dataclass(frozen=True, eq=False)
class Table:
    plane: np.ndarray
    """(a, b, c) of z = a x + b y + c, relative to the workspace's centre."""
    noise: float
    """Standard deviation of the table's points about that plane [m]."""

    @property
    def height(self) -> float:
        return float(self.plane[2])

    @property
    def tilt(self) -> float:
        """In degrees."""
        return math.degrees(math.atan(math.hypot(*self.plane[:2])))


def sample_points(depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """A few thousand evenly spread points in the camera's frame."""
    step = max(int(math.sqrt(depth.size / _SAMPLES)), 1)
    x, y = pixel_rays(intrinsics, depth.shape)
    z = depth[::step, ::step]
    return np.stack([x[:, ::step] * z, y[::step] * z, z], axis=-1)[z > 0].astype(float)


def fit_table(points_camera: np.ndarray, T_world_camera: np.ndarray, workspace: Workspace) -> Table | None:
    """The roughly level plane in the workspace that has most points on it and few beneath it."""
    points = apply(T_world_camera, points_camera) - workspace.center
    points = points[(np.abs(points[:, :2]) < workspace.sides / 2).all(axis=1)]
    if len(points) < 20:
        return None
    system, z = np.column_stack([points[:, :2], np.ones(len(points))]), points[:, 2]
    triples = np.random.default_rng(0).integers(len(points), size=(_GUESSES, 3))
    triples = triples[np.abs(np.linalg.det(system[triples])) > 1e-10]
    planes = np.linalg.solve(system[triples], z[triples, None])[..., 0]
    planes = planes[np.hypot(planes[:, 0], planes[:, 1]) < _MAX_SLOPE]
    if not len(planes):
        return None
    above = z[::2] - planes @ system[::2].T
    plane = planes[
        (np.maximum(1 - (above / _NEAR) ** 2, 0).sum(axis=1) - 2 * (above < -3 * _NEAR).sum(axis=1)).argmax()
    ]
    band = _NEAR
    for _ in range(3):
        near = np.abs(z - system @ plane) < band
        if near.sum() < max(10, 0.04 * len(points)):
            return None
        plane = np.linalg.lstsq(system[near], z[near])[0]
        noise = 1.48 * float(np.median(np.abs(z[near] - system[near] @ plane)))
        band = max(3 * noise, 0.0015)
    return Table(plane, noise)
