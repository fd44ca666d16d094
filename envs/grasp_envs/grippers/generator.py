"""Random grippers, written as URDF so that they take the same path as a user's file.

There are three kinds, each with its own section: plain hands from a `Design`, hands whose files leave their drive
unsaid, and suction tools. Fingers point along +z from the palm's face at z = 0, and lengths are in metres.

The order of the random draws fixes every member of `families`, so changing it changes the benchmarks' hands.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description, Suction

Drive = Literal["sliding", "revolute", "linkage", "curling"]
_DRIVES: tuple[Drive, ...] = ("sliding", "revolute", "linkage", "curling")
_TWO_FINGER_DRIVE_SHARES = (0.45, 0.15, 0.35, 0.05)  # How often each of those drives is drawn for two fingers.
_MORE_FINGER_DRIVE_SHARES = (0.15, 0.4, 0.15, 0.3)  # The same, for three or four fingers.


# --- Plain hands: equal fingers, whose coupling is given by mimic tags ---


@dataclass(frozen=True)
class Design:
    """The drive and the sizes of a plain hand [m]."""

    drive: Drive
    fingers: int
    stroke: float
    length: float
    """The distance from the palm to the fingertip."""
    pad_width: float
    thickness: float
    palm: tuple[float, float, float]
    round_palm: bool = False
    round_fingers: bool = False
    knuckle: float = 0.0
    """How much thicker a finger's upper half is than its tip."""
    row_gap: float | None = None
    """Fingers stand in two facing rows, this far apart within a row. With None they stand in a circle."""
    hinge: float = 0.5
    """The distance of a hinge from the centre, as a share of half the stroke."""
    bend: float = 0.5
    """The angle of a curling finger's outer link while its inner one is upright [rad]."""
    curl: float = 0.4
    """How much further that link bends for each radian that the inner one turns."""


def random_design(rng: np.random.Generator, fingers: int) -> Design:
    if fingers == 2:
        drive = _DRIVES[rng.choice(len(_DRIVES), p=_TWO_FINGER_DRIVE_SHARES)]
        stroke = rng.uniform(0.07, 0.14)
        pad_width = rng.uniform(0.012, 0.03)
    else:
        drive = _DRIVES[rng.choice(len(_DRIVES), p=_MORE_FINGER_DRIVE_SHARES)]
        stroke = rng.uniform(0.08, 0.16)
        pad_width = rng.uniform(0.01, 0.024)
    in_rows = fingers > 2 and rng.random() < 0.5
    row_gap = pad_width + (rng.uniform(0.002, 0.012) if fingers == 4 else pad_width + rng.uniform(0.002, 0.012))
    if drive == "sliding":
        length = rng.uniform(0.04, 0.1)
        palm_length = stroke + rng.uniform(0.02, 0.12)
    else:
        length = stroke * rng.uniform(0.45, 0.6) + rng.uniform(0.03, 0.05)
        palm_length = stroke * rng.uniform(0.7, 1.0) + 0.01
    round_palm = (fingers > 2 and not in_rows) or (drive != "sliding" and rng.random() < 0.4)
    return Design(
        drive=drive,
        fingers=fingers,
        stroke=stroke,
        length=length,
        pad_width=pad_width,
        thickness=rng.uniform(0.005, 0.018),
        palm=(
            min(palm_length, stroke + 0.04) if round_palm else palm_length,
            rng.uniform(0.035, 0.08) + (row_gap if in_rows else 0),
            rng.uniform(0.04, 0.08),
        ),
        round_palm=round_palm,
        round_fingers=bool(fingers > 2 and rng.random() < 0.2),
        knuckle=rng.choice([0.0, rng.uniform(0.003, 0.014)]),
        row_gap=row_gap if in_rows else None,
        hinge=rng.uniform(0.5, 0.9),
        bend=rng.uniform(0.2, 0.75),
        curl=rng.uniform(0.2, 0.7),
    )


def to_urdf(name: str, design: Design) -> str:
    robot = Element("robot", name=name)
    palm = _add_link(robot, "palm", 0.5)
    length, width, height = design.palm
    if design.round_palm:
        _add_shape(palm, "cylinder", (0, 0, -height / 2), radius=[length / 2], length=[height])
    else:
        _add_shape(palm, "box", (0, 0, -height / 2), size=(length, width, height))
    for number, (angle, sideways) in enumerate(_finger_places(design)):
        _add_finger(robot, design, number, angle, sideways)
    return _urdf_text(robot)


def _finger_places(design: Design) -> list[tuple[float, float]]:
    """Return the direction in which each finger stands from the centre, and its offset across that direction."""
    if design.row_gap is None:
        return [(math.pi + 2 * math.pi * i / design.fingers, 0.0) for i in range(design.fingers)]
    pair = [-design.row_gap / 2, design.row_gap / 2]
    return [(math.pi, offset) for offset in ([0.0] if design.fingers == 3 else pair)] + [(0.0, y) for y in pair]


def _add_finger(robot: Element, design: Design, number: int, angle: float, sideways: float) -> None:
    """Add one finger. In its own frame, +x points away from the centre and the pad is the plane x = 0."""
    name = f"finger_{number}"
    half, length = design.stroke / 2, design.length
    # Two fingers share a motor. More have one each, so that all of them reach an uneven object.
    leader = "finger_0_joint" if design.fingers == 2 and number else None

    def attach(child: str, kind: str, radius: float, axis: Sequence[float], limits: tuple[float, float]) -> None:
        x = radius * math.cos(angle) - sideways * math.sin(angle)
        y = radius * math.sin(angle) + sideways * math.cos(angle)
        _add_joint(robot, f"{name}_joint", kind, "palm", child, (x, y, 0, 0, 0, angle), axis, limits, leader, 1)

    if design.drive == "sliding":
        _add_pad(_add_link(robot, name, 0.05), design, length)
        attach(name, "prismatic", half, (-1, 0, 0), (0, half))
        return
    hinge = half * design.hinge
    if design.drive == "revolute":
        _add_pad(_add_link(robot, name, 0.05), design, length)
        attach(name, "revolute", hinge, (0, -1, 0), _swing(half, hinge, length))
        return
    arm = max(0.6 * length, 1.25 * hinge)
    tip = max(length - arm, 0.03)
    if design.drive == "linkage":  # A parallelogram: the pad turns back as far as its arm turns, and stays upright.
        bend, curl = 0.0, -1.0
        limits = _swing(half, hinge, arm)
    else:
        bend, curl = design.bend, design.curl
        angles = np.linspace(-1, 0.8, 200)
        inward = arm * np.sin(angles) + tip * np.sin(bend + (1 + curl) * angles) - hinge
        limits = (float(np.interp(-half, inward, angles)), float(np.interp(0, inward, angles)))
    bar = (design.thickness + design.knuckle, design.pad_width, arm)
    _add_shape(_add_link(robot, f"{name}_arm", 0.05), "box", (bar[0] / 2, 0, arm / 2), size=bar)
    _add_pad(_add_link(robot, name, 0.03), design, tip)
    attach(f"{name}_arm", "revolute", hinge, (0, -1, 0), limits)
    low, high = sorted(curl * limit for limit in limits)
    origin = (0, 0, arm, 0, -bend, 0)
    follows = leader or f"{name}_joint"
    _add_joint(
        robot, f"{name}_pad_joint", "revolute", f"{name}_arm", name, origin, (0, -1, 0), (low, high), follows, curl
    )


def _swing(half_stroke: float, hinge: float, arm: float) -> tuple[float, float]:
    """Return the two angles at which an arm's end is half the stroke from the centre, and at the centre."""
    return -math.asin((half_stroke - hinge) / arm), math.asin(min(hinge / arm, 0.95))


def _add_pad(link: Element, design: Design, length: float) -> None:
    thickness, width = design.thickness, design.pad_width
    if design.round_fingers:
        _add_shape(link, "cylinder", (width / 2, 0, length / 2), radius=[width / 2], length=[length])
    else:
        _add_shape(link, "box", (thickness / 2, 0, length / 2), size=(thickness, width, length))
    if design.knuckle:
        size = (thickness + design.knuckle, width + design.knuckle / 2, length / 2)
        _add_shape(link, "box", (size[0] / 2 + 0.002, 0, length / 4), size=size)


# --- Hands whose files leave their drive unsaid, as exports from CAD do, so that analysis has to work it out ---
#
# Each is drawn from the side, where a point is (x, z).

_INWARDS = (0, -1, 0)  # The axis about which a finger at +x turns towards the centre.
_ORIGIN = np.zeros(2)


def fixed_jaw(name: str, rng: np.random.Generator) -> str:
    """One jaw is part of the palm, with its pad on x = 0. The other swings on a hinge, far past where it is useful."""
    hinge = rng.uniform(0.018, 0.05)  # How far the hinge is from the fixed pad.
    length = rng.uniform(0.075, 0.13)
    pad = rng.uniform(0.012, 0.035)
    thickness = rng.uniform(0.004, 0.012)
    width = rng.uniform(0.008, 0.026)
    recess = rng.uniform(0, 0.012)  # How far the fixed jaw's root lies behind its pad.
    hook = rng.uniform(-0.1, 0.35)  # The angle by which the moving jaw's pad is bent inwards.
    fixed_length = math.sqrt(length**2 - hinge**2) + rng.uniform(0, 0.004)

    robot = Element("robot", name=name)
    palm = _add_link(robot, "palm", 0.3)
    depth = rng.uniform(0.03, 0.06)
    palm_length = hinge + recess + 2 * thickness + rng.uniform(0, 0.02)
    _add_shape(palm, "box", (hinge / 2, 0, -depth / 2), size=(palm_length, rng.uniform(0.035, 0.07), depth))
    knee = np.array([0, fixed_length - pad])
    _add_bar(palm, knee, np.array([0, fixed_length]), -thickness, width)
    _add_bar(palm, np.array([-recess, 0]), knee, -thickness, width * rng.uniform(1, 1.8))

    jaw = _add_link(robot, "jaw", 0.05)
    knee = np.array([0, length]) - _along(-hook) * pad
    _add_bar(jaw, knee, np.array([0, length]), thickness, width)
    _add_bar(jaw, _ORIGIN, knee, thickness, width * rng.uniform(1, 1.8))
    closed = math.asin(hinge / length)
    limits = (closed - rng.uniform(1.2, 2.2), closed + rng.uniform(0, 0.1))
    _add_joint(robot, "jaw_joint", "revolute", "palm", "jaw", (hinge, 0, 0, 0, 0, 0), _INWARDS, limits)
    return _urdf_text(robot)


def cut_linkage(name: str, rng: np.random.Generator) -> str:
    """Two parallelogram fingers, drawn open. Nothing joins a bar to its pad, and there are no mimic tags."""
    hinge = rng.uniform(0.02, 0.04)
    crank = rng.uniform(0.045, 0.085)
    lean = rng.uniform(0.7, 1.1)
    to_bar = np.array([-rng.uniform(0.006, 0.013), rng.uniform(0.01, 0.022)])  # The parallelogram's short side.
    inset = hinge + to_bar[0] + rng.uniform(0, 0.008)  # How far the pad lies inside the end of the bar.
    pad = rng.uniform(0.025, 0.06)
    thickness = rng.uniform(0.005, 0.012)
    width = rng.uniform(0.012, 0.03)
    swing = lean - math.asin((inset - hinge - to_bar[0]) / crank)
    end = _along(lean) * crank

    robot = Element("robot", name=name)
    depth = rng.uniform(0.05, 0.12)
    size = (2 * hinge + rng.uniform(0.01, 0.04), rng.uniform(0.035, 0.075), depth + to_bar[1])
    _add_shape(_add_link(robot, "palm", 0.5), "box", (0, 0, (to_bar[1] - depth) / 2), size=size)
    for number, yaw in enumerate((math.pi, 0.0)):
        finger = f"finger_{number}"
        for part, place in (("crank", np.array([hinge, 0])), ("bar", np.array([hinge, 0]) + to_bar)):
            _add_bar(_add_link(robot, f"{finger}_{part}", 0.03), _ORIGIN, end, thickness, width)
            _add_hinge(robot, "palm", f"{finger}_{part}", place, (0, swing), yaw)
        tip = _add_link(robot, finger, 0.03)
        heel = to_bar + np.array([-inset, thickness])
        _add_bar(tip, _ORIGIN, to_bar, thickness, width)
        _add_bar(tip, to_bar, heel, thickness, width)
        _add_bar(tip, heel, heel + np.array([0, pad]), thickness, width)
        _add_hinge(robot, f"{finger}_crank", finger, end, (-swing, 0))
    return _urdf_text(robot)


def wrapping(name: str, rng: np.random.Generator) -> str:
    """Three fingers of three phalanges each, drawn open. They stand in a circle, or two of them face the third."""
    hinge = rng.uniform(0.025, 0.05)
    thickness = rng.uniform(0.008, 0.02)
    width = rng.uniform(0.012, 0.028)
    lengths = rng.uniform([0.035, 0.025, 0.025], [0.065, 0.045, 0.045])
    leans = rng.uniform([0.3, 0.0, -0.3], [0.6, 0.4, 0.05])
    bends = rng.uniform([1.0, 1.3, 1.3], [2.0, 1.8, 1.8])
    aside = width / 2 + rng.uniform(0.001, 0.008)
    in_rows = rng.random() < 0.5
    places = [(math.pi, 0.0), (0.0, -aside), (0.0, aside)] if in_rows else [(i * math.tau / 3, 0.0) for i in range(3)]

    robot = Element("robot", name=name)
    depth = rng.uniform(0.04, 0.09)
    radius = hinge + thickness + rng.uniform(0, 0.01)
    _add_shape(_add_link(robot, "palm", 0.5), "cylinder", (0, 0, -depth / 2), radius=[radius], length=[depth])
    for number, (yaw, sideways) in enumerate(places):
        parent, place = "palm", np.array([hinge, 0])
        for phalanx, (length, lean, bend) in enumerate(zip(lengths, leans, bends, strict=True)):
            link = f"finger_{number}_{phalanx}"
            end = _along(lean) * length
            _add_bar(_add_link(robot, link, 0.03), _ORIGIN, end, thickness * (1 - phalanx / 4), width)
            if parent == "palm":
                _add_hinge(robot, parent, link, place, (0, bend), yaw, sideways)
            else:
                _add_hinge(robot, parent, link, place, (0, bend))
            parent, place = link, end
    return _urdf_text(robot)


def _along(lean: float) -> np.ndarray:
    """Return the unit vector that leans outwards from +z by this angle."""
    return np.array([math.sin(lean), math.cos(lean)])


def _add_bar(link: Element, start: np.ndarray, end: np.ndarray, thickness: float, width: float) -> None:
    """Add a box with one face on the line from `start` to `end`. A positive thickness puts it on the outer side."""
    lean = math.atan2(*(end - start))
    x, z = (start + end) / 2 + _along(lean + math.pi / 2) * thickness / 2
    _add_shape(link, "box", (x, 0, z, 0, lean, 0), size=(abs(thickness), width, math.dist(start, end)))


def _add_hinge(
    robot: Element,
    parent: str,
    child: str,
    place: np.ndarray,
    limits: tuple[float, float],
    yaw: float = 0.0,
    sideways: float = 0.0,
) -> None:
    """Add a hinge at a point of the drawing, which is moved `sideways` and then turned by `yaw` about z."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    origin = (place[0] * cos - sideways * sin, place[0] * sin + sideways * cos, place[1], 0, 0, yaw)
    _add_joint(robot, f"{child}_joint", "revolute", parent, child, origin, _INWARDS, limits)


# --- Suction tools: a cup on a stem, below a body that may sit off centre ---

# Each pair is the range of a uniform draw. The sizes follow the catalogues of cups and of tools for cobots.
_CUP_DIAMETERS = (0.014, 0.05)  # [m]
_CUP_LENGTHS = (0.6, 1.0)  # [diameters]
_STEM_DIAMETERS = (0.01, 0.028)  # [m]
_STEM_LENGTHS = (0.02, 0.2)  # [m]
_BODY_WIDTHS = (0.035, 0.1)  # [m]
_BODY_LENGTHS = (0.04, 0.1)  # [m]
_PRESSURES = (30_000, 85_000)  # [Pa] From a weak blower to a good pump.
_ROUND_SHARE = 0.8  # The share of tools with a round body. The others have a box, so that their yaw matters.


def random_cup(name: str, rng: np.random.Generator) -> tuple[Urdf, Description]:
    diameter = round(rng.uniform(*_CUP_DIAMETERS), 3)
    body = rng.uniform(*_BODY_LENGTHS)
    stem = rng.uniform(*_STEM_LENGTHS)
    cup = diameter * rng.uniform(*_CUP_LENGTHS)
    width, depth = rng.uniform(*_BODY_WIDTHS, 2)
    if rng.random() < _ROUND_SHARE:
        housing = _collision_xml(_cylinder_xml(width, body), 0.0, body / 2)
    else:
        housing = _collision_xml(f'<box size="{width} {depth} {body}"/>', rng.uniform(0, width / 4), body / 2)
    tube = _collision_xml(_cylinder_xml(min(rng.uniform(*_STEM_DIAMETERS), diameter), stem), 0.0, body + stem / 2)
    bellows = _collision_xml(_cylinder_xml(diameter, cup), 0.0, body + stem + cup / 2)
    inertial = '<inertial><mass value="0.4"/></inertial>'
    text = f'<robot name="{name}"><link name="tool">{inertial}{housing}{tube}{bellows}</link></robot>'
    suction = Suction(link=None, diameter=diameter, pressure=round(rng.uniform(*_PRESSURES), -3))
    description = Description(Path(name), name, approach_axis=np.array([0.0, 0.0, 1.0]), suction=suction)
    return Urdf(text, description.urdf), description


def _cylinder_xml(diameter: float, length: float) -> str:
    return f'<cylinder radius="{diameter / 2}" length="{length}"/>'


def _collision_xml(geometry: str, x: float, z: float) -> str:
    return f'<collision><origin xyz="{x} 0 {z}"/><geometry>{geometry}</geometry></collision>'


# --- Writing the elements of a hand's URDF ---


def _urdf_text(robot: Element) -> str:
    indent(robot)
    return tostring(robot, encoding="unicode") + "\n"


def _add_link(robot: Element, name: str, mass: float) -> Element:
    link = SubElement(robot, "link", name=name)
    inertial = SubElement(link, "inertial")
    SubElement(inertial, "mass", value=_text([mass]))
    moment = _text([mass * 0.03**2])
    SubElement(inertial, "inertia", ixx=moment, iyy=moment, izz=moment, ixy="0", ixz="0", iyz="0")
    return link


def _add_shape(link: Element, kind: str, origin: Sequence[float], **sizes: Sequence[float]) -> None:
    """Add a collision shape. `origin` is x, y, z, and may go on with roll, pitch and yaw."""
    collision = SubElement(link, "collision")
    SubElement(collision, "origin", xyz=_text(origin[:3]), rpy=_text(origin[3:] or (0, 0, 0)))
    SubElement(SubElement(collision, "geometry"), kind, {key: _text(value) for key, value in sizes.items()})


def _add_joint(
    robot: Element,
    name: str,
    kind: str,
    parent: str,
    child: str,
    origin: Sequence[float],
    axis: Sequence[float],
    limits: tuple[float, float],
    leader: str | None = None,
    multiplier: float = 1.0,
) -> None:
    joint = SubElement(robot, "joint", name=name, type=kind)
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    SubElement(joint, "origin", xyz=_text(origin[:3]), rpy=_text(origin[3:]))
    SubElement(joint, "axis", xyz=_text(axis))
    SubElement(joint, "limit", lower=_text(limits[:1]), upper=_text(limits[1:]), effort="20", velocity="2")
    if leader:
        SubElement(joint, "mimic", joint=leader, multiplier=_text([multiplier]))


def _text(values: Sequence[float]) -> str:
    return " ".join(f"{round(value, 9) + 0.0:.9g}" for value in values)
