"""From a mesh file to convex pieces, cached by content."""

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

    from grasp_envs.geometry.decomposition import split  # trimesh is slow to import.
    from grasp_envs.geometry.parsing import parse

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
