"""A hand's rigid bodies and joints, and its one closing motion.

A `Mechanism` is what a file says, and `read_mechanism` reads it. `Kinematics` adds what analysis finds: which bodies
are fingers, and how they close. The *closure* of a hand runs from 0 (open) to 1 (closed). A *driver* is a joint that
mimics no other, so the drivers' values fix those of all joints.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.convex import Convex, all_vertices, mass_properties
from grasp_envs.geometry.transforms import pose
from grasp_envs.geometry.urdf import Joint, Urdf

MAX_JOINTS = 40  # The most moving joints that a hand may have.
PIECES_PER_MESH = 6  # The most convex pieces that a concave mesh is split into. Each one slows the physics.
_DENSITY = 2700.0  # [kg/m³] Aluminium, for links whose file gives no mass.
_MARKER_SIZE = 0.021  # [m] Files draw their tool frame as a ball of up to 20 mm. Wrist cameras are larger.

Motion = dict[str, tuple[float, float]]  # The (open, closed) values of each driver.


@dataclass(frozen=True, eq=False)
class Body:
    """A link together with all that is fixed to it."""

    name: str
    parent: int
    """The number of the parent body, or -1 for the palm."""
    joint: Joint | None
    """The joint to the parent. Its transform starts at the parent body's frame, and its mimic names a driver."""
    pieces: tuple[Convex, ...]
    mass: float


@dataclass(frozen=True, eq=False)
class Mechanism:
    """A tree of bodies that hangs from the palm."""

    bodies: tuple[Body, ...]
    """The palm comes first, in the base link's frame, and parents come before their children."""

    @property
    def joints(self) -> list[Joint]:
        return [body.joint for body in self.bodies if body.joint]

    @property
    def drivers(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.mimic is None]

    def joint_values(self, drivers: Mapping[str, float]) -> dict[str, float]:
        """Return the values of all joints. A mimic outranks the follower's own limits, which often contradict it."""
        values = {}
        for joint in self.joints:
            name, factor, offset = joint.mimic or (joint.name, 1.0, 0.0)
            values[joint.name] = float(drivers[name] * factor + offset)
        return values

    def poses(self, joints: Mapping[str, float]) -> list[np.ndarray]:
        """Return `T_base_body` for each body."""
        poses: list[np.ndarray] = []
        for body in self.bodies:
            poses.append(poses[body.parent] @ body.joint.at(joints[body.joint.name]) if body.joint else np.eye(4))
        return poses

    def pieces(self, joints: Mapping[str, float], T_frame_base: np.ndarray) -> list[tuple[Convex, int]]:
        """Return each convex piece in the given frame, with its body's number."""
        poses = [T_frame_base @ T for T in self.poses(joints)]
        return [(piece.moved(poses[i]), i) for i, body in enumerate(self.bodies) for piece in body.pieces]

    def branches(self) -> list[list[int]]:
        """Return the numbers of the bodies in each subtree that hangs from the palm and has any geometry."""
        branches: dict[int, list[int]] = {}
        for i, body in enumerate(self.bodies):
            if body.parent == 0:
                branches[i] = [i]
            for members in branches.values():
                if body.parent in members:
                    members.append(i)
        return [members for members in branches.values() if any(self.bodies[i].pieces for i in members)]


@dataclass(frozen=True, eq=False)
class Stroke:
    """Where the fingertips are at S even steps of closure, for a hand with F fingers.

    All is in the hand frame, in which the fingers point along -z and the first one closes along +x.
    """

    width: np.ndarray
    """(S,): the gap between the pads, which never grows [m]."""
    point: np.ndarray
    """(S, 3): the grasp point, which is between the fingertips and at their lowest point."""
    pads: np.ndarray
    """(S, F, 3): the middle of each pad, at its finger's lowest point."""
    directions: np.ndarray
    """(F, 2): the way each finger closes."""
    half_widths: np.ndarray
    """(F,): half the width of each pad [m]."""

    @property
    def closures(self) -> np.ndarray:
        return np.linspace(0, 1, len(self.width))

    def at(self, table: np.ndarray, closure: float) -> np.ndarray:
        """Interpolate one of the tables above at this closure."""
        place = closure * (len(table) - 1)
        row = min(int(place), len(table) - 2)
        return table[row] + (place - row) * (table[row + 1] - table[row])


@dataclass(frozen=True, eq=False)
class Kinematics:
    """What analysis finds in a URDF: where every part of the hand is, at any closure."""

    name: str
    mechanism: Mechanism = field(repr=False)
    finger_bodies: tuple[tuple[int, ...], ...] = field(repr=False)
    """The numbers of each finger's bodies, from its root to its tip."""
    motion: Motion = field(repr=False)
    T_hand_base: np.ndarray = field(repr=False)
    stroke: Stroke = field(repr=False)
    least_opening: float = field(default=0.0, kw_only=True, repr=False)
    """Some hands can close all the way, but cannot stop and wait at a narrower width than this [m]."""
    wrap_limits: dict[str, float] = field(default_factory=dict, kw_only=True, repr=False)
    """The outer joints of underactuated fingers, and how far each bends on once a link before it meets something."""

    @property
    def fingers(self) -> int:
        return len(self.finger_bodies)

    @property
    def max_width(self) -> float:
        return float(self.stroke.width[0])

    @property
    def min_width(self) -> float:
        """The narrowest opening to approach with. For a hand that only opens fully it equals `max_width`."""
        return max(self.least_opening, float(self.stroke.width[-1]))

    def closure(self, width: float) -> float:
        """Return the closure at which the pads are `width` apart."""
        require(
            0 <= width <= self.max_width + 1e-4,
            f"a width of {width:g} m is outside the 0 to {self.max_width:.4f} m that {self.name} opens.",
        )
        return float(np.interp(-width, -self.stroke.width, self.stroke.closures)) if width < self.max_width else 0.0

    def joints_at(self, closure: float) -> dict[str, float]:
        return self.mechanism.joint_values(drivers_at(self.motion, closure))

    def T_grasp_base(self, closure: float) -> np.ndarray:
        return pose(translation=-self.stroke.at(self.stroke.point, closure)) @ self.T_hand_base

    def pieces(self, closure: float, T_frame_base: np.ndarray) -> list[tuple[Convex, int]]:
        return self.mechanism.pieces(self.joints_at(closure), T_frame_base)


def drivers_at(motion: Motion, closure: float) -> dict[str, float]:
    """Return the value of each driver at this closure."""
    return {name: opened + closure * (closed - opened) for name, (opened, closed) in motion.items()}


# --- Reading a mechanism from a URDF ---


def read_mechanism(urdf: Urdf, base_link: str) -> tuple[Mechanism, list[str]]:
    """Return the hand that hangs from `base_link`, and warnings about the file. Fixed links join into one body."""
    require(base_link in urdf.links, f"{urdf.source} has no link '{base_link}'. It has {', '.join(urdf.links)}.")
    joints = urdf.joints_below(base_link)
    moving = [joint for joint in joints if joint.kind != "fixed"]
    require(len(moving) <= MAX_JOINTS, f"{urdf.source} has {len(moving)} moving joints; the limit is {MAX_JOINTS}.")
    bodies = [Body(base_link, -1, None, (), 0.0)]
    place = {base_link: (0, np.eye(4))}  # Each link's body, and its pose in that body's frame.
    for joint in joints:
        parent, T_body_parent = place[joint.parent]
        T_body_child = T_body_parent @ joint.T_parent_child
        if joint.kind == "fixed":
            place[joint.child] = (parent, T_body_child)
        else:
            place[joint.child] = (len(bodies), np.eye(4))
            resolved = replace(joint, T_parent_child=T_body_child, mimic=_resolved_mimic(joint, moving, urdf))
            bodies.append(Body(joint.child, parent, resolved, (), 0.0))

    palm_links = [link for link, (index, _) in place.items() if index == 0]
    shapes, warnings = _link_shapes(urdf, list(place), palm_links)
    massless = []
    for link, (index, T_body_link) in place.items():
        pieces = tuple(piece.moved(T_body_link) for piece in shapes[link])
        mass = urdf.mass(link)
        if mass is None and pieces:
            massless.append(link)
            mass = _DENSITY * mass_properties(pieces)[0]
        body = bodies[index]
        bodies[index] = replace(body, pieces=body.pieces + pieces, mass=body.mass + (mass or 0.0))
    if massless:
        links = massless[0] if len(massless) == 1 else f"{massless[0]} and {len(massless) - 1} more"
        warnings.append(f"links without inertia are simulated as solid aluminium, which is usually fine: {links}.")
    return Mechanism(tuple(bodies)), urdf.warnings + warnings


def _link_shapes(urdf: Urdf, links: list[str], palm_links: list[str]) -> tuple[dict[str, list[Convex]], list[str]]:
    """Return each link's shapes, and warnings. A link with no collision shape gets its visual one.

    Wrist cameras are often only drawn, and are in the way all the same.
    """
    solid = [link for link in links if urdf.has(link, "collision")]
    shapes = {link: urdf.pieces(link, "collision", PIECES_PER_MESH) for link in links}
    warnings, drawn = [], []
    if missing := sorted({name for link in solid for name in urdf.missing_visuals(link)}):
        warnings.append(f"visual meshes are missing, which does not affect grasping: {', '.join(missing)}.")
    for link in (link for link in links if link not in solid and urdf.has(link, "visual")):
        try:
            pieces = urdf.pieces(link, "visual", PIECES_PER_MESH)
        except InputError as error:
            if not solid:
                raise
            warnings.append(f"link {link} is left out, as it has only a visual shape, which is of no use. {error}")
            continue
        if link in palm_links and np.ptp(all_vertices(pieces), axis=0).max() <= _MARKER_SIZE:
            warnings.append(f"link {link} is left out, as its small visual shape seems only to mark a frame.")
        else:
            shapes[link] = pieces
            drawn.append(link)
    if drawn:
        warnings.append(f"links without collision geometry get their visual geometry: {', '.join(drawn)}.")
    return shapes, warnings


def _resolved_mimic(joint: Joint, moving: Sequence[Joint], urdf: Urdf) -> tuple[str, float, float] | None:
    """Follow a chain of mimics to its driver, and return that joint's name with the combined factor and offset."""
    by_name = {other.name: other for other in moving}
    chain, factor, offset = [joint.name], 1.0, 0.0
    while mimic := by_name[chain[-1]].mimic:
        if mimic[0] in chain:
            raise InputError(f"{urdf.source}: mimic joints form a cycle: {' -> '.join([*chain, mimic[0]])}.")
        require(mimic[0] in by_name, f"{urdf.source}: joint {chain[-1]} mimics '{mimic[0]}', no moving joint here.")
        chain.append(mimic[0])
        factor, offset = factor * mimic[1], offset + factor * mimic[2]
    return (chain[-1], factor, offset) if len(chain) > 1 else None
