"""From the bytes of a mesh file to vertices and triangles.

Start at `parse`. It checks how much the file will unfold to, and then has trimesh read it. Only OBJ has a reader of our
own, and the head of its section says why.
"""

import io
import json
import logging
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trimesh
from trimesh.exchange.stl import load_stl_binary

from grasp_envs.errors import InputError, require
from grasp_envs.files import MAX_NESTING, too_deep

logging.getLogger("trimesh").setLevel(logging.CRITICAL)  # It warns of missing materials, which play no part here.

_MAX_TRIANGLES = 5_000_000  # In one file. It admits a dense scan, and bounds time and memory.
_MAX_VERTICES = 3 * _MAX_TRIANGLES  # Enough for triangles that share no vertex.
_MAX_INSTANCES = 20_000  # Shapes that a GLB or DAE file may place, and likewise the nodes that place them.
_MAX_GLB_VALUES = 6 * _MAX_VERTICES  # Enough for positions, normals, colours and the like on every vertex.
_GLB_TRIANGLES = 4  # glTF's number for a list of separate triangles.
_GLB_STRIP = 5  # glTF's number for a strip of triangles.
_STL_HEADER = 84  # [bytes] What a binary STL file has before its triangles. The last four bytes count them.
_STL_TRIANGLE = 50  # [bytes] A normal, three corners and a colour.


class Mesh(NamedTuple):
    vertices: np.ndarray
    """(V, 3), along the file's own axes, whichever of them it calls up."""
    faces: np.ndarray
    """(T, 3) vertex numbers."""
    unit: float | None = None
    """The unit that the file declares [m]. It is None for the metre, which exporters write by default."""


def parse(path: Path, data: bytes) -> Mesh:
    """Read the mesh in the format that the path's suffix names, or raise an `InputError` that names the file."""
    kind = path.suffix.lower()[1:]
    try:
        _check_unfolded_size(path, kind, data)
        mesh = _read(kind, data)
    except InputError:
        raise
    except RecursionError:
        raise too_deep(path) from None
    except Exception as error:  # Each of trimesh's parsers fails in its own way.
        raise InputError(f"{path} cannot be read as {kind.upper()}: {error}") from error
    is_text = kind == "obj" or (kind == "stl" and _binary_stl_count(data) is None)
    hint = " It was read as UTF-8 text." if is_text else ""
    require(len(mesh.faces) > 0, f"{path} holds no triangles.{hint}")
    _check_triangles(path, len(mesh.faces))
    require(np.isfinite(mesh.vertices).all(), f"{path} has NaN or infinite vertices.")
    is_whole = mesh.faces.min() >= 0 and mesh.faces.max() < len(mesh.vertices)
    require(is_whole, f"{path} has faces that name missing vertices.")
    require(mesh.unit is None or 0 < mesh.unit < np.inf, f"{path} declares a <unit> of {mesh.unit} m.")
    return mesh


def _read(kind: str, data: bytes) -> Mesh:
    if kind == "obj":
        return Mesh(*_read_obj(_text(data)))
    if kind == "stl" and (count := _binary_stl_count(data)) is not None:
        return _binary_stl(data, count)
    if kind == "stl":
        data = _text(data).read().encode()
    scene = trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True)
    vertices, faces = [np.zeros((0, 3))], [np.zeros((0, 3), int)]
    count = 0
    for node in scene.graph.nodes_geometry:  # `to_mesh` would also copy colours and textures.
        T_file_mesh, name = scene.graph[node]
        if isinstance(mesh := scene.geometry[name], trimesh.Trimesh) and len(mesh.faces):
            vertices.append(trimesh.transform_points(mesh.vertices, T_file_mesh))
            faces.append(count + (mesh.faces[:, ::-1] if np.linalg.det(T_file_mesh) < 0 else mesh.faces))
            count += len(mesh.vertices)
    return Mesh(np.vstack(vertices), np.vstack(faces), _collada_unit(data) if kind == "dae" else None)


def _text(data: bytes) -> io.TextIOWrapper:
    """Stream the text, since a scan's may be 500 MB. Only ASCII matters, so bytes that are not UTF-8 do no harm."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace")


def _collada_unit(data: bytes) -> float | None:
    import collada

    unit = collada.Collada(io.BytesIO(data), ignore=[collada.common.DaeError]).assetInfo.unitmeter
    return None if unit == 1 else unit


def _binary_stl_count(data: bytes) -> int | None:
    """Return the number of triangles that a binary STL file announces, or None for a text file."""
    # Both kinds may start with "solid". But the count's top byte is 0 or nearly so, and text has no such byte.
    is_binary = len(data) >= _STL_HEADER and data[_STL_HEADER - 1] < ord("\t")
    return int.from_bytes(data[_STL_HEADER - 4 : _STL_HEADER], "little") if is_binary else None


def _binary_stl(data: bytes, count: int) -> Mesh:
    """Cut off the padding that some exporters add, for which trimesh would find no triangles at all."""
    present = (len(data) - _STL_HEADER) // _STL_TRIANGLE
    end = _STL_HEADER + count * _STL_TRIANGLE
    if present < count:
        raise ValueError(f"it is cut short, with {present:,} of the {count:,} triangles that its header announces.")
    if len(data[end:].strip(b"\0 \r\n\x1a")) >= _STL_TRIANGLE:
        raise ValueError(f"its header announces {count:,} triangles, but it has data for {present:,}.")
    mesh = load_stl_binary(io.BytesIO(data[:end]))
    return Mesh(mesh.get("vertices", np.zeros((0, 3))), mesh.get("faces", np.zeros((0, 3), int)))


# Wavefront OBJ
#
# trimesh 5.2 misreads files that exporters do write. It counts negative indices from the end of the whole file, which
# silently loses bodies, and it finds no faces in a file with tabs. It duplicates and reorders vertices by normal and
# material, which changes the convex pieces, and it holds a scan's text in memory many times over.


def _read_obj(lines: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices (V, 3) and triangles (T, 3). Raises `ValueError` with the line's number."""
    coordinates, corners = array("d"), array("q")
    for number, line in _statements(lines):
        kind, *words = line.split() or [""]
        try:
            if kind == "f":
                corners.extend(_fan(line, words, len(coordinates) // 3))
            elif kind == "v":
                x, y, z = words[:3]  # A weight or a colour may follow.
                coordinates.extend((float(x), float(y), float(z)))
        except (ValueError, OverflowError):
            wanted = "three numbers, with points for decimals" if kind == "v" else "three or more vertex numbers"
            raise ValueError(f"line {number} is '{line.strip()[:80]}', but needs {wanted}.") from None
        if len(corners) > 3 * _MAX_TRIANGLES:
            raise ValueError(f"it has too many triangles; the limit is {_MAX_TRIANGLES:,}. Decimate it.")
    return np.frombuffer(coordinates).reshape(-1, 3), np.frombuffer(corners, np.int64).reshape(-1, 3) - 1


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each line's number and its text without the comment. A backslash at its end joins the next line."""
    parts: list[str] = []
    for number, line in enumerate(chain(lines, [""]), start=1):
        if "#" in line:
            line = line.partition("#")[0]
        if "\\" in line and line.rstrip().endswith("\\") and (parts or line.split()[0] in ("v", "f")):
            parts.append(line.rstrip()[:-1])
        elif parts:
            yield number, " ".join([*parts, line])
            parts = []
        else:
            yield number, line


def _fan(line: str, references: list[str], vertices_so_far: int) -> list[int]:
    """Cut a polygon into a fan. A reference is vertex/texture/normal, from 1 or back from the latest vertex."""
    numbers = [int(each.partition("/")[0]) for each in references] if "/" in line else list(map(int, references))
    if "-" in line:
        numbers = [number + vertices_so_far + 1 if number < 0 else number for number in numbers]
    if len(numbers) == 3:
        return numbers
    first, second, third, *others = numbers
    return [corner for pair in pairwise([second, third, *others]) for corner in (first, *pair)]


# How much a file will unfold to. GLB and DAE files can place one shape many times, so a small one can be huge.


class _ShapeSize(NamedTuple):
    triangles: int
    vertices: int


def _check_unfolded_size(path: Path, kind: str, data: bytes) -> None:
    """Refuse a file that is too large, before anything in it is copied."""
    if kind not in ("glb", "dae"):
        _check_triangles(path, _declared_triangles(kind, data))
        return
    triangles = vertices = 0
    for count, shape in enumerate(_glb_shapes(path, data) if kind == "glb" else _dae_shapes(path, data), start=1):
        _check_instances(path, count)
        triangles += shape.triangles
        vertices += shape.vertices
    _check_triangles(path, triangles)
    require(
        vertices <= _MAX_VERTICES, f"{path} has {vertices:,} vertices; the limit is {_MAX_VERTICES:,}. Decimate it."
    )


def _check_triangles(path: Path, count: int) -> None:
    require(count <= _MAX_TRIANGLES, f"{path} has {count:,} triangles; the limit is {_MAX_TRIANGLES:,}. Decimate it.")


def _check_instances(path: Path, count: int) -> None:
    require(count <= _MAX_INSTANCES, f"{path} places too many nodes or shapes; the limit is {_MAX_INSTANCES:,}.")


def _declared_triangles(kind: str, data: bytes) -> int:
    """Return a lower bound on the number of triangles that is known without parsing."""
    if kind == "obj":
        return data.count(b"\nf ")
    if kind == "stl":
        return _binary_stl_count(data) or data.count(b"endfacet")
    words = data[:4096].partition(b"element face")[2].split()
    return int(words[0]) if words and words[0].isdigit() else 0


def _glb_shapes(path: Path, data: bytes) -> Iterator[_ShapeSize]:
    """Yield sizes from the JSON chunk alone. A mesh that no node places is still read, so it counts once."""
    require(data.startswith(b"glTF"), f"{path} cannot be read as GLB: it does not start with 'glTF'.")
    header = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    nodes, meshes = header.get("nodes", []), header.get("meshes", [])
    counts = [max(accessor["count"], 0) for accessor in header.get("accessors", [])]
    require(sum(counts) <= _MAX_GLB_VALUES, f"{path} lists {sum(counts):,} values; the limit is {_MAX_GLB_VALUES:,}.")

    def shapes(mesh: int, copies: int) -> Iterator[_ShapeSize]:
        for primitive in meshes[mesh]["primitives"]:
            positions = primitive["attributes"]["POSITION"]
            corners = counts[primitive.get("indices", positions)]
            mode = primitive.get("mode", _GLB_TRIANGLES)
            triangles = {_GLB_TRIANGLES: corners // 3, _GLB_STRIP: max(corners - 2, 0)}.get(mode, 0)
            yield _ShapeSize(copies * triangles, copies * counts[positions])

    roots = header["scenes"][header.get("scene", 0)].get("nodes", []) if header.get("scenes") else []
    unplaced = set(range(len(meshes)))
    for number in _walk(path, roots, lambda number: nodes[number].get("children", [])):
        if (mesh := nodes[number].get("mesh")) is not None:
            per_copy = nodes[number].get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
            yield from shapes(mesh, copies=max([1, *(counts[accessor] for accessor in per_copy.values())]))
            unplaced.discard(mesh)
    for mesh in unplaced:
        yield from shapes(mesh, copies=1)


def _dae_shapes(path: Path, data: bytes) -> Iterator[_ShapeSize]:
    """Yield sizes from pycollada, which keeps instances as references. It is trimesh that copies them."""
    import collada

    scene = collada.Collada(io.BytesIO(data), ignore=[collada.common.DaeError]).scene
    for node in _walk(path, scene.nodes if scene else [], lambda node: getattr(node, "children", None) or []):
        for primitive in node.geometry.primitives if isinstance(node, collada.scene.GeometryNode) else []:
            is_polygons = isinstance(primitive, collada.polylist.Polylist)
            triangles = int(primitive.nvertices) - 2 * len(primitive) if is_polygons else len(primitive)
            yield _ShapeSize(triangles, 3 * triangles)


def _walk(path: Path, roots: Iterable[Any], children: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Yield every node of a scene, as often as it is placed."""
    waiting = [(root, 1) for root in roots]
    count = 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        _check_instances(path, count + len(waiting))
        if depth > MAX_NESTING:
            raise too_deep(path)
        waiting += [(child, depth + 1) for child in children(node)]
        yield node
