"""Convex pieces, of which every object and every gripper link is made.

`Convex.around` makes a piece from points. Below the class are the common shapes, and what several pieces add up to.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import apply

MARGIN = 0.001  # [m] PyBullet wraps every mesh in a skin this thick.
_MAX_VERTICES = 48  # A hull with more vertices is thinned, since each slows the physics.
_THINNING_TOLERANCE = 0.0003  # [m] A vertex that sticks out of the thinned hull by less is not worth keeping.


@dataclass(frozen=True, eq=False)
class Convex:
    vertices: np.ndarray
    """(V, 3) corners [m]."""
    triangles: np.ndarray
    """(T, 3) vertex numbers, in no particular winding."""
    planes: np.ndarray
    """(P, 4): a point p is inside where `planes[:, :3] @ p <= planes[:, 3]`."""
    core: np.ndarray
    """(V, 3): the piece less `MARGIN`, so that it has its true size in PyBullet."""

    @staticmethod
    def around(points: np.ndarray) -> "Convex":
        """Return the convex hull of the points, thinned if it has very many vertices."""
        from scipy.spatial import ConvexHull, HalfspaceIntersection, QhullError  # Workers never build hulls.

        points = np.array(points, float)  # trimesh's own kind of array would make each worker import trimesh.
        require(np.isfinite(points).all(), "the shape has NaN or infinite coordinates.")
        try:
            vertices = points[ConvexHull(points).vertices]
            if len(vertices) > _MAX_VERTICES:
                vertices = _thin(vertices)
            hull = ConvexHull(vertices)
            distinct = np.unique(hull.equations.round(6) + 0.0, axis=0, return_index=True)[1]
            equations = hull.equations[distinct]
            # Move every face inwards by the margin, or by less if the piece is too thin for that.
            centre = vertices.mean(axis=0)
            skin = min(MARGIN, -0.8 * (equations[:, :3] @ centre + equations[:, 3]).max())
            corners = HalfspaceIntersection(equations + np.array([0, 0, 0, skin]), centre).intersections
        except (QhullError, ValueError) as error:
            raise InputError("the shape is flat: it encloses no volume.") from error
        core = corners[np.linalg.norm(vertices[:, None] - corners, axis=2).argmin(axis=1)]
        return Convex(vertices, hull.simplices.astype(np.int16), equations * [1, 1, 1, -1], core)

    def moved(self, T: np.ndarray) -> "Convex":
        normals = self.planes[:, :3] @ T[:3, :3].T
        planes = np.column_stack([normals, self.planes[:, 3] + normals @ T[:3, 3]])
        return Convex(apply(T, self.vertices), self.triangles, planes, apply(T, self.core))

    def scaled(self, factor: float) -> "Convex":
        vertices = self.vertices * factor
        return Convex(vertices, self.triangles, self.planes * [1, 1, 1, factor], vertices + self.core - self.vertices)

    def edges(self) -> np.ndarray:
        """Return the end points of the triangles' edges, (E, 2, 3)."""
        pairs = np.sort(self.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1).astype(np.int32)
        codes = np.unique(pairs[:, 0] * len(self.vertices) + pairs[:, 1])
        return self.vertices[np.column_stack(np.divmod(codes, len(self.vertices)))]


def _thin(vertices: np.ndarray) -> np.ndarray:
    """Start from the extreme points and keep adding those that stick out most."""
    from scipy.spatial import ConvexHull

    axes = np.linalg.svd(vertices - vertices.mean(axis=0), full_matrices=False)[2]
    directions = np.vstack([axes, np.array([[1, 1, 1], [1, 1, -1], [1, -1, 1], [-1, 1, 1]]) @ axes])
    reach = vertices @ directions.T
    kept = list(np.unique([reach.argmin(axis=0), reach.argmax(axis=0)]))
    while len(kept) < _MAX_VERTICES:
        equations = ConvexHull(vertices[kept], qhull_options="QJ").equations
        outside = (vertices @ equations[:, :3].T + equations[:, 3]).max(axis=1)
        if outside.max() < _THINNING_TOLERANCE:
            break
        kept.append(outside.argmax())
    return vertices[kept][ConvexHull(vertices[kept]).vertices]


def box(size: Sequence[float] | np.ndarray) -> Convex:
    signs = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
    return Convex.around(signs * np.asarray(size) / 2)


def revolved(profile: Sequence[tuple[float, float]], sides: int = 16) -> Convex:
    """Return a solid of revolution about z, from (radius, z) pairs."""
    angles = np.arange(sides) * 2 * np.pi / sides
    return Convex.around(np.array([[r * np.cos(a), r * np.sin(a), z] for r, z in profile for a in angles]))


def cylinder(radius: float, length: float, sides: int = 16) -> Convex:
    return revolved([(radius, -length / 2), (radius, length / 2)], sides)


def ellipsoid(radii: Sequence[float] | np.ndarray) -> Convex:
    turns = np.arange(_MAX_VERTICES) * np.pi * (3 - np.sqrt(5))  # The golden angle spreads points evenly.
    z = np.linspace(-1, 1, 2 * _MAX_VERTICES + 1)[1::2]
    ring = np.sqrt(1 - z**2)
    return Convex.around(np.column_stack([ring * np.cos(turns), ring * np.sin(turns), z]) * radii)


def all_vertices(pieces: Sequence[Convex]) -> np.ndarray:
    return np.vstack([piece.vertices for piece in pieces])


def mass_properties(pieces: Sequence[Convex]) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the volume [m³], the centre of mass, and the inertia about it per kilogram, for even density."""
    tetrahedra = np.concatenate(
        [np.insert(piece.vertices[piece.triangles], 0, piece.vertices.mean(axis=0), axis=1) for piece in pieces]
    )
    volumes = np.abs(np.linalg.det(tetrahedra[:, 1:] - tetrahedra[:, :1])) / 6
    shares = volumes / volumes.sum()
    centre = shares @ tetrahedra.mean(axis=1)
    corners = tetrahedra - centre
    corners = np.concatenate([corners, corners.sum(axis=1, keepdims=True)], axis=1)
    covariance = np.einsum("t,tki,tkj->ij", shares, corners, corners) / 20
    return float(volumes.sum()), centre, np.trace(covariance) * np.eye(3) - covariance
