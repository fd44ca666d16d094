"""A hand's rigid bodies and the joints between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.convex import Convex, all_vertices, mass_properties
from grasp_envs.geometry.urdf import Joint, Urdf

MAX_JOINTS = 40
_PIECES_PER_MESH = 6
_DENSITY = 2700.0  # Aluminium.
_MARKER_SIZE = 0.021
"""Files draw their tool frame as a ball of up to 20 mm between the fingers. Wrist cameras are larger [m]."""


@dataclass(frozen=True, eq=False)
class Body:
    """A link together with all that is fixed to it."""

    name: str
    parent: int
    """Number of the parent body; -1 for the palm."""
    joint: Joint | None
    """Its transform starts at the parent body's frame, and its mimic names a joint that follows no other."""
    pieces: tuple[Convex, ...]
    mass: float


@dataclass(frozen=True, eq=False)
class Mechanism:
    bodies: tuple[Body, ...]
    """The palm first, in the base link's frame; parents before children."""

    @property
    def joints(self) -> list[Joint]:
        return [body.joint for body in self.bodies if body.joint]

    @property
    def drivers(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.mimic is None]

    def joint_values(self, drivers: Mapping[str, float]) -> dict[str, float]:
        """Values of all joints. A mimic relation outranks the follower's own limits, which often contradict it."""
        values = {}
        for joint in self.joints:
            name, factor, offset = joint.mimic or (joint.name, 1.0, 0.0)
            values[joint.name] = float(drivers[name] * factor + offset)
        return values

    def poses(self, joints: Mapping[str, float]) -> list[np.ndarray]:
        """`T_base_body` for each body."""
        poses: list[np.ndarray] = []
        for body in self.bodies:
            poses.append(poses[body.parent] @ body.joint.at(joints[body.joint.name]) if body.joint else np.eye(4))
        return poses

    def pieces(self, joints: Mapping[str, float], T_frame_base: np.ndarray) -> list[tuple[Convex, int]]:
        """Each piece in the given frame, with its body's number."""
        poses = [T_frame_base @ T for T in self.poses(joints)]
        return [(piece.moved(poses[i]), i) for i, body in enumerate(self.bodies) for piece in body.pieces]

    def branches(self, root: int = 0) -> list[list[int]]:
        """The bodies of each subtree that hangs from `root` and has any geometry."""
        branches: dict[int, list[int]] = {}
        for i, body in enumerate(self.bodies):
            if body.parent == root:
                branches[i] = [i]
            for members in branches.values():
                if body.parent in members:
                    members.append(i)
        return [members for members in branches.values() if any(self.bodies[i].pieces for i in members)]


def read_mechanism(urdf: Urdf, base_link: str) -> tuple[Mechanism, list[str]]:
    """The hand that hangs from `base_link`, and warnings about the file."""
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
            resolved = replace(joint, T_parent_child=T_body_child, mimic=_leader(joint, moving, urdf))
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
        warnings.append(f"links without inertia get the mass of their shape in aluminium: {', '.join(massless)}.")
    return Mechanism(tuple(bodies)), urdf.warnings + warnings


def _link_shapes(urdf: Urdf, links: list[str], palm_links: list[str]) -> tuple[dict[str, list[Convex]], list[str]]:
    """Each link's collision shapes. One that has none, as a wrist camera often does, is still in the way."""
    solid = [link for link in links if urdf.has(link, "collision")]
    shapes = {link: urdf.pieces(link, "collision", _PIECES_PER_MESH) for link in links}
    warnings, drawn = [], []
    if missing := sorted({name for link in solid for name in urdf.missing_visuals(link)}):
        warnings.append(f"visual meshes are missing, which does not affect grasping: {', '.join(missing)}.")
    for link in (link for link in links if link not in solid and urdf.has(link, "visual")):
        try:
            pieces = urdf.pieces(link, "visual", _PIECES_PER_MESH)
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


def _leader(joint: Joint, moving: Sequence[Joint], urdf: Urdf) -> tuple[str, float, float] | None:
    """Follow a chain of mimics to its end."""
    by_name = {other.name: other for other in moving}
    chain, factor, offset = [joint.name], 1.0, 0.0
    while mimic := by_name[chain[-1]].mimic:
        if mimic[0] in chain:
            raise InputError(f"{urdf.source}: mimic joints form a cycle: {' -> '.join([*chain, mimic[0]])}.")
        require(mimic[0] in by_name, f"{urdf.source}: joint {chain[-1]} mimics '{mimic[0]}', no moving joint here.")
        chain.append(mimic[0])
        factor, offset = factor * mimic[1], offset + factor * mimic[2]
    return (chain[-1], factor, offset) if len(chain) > 1 else None
