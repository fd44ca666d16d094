"""Finding a round bin that nobody declared: a circle of top edges, with lower things inside it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grasp_envs.perception.images import Image
from grasp_envs.setup.rims import BELOW_TOP

_RADII = (0.09, 0.45)  # [m] A narrower round thing could be picked up.
_MIN_DEPTH = 0.09  # [m] So could a shallower one, such as a bowl.
_MIN_EDGES = 30  # Fewer edge points are not searched.
_GUESSES = 150  # How many circles RANSAC tries.
_VOTERS = 400  # About this many edge points vote on them.
_ON_RIM = 0.008  # [m] An edge point this near to a circle lies on it.
_SECTORS = 36  # A rim is cut into this many arcs,
_MIN_SEEN = 0.7  # and this share of them must be seen. A square's sides touch a circle in fewer.
_WITHIN = (0.03, 0.06)  # [m] Between these distances inside its rim, most of a bucket is lower. A closed drum is not.


class Bucket(NamedTuple):
    center: np.ndarray  # The x and y of its axis.
    radius: float  # [m] Of the rim's inner edge.
    thickness: float  # [m] Of the rim.
    top: float  # [m] The z of the rim.


def find_bucket(edges: np.ndarray, images: Sequence[Image]) -> Bucket | None:
    """`edges` are those of `rims.top_edges`. The table is near z = 0."""
    edges = edges[(edges[:, 2] > _MIN_DEPTH) & (edges[:, 3] == 0), :3]
    if len(edges) < _MIN_EDGES:
        return None
    # A circle is x² + y² = a x + b y + c, which is linear in a, b and c.
    system, squares = np.column_stack([edges[:, :2], np.ones(len(edges))]), (edges[:, :2] ** 2).sum(axis=1)
    rng = np.random.default_rng(0)
    by_height = np.argsort(edges[:, 2])  # Each guess is made from points of much the same height.
    ranks = rng.integers(len(edges), size=(_GUESSES, 1)) + rng.integers(
        -len(edges) // 6, len(edges) // 6, (_GUESSES, 3)
    )
    triples = by_height[ranks.clip(0, len(edges) - 1)]
    triples = triples[np.abs(np.linalg.det(system[triples])) > 1e-4]
    centers, radii = _circles(np.linalg.solve(system[triples], squares[triples, None])[..., 0])
    is_sized = (radii > _RADII[0]) & (radii < _RADII[1])
    if not is_sized.any():
        return None
    centers, radii, tops = centers[is_sized], radii[is_sized], edges[triples[is_sized, 0], 2]
    voters = edges[:: len(edges) // _VOTERS + 1]
    best = _is_on(voters, centers[:, None], radii[:, None], tops[:, None]).sum(axis=1).argmax()

    center, radius, top = centers[best], radii[best], tops[best]
    for _ in range(3):
        is_on = _is_on(edges, center, radius, top)
        if is_on.sum() < _MIN_EDGES:
            return None
        center, radius = _circles(np.linalg.lstsq(system[is_on], squares[is_on])[0])
        top = np.median(edges[is_on, 2])
    sectors = (np.angle((edges[is_on, :2] - center) @ [1, 1j]) / (2 * np.pi) % 1 * _SECTORS).astype(int)
    if len(set(sectors)) < _MIN_SEEN * _SECTORS or not _RADII[0] < radius < _RADII[1]:
        return None

    points = np.concatenate([*(image.points(20_000) for image in images), edges[is_on]])
    inward = radius - np.linalg.norm(points[:, :2] - center, axis=1)
    within = points[(inward > _WITHIN[0]) & (inward < _WITHIN[1]), 2]
    if not len(within) or np.mean(within < top - BELOW_TOP) < 0.5:
        return None
    outer, inner = np.percentile(
        inward[(np.abs(inward) < _WITHIN[0]) & (np.abs(points[:, 2] - top) < BELOW_TOP / 2)], [5, 80]
    )
    return Bucket(center, float(radius - inner), float(inner - outer + _ON_RIM / 2), float(top))


def _circles(solutions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres and radii that belong to coefficients (..., 3)."""
    centers = solutions[..., :2] / 2
    return centers, np.sqrt((solutions[..., 2] + (centers**2).sum(axis=-1)).clip(0))


def _is_on(edges: np.ndarray, center: np.ndarray, radius: np.ndarray, top: np.ndarray) -> np.ndarray:
    off_circle = np.linalg.norm(edges[:, :2] - center, axis=-1) - radius
    return np.asarray((np.abs(off_circle) < _ON_RIM) & (np.abs(edges[:, 2] - top) < BELOW_TOP))
