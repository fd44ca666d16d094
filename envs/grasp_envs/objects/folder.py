"""Loading a user's folder of meshes and URDF files as objects. Start at `load_folder`."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.convex import Convex, all_vertices, mass_properties
from grasp_envs.geometry.meshes import MAX_PIECES, SUFFIXES, check_size, convex_pieces
from grasp_envs.geometry.transforms import apply
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.objects.solid import DENSITY, Solid

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}  # [m] What `--object_units` may be.
SIZE_LIMITS = (0.004, 0.5)  # [m] An object whose longest side is outside these is probably in other units.
MAX_OBJECTS = 20_000  # Mesh files in one folder. All of its objects are held in memory.
_DENSITY_LIMITS = (25, 25_000)  # [kg/m³] From foam to past the densest metal. A figure in g/cm³ is below them.
_MAX_OUTSIDE_HULL = 0.001  # [m] A centre of mass that is further outside the shape's hull cannot be real.
_ADAGRASP_FILE = "obj_com_vhacd.obj"  # In AdaGrasp's layout, each object has a folder with a mesh of this name.
# Files of these kinds are not read, but are listed as rejected rather than passed over in silence.
_OTHER_FORMATS = (".step", ".stp", ".iges", ".igs", ".fbx", ".gltf", ".3mf", ".off", ".blend", ".sdf", ".usd", ".usdz")

Progress = Callable[[Sequence[Path]], Iterable[Path]]


@dataclass(frozen=True)
class FolderReport:
    usable: list[Solid]
    rejected: dict[str, str]
    """The reason for each file, by its path within the folder."""


def load_folder(folder: Path, units: str = "m", progress: Progress = iter, density: float = DENSITY) -> FolderReport:
    """Load every object in a folder, at any depth. A faulty file is reported, and does not stop the rest."""
    require(folder.is_dir(), f"the object folder {folder} does not exist or is not a folder.")
    require(units in UNITS, f"object units must be one of {', '.join(UNITS)}, not '{units}'.")
    low, high = _DENSITY_LIMITS
    require(
        low <= density <= high, f"--density is in kg/m³, from {low:,} to {high:,}, not {density:g}. Steel has 7,850."
    )
    paths = _object_files(folder)
    require(paths, f"{folder} holds no {', '.join(SUFFIXES)} or .urdf files.")
    usable: dict[str, Solid] = {}
    rejected = {}
    for path in progress(paths):
        relative = path.relative_to(folder)
        is_named_by_folder = path.name == _ADAGRASP_FILE and path.parent != folder
        label = _printable(relative.parent if is_named_by_folder else relative.with_suffix(""))
        if label in usable:  # The suffix tells box.obj from box.stl.
            label = _printable(relative)
        try:
            usable[label] = load_object(path, label, units, density=density)
        except InputError as error:
            rejected[_printable(relative)] = _printable(error)
    return FolderReport(list(usable.values()), rejected)


def load_object(
    path: Path, name: str, units: str = "m", *, density: float = DENSITY, even_density: bool = False
) -> Solid:
    """Load a mesh or a URDF as one rigid object.

    `units` is for bare meshes, since a URDF is in metres by definition. `even_density` ignores a URDF's centre of mass.
    `density` is for an object whose file gives no mass [kg/m³].
    """
    if path.suffix.lower() != ".urdf":
        advice = f"It was read in {units}; if the file has other units, pass --object_units {'|'.join(UNITS)}."
        return Solid.of(name, convex_pieces(path, np.ones(3), SIZE_LIMITS, advice, unit=UNITS[units]), density=density)
    urdf = Urdf.read(path)
    poses = {urdf.root: np.eye(4)}
    for joint in urdf.joints_below(urdf.root):  # Objects are rigid: any joints stay at rest.
        poses[joint.child] = poses[joint.parent] @ joint.at(float(np.clip(0, *(joint.limits or (0, 0)))))
    role = "collision" if any(urdf.has(link, "collision") for link in poses) else "visual"
    shapes = {link: [piece.moved(T) for piece in urdf.pieces(link, role, MAX_PIECES)] for link, T in poses.items()}
    pieces = [piece for shape in shapes.values() for piece in shape]
    require(pieces, f"{path} has no geometry.")
    longest = float(np.ptp(all_vertices(pieces), axis=0).max())
    check_size(str(path), longest, SIZE_LIMITS, "A URDF's lengths are metres, whatever --object_units says.")
    centre = None if even_density else _centre_of_mass(urdf, poses, shapes)
    return Solid.of(name, pieces, sum(urdf.mass(link) or 0.0 for link in poses), density, centre)


def _centre_of_mass(urdf: Urdf, poses: dict[str, np.ndarray], shapes: dict[str, list[Convex]]) -> np.ndarray | None:
    """Combine the links' masses, each at its inertial origin or else in the middle of its shape.

    Returns None if the file gives no mass, or if the result lies outside the object.
    """
    from scipy.spatial import ConvexHull  # Slow to import, and seldom needed.

    masses, centres = [], []
    for link, T_root_link in poses.items():
        if mass := urdf.mass(link):
            stated = urdf.centre_of_mass(link)
            middle = mass_properties(shapes[link])[1] if shapes[link] else T_root_link[:3, 3]
            masses.append(mass)
            centres.append(middle if stated is None else apply(T_root_link, stated))
    if not masses:
        return None
    centre = np.average(centres, axis=0, weights=masses)
    hull = ConvexHull(all_vertices([piece for shape in shapes.values() for piece in shape])).equations
    is_possible = (hull[:, :3] @ centre + hull[:, 3]).max() < _MAX_OUTSIDE_HULL
    return centre if is_possible else None  # Exporters leave 0 0 0 wherever the mesh lies.


def _object_files(folder: Path) -> list[Path]:
    """List one file for each object. Meshes that a URDF uses are its parts, and not objects of their own."""
    paths: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        visible = (name for name in folders if not name.startswith(".") and name != "__MACOSX")
        folders[:] = sorted(name for name in visible if Path(parent, name).resolve() not in visited)
        if _ADAGRASP_FILE in names:
            folders.clear()
            names = [_ADAGRASP_FILE]
        known = (name for name in names if name.lower().endswith((*SUFFIXES, ".urdf", *_OTHER_FORMATS)))
        paths += [Path(parent, name) for name in sorted(known) if not name.startswith(".")]
        require(len(paths) <= MAX_OBJECTS, f"{folder} holds more than {MAX_OBJECTS:,} mesh files, which is the limit.")
    parts = set()
    for path in paths:
        if path.suffix.lower() == ".urdf":
            with contextlib.suppress(InputError):  # Loading it will report the fault.
                parts |= {mesh.resolve() for mesh in Urdf.read(path).mesh_files()}
    return [path for path in paths if path.resolve() not in parts]


def _printable(name: object) -> str:
    """A file name need not be valid UTF-8, but reports must be."""
    return str(name).encode("utf-8", "replace").decode()
