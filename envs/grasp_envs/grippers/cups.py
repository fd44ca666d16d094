"""Suction cups: from a URDF with a cup on it to a tool with no fingers. Start reading at `analyse_cup`.

A cup's *lip* is the rim that meets the object, and its centre is the grasp point. Behind the lip come the *bellows*,
which give way. The rest of the tool is rigid. A cup has only one width, which is its diameter.
"""

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.convex import Convex, all_vertices
from grasp_envs.geometry.transforms import apply, inverse, pose, unit
from grasp_envs.geometry.urdf import Joint, Urdf
from grasp_envs.grippers.description import Description, Suction, axis_text
from grasp_envs.grippers.kinematics import PIECES_PER_MESH, Body, Kinematics, Mechanism, Stroke, read_mechanism
from grasp_envs.grippers.opening import NOTHING, Opening, observe_opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT

BELLOWS_STROKE = 0.5  # [diameters] How far the lip can be pressed back. This is usual for one and a half folds.
_LIP_DEPTH = 0.002  # [m] What lies this near to the far end of a cup is its lip.
_LIP_TOLERANCE = 0.35  # The share by which a lip may miss the declared diameter before the user is warned.
_LIP_SPACING = 0.5  # [diameters] The corners of one lip are nearer to each other than this.
_OUTWARD_BONUS = 0.3  # Of two ends that both look like the lip, this favours the one that faces away from the base.
_ROUND_TOLERANCE = 0.004  # [m] A tool is round if turning it lowers no part of its underside by more than this.


class CupAnalysis(NamedTuple):
    """What `analyse_cup` finds in a file."""

    tool: Kinematics
    soft_pieces: int
    """How many of the palm's first pieces are the bellows."""
    force: float
    """The holding force: pressure × area [N]."""
    warnings: list[str]


def analyse_cup(urdf: Urdf, description: Description, suction: Suction) -> CupAnalysis:
    """Find the lip and the bellows. What the description gives is taken as it is, and any joints are held at rest."""
    has_link = suction.link is None or suction.link in urdf.links
    require(has_link, f"{urdf.source} has no link '{suction.link}' for the cup. It has {', '.join(urdf.links)}.")
    base_link = description.base_link or _flange(urdf, suction.link)
    mechanism, warnings = read_mechanism(urdf, base_link)
    joints = mechanism.joint_values({joint.name: _at_rest(joint, description) for joint in mechanism.drivers})
    pieces = [piece for piece, _ in mechanism.pieces(joints, np.eye(4))]
    require(pieces, f"{urdf.source} has no geometry on or below the link {base_link}.")
    if base_link != (description.base_link or urdf.root):
        warnings.append(f"the file looks like an arm, so the tool is taken to start at the link {base_link}.")
    if joints:
        warnings.append(f"a cup has no drive, so these joints are held still: {', '.join(joints)}.")
    if unused := [key for key in ("force", "max_width", "min_width") if getattr(description, key) is not None]:
        warnings.append(f"a cup goes by its diameter and pressure, so {' and '.join(unused)} is not used.")

    T_base_link = _link_pose(urdf, base_link, suction.link or base_link, joints)
    own = [piece.moved(T_base_link) for piece in _link_pieces(urdf, suction.link)]
    cups = _count_lips(all_vertices(own or pieces), suction.diameter)
    require(
        cups < 2,
        f"{urdf.source} has {cups} cups side by side, but a tool has one cup here. Leave the others out of the file.",
    )
    T_hand_base, doubts = _hand_frame(own or pieces, T_base_link, description, suction.diameter)
    soft, rigid = _bellows_and_rest(pieces, T_hand_base, suction.diameter)
    require(
        rigid and apply(T_hand_base, all_vertices(rigid))[:, 2].min() > 0,
        f"{urdf.source}: the cup must stand out from a stem or a body, but facing {axis_text(-T_hand_base[2, :3])} it "
        "does not. Check link, diameter, approach_axis and grasp_point in its description.",
    )
    palm = Body(base_link, -1, None, (*soft, *rigid), sum(body.mass for body in mechanism.bodies))
    stroke = Stroke(
        width=np.full(2, suction.diameter),
        point=np.zeros((2, 3)),
        pads=np.zeros((2, 0, 3)),
        directions=np.zeros((0, 2)),
        half_widths=np.zeros(0),
    )
    tool = Kinematics(
        name=description.name,
        mechanism=Mechanism((palm,)),
        finger_bodies=(),
        motion={},
        T_hand_base=T_hand_base,
        stroke=stroke,
    )
    return CupAnalysis(tool, len(soft), suction.pressure * math.pi * suction.diameter**2 / 4, warnings + doubts)


def observe_cup(tool: Kinematics, rigid: tuple[Convex, ...], force: float) -> Opening:
    """Return what the policy sees of a cup: only its `rigid` pieces, since the bellows give way."""
    stiff = replace(tool, mechanism=Mechanism((replace(tool.mechanism.bodies[0], pieces=rigid),)))
    return replace(observe_opening(stiff, tool.max_width), force=force)


def is_round(opening: Opening) -> bool:
    """Tell whether this is a cup that looks the same at every yaw, so that a search need try only one.

    The underside is divided into rings around the axis. The tool is not round if a cell hangs below the highest cell
    of its own ring, and below those of the two rings inside it too, which allows for the coarseness of the grid.
    """
    if not opening.is_cup:
        return False
    underside = opening.undersides[0]
    x, y = np.meshgrid(opening.coordinates, opening.coordinates)
    rings = (np.hypot(x, y) // CELL).astype(int)
    highest = np.zeros(rings.max() + 1, int)
    np.maximum.at(highest, rings, underside)
    highest[len(underside) // 2 :] = NOTHING  # These rings leave the map.
    nearer = np.minimum.reduce([highest[(rings - step).clip(0)] for step in (0, 1, 2)])
    return bool(((nearer - underside) * HEIGHT_UNIT <= _ROUND_TOLERANCE).all())


def _flange(urdf: Urdf, link: str | None) -> str:
    """Find the link after the last hinge on the way to the cup.

    A slide is passed over, since it is a sprung stem. So is a hinge that moves no shape: it stands for the vacuum.
    """
    above = urdf.joints_below(urdf.root)
    if link is not None:
        above = [j for j in above if link in (j.child, *(other.child for other in urdf.joints_below(j.child)))]
    for joint in reversed(above):
        moved = (joint.child, *(other.child for other in urdf.joints_below(joint.child)))
        if joint.kind == "revolute" and any(urdf.has(each, kind) for each in moved for kind in ("collision", "visual")):
            return joint.child
    return urdf.root


def _at_rest(joint: Joint, description: Description) -> float:
    if joint.name in description.joints:
        return description.joints[joint.name][0]
    return float(np.clip(0.0, *(joint.limits or (0.0, 0.0))))


def _link_pose(urdf: Urdf, base_link: str, link: str, joints: dict[str, float]) -> np.ndarray:
    poses = {base_link: np.eye(4)}
    for joint in urdf.joints_below(base_link):
        poses[joint.child] = poses[joint.parent] @ joint.at(joints.get(joint.name, 0.0))
    require(link in poses, f"{urdf.source}: the cup's link {link} does not hang from base_link, {base_link}.")
    return poses[link]


def _link_pieces(urdf: Urdf, link: str | None) -> list[Convex]:
    """Return the shapes of the cup's link. There are none if that link only marks the tool's tip."""
    return urdf.pieces(link, "collision", PIECES_PER_MESH) if link else []


def _hand_frame(
    cup: list[Convex], T_base_link: np.ndarray, description: Description, diameter: float
) -> tuple[np.ndarray, list[str]]:
    """Return `T_hand_base`, at the centre of the lip and with the cup facing -z, and a warning if no lip fits."""
    vertices = all_vertices(cup)

    def merit(axis: np.ndarray) -> float:
        centre, misfit = _lip(vertices, axis, diameter)
        return _OUTWARD_BONUS * float(unit(centre) @ axis) - misfit

    axis = description.approach_axis
    if axis is None:
        axis = max([sign * each for each in (*T_base_link[:3, :3].T, *np.eye(3)) for sign in (1, -1)], key=merit)
    centre, misfit = _lip(vertices, axis, diameter)
    doubts = []
    if description.grasp_point is not None:
        centre = description.grasp_point
    elif misfit > _LIP_TOLERANCE:
        doubts.append(
            f"nothing in the file looks like a lip {1000 * diameter:g} mm across. The cup is taken to face "
            f"{axis_text(axis)} at {(centre.round(4) + 0.0).tolist()}; if not, give approach_axis and grasp_point."
        )
    return inverse(pose(_facing(axis), centre)), doubts


def _facing(axis: np.ndarray) -> np.ndarray:
    """Return a rotation whose z points against the axis."""
    other = np.eye(3)[np.abs(axis).argmin()]
    x = unit(other - axis * (other @ axis))
    return np.column_stack([x, np.cross(-axis, x), -axis])


def _lip(vertices: np.ndarray, axis: np.ndarray, diameter: float) -> tuple[np.ndarray, float]:
    """Return the centre of the end that lies furthest along the axis, and the share by which it misses the diameter."""
    rotation = _facing(axis)
    points = vertices @ rotation
    end = points[points[:, 2] < points[:, 2].min() + _LIP_DEPTH]
    low, high = end.min(axis=0), end.max(axis=0)
    centre = np.append((low + high)[:2] / 2, low[2])
    return rotation @ centre, float(np.abs((high - low)[:2] / diameter - 1).max())


def _count_lips(vertices: np.ndarray, diameter: float) -> int:
    """The most lips that lie apart from each other at any one of the shape's six ends."""
    from scipy.cluster.hierarchy import fclusterdata  # Slow to import, and seldom needed.

    most = 0
    for axis in (*np.eye(3), *-np.eye(3)):
        end = vertices[vertices @ axis > (vertices @ axis).max() - _LIP_DEPTH]
        groups = fclusterdata(end, _LIP_SPACING * diameter, "distance") if len(end) > 1 else np.ones(1)
        lips = (_lip(end[groups == group], axis, diameter)[1] < _LIP_TOLERANCE for group in np.unique(groups))
        most = max(most, sum(lips))
    return most


def _bellows_and_rest(
    pieces: list[Convex], T_hand_base: np.ndarray, diameter: float
) -> tuple[list[Convex], list[Convex]]:
    """Cut the tool in two. What is about as narrow as the cup, and within its stroke of the lip, is the bellows."""
    soft: list[Convex] = []
    rigid: list[Convex] = []
    stroke = BELLOWS_STROKE * diameter
    for piece in pieces:
        in_hand = piece.moved(T_hand_base)
        if in_hand.vertices[:, 2].min() >= stroke:
            rigid.append(piece)
            continue
        front, back = (_corners_beyond(in_hand, stroke, side) for side in (-1, 1))
        if np.abs(front[:, :2]).max() > diameter:  # A bracket beside the cup.
            rigid.append(piece)
            continue
        for part, points in ((soft, front), (rigid, back)):
            with contextlib.suppress(InputError):  # Nothing of this piece lies on that side.
                part.append(Convex.around(points).moved(inverse(T_hand_base)))
    return soft, rigid


def _corners_beyond(piece: Convex, level: float, side: int) -> np.ndarray:
    """Return the corners of the part of a piece that lies above (`side` 1) or below (-1) the plane z = `level`."""
    start, end = piece.edges().transpose(1, 0, 2)
    crosses = (start[:, 2] - level) * (end[:, 2] - level) < 0
    start, end = start[crosses], end[crosses]
    crossings = start + (end - start) * ((level - start[:, 2:]) / (end - start)[:, 2:])
    return np.vstack([piece.vertices[side * (piece.vertices[:, 2] - level) >= 0], crossings])
