"""The six clean views, and the one noisy view."""

import math
from functools import cache
from itertools import product
from typing import Literal

import cv2
import numpy as np

from benchmarks.vgn.world import SIDE, TABLE_CENTRE, World
from grasp_envs.geometry.transforms import apply, inverse, look_at
from grasping import DepthView

Sight = Literal["six_views", "noisy"]
WIDTH, HEIGHT = 640, 480
K = np.array([[540.0, 0, 320], [0, 540, 240], [0, 0, 1]])
_DISTANCE = 0.6
SIX_POSES = [look_at((SIDE / 2, SIDE / 2, 0), _DISTANCE, math.radians(30), math.radians(60 * i)) for i in range(6)]
SIDE_POSE = look_at((SIDE / 2, SIDE / 2, 0.1), _DISTANCE, math.radians(60), -math.pi / 2)
_GAMMA_SHAPE, _GAMMA_SCALE = 1000, 0.001
_NOISE, _NOISE_COARSENESS = 0.005, 4
"""σ [m], and the pixels between two independent draws."""
_NEAR, _FAR = 0.1, 2.0
_TABLE_REACH = 1.0
"""From its centre to its edges [m]."""
_BOUNDS_MARGIN = 0.02
"""By this much what is drawn may stick out of an object's collision shape [m]."""


def look(world: World, sight: Sight, rng: np.random.Generator) -> list[DepthView]:
    if sight == "six_views":
        return [DepthView(render(world, T_world_camera), K, T_world_camera) for T_world_camera in SIX_POSES]
    return [DepthView(add_noise(render(world, SIDE_POSE), rng), K, SIDE_POSE, fit_scale=True)]


def add_noise(depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noisy = depth * rng.gamma(_GAMMA_SHAPE, _GAMMA_SCALE)
    if rng.random() < 0.5:
        coarse = rng.normal(0, _NOISE, (HEIGHT // _NOISE_COARSENESS, WIDTH // _NOISE_COARSENESS))
        noisy = noisy + cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    return np.where(depth > 0, noisy, 0.0)


def render(world: World, T_world_camera: np.ndarray) -> np.ndarray:
    """Depth [m], and 0 where nothing is. Only the part of the image that can show an object is drawn."""
    depth = _table_depth(tuple(T_world_camera.ravel())).copy()
    (left, top), (right, bottom) = _window(world, T_world_camera)
    if right > left and bottom > top:
        part = depth[top:bottom, left:right]
        np.minimum(part, _draw(world, T_world_camera, left, top, right - left, bottom - top), out=part)
    return np.where(depth < _FAR, depth, 0.0)


@cache
def _table_depth(pose_numbers: tuple[float, ...]) -> np.ndarray:
    T_world_camera = np.reshape(pose_numbers, (4, 4))
    columns, rows = (np.arange(WIDTH) - K[0, 2]) / K[0, 0], (np.arange(HEIGHT)[:, None] - K[1, 2]) / K[1, 1]
    x, y, z = (axis[0] * columns + axis[1] * rows + axis[2] for axis in T_world_camera[:3])
    eye = T_world_camera[:3, 3] - TABLE_CENTRE
    depth = eye[2] / np.maximum(-z, 1e-9)
    is_on_table = np.maximum(np.abs(eye[0] + depth * x), np.abs(eye[1] + depth * y)) <= _TABLE_REACH
    return np.where(is_on_table, depth, np.inf).astype(np.float32)


def _window(world: World, T_world_camera: np.ndarray) -> np.ndarray:
    """The first and last column and row, (2, 2), that the objects' bounding boxes cover."""
    grow = np.array([[-_BOUNDS_MARGIN], [_BOUNDS_MARGIN]])
    corners = [corner for body in world.objects for corner in product(*(world.bullet.getAABB(body) + grow).T)]
    if not corners:
        return np.zeros((2, 2), int)
    points = apply(inverse(T_world_camera), np.array(corners)) @ K.T
    pixels = points[:, :2] / points[:, 2:]
    return np.clip([pixels.min(axis=0), pixels.max(axis=0) + 1], 0, (WIDTH, HEIGHT)).astype(int)


def _draw(world: World, T_world_camera: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    """The objects' depth in one rectangle of the image, and infinity between them."""
    bullet, cx, cy = world.bullet, K[0, 2] - left, K[1, 2] - top
    view = np.diag([1, -1, -1, 1]) @ inverse(T_world_camera)  # OpenGL looks along -z, with y up.
    projection = np.array(
        [
            [2 * K[0, 0] / width, 0, 1 - 2 * cx / width, 0],
            [0, 2 * K[1, 1] / height, 2 * (cy + 1) / height - 1, 0],  # PyBullet's rows are off by one.
            [0, 0, (_NEAR + _FAR) / (_NEAR - _FAR), 2 * _NEAR * _FAR / (_NEAR - _FAR)],
            [0, 0, -1, 0],
        ]
    )
    matrices = view.T.ravel().tolist(), projection.T.ravel().tolist()
    image = bullet.getCameraImage(int(width), int(height), *matrices, flags=bullet.ER_NO_SEGMENTATION_MASK)
    buffer = np.reshape(image[3], (height, width)).astype(float)
    return np.where(buffer < 1 - 1e-6, _NEAR * _FAR / (_FAR - (_FAR - _NEAR) * buffer), np.inf)
