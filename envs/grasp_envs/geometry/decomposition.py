"""Splitting a mesh into convex parts. It imports trimesh and SciPy, so it is loaded only when a mesh is not cached."""

import numpy as np
import trimesh
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, QhullError

_MAX_PARTS = 128  # A mesh in more separate parts is decomposed afresh, even if each is convex.
_CONVEX_SHARE = 0.93  # [share of the volume] A solid that fills this much of its hull is taken as its hull.
_DENSE_TRIANGLES = 200_000  # A denser mesh is coarsened first: more triangles cost time and memory, and add nothing.
_COARSE_CELLS = 200  # Cells along a coarsened mesh's longest side, which is twice as fine as V-HACD's voxels.


def decompose(vertices: np.ndarray, faces: np.ndarray, max_pieces: int) -> list[np.ndarray]:
    """Return point sets whose hulls make up the solid. A file that is already in convex parts keeps them."""
    if len(faces) > _DENSE_TRIANGLES:
        vertices, faces = _coarsen(vertices, faces)
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    if parts := _convex_parts(mesh.vertices, mesh.faces):
        return parts
    mesh.merge_vertices(digits_vertex=7)
    vertices, faces = _cap_holes(mesh)
    if parts := _convex_parts(vertices, faces):
        return parts
    import vhacdx

    hulls = vhacdx.compute_vhacd(
        vertices,
        np.column_stack([np.full(len(faces), 3), faces]).astype(np.uint32).ravel(),
        maxConvexHulls=max_pieces,
        resolution=300_000,
        minimumVolumePercentErrorAllowed=4.0,
        maxRecursionDepth=8,
        maxNumVerticesPerCH=24,
        asyncACD=False,
    )
    return [points for points, _ in hulls]


def _coarsen(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the vertices: all those in one cell of a grid become their mean."""
    lowest = vertices.min(axis=0)
    cell = np.ptp(vertices, axis=0).max() / _COARSE_CELLS
    cell_of = np.zeros(len(vertices), np.int32)
    for axis in range(3):  # One at a time, to save memory.
        cell_of = cell_of * (_COARSE_CELLS + 1) + ((vertices[:, axis] - lowest[axis]) / cell).astype(np.int32)
    members = np.bincount(cell_of)
    is_used = members > 0
    means = np.column_stack([np.bincount(cell_of, axis)[is_used] for axis in vertices.T]) / members[is_used, None]
    faces = (np.cumsum(is_used, dtype=np.int32) - 1)[cell_of][faces]
    return means, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _components(edges: np.ndarray, vertex_count: int) -> np.ndarray:
    """Label each vertex with the number of its connected part."""
    graph = coo_matrix((np.ones(len(edges), bool), (edges[:, 0], edges[:, 1])), shape=(vertex_count,) * 2)
    return connected_components(graph, directed=False)[1]


def _convex_parts(vertices: np.ndarray, faces: np.ndarray) -> list[np.ndarray]:
    """Return the points of each connected part if every part is a convex solid, and otherwise nothing."""
    part_of = _components(faces[:, [0, 1, 1, 2]].reshape(-1, 2), len(vertices))[faces[:, 0]]
    labels = np.unique(part_of)
    if len(labels) > _MAX_PARTS:
        return []
    parts = []
    for label in labels:
        part = faces[part_of == label]
        points = vertices[np.unique(part)]
        try:
            hull_volume = ConvexHull(points).volume
        except QhullError:
            return []
        # Unsigned, so that faces wound the wrong way do no harm. Overlaps in a concave part push it above 1.
        cones = np.linalg.det(vertices[part] - points.mean(axis=0)) / 6
        if not _CONVEX_SHARE < np.abs(cones).sum() / hull_volume < 1.001 or _is_hollow(cones):
            return []
        parts.append(points)
    return parts


def _is_hollow(cones: np.ndarray) -> bool:
    """Tell whether a good share of the surface faces the centre, as the inside of a cup does."""
    return min(cones[cones > 0].sum(), -cones[cones < 0].sum()) > 0.1 * np.abs(cones).sum()


def _cap_holes(mesh: trimesh.Trimesh) -> tuple[np.ndarray, np.ndarray]:
    """Close each open rim with a fan. Scans lack the side that they stood on."""
    codes = mesh.edges_sorted[:, 0].astype(np.int64) * len(mesh.vertices) + mesh.edges_sorted[:, 1]
    _, first, uses = np.unique(codes, return_index=True, return_counts=True)
    rim = mesh.edges[first[uses == 1]]
    if not len(rim):
        return mesh.vertices, mesh.faces
    hole = np.unique(_components(rim, len(mesh.vertices))[rim[:, 0]], return_inverse=True)[1]
    centres = np.column_stack([np.bincount(hole, axis) for axis in mesh.vertices[rim[:, 0]].T])
    fans = np.column_stack([rim[:, 1], rim[:, 0], len(mesh.vertices) + hole])
    return np.vstack([mesh.vertices, centres / np.bincount(hole)[:, None]]), np.vstack([mesh.faces, fans])
