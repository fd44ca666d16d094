"""Parsing a mesh, and splitting it into convex parts."""

import io
import logging
from pathlib import Path

import numpy as np
import trimesh
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, QhullError

from grasp_envs.errors import InputError, require
from grasp_envs.files import too_deep
from grasp_envs.geometry.instances import check_triangles, check_unfolded_size

_MAX_PARTS = 128
_CONVEX_SHARE = 0.93
"""A solid that fills this much of its hull is taken as its hull."""

logging.getLogger("trimesh").setLevel(logging.CRITICAL)  # It warns of missing materials, which play no part here.


def parse(path: Path, data: bytes) -> trimesh.Trimesh:
    kind = path.suffix.lower()[1:]
    try:
        check_unfolded_size(path, kind, data)
        if kind == "obj" or (kind == "stl" and b"endfacet" in data[:4096]):
            # Comments and names come in any encoding; the numbers are ASCII.
            data = data.removeprefix(b"\xef\xbb\xbf").decode("ascii", "ignore").encode().replace(b"\r", b"\n")
        mesh = trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True).to_mesh()
    except InputError:
        raise
    except RecursionError:
        raise too_deep(path) from None
    except Exception as error:  # Each of trimesh's parsers fails in its own way.
        raise InputError(f"{path} cannot be read as {kind.upper()}: {error}") from error
    require(len(mesh.faces) > 0, f"{path} holds no triangles.")
    check_triangles(path, len(mesh.faces))
    require(np.isfinite(mesh.vertices).all(), f"{path} has NaN or infinite vertices.")
    require(mesh.faces.max() < len(mesh.vertices), f"{path} has faces that name missing vertices.")
    return trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)


def split(mesh: trimesh.Trimesh, max_pieces: int) -> list[np.ndarray]:
    """Point sets whose hulls make up the solid. A file that is already in convex parts keeps them."""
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
