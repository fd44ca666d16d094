"""Making a generated object as uneven as real things are. Only training does this.

A generated box has exactly parallel faces, on which pads lie flat and any cup seals. Real things bulge and have seams,
so they are touched at a few points, and turn in the fingers.
"""

from dataclasses import replace

import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import unit
from grasp_envs.objects.solid import Solid

_UNEVENNESS = (0.0005, 0.0025)  # [m] The range of the standard deviation by which an object's corners move.
_MOST_UNEVEN = 0.05  # [share of a piece's thickness] A thin piece's corners move no more, so that it keeps its shape.
_LEAST_THICKNESS = 0.01  # [m] Thinner pieces, such as a mug's walls, stay as they are.
_LEAST_CUT_LENGTH = 0.05  # [m] A shorter piece gets no seam.
_MOST_SEAMS = 2  # Each makes one more piece, which slows the physics.
_SEAM_PLACES = (0.2, 0.8)  # [share of a piece's length] The range of a seam's place.
_SEAM_SLANT = 0.3  # [rad] About how far a seam is from square to its piece.
_BULGES = 6  # So many points of a piece's faces become corners too, if they move outwards.


def roughened(solid: Solid, rng: np.random.Generator) -> Solid:
    """Return a copy with uneven faces and up to two seams. Its mass and its centre stay as they were."""
    unevenness, seams = rng.uniform(*_UNEVENNESS), rng.integers(_MOST_SEAMS + 1)
    pieces = []
    for piece in sorted(solid.pieces, key=lambda each: -_thickness(each)):
        if (thickness := _thickness(piece)) < _LEAST_THICKNESS:
            pieces.append(piece)
            continue
        sigma = min(unevenness, _MOST_UNEVEN * thickness)
        parts = _cut(piece, 2 * sigma, rng) if seams > 0 else [_outline(piece, rng)]
        seams -= len(parts) - 1
        pieces += [Convex.around(points + rng.normal(0, sigma, points.shape)) for points in parts]
    return replace(solid, pieces=tuple(pieces))


def _thickness(piece: Convex) -> float:
    return float(np.ptp(piece.vertices @ piece.planes[:, :3].T, axis=0).min())


def _outline(piece: Convex, rng: np.random.Generator) -> np.ndarray:
    """Return its corners, and some points of its faces."""
    triangles = piece.vertices[rng.choice(piece.triangles, _BULGES)]
    return np.vstack([piece.vertices, np.einsum("ni,nij->nj", rng.dirichlet(np.ones(3), _BULGES), triangles)])


def _cut(piece: Convex, overlap: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the points of the two parts that a seam makes, or of the whole piece if it is short."""
    points = _outline(piece, rng)
    longest = np.linalg.svd(piece.vertices - piece.vertices.mean(axis=0), full_matrices=False)[2][0]
    across = unit(longest + rng.normal(0, _SEAM_SLANT, 3))
    along = points @ across
    if np.ptp(along) < _LEAST_CUT_LENGTH:
        return [points]
    seam = along.min() + rng.uniform(*_SEAM_PLACES) * np.ptp(along)

    edges = piece.edges()
    start, end = (edges @ across - seam).T
    is_cut = start * end < 0
    shares = start[is_cut] / (start - end)[is_cut]
    ring = edges[is_cut, 0] + shares[:, None] * (edges[is_cut, 1] - edges[is_cut, 0])
    return [np.vstack([points[side * (along - seam) > 0], ring - side * overlap * across]) for side in (-1, 1)]
