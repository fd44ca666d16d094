"""From a mesh file to convex pieces, cached by content.

Start at `convex_pieces`. `mesh_files.py` reads the file, and `decomposition.py` splits a concave solid with V-HACD.
"""

import contextlib
import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.files import cache_folder, read_bytes, write_atomically
from grasp_envs.geometry.convex import Convex

SUFFIXES = (".obj", ".stl", ".ply", ".glb", ".dae")
MAX_PIECES = 32  # The most pieces that V-HACD makes of an object, since each slows the physics.
_MAX_FILE_MB = 500  # [MB] A mesh file is held in memory whole.
_CACHE_VERSION = b"2"  # Part of each cache key. Raise it when the same file would give other pieces.


def convex_pieces(
    path: Path,
    scale: np.ndarray,
    size_limits: tuple[float, float],
    advice: str,
    max_pieces: int = MAX_PIECES,
    unit: float = 1.0,
) -> list[Convex]:
    """Return the pieces of a mesh, scaled by `scale` per axis. It is in `unit` [m] unless it declares its own.

    A mesh whose longest side is outside `size_limits` is refused, with a message that ends in `advice`.
    """
    require(path.suffix.lower() in SUFFIXES, f"{path} is not one of the mesh formats {', '.join(SUFFIXES)}.")
    data = read_bytes(path, _MAX_FILE_MB)
    digest = hashlib.sha256(data)
    digest.update(_CACHE_VERSION + repr((scale.tolist(), size_limits, max_pieces, unit)).encode())
    folder = cache_folder()
    cached = folder / "pieces" / f"{digest.hexdigest()[:32]}.npz" if folder else None
    if cached:
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(cached) as stored:
            return [Convex.around(stored[name]) for name in stored.files]

    # Both import trimesh, which would triple the time that a worker takes to start.
    from grasp_envs.geometry.decomposition import decompose
    from grasp_envs.geometry.mesh_files import parse

    vertices, faces, declared = parse(path, data)
    del data  # A scan's file may have 500 MB.
    is_used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    if not is_used.all():  # A stray vertex is no part of the shape.
        vertices, faces = vertices[is_used], (np.cumsum(is_used) - 1)[faces]
    vertices = vertices * (scale * (declared or unit))
    if declared:
        advice = f"It declares a <unit> of {declared:g} m, which was applied."
    check_size(str(path), float(np.ptp(vertices, axis=0).max()), size_limits, advice)
    pieces = []
    for points in decompose(vertices, faces, max_pieces):
        with contextlib.suppress(InputError):  # A sliver without volume adds nothing to the shape.
            pieces.append(Convex.around(points))
    require(pieces, f"{path} is flat: it encloses no volume.")
    if cached:
        _store(cached, pieces)
    return [Convex.around(piece.vertices) for piece in pieces]  # Bit for bit what the cache will give.


def check_size(name: str, longest: float, limits: tuple[float, float], advice: str) -> None:
    require(
        limits[0] <= longest <= limits[1],
        f"{name} is {longest:.4g} m long, outside the {limits[0]:g} to {limits[1]:g} m that can be used. {advice}",
    )


def _store(cached: Path, pieces: list[Convex]) -> None:
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        buffer = io.BytesIO()
        np.savez(buffer, *[piece.vertices for piece in pieces])
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, buffer.getvalue())
