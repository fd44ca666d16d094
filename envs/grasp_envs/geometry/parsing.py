"""From the bytes of a mesh file to vertices and triangles."""

import io
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh

from grasp_envs.errors import InputError, require
from grasp_envs.files import too_deep
from grasp_envs.geometry.instances import STL_HEADER, STL_TRIANGLE, check_triangles, check_unfolded_size, stl_triangles
from grasp_envs.geometry.obj import read_obj

logging.getLogger("trimesh").setLevel(logging.CRITICAL)  # It warns of missing materials, which play no part here.


class Parsed(NamedTuple):
    vertices: np.ndarray
    """(V, 3), along the file's own axes, whichever of them it calls up."""
    faces: np.ndarray
    """(T, 3) vertex numbers."""
    unit: float | None = None
    """If the file declares another than the metre, which exporters write by default [m]."""


def parse(path: Path, data: bytes) -> Parsed:
    kind = path.suffix.lower()[1:]
    try:
        check_unfolded_size(path, kind, data)
        mesh = _read(kind, data)
    except InputError:
        raise
    except RecursionError:
        raise too_deep(path) from None
    except Exception as error:  # Each of trimesh's parsers fails in its own way.
        raise InputError(f"{path} cannot be read as {kind.upper()}: {error}") from error
    is_text = kind == "obj" or (kind == "stl" and stl_triangles(data) is None)
    require(len(mesh.faces) > 0, f"{path} holds no triangles." + " It was read as UTF-8 text." * is_text)
    check_triangles(path, len(mesh.faces))
    require(np.isfinite(mesh.vertices).all(), f"{path} has NaN or infinite vertices.")
    is_whole = mesh.faces.min() >= 0 and mesh.faces.max() < len(mesh.vertices)
    require(is_whole, f"{path} has faces that name missing vertices.")
    require(mesh.unit is None or 0 < mesh.unit < np.inf, f"{path} declares a <unit> of {mesh.unit} m.")
    return mesh


def _read(kind: str, data: bytes) -> Parsed:
    if kind == "obj":
        return Parsed(*read_obj(_text(data)))
    if kind == "stl" and (count := stl_triangles(data)) is not None:
        return _binary_stl(data, count)
    if kind == "stl":
        data = _text(data).read().encode()
    scene = trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True)
    vertices, faces, count = [np.zeros((0, 3))], [np.zeros((0, 3), int)], 0
    for node in scene.graph.nodes_geometry:  # `to_mesh` would also copy colours and textures.
        T_file_mesh, name = scene.graph[node]
        if isinstance(mesh := scene.geometry[name], trimesh.Trimesh) and len(mesh.faces):
            vertices.append(trimesh.transform_points(mesh.vertices, T_file_mesh))
            faces.append(count + (mesh.faces[:, ::-1] if np.linalg.det(T_file_mesh) < 0 else mesh.faces))
            count += len(mesh.vertices)
    return Parsed(np.vstack(vertices), np.vstack(faces), _collada_unit(data) if kind == "dae" else None)


def _text(data: bytes) -> io.TextIOWrapper:
    """Comments and names come in any encoding; the numbers are ASCII."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace")


def _binary_stl(data: bytes, count: int) -> Parsed:
    """Some exporters pad the file after its last triangle, which trimesh refuses."""
    present = (len(data) - STL_HEADER) // STL_TRIANGLE.itemsize
    if present < count:
        raise ValueError(f"it is cut short, with {present:,} of the {count:,} triangles that its header announces.")
    if len(data[STL_HEADER + count * STL_TRIANGLE.itemsize :].strip(b"\0 \r\n\x1a")) >= STL_TRIANGLE.itemsize:
        raise ValueError(f"its header announces {count:,} triangles, but it has data for {present:,}.")
    corners = np.frombuffer(data, STL_TRIANGLE, count, STL_HEADER)["corners"]
    return Parsed(corners.reshape(-1, 3), np.arange(3 * count).reshape(-1, 3))


def _collada_unit(data: bytes) -> float | None:
    import collada

    unit = collada.Collada(io.BytesIO(data), ignore=[collada.common.DaeError]).assetInfo.unitmeter
    return None if unit == 1 else unit
