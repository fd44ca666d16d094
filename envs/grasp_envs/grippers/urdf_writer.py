"""The elements that generated grippers are written with."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring


def urdf_text(robot: Element) -> str:
    indent(robot)
    return tostring(robot, encoding="unicode") + "\n"


def _text(values: Sequence[float]) -> str:
    return " ".join(f"{round(value, 9) + 0.0:.9g}" for value in values)


def add_link(robot: Element, name: str, mass: float) -> Element:
    link = SubElement(robot, "link", name=name)
    inertial = SubElement(link, "inertial")
    SubElement(inertial, "mass", value=_text([mass]))
    moment = _text([mass * 0.03**2])
    SubElement(inertial, "inertia", ixx=moment, iyy=moment, izz=moment, ixy="0", ixz="0", iyz="0")
    return link


def add_shape(link: Element, kind: str, origin: Sequence[float], **sizes: Sequence[float]) -> None:
    """`origin` is x, y, z, and may go on with roll, pitch and yaw."""
    collision = SubElement(link, "collision")
    SubElement(collision, "origin", xyz=_text(origin[:3]), rpy=_text(origin[3:] or (0, 0, 0)))
    SubElement(SubElement(collision, "geometry"), kind, {key: _text(value) for key, value in sizes.items()})


def add_joint(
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
