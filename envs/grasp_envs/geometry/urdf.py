"""URDF files, read into plain records. Start at `Urdf.read`. Xacro and MJCF are turned into URDF first."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.files import MAX_NESTING, read_text, too_deep
from grasp_envs.geometry import convex
from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.meshes import convex_pieces
from grasp_envs.geometry.mjcf import MJCF
from grasp_envs.geometry.ros_packages import Packages
from grasp_envs.geometry.sandbox import MAX_FILE_MB
from grasp_envs.geometry.transforms import from_rpy, pose, rotation_about, unit
from grasp_envs.geometry.xacro import XACRO

MAX_LINKS = 500  # The tree is walked by recursion, with a scan of all joints at each link.
MAX_SHAPES = 2_000  # Collision shapes, and likewise visual ones. Each may place a whole mesh.
_MESH_SIZE_LIMITS = (0.0002, 1.0)  # [m] A mesh whose longest side is outside these is probably in other units.
FREE_KINDS = ("planar", "floating")  # Joints that carry a whole robot about. They stay at their origin.
# From a joint's type in the file to its `Joint.kind`.
_KINDS = {"fixed": "fixed", "revolute": "revolute", "continuous": "revolute", "prismatic": "prismatic"}
_KINDS |= {kind: kind for kind in FREE_KINDS}


@dataclass(frozen=True, eq=False)
class Joint:
    name: str
    kind: str
    """It is fixed, revolute, prismatic, or one of `FREE_KINDS`."""
    parent: str
    child: str
    T_parent_child: np.ndarray
    """The child's pose at a joint value of 0."""
    axis: np.ndarray
    limits: tuple[float, float] | None
    mimic: tuple[str, float, float] | None
    """The joint that this one follows, with the multiplier and the offset."""
    speed: float = 0.0
    """Its speed limit, or 0 if the file gives none [rad/s or m/s]."""

    def at(self, value: float) -> np.ndarray:
        """Return `T_parent_child` at this joint value."""
        if self.kind == "revolute":
            return self.T_parent_child @ pose(rotation_about(self.axis, value))
        if self.kind == "prismatic":
            return self.T_parent_child @ pose(translation=self.axis * value)
        return self.T_parent_child


class Urdf:
    """A tree of links. Meshes are read only for the links asked about, so an arm's need not be present."""

    def __init__(self, text: str, source: Path, xacro_args: Mapping[str, str] | None = None) -> None:
        self.source = source
        self._packages = Packages(source)
        robot, self.warnings = _plain_urdf(text, source, xacro_args or {})
        require(robot.tag == "robot", f"{source} starts with <{robot.tag}>, where URDF has <robot> and MJCF <mujoco>.")
        links = robot.findall("link")
        require(links, f"{source} has no links. If it only defines xacro macros, give the file that calls them.")
        require(len(links) <= MAX_LINKS, f"{source} has {len(links)} links; the limit is {MAX_LINKS}.")
        shapes = max(len(robot.findall(f"link/{role}")) for role in ("collision", "visual"))
        require(shapes <= MAX_SHAPES, f"{source} has {shapes:,} shapes; the limit is {MAX_SHAPES:,}.")
        self.links = {link.get("name", ""): link for link in links}
        require(len(self.links) == len(links), f"{source} has two links of the same name.")
        self.joints = [self._joint(element) for element in robot.findall("joint")]
        require(len({j.name for j in self.joints}) == len(self.joints), f"{source} has two joints of the same name.")
        children = [joint.child for joint in self.joints]
        for child in children:
            require(children.count(child) == 1, f"{source}: link {child} has two parents. A URDF must be a tree.")
        roots = [name for name in self.links if name not in children]
        require(len(roots) == 1, f"{source} must have one root link, but has {len(roots)}: {', '.join(roots)}.")
        self.root = roots[0]
        require(len(self.joints_below(self.root)) == len(self.joints), f"{source} has joints that form a loop.")

    @staticmethod
    def read(path: Path, xacro_args: Mapping[str, str] | None = None) -> "Urdf":
        return Urdf(read_text(path, MAX_FILE_MB), path, xacro_args)

    def joints_below(self, link: str) -> list[Joint]:
        """List the joints below a link depth first, so that a parent comes before its children."""
        below = []
        for joint in self.joints:
            if joint.parent == link:
                below += [joint, *self.joints_below(joint.child)]
        return below

    def mass(self, link: str) -> float | None:
        mass = self._numbers(self.links[link].find("inertial/mass"), "value", (0.0,))[0]
        return float(mass) if mass > 0 else None

    def centre_of_mass(self, link: str) -> np.ndarray | None:
        """Return the centre of mass in the link's frame, if the file states one."""
        origin = self.links[link].find("inertial/origin")
        return None if origin is None else self._numbers(origin, "xyz", (0.0, 0.0, 0.0))

    def has(self, link: str, role: str) -> bool:
        return self.links[link].find(role) is not None

    def pieces(self, link: str, role: str, max_pieces: int) -> list[Convex]:
        """Return the link's `collision` or `visual` shapes, in its own frame."""
        pieces = []
        for element in self.links[link].findall(role):
            shape = element.find("geometry/*")
            if shape is None:
                raise InputError(f"{self.source}: a <{role}> of link {link} has no geometry.")
            try:
                shapes = self._shape(shape, max_pieces)
            except InputError as error:
                raise InputError(f"{self.source}, link {link}: {error}") from error
            pieces += [piece.moved(self._origin(element)) for piece in shapes]
        return pieces

    def missing_visuals(self, link: str) -> list[str]:
        missing = []
        for mesh in self.links[link].findall("visual/geometry/mesh"):
            try:
                self._packages.mesh(mesh.get("filename", ""))
            except InputError:
                missing.append(mesh.get("filename", ""))
        return missing

    def mesh_files(self) -> list[Path]:
        """List every mesh that the file names and that exists."""
        files = []
        for mesh in (mesh for link in self.links.values() for mesh in link.iter("mesh")):
            try:
                files.append(self._packages.mesh(mesh.get("filename", "")))
            except InputError:
                continue
        return files

    def _shape(self, shape: Element, max_pieces: int) -> list[Convex]:
        if shape.tag == "mesh":
            advice = 'If it is in millimetres, give its <mesh> scale="0.001 0.001 0.001".'
            scale = self._numbers(shape, "scale", (1.0, 1.0, 1.0))
            path = self._packages.mesh(shape.get("filename", ""))
            return convex_pieces(path, scale, _MESH_SIZE_LIMITS, advice, max_pieces)
        if shape.tag == "hull":  # Not URDF's own: it stands for the shapes of MJCF that URDF lacks.
            count = max(len(shape.get("points", "").split()) // 3, 1)
            return [Convex.around(self._numbers(shape, "points", (0.0,) * 3 * count).reshape(-1, 3))]
        radius, length = (float(self._numbers(shape, name, (0.0,))[0]) for name in ("radius", "length"))
        if shape.tag == "box":
            return [convex.box(self._numbers(shape, "size", (0.0, 0.0, 0.0)))]
        if shape.tag == "cylinder":
            return [convex.cylinder(radius, length)]
        if shape.tag == "sphere":
            return [convex.ellipsoid([radius] * 3)]
        if shape.tag == "capsule":
            ball = convex.ellipsoid([radius] * 3).vertices
            return [Convex.around(ball + np.sign(ball[:, 2:]) * [0, 0, length / 2])]
        raise InputError(f"<{shape.tag}> is not a box, cylinder, sphere, capsule or mesh.")

    def _joint(self, element: Element) -> Joint:
        name, kind = element.get("name", ""), element.get("type", "")
        require(kind in _KINDS, f"{self.source}: joint {name} is of type '{kind}', not {', '.join(_KINDS)}.")
        ends = [end.get("link", "") if (end := element.find(tag)) is not None else "" for tag in ("parent", "child")]
        for link in ends:
            require(link in self.links, f"{self.source}: joint {name} names link '{link}', which does not exist.")
        axis = self._numbers(element.find("axis"), "xyz", (1.0, 0.0, 0.0))
        require(kind in ("fixed", *FREE_KINDS) or axis.any(), f"{self.source}: joint {name} has an axis of length 0.")
        lower, upper = (float(self._numbers(element.find("limit"), key, (0.0,))[0]) for key in ("lower", "upper"))
        is_limited = any(element.find(f"limit[@{key}]") is not None for key in ("lower", "upper"))
        limits = (min(lower, upper), max(lower, upper)) if is_limited and kind != "continuous" else None
        mimic = None
        if (tag := element.find("mimic")) is not None and kind != "fixed":
            factor = self._numbers(tag, "multiplier", (1.0,))[0]
            offset = self._numbers(tag, "offset", (0.0,))[0]
            mimic = (tag.get("joint", ""), float(factor), float(offset))
        speed = 0.0
        with contextlib.suppress(InputError):  # A hand needs none, and an arm that has none moves slowly.
            speed = abs(float(self._numbers(element.find("limit"), "velocity", (0.0,))[0]))
        return Joint(name, _KINDS[kind], ends[0], ends[1], self._origin(element), unit(axis), limits, mimic, speed)

    def _origin(self, element: Element) -> np.ndarray:
        origin = element.find("origin")
        zero = (0.0, 0.0, 0.0)
        return pose(from_rpy(*self._numbers(origin, "rpy", zero)), self._numbers(origin, "xyz", zero))

    def _numbers(self, element: Element | None, key: str, default: tuple[float, ...]) -> np.ndarray:
        """Read an attribute that must hold as many numbers as `default` does."""
        if element is None or not (text := element.get(key, "").strip()):
            return np.array(default)
        try:
            values = [float(word) for word in text.split()]
        except ValueError:
            values = []
        if key == "scale" and len(values) == 1:
            values *= 3
        require(
            len(values) == len(default) and all(map(math.isfinite, values)),
            f'{self.source}: <{element.tag} {key}="{text}"> needs {len(default)} finite number(s).',
        )
        return np.array(values)


def _plain_urdf(text: str, source: Path, xacro_args: Mapping[str, str]) -> tuple[Element, list[str]]:
    """Convert the file if it is xacro or MJCF. Returns the URDF's top element, and the conversion's warnings."""
    top = _parse_xml(text, source)
    is_xacro = source.suffix.lower() == ".xacro" or any(element.tag.startswith("xacro:") for element in top.iter())
    if top.tag == "mujoco" or is_xacro or xacro_args:
        require(top.tag != "mujoco" or not xacro_args, f"{source} is MJCF, which takes no [xacro_args].")
        converted = (MJCF if top.tag == "mujoco" else XACRO).ask(source, xacro_args)
        return _parse_xml(converted.urdf, source), converted.warnings
    return top, []


def _parse_xml(text: str, source: Path) -> Element:
    """Parse without namespaces, because vendors' Gazebo tags often use prefixes that they never declare."""

    def refuse_entities(*_: object) -> None:
        raise InputError(f"{source} declares XML entities, which a URDF has no use for.")

    def start(tag: str, attributes: dict[str, str]) -> None:
        open_elements.append(builder.start(tag, attributes))
        if len(open_elements) > MAX_NESTING:
            raise too_deep(source)

    def end(tag: str) -> None:
        open_elements.pop()
        builder.end(tag)

    open_elements: list[Element] = []
    builder = TreeBuilder()
    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.EntityDeclHandler = refuse_entities
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise InputError(f"{source} is not well-formed XML: {error}.") from error
    return builder.close()
