"""Varied grippers, written as URDF so that they take the same path as a user's file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element

import numpy as np

from grasp_envs.grippers.urdf_writer import add_joint, add_link, add_shape, urdf_text

Drive = Literal["sliding", "revolute", "linkage", "curling"]
_DRIVES: tuple[Drive, ...] = ("sliding", "revolute", "linkage", "curling")


@dataclass(frozen=True)
class Design:
    """Metres. The fingers point along +z from the palm's face at z = 0."""

    drive: Drive
    fingers: int
    stroke: float
    length: float
    """From the palm to the fingertip."""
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
    """Distance of a hinge from the centre, as a share of half the stroke."""
    bend: float = 0.5
    """Of a curling finger's outer link while its inner one is upright [rad]."""
    curl: float = 0.4
    """How much further that link bends for each radian that the inner one turns."""


def random_design(rng: np.random.Generator, fingers: int) -> Design:
    drive = _DRIVES[rng.choice(4, p=[0.45, 0.15, 0.35, 0.05] if fingers == 2 else [0.15, 0.4, 0.15, 0.3])]
    stroke = rng.uniform(0.07, 0.14) if fingers == 2 else rng.uniform(0.08, 0.16)
    pad_width = rng.uniform(0.012, 0.03) if fingers == 2 else rng.uniform(0.01, 0.024)
    in_rows = fingers > 2 and rng.random() < 0.5
    row_gap = pad_width + (rng.uniform(0.002, 0.012) if fingers == 4 else pad_width + rng.uniform(0.002, 0.012))
    length = rng.uniform(0.04, 0.1) if drive == "sliding" else stroke * rng.uniform(0.45, 0.6) + rng.uniform(0.03, 0.05)
    palm_length = stroke + rng.uniform(0.02, 0.12) if drive == "sliding" else stroke * rng.uniform(0.7, 1.0) + 0.01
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
    palm = add_link(robot, "palm", 0.5)
    length, width, height = design.palm
    if design.round_palm:
        add_shape(palm, "cylinder", (0, 0, -height / 2), radius=[length / 2], length=[height])
    else:
        add_shape(palm, "box", (0, 0, -height / 2), size=(length, width, height))
    for number, (angle, sideways) in enumerate(_places(design)):
        _finger(robot, design, number, angle, sideways)
    return urdf_text(robot)


def _places(design: Design) -> list[tuple[float, float]]:
    """For each finger, the direction in which it stands from the centre, and its offset across that direction."""
    if design.row_gap is None:
        return [(math.pi + 2 * math.pi * i / design.fingers, 0.0) for i in range(design.fingers)]
    pair = [-design.row_gap / 2, design.row_gap / 2]
    return [(math.pi, offset) for offset in ([0.0] if design.fingers == 3 else pair)] + [(0.0, y) for y in pair]


def _finger(robot: Element, design: Design, number: int, angle: float, sideways: float) -> None:
    """In a finger's own frame, +x points away from the centre and the pad is the plane x = 0."""
    name, half, length = f"finger_{number}", design.stroke / 2, design.length
    # Two fingers share a motor. More have one each, so that all of them reach an uneven object.
    leader = "finger_0_joint" if design.fingers == 2 and number else None

    def attach(child: str, kind: str, radius: float, axis: Sequence[float], limits: tuple[float, float]) -> None:
        x = radius * math.cos(angle) - sideways * math.sin(angle)
        y = radius * math.sin(angle) + sideways * math.cos(angle)
        add_joint(robot, f"{name}_joint", kind, "palm", child, (x, y, 0, 0, 0, angle), axis, limits, leader, 1)

    if design.drive == "sliding":
        _pad(add_link(robot, name, 0.05), design, length)
        attach(name, "prismatic", half, (-1, 0, 0), (0, half))
        return
    hinge = half * design.hinge
    if design.drive == "revolute":
        _pad(add_link(robot, name, 0.05), design, length)
        attach(name, "revolute", hinge, (0, -1, 0), _swing(half, hinge, length))
        return
    arm = max(0.6 * length, 1.25 * hinge)
    tip = max(length - arm, 0.03)
    if design.drive == "linkage":  # A parallelogram: the pad turns back as far as its arm turns, and stays upright.
        bend, curl, limits = 0.0, -1.0, _swing(half, hinge, arm)
    else:
        bend, curl, angles = design.bend, design.curl, np.linspace(-1, 0.8, 200)
        inward = arm * np.sin(angles) + tip * np.sin(bend + (1 + curl) * angles) - hinge
        limits = (float(np.interp(-half, inward, angles)), float(np.interp(0, inward, angles)))
    bar = (design.thickness + design.knuckle, design.pad_width, arm)
    add_shape(add_link(robot, f"{name}_arm", 0.05), "box", (bar[0] / 2, 0, arm / 2), size=bar)
    _pad(add_link(robot, name, 0.03), design, tip)
    attach(f"{name}_arm", "revolute", hinge, (0, -1, 0), limits)
    low, high = sorted(curl * limit for limit in limits)
    origin, follows = (0, 0, arm, 0, -bend, 0), leader or f"{name}_joint"
    add_joint(
        robot, f"{name}_pad_joint", "revolute", f"{name}_arm", name, origin, (0, -1, 0), (low, high), follows, curl
    )


def _swing(half_stroke: float, hinge: float, arm: float) -> tuple[float, float]:
    """The angles at which an arm's end is half the stroke from the centre, and at the centre."""
    return -math.asin((half_stroke - hinge) / arm), math.asin(min(hinge / arm, 0.95))


def _pad(link: Element, design: Design, length: float) -> None:
    thickness, width = design.thickness, design.pad_width
    if design.round_fingers:
        add_shape(link, "cylinder", (width / 2, 0, length / 2), radius=[width / 2], length=[length])
    else:
        add_shape(link, "box", (thickness / 2, 0, length / 2), size=(thickness, width, length))
    if design.knuckle:
        size = (thickness + design.knuckle, width + design.knuckle / 2, length / 2)
        add_shape(link, "box", (size[0] / 2 + 0.002, 0, length / 4), size=size)
