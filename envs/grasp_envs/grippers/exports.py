"""Generated hands whose files leave their drive unsaid, as exports from CAD do. Inference has to work it out.

Each is drawn from the side: the fingers point along +z from the palm's face at z = 0, and a point is (x, z) in metres.
"""

import math
from xml.etree.ElementTree import Element

import numpy as np

from grasp_envs.grippers.urdf_writer import add_joint, add_link, add_shape, urdf_text

_INWARDS = (0, -1, 0)
"""The axis about which a finger at +x turns towards the centre."""
_ORIGIN = np.zeros(2)


def fixed_jaw(name: str, rng: np.random.Generator) -> str:
    """One jaw is part of the palm, with its pad on x = 0. The other swings on a hinge, far past where it is useful."""
    hinge, length, pad = rng.uniform(0.018, 0.05), rng.uniform(0.075, 0.13), rng.uniform(0.012, 0.035)
    thickness, width, recess = rng.uniform(0.004, 0.012), rng.uniform(0.008, 0.026), rng.uniform(0, 0.012)
    hook = rng.uniform(-0.1, 0.35)  # The angle by which the moving jaw's pad is bent inwards.
    fixed_length = math.sqrt(length**2 - hinge**2) + rng.uniform(0, 0.004)

    robot, depth = Element("robot", name=name), rng.uniform(0.03, 0.06)
    palm, palm_length = add_link(robot, "palm", 0.3), hinge + recess + 2 * thickness + rng.uniform(0, 0.02)
    add_shape(palm, "box", (hinge / 2, 0, -depth / 2), size=(palm_length, rng.uniform(0.035, 0.07), depth))
    knee = np.array([0, fixed_length - pad])
    _add_bar(palm, knee, np.array([0, fixed_length]), -thickness, width)
    _add_bar(palm, np.array([-recess, 0]), knee, -thickness, width * rng.uniform(1, 1.8))

    jaw, knee = add_link(robot, "jaw", 0.05), np.array([0, length]) - _along(-hook) * pad
    _add_bar(jaw, knee, np.array([0, length]), thickness, width)
    _add_bar(jaw, _ORIGIN, knee, thickness, width * rng.uniform(1, 1.8))
    closed = math.asin(hinge / length)
    limits = (closed - rng.uniform(1.2, 2.2), closed + rng.uniform(0, 0.1))
    add_joint(robot, "jaw_joint", "revolute", "palm", "jaw", (hinge, 0, 0, 0, 0, 0), _INWARDS, limits)
    return urdf_text(robot)


def cut_linkage(name: str, rng: np.random.Generator) -> str:
    """Two parallelogram fingers, drawn open. Nothing joins a bar to its pad, and there are no mimic tags."""
    hinge, crank, lean = rng.uniform(0.02, 0.04), rng.uniform(0.045, 0.085), rng.uniform(0.7, 1.1)
    to_bar = np.array([-rng.uniform(0.006, 0.013), rng.uniform(0.01, 0.022)])  # The parallelogram's short side.
    inset, pad = hinge + to_bar[0] + rng.uniform(0, 0.008), rng.uniform(0.025, 0.06)
    thickness, width = rng.uniform(0.005, 0.012), rng.uniform(0.012, 0.03)
    swing, end = lean - math.asin((inset - hinge - to_bar[0]) / crank), _along(lean) * crank

    robot, depth = Element("robot", name=name), rng.uniform(0.05, 0.12)
    size = (2 * hinge + rng.uniform(0.01, 0.04), rng.uniform(0.035, 0.075), depth + to_bar[1])
    add_shape(add_link(robot, "palm", 0.5), "box", (0, 0, (to_bar[1] - depth) / 2), size=size)
    for number, yaw in enumerate((math.pi, 0.0)):
        finger = f"finger_{number}"
        for part, place in (("crank", np.array([hinge, 0])), ("bar", np.array([hinge, 0]) + to_bar)):
            _add_bar(add_link(robot, f"{finger}_{part}", 0.03), _ORIGIN, end, thickness, width)
            _add_hinge(robot, "palm", f"{finger}_{part}", place, (0, swing), yaw)
        tip, heel = add_link(robot, finger, 0.03), to_bar + np.array([-inset, thickness])
        _add_bar(tip, _ORIGIN, to_bar, thickness, width)
        _add_bar(tip, to_bar, heel, thickness, width)
        _add_bar(tip, heel, heel + np.array([0, pad]), thickness, width)
        _add_hinge(robot, f"{finger}_crank", finger, end, (-swing, 0))
    return urdf_text(robot)


def wrapping(name: str, rng: np.random.Generator) -> str:
    """Three fingers of three phalanges each, drawn open. They stand in a circle, or two of them face the third."""
    hinge, thickness, width = rng.uniform(0.025, 0.05), rng.uniform(0.008, 0.02), rng.uniform(0.012, 0.028)
    lengths = rng.uniform([0.035, 0.025, 0.025], [0.065, 0.045, 0.045])
    leans = rng.uniform([0.3, 0.0, -0.3], [0.6, 0.4, 0.05])
    bends = rng.uniform([1.0, 1.3, 1.3], [2.0, 1.8, 1.8])
    aside = width / 2 + rng.uniform(0.001, 0.008)
    in_rows = rng.random() < 0.5
    places = [(math.pi, 0.0), (0.0, -aside), (0.0, aside)] if in_rows else [(i * math.tau / 3, 0.0) for i in range(3)]

    robot, depth = Element("robot", name=name), rng.uniform(0.04, 0.09)
    radius = hinge + thickness + rng.uniform(0, 0.01)
    add_shape(add_link(robot, "palm", 0.5), "cylinder", (0, 0, -depth / 2), radius=[radius], length=[depth])
    for number, (yaw, sideways) in enumerate(places):
        parent, place = "palm", np.array([hinge, 0])
        for phalanx, (length, lean, bend) in enumerate(zip(lengths, leans, bends, strict=True)):
            link, end = f"finger_{number}_{phalanx}", _along(lean) * length
            _add_bar(add_link(robot, link, 0.03), _ORIGIN, end, thickness * (1 - phalanx / 4), width)
            _add_hinge(robot, parent, link, place, (0, bend), *((yaw, sideways) if parent == "palm" else ()))
            parent, place = link, end
    return urdf_text(robot)


def _along(lean: float) -> np.ndarray:
    """The unit vector that leans outwards from +z by this angle."""
    return np.array([math.sin(lean), math.cos(lean)])


def _add_bar(link: Element, start: np.ndarray, end: np.ndarray, thickness: float, width: float) -> None:
    """A box with one face on the line from `start` to `end`. A positive thickness puts it on the outer side."""
    lean = math.atan2(*(end - start))
    x, z = (start + end) / 2 + _along(lean + math.pi / 2) * thickness / 2
    add_shape(link, "box", (x, 0, z, 0, lean, 0), size=(abs(thickness), width, math.dist(start, end)))


def _add_hinge(
    robot: Element,
    parent: str,
    child: str,
    place: np.ndarray,
    limits: tuple[float, float],
    yaw: float = 0.0,
    sideways: float = 0.0,
) -> None:
    """At a point of the drawing, which is moved `sideways` and then turned by `yaw` about z."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    origin = (place[0] * cos - sideways * sin, place[0] * sin + sideways * cos, place[1], 0, 0, yaw)
    add_joint(robot, f"{child}_joint", "revolute", parent, child, origin, _INWARDS, limits)
