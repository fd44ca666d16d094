"""The vertices and faces of a Wavefront OBJ file.

trimesh's reader counts negative indices from the end of the whole file, which loses bodies. It also needs single
spaces, and holds a scan's text in memory many times over.
"""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from grasp_envs.geometry.instances import MAX_TRIANGLES


def read_obj(lines: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """(V, 3) and (T, 3). Raises `ValueError` with the line's number."""
    coordinates, corners = array("d"), array("q")
    for number, line in _statements(lines):
        kind, *words = line.split() or [""]
        try:
            if kind == "f":
                corners.extend(_triangles(line, words, len(coordinates) // 3))
            elif kind == "v":
                x, y, z = words[:3]  # A weight or a colour may follow.
                coordinates.extend((float(x), float(y), float(z)))
        except (ValueError, OverflowError):
            wanted = "three numbers, with points for decimals" if kind == "v" else "three or more vertex numbers"
            raise ValueError(f"line {number} is '{line.strip()[:80]}', but needs {wanted}.") from None
        if len(corners) > 3 * MAX_TRIANGLES:
            raise ValueError(f"it has too many triangles; the limit is {MAX_TRIANGLES:,}. Decimate it.")
    return np.frombuffer(coordinates).reshape(-1, 3), np.frombuffer(corners, np.int64).reshape(-1, 3) - 1


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line less its comment. One that ends in a backslash goes on in the next."""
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


def _triangles(line: str, references: list[str], vertices_so_far: int) -> list[int]:
    """A polygon as a fan. A reference is vertex/texture/normal; it counts from 1, or back from the latest vertex."""
    numbers = [int(each.partition("/")[0]) for each in references] if "/" in line else list(map(int, references))
    if "-" in line:
        numbers = [number + vertices_so_far + 1 if number < 0 else number for number in numbers]
    if len(numbers) == 3:
        return numbers
    first, second, third, *others = numbers
    return [corner for pair in pairwise([second, third, *others]) for corner in (first, *pair)]
