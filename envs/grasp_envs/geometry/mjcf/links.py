"""Writing a compiled MuJoCo model's bodies, shapes and joints as URDF."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.geometry import convex
from grasp_envs.geometry.mjcf.couplings import Couplings, joint_name
from grasp_envs.geometry.transforms import from_quaternion, inverse, pose, rotation_about, to_rpy

_WORLD = 0
_FREE, _BALL, _SLIDE, _HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{k}")) for k in ("FREE", "BALL", "SLIDE", "HINGE"))


def to_urdf(model: mujoco.MjModel, mesh_files: Mapping[int, Path], couplings: Couplings) -> str:
    """Links and joints keep their names, and joints their values. `mesh_files` goes by the meshes' numbers."""
    robot, bodies = Element("robot", name="mjcf"), _robot_bodies(model)
    for body in bodies:
        link = SubElement(robot, "link", name=_body_name(model, body))
        SubElement(SubElement(link, "inertial"), "mass", value=_words(model.body_mass[body]))
        for geom in np.flatnonzero(model.geom_bodyid == body):
            _add_shape(link, model, int(geom), mesh_files)
    for body in bodies[1:]:
        _add_joints(robot, model, body, couplings)
    return tostring(robot, encoding="unicode")


def _robot_bodies(model: mujoco.MjModel) -> list[int]:
    """Root first. What else a scene holds, such as a table or a loose cube, has no joints and is left out."""
    jointed = model.jnt_bodyid[np.isin(model.jnt_type, [_SLIDE, _HINGE])]
    tops = set(model.body_rootid[jointed if len(jointed) else slice(1, None)])
    bodies = [body for body in range(model.nbody) if model.body_rootid[body] in tops]
    return bodies if len(tops) == 1 and bodies[0] not in jointed else [_WORLD, *bodies]


def _add_shape(link: Element, model: mujoco.MjModel, geom: int, mesh_files: Mapping[int, Path]) -> None:
    kind = mujoco.mjtGeom(int(model.geom_type[geom])).name.removeprefix("mjGEOM_").lower()
    if kind in ("plane", "hfield"):  # The floor.
        return
    is_paired = geom in model.pair_geom1 or geom in model.pair_geom2
    collides = model.geom_contype[geom] or model.geom_conaffinity[geom] or is_paired
    element = SubElement(link, "collision" if collides else "visual")
    geometry, size, mesh = SubElement(element, "geometry"), model.geom_size[geom], int(model.geom_dataid[geom])
    T_body_shape = _pose(model.geom_pos[geom], model.geom_quat[geom])
    if kind == "box":
        SubElement(geometry, kind, size=_words(2 * size))
    elif kind in ("sphere", "cylinder", "capsule"):
        SubElement(geometry, kind, radius=_words(size[0]), length=_words(2 * size[1]))
    elif kind == "ellipsoid":
        SubElement(geometry, "hull", points=_words(convex.ellipsoid(size).vertices))
    elif mesh in mesh_files:
        SubElement(geometry, "mesh", filename=str(mesh_files[mesh]), scale=_words(model.mesh_scale[mesh]))
        T_body_shape = T_body_shape @ inverse(_pose(model.mesh_pos[mesh], model.mesh_quat[mesh]))  # MuJoCo centred it.
    else:
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        SubElement(geometry, "hull", points=_words(convex.Convex.around(points).vertices))
    _add_origin(element, T_body_shape)


def _add_joints(robot: Element, model: mujoco.MjModel, body: int, couplings: Couplings) -> None:
    """A body may have several joints, anywhere in it. A URDF's link has one, at its origin, so empty links fill in."""
    parent, name = _body_name(model, model.body_parentid[body]), _body_name(model, body)
    T_parent_body = _pose(model.body_pos[body], model.body_quat[body])
    joints = [int(joint) for joint in np.flatnonzero(model.jnt_bodyid == body) if model.jnt_type[joint] != _FREE]
    for joint in joints:
        T_body_anchor = pose(translation=model.jnt_pos[joint])
        is_body = joint == joints[-1] and not model.jnt_pos[joint].any()
        child = name if is_body else f"{name} at {joint_name(model, joint)}"
        # The file shows the body at the joint's reference value, and a URDF shows it at 0.
        value = couplings.held.get(joint, 0.0) - model.qpos0[model.jnt_qposadr[joint]]
        T_parent_child = T_parent_body @ T_body_anchor @ _motion(model, joint, value)
        _describe(_add_joint(robot, joint_name(model, joint), parent, child, T_parent_child), model, joint, couplings)
        if is_body:
            return
        SubElement(robot, "link", name=child)
        parent, T_parent_body = child, inverse(T_body_anchor)
    _add_joint(robot, f"{name} on {parent}", parent, name, T_parent_body)


def _add_joint(robot: Element, name: str, parent: str, child: str, T_parent_child: np.ndarray) -> Element:
    element = SubElement(robot, "joint", name=name, type="fixed")
    SubElement(element, "parent", link=parent)
    SubElement(element, "child", link=child)
    _add_origin(element, T_parent_child)
    return element


def _describe(element: Element, model: mujoco.MjModel, joint: int, couplings: Couplings) -> None:
    """Let a fixed joint move as MuJoCo's does."""
    if joint in couplings.held:
        return
    hinge = "revolute" if model.jnt_limited[joint] else "continuous"
    element.set("type", {_HINGE: hinge, _SLIDE: "prismatic", _BALL: "spherical"}[model.jnt_type[joint]])
    SubElement(element, "axis", xyz=_words(model.jnt_axis[joint]))
    if model.jnt_limited[joint]:
        lower, upper = couplings.ranges.get(joint, model.jnt_range[joint])
        SubElement(element, "limit", lower=_words(lower), upper=_words(upper))
    if joint in couplings.mimics:
        leader, factor, offset = couplings.mimics[joint]
        SubElement(element, "mimic", joint=joint_name(model, leader), multiplier=_words(factor), offset=_words(offset))


def _motion(model: mujoco.MjModel, joint: int, value: float) -> np.ndarray:
    if model.jnt_type[joint] == _HINGE:
        return pose(rotation_about(model.jnt_axis[joint], value))
    return pose(translation=model.jnt_axis[joint] * value * (model.jnt_type[joint] == _SLIDE))


def _add_origin(element: Element, T: np.ndarray) -> None:
    SubElement(element, "origin", xyz=_words(T[:3, 3]), rpy=_words(to_rpy(T[:3, :3])))


def _body_name(model: mujoco.MjModel, body: int) -> str:
    return model.body(body).name or f"body {body}"


def _pose(position: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    return pose(from_quaternion(np.roll(wxyz, -1)), position)


def _words(numbers: ArrayLike) -> str:
    return " ".join(map(repr, np.ravel(numbers).tolist()))
