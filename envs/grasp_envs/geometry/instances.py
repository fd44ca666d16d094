"""How much a mesh file will unfold to. GLB and DAE files can place one shape many times, so a small one can be huge."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grasp_envs.errors import require
from grasp_envs.files import MAX_NESTING, too_deep

MAX_TRIANGLES = 5_000_000
MAX_VERTICES = 3 * MAX_TRIANGLES
MAX_INSTANCES = 20_000
"""Of shapes, and likewise of the nodes that place them."""
_MAX_GLB_VALUES = 6 * MAX_VERTICES
"""Enough for positions, normals, colours and the like on every vertex."""
_GLB_TRIANGLES, _GLB_STRIP = 4, 5
STL_HEADER = 84
"""Bytes of a binary STL file before its triangles. The last four count them."""
STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("colour", "<u2")])


class _Shape(NamedTuple):
    triangles: int
    vertices: int


def check_triangles(path: Path, count: int) -> None:
    require(count <= MAX_TRIANGLES, f"{path} has {count:,} triangles; the limit is {MAX_TRIANGLES:,}. Decimate it.")


def check_unfolded_size(path: Path, kind: str, data: bytes) -> None:
    """Refuse a file that is too large, before anything in it is copied."""
    if kind not in ("glb", "dae"):
        check_triangles(path, _declared_triangles(kind, data))
        return
    triangles = vertices = 0
    for count, shape in enumerate(_glb_shapes(path, data) if kind == "glb" else _dae_shapes(path, data), start=1):
        _check_instances(path, count)
        triangles, vertices = triangles + shape.triangles, vertices + shape.vertices
    check_triangles(path, triangles)
    require(vertices <= MAX_VERTICES, f"{path} has {vertices:,} vertices; the limit is {MAX_VERTICES:,}. Decimate it.")


def stl_triangles(data: bytes) -> int | None:
    """What a binary STL file announces; None for text. The count's top byte is 0 or nearly, which no text has."""
    is_binary = len(data) >= STL_HEADER and data[STL_HEADER - 1] < ord("\t")
    return int.from_bytes(data[STL_HEADER - 4 : STL_HEADER], "little") if is_binary else None


def _declared_triangles(kind: str, data: bytes) -> int:
    """A lower bound that is known without parsing."""
    if kind == "obj":
        return data.count(b"\nf ")
    if kind == "stl":
        return stl_triangles(data) or data.count(b"endfacet")
    words = data[:4096].partition(b"element face")[2].split()
    return int(words[0]) if words and words[0].isdigit() else 0


def _glb_shapes(path: Path, data: bytes) -> Iterator[_Shape]:
    """From the JSON chunk alone. A mesh that no node places is still read, so it counts once."""
    require(data.startswith(b"glTF"), f"{path} cannot be read as GLB: it does not start with 'glTF'.")
    header = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    nodes, meshes = header.get("nodes", []), header.get("meshes", [])
    counts = [max(accessor["count"], 0) for accessor in header.get("accessors", [])]
    require(sum(counts) <= _MAX_GLB_VALUES, f"{path} lists {sum(counts):,} values; the limit is {_MAX_GLB_VALUES:,}.")

    def shapes(mesh: int, copies: int) -> Iterator[_Shape]:
        for primitive in meshes[mesh]["primitives"]:
            positions = primitive["attributes"]["POSITION"]
            corners, mode = counts[primitive.get("indices", positions)], primitive.get("mode", _GLB_TRIANGLES)
            triangles = {_GLB_TRIANGLES: corners // 3, _GLB_STRIP: max(corners - 2, 0)}.get(mode, 0)
            yield _Shape(copies * triangles, copies * counts[positions])

    roots = header["scenes"][header.get("scene", 0)].get("nodes", []) if header.get("scenes") else []
    unplaced = set(range(len(meshes)))
    for number in _walk(path, roots, lambda number: nodes[number].get("children", [])):
        if (mesh := nodes[number].get("mesh")) is not None:
            per_copy = nodes[number].get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
            yield from shapes(mesh, copies=max([1, *(counts[accessor] for accessor in per_copy.values())]))
            unplaced.discard(mesh)
    for mesh in unplaced:
        yield from shapes(mesh, copies=1)


def _dae_shapes(path: Path, data: bytes) -> Iterator[_Shape]:
    """pycollada keeps instances as references. It is trimesh that copies them."""
    import collada

    scene = collada.Collada(io.BytesIO(data), ignore=[collada.common.DaeError]).scene
    for node in _walk(path, scene.nodes if scene else [], lambda node: getattr(node, "children", None) or []):
        for primitive in node.geometry.primitives if isinstance(node, collada.scene.GeometryNode) else []:
            is_polygons = isinstance(primitive, collada.polylist.Polylist)
            triangles = int(primitive.nvertices) - 2 * len(primitive) if is_polygons else len(primitive)
            yield _Shape(triangles, 3 * triangles)


def _walk(path: Path, roots: Iterable[Any], children: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Every node of a scene, as often as it is placed."""
    waiting, count = [(root, 1) for root in roots], 0
    while waiting:
        (node, depth), count = waiting.pop(), count + 1
        _check_instances(path, count + len(waiting))
        if depth > MAX_NESTING:
            raise too_deep(path)
        waiting += [(child, depth + 1) for child in children(node)]
        yield node


def _check_instances(path: Path, count: int) -> None:
    require(count <= MAX_INSTANCES, f"{path} places too many nodes or shapes; the limit is {MAX_INSTANCES:,}.")
