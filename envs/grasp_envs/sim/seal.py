"""Whether a suction cup seals, after Dex-Net 3.0: rays around and inside its lip, on the objects' true surfaces."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse, unit
from grasp_envs.grippers.cups import BELLOWS_STROKE

RAYS = 32
"""Around the lip."""
MOST_STRETCH = 0.15
"""Of the lip between any two neighbouring rays."""
MOST_SLOPE = math.radians(30)
"""Of the surface against square."""
MOST_GAP = 0.002
"""The air that rushes in draws the bellows out across a mean gap this wide, and no wider [m]."""
_INNER_SPACING = 1 / 5
"""Between the rays that look for holes inside the lip, as a share of its radius."""

_ANGLES = np.arange(RAYS) * 2 * np.pi / RAYS
_LIP = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SQUARE = np.mgrid[-1:1.001:_INNER_SPACING, -1:1.001:_INNER_SPACING].reshape(2, -1).T
_INSIDE = _SQUARE[np.linalg.norm(_SQUARE, axis=1) < 1 - _INNER_SPACING / 2]


class Seal(NamedTuple):
    body: int
    point: np.ndarray
    normal: np.ndarray
    """The middle of the sealed lip, and the direction out of the surface there, in the world frame."""


def find_seal(surfaces: Mapping[int, np.ndarray], T_world_grasp: np.ndarray, diameter: float) -> Seal | None:
    """`surfaces` has each body's triangles in the world frame, (T, 3, 3)."""
    radius, stroke = diameter / 2, BELLOWS_STROKE * diameter
    rays, T_grasp_world = radius * np.vstack([_LIP, _INSIDE]), inverse(T_world_grasp)
    tops = np.array([_tops(apply(T_grasp_world, triangles), rays) for triangles in surfaces.values()])
    heights, bodies = tops.max(axis=0), tops.argmax(axis=0)
    if not np.isfinite(heights).all() or (bodies != bodies[0]).any():
        return None  # Over an edge or a hole, or on two things.
    lip, level = heights[:RAYS], heights[:RAYS].mean()
    gradient = lip @ _LIP * (2 / RAYS / radius)
    span = 2 * radius * math.sin(math.pi / RAYS)
    stretch = np.hypot(span, lip - np.roll(lip, 1)).max() / span - 1
    pit = (level + rays @ gradient - heights).max()  # Deep enough, it is a hole that the rays meet at a slant.
    is_reached = -MOST_GAP <= level <= stroke
    if not is_reached or stretch > MOST_STRETCH or math.atan(np.linalg.norm(gradient)) > MOST_SLOPE or pit > radius:
        return None
    normal = T_world_grasp[:3, :3] @ unit(np.append(-gradient, 1.0))
    return Seal(list(surfaces)[bodies[0]], apply(T_world_grasp, np.array([0.0, 0.0, level])), normal)


def _tops(triangles: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """The highest z of the triangles at each x and y, and minus infinity where there is none."""
    flat = triangles[..., :2]
    is_near = ((flat.min(axis=1) <= xy.max(axis=0)) & (flat.max(axis=1) >= xy.min(axis=0))).all(axis=1)
    triangles = triangles[is_near]
    corners = triangles[None, ..., :2] - xy[:, None, None]  # (rays, T, 3, 2)
    after, before = np.roll(corners, -1, axis=2), np.roll(corners, 1, axis=2)
    areas = after[..., 0] * before[..., 1] - after[..., 1] * before[..., 0]  # Opposite each corner.
    with np.errstate(divide="ignore", invalid="ignore"):  # An upright triangle has no area, and is never hit.
        weights = areas / areas.sum(axis=2, keepdims=True)
        is_hit = (weights >= -1e-9).all(axis=2) & (np.abs(areas.sum(axis=2)) > 1e-12)
        return np.where(is_hit, (weights * triangles[..., 2]).sum(axis=2), -np.inf).max(axis=1, initial=-np.inf)
