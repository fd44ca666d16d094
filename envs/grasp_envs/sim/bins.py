"""A bin in the simulator: its floor is the table, and its middle is the origin."""

from itertools import permutations, product

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import MARGIN, Convex
from grasp_envs.geometry.transforms import from_quaternion, unit
from grasp_envs.sensing.workspace import Box

BinSize = tuple[float, float, float]
"""Inner x, y and z [m]."""
WALL = 0.006
SIDE_LIMITS, DEPTH_LIMITS = (0.1, 0.8), (0.03, 0.4)
"""From what holds a few objects to about what the camera overlooks [m]."""
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_FACES = np.array([[0, 1, 3, 2], [4, 5, 7, 6], [0, 1, 5, 4], [2, 3, 7, 6], [0, 2, 6, 4], [1, 3, 7, 5]], np.int16)
_TRIANGLES = np.vstack([_FACES[:, :3], _FACES[:, [0, 2, 3]]])
_RANDOM_TURNS = 20
_SQUARE_TURNS = sorted({*permutations((1, 0, 0, 0)), *permutations((1, 1, 0, 0)), (1, 1, 1, 1), (1, 1, 1, -1)})
"""Quaternions, before scaling, among which is every way to lay an object's three axes along the bin's."""


def check_bin(size: BinSize) -> None:
    limits = (SIDE_LIMITS, SIDE_LIMITS, DEPTH_LIMITS)
    require(
        len(size) == 3 and all(low <= side <= high for side, (low, high) in zip(size, limits, strict=True)),
        f"--bin takes an inner length and width of {SIDE_LIMITS[0]} to {SIDE_LIMITS[1]} m and a depth of "
        f"{DEPTH_LIMITS[0]} to {DEPTH_LIMITS[1]} m, not {size}.",
    )


def box_piece(box: Box) -> Convex:
    """In the world frame. It is written out, since a hull would make workers load SciPy."""
    half = np.array(box.size) / 2
    planes = np.column_stack([np.vstack([np.eye(3), -np.eye(3)]), np.tile(half, 2)])
    return Convex(_CORNERS * half, _TRIANGLES, planes, _CORNERS * (half - MARGIN)).moved(box.T_world_box)


def turn_that_fits(vertices: np.ndarray, size: BinSize, rng: np.random.Generator) -> np.ndarray:
    """A random quaternion that lets an object pass between the walls, or else the square one with the most room."""

    def room(quaternion: np.ndarray) -> float:
        return float((size[:2] - np.ptp(vertices @ from_quaternion(quaternion).T, axis=0)[:2]).min())

    for _ in range(_RANDOM_TURNS):
        if room(quaternion := unit(rng.normal(size=4))) > 0:
            return quaternion
    return max((unit(np.array(turn, float)) for turn in _SQUARE_TURNS), key=room)
