"""Exact pictures of convex pieces. They show what the physics collides, and need no simulator or OpenGL."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import inverse

TABLE = -1  # The label of a pixel that shows no piece.
_NEAR = 0.02  # [m] A piece that comes nearer to the camera's plane is left out, since it cannot be projected safely.


class Hits(NamedTuple):
    depth: np.ndarray
    """(H, W) distance along the optical axis [m]. It is infinite above the horizon."""
    label: np.ndarray
    """(H, W) label of the piece seen, or `TABLE`."""


def pixel_rays(intrinsics: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return x / z for each column, (1, W), and y / z for each row, (H, 1)."""
    x = (np.arange(shape[1]) - intrinsics[0, 2]) / intrinsics[0, 0]
    y = (np.arange(shape[0]) - intrinsics[1, 2]) / intrinsics[1, 1]
    return x[None].astype(np.float32), y[:, None].astype(np.float32)


def cast(
    pieces: Iterable[tuple[Convex, int]], intrinsics: np.ndarray, T_world_camera: np.ndarray, shape: tuple[int, int]
) -> Hits:
    """Draw labelled pieces in the world frame, above a table at z = 0, as a pinhole camera sees them."""
    x, y = pixel_rays(intrinsics, shape)
    # A plane's inverse depth is linear in the pixel, so one matrix product meets all of a piece's faces.
    table = (-T_world_camera[2, :3] / T_world_camera[2, 3]).astype(np.float32)
    inverse_depth = np.maximum(table[0] * x + table[1] * y + table[2], 0)
    label = np.full(shape, TABLE, np.int16)
    T_camera_world = inverse(T_world_camera)
    for piece_world, name in pieces:
        piece = piece_world.moved(T_camera_world)
        front = piece.planes[:, 3] < 0
        if piece.vertices[:, 2].min() < _NEAR or not front.any():
            continue
        pixels = (piece.vertices / piece.vertices[:, 2:]) @ intrinsics[:2].T
        left, top = np.maximum(np.ceil(pixels.min(axis=0)), 0).astype(int)
        right, bottom = np.minimum(np.floor(pixels.max(axis=0)) + 1, shape[::-1]).astype(int)
        if right <= left or bottom <= top:
            continue
        window = np.s_[top:bottom, left:right]
        rays = np.ones((3, bottom - top, right - left), np.float32)
        rays[0], rays[1] = x[:, left:right], y[top:bottom]
        faces = (piece.planes[:, :3] / np.where(piece.planes[:, 3:] == 0, 1e-12, piece.planes[:, 3:])).astype("f4")
        enters = (faces[front] @ rays.reshape(3, -1)).min(axis=0).reshape(rays.shape[1:])
        leaves = (faces[~front] @ rays.reshape(3, -1)).max(axis=0).reshape(rays.shape[1:])
        hit = (enters >= leaves) & (enters > inverse_depth[window])
        inverse_depth[window][hit] = enters[hit]
        label[window][hit] = name
    with np.errstate(divide="ignore"):
        return Hits(1 / inverse_depth, label)


def underside(pieces: Iterable[Convex], coordinates: np.ndarray, grow: float) -> np.ndarray:
    """Return the pieces' lowest z over a square grid, [y, x], or infinity. They are widened sideways by `grow`."""
    lowest = np.full((len(coordinates),) * 2, np.inf, np.float32)
    for piece in pieces:
        low, high = piece.vertices.min(axis=0), piece.vertices.max(axis=0)
        left, top = np.searchsorted(coordinates, low[:2] - grow)
        right, bottom = np.searchsorted(coordinates, high[:2] + grow)
        nx, ny, nz, offset = piece.planes.T[:, :, None, None].astype(np.float32)
        x, y = coordinates[left:right].astype(np.float32), coordinates[top:bottom, None].astype(np.float32)
        # Upright faces count as very steep floors, which lifts the bound out of reach beyond them.
        nz = np.where(np.abs(nz) < 1e-6, np.float32(-1e-6), nz)
        bounds = (offset + grow * np.hypot(nx, ny) - nx * x - ny * y) / nz
        floors = nz.ravel() < 0
        enters = np.maximum(bounds[floors].max(axis=0), low[2])
        leaves = np.minimum(bounds[~floors].min(axis=0), high[2])
        window = lowest[top:bottom, left:right]
        np.minimum(window, np.where(enters <= leaves, enters, np.inf), out=window)
    return lowest
