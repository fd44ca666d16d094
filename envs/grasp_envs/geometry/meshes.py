"""From a mesh file to convex pieces, cached by content."""

import contextlib
import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
import trimesh
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, QhullError

from grasp_envs.errors import InputError, require
from grasp_envs.files import cache_folder, read_bytes, write_atomically
from grasp_envs.geometry.convex import Convex

# Splitting a mesh into convex parts.

_MAX_PARTS = 128
_CONVEX_SHARE = 0.93
"""A solid that fills this much of its hull is taken as its hull."""
_DENSE = 200_000
"""A mesh with more triangles is coarsened first, since time and memory grow with them and the result does not."""
_CELLS = 200
"""Along a coarsened mesh's longest side: twice as fine as V-HACD's voxels."""


def split(vertices: np.ndarray, faces: np.ndarray, max_pieces: int) -> list[np.ndarray]:
    """Point sets whose hulls make up the solid. A file that is already in convex parts keeps them."""
    mesh = trimesh.Trimesh(*(_coarsen(vertices, faces) if len(faces) > _DENSE else (vertices, faces)), process=False)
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
    """Vertex clustering: all vertices in one cell of a grid become their mean."""
    lowest, cell = vertices.min(axis=0), np.ptp(vertices, axis=0).max() / _CELLS
    cell_of = np.zeros(len(vertices), np.int32)
    for axis in range(3):  # One at a time, to save memory.
        cell_of = cell_of * (_CELLS + 1) + ((vertices[:, axis] - lowest[axis]) / cell).astype(np.int32)
    members = np.bincount(cell_of)
    means = (
        np.column_stack([np.bincount(cell_of, axis)[members > 0] for axis in vertices.T]) / members[members > 0, None]
    )
    faces = (np.cumsum(members > 0, dtype=np.int32) - 1)[cell_of][faces]
    return means, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _components(edges: np.ndarray, vertex_count: int) -> np.ndarray:
    graph = coo_matrix((np.ones(len(edges), bool), (edges[:, 0], edges[:, 1])), shape=(vertex_count,) * 2)
    return connected_components(graph, directed=False)[1]


def _convex_parts(vertices: np.ndarray, faces: np.ndarray) -> list[np.ndarray]:
    """The connected parts, if each is a convex solid; otherwise none."""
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
    """Whether a good share of the surface faces the centre, as the inside of a cup does."""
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


# From a mesh file to convex pieces, cached by content.

SUFFIXES = (".obj", ".stl", ".ply", ".glb", ".dae")
MAX_FILE_MB = 500
MAX_PIECES = 32
_CACHE_VERSION = b"2"


def convex_pieces(
    path: Path,
    scale: np.ndarray,
    size_limits: tuple[float, float],
    advice: str,
    max_pieces: int = MAX_PIECES,
    unit: float = 1.0,
) -> list[Convex]:
    """The mesh at `scale` per axis, in `unit` [m] unless it declares its own.

    `advice` ends the message for one whose longest side is outside `size_limits`.
    """
    require(path.suffix.lower() in SUFFIXES, f"{path} is not one of the mesh formats {', '.join(SUFFIXES)}.")
    data = read_bytes(path, MAX_FILE_MB)
    digest = hashlib.sha256(data)
    digest.update(_CACHE_VERSION + repr((scale.tolist(), size_limits, max_pieces, unit)).encode())
    cached = folder / "pieces" / f"{digest.hexdigest()[:32]}.npz" if (folder := cache_folder()) else None
    if cached:
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(cached) as stored:
            return [Convex.around(stored[name]) for name in stored.files]

    from grasp_envs.geometry.mesh_files import parse

    vertices, faces, declared = parse(path, data)
    del data  # A scan's file may have 500 MB.
    is_used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    if not is_used.all():  # A stray vertex is no part of the shape.
        vertices, faces = vertices[is_used], (np.cumsum(is_used) - 1)[faces]
    vertices = vertices * (scale * (declared or unit))
    advice = f"It declares a <unit> of {declared:g} m, which was applied." if declared else advice
    check_size(str(path), float(np.ptp(vertices, axis=0).max()), size_limits, advice)
    pieces = []
    for points in split(vertices, faces, max_pieces):
        with contextlib.suppress(InputError):  # A sliver without volume adds nothing to the shape.
            pieces.append(Convex.around(points))
    require(pieces, f"{path} is flat: it encloses no volume.")
    if cached:
        _store(cached, pieces)
    return [Convex.around(piece.vertices) for piece in pieces]  # Bit for bit what the cache will give.


def _store(cached: Path, pieces: list[Convex]) -> None:
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        buffer = io.BytesIO()
        np.savez(buffer, *[piece.vertices for piece in pieces])
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, buffer.getvalue())


def check_size(name: str, longest: float, limits: tuple[float, float], advice: str) -> None:
    require(
        limits[0] <= longest <= limits[1],
        f"{name} is {longest:.4g} m long, outside the {limits[0]:g} to {limits[1]:g} m that can be used. {advice}",
    )
