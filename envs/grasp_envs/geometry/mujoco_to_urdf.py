"""Writing a compiled MuJoCo model's bodies, shapes and joints as URDF.

Start at `to_urdf`. URDF has no equality constraints or tendons, so the second half of this file turns those into mimic
joints.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from grasp_envs.geometry import convex
from grasp_envs.geometry.sandbox import Converted
from grasp_envs.geometry.transforms import from_quaternion, inverse, pose, rotation_about, to_rpy

_WORLD = 0  # MuJoCo's number for the world's body.
_FREE = int(mujoco.mjtJoint.mjJNT_FREE)
_BALL = int(mujoco.mjtJoint.mjJNT_BALL)
_SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
_HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)


@dataclass
class _Couplings:
    """How the model's joints depend on each other. Joints are named by their numbers."""

    mimics: dict[int, tuple[int, float, float]] = field(default_factory=dict)
    """For each follower: the joint that it follows, the multiplier and the offset."""
    held: dict[int, float] = field(default_factory=dict)
    """Joints that stay at one value, such as the one that lets a linkage give way."""
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The range of each joint that others follow, as far as its followers let it move."""
    warnings: list[str] = field(default_factory=list)


def to_urdf(model: mujoco.MjModel, mesh_files: Mapping[int, Path]) -> Converted:
    """Write the model with its own names and joint values. `mesh_files` goes by the meshes' numbers."""
    couplings = _find_couplings(model)
    bodies = _robot_bodies(model)
    robot = Element("robot", name="mjcf")
    for body in bodies:
        link = SubElement(robot, "link", name=_body_name(model, body))
        SubElement(SubElement(link, "inertial"), "mass", value=_as_text(model.body_mass[body]))
        for geom in np.flatnonzero(model.geom_bodyid == body):
            _add_shape(link, model, int(geom), mesh_files)
    for body in bodies[1:]:
        _add_joints(robot, model, body, couplings)
    return Converted(tostring(robot, encoding="unicode"), couplings.warnings)


def _robot_bodies(model: mujoco.MjModel) -> list[int]:
    """List the bodies, root first. A scene's table or loose cube has no hinge or slide, and is left out."""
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
    geometry = SubElement(element, "geometry")
    size = model.geom_size[geom]
    mesh = int(model.geom_dataid[geom])
    T_body_shape = _pose(model.geom_pos[geom], model.geom_quat[geom])
    if kind == "box":
        SubElement(geometry, kind, size=_as_text(2 * size))
    elif kind in ("sphere", "cylinder", "capsule"):
        SubElement(geometry, kind, radius=_as_text(size[0]), length=_as_text(2 * size[1]))
    elif kind == "ellipsoid":
        SubElement(geometry, "hull", points=_as_text(convex.ellipsoid(size).vertices))
    elif mesh in mesh_files:
        SubElement(geometry, "mesh", filename=str(mesh_files[mesh]), scale=_as_text(model.mesh_scale[mesh]))
        T_body_shape = T_body_shape @ inverse(_pose(model.mesh_pos[mesh], model.mesh_quat[mesh]))  # MuJoCo centred it.
    else:
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        SubElement(geometry, "hull", points=_as_text(convex.Convex.around(points).vertices))
    _add_origin(element, T_body_shape)


def _add_joints(robot: Element, model: mujoco.MjModel, body: int, couplings: _Couplings) -> None:
    """A body may have several joints, anywhere in it. A URDF's link has one, at its origin, so empty links fill in."""
    parent, name = _body_name(model, model.body_parentid[body]), _body_name(model, body)
    T_parent_body = _pose(model.body_pos[body], model.body_quat[body])
    joints = [int(joint) for joint in np.flatnonzero(model.jnt_bodyid == body) if model.jnt_type[joint] != _FREE]
    for joint in joints:
        T_body_anchor = pose(translation=model.jnt_pos[joint])
        is_body = joint == joints[-1] and not model.jnt_pos[joint].any()
        child = name if is_body else f"{name} at {_joint_name(model, joint)}"
        # The file shows the body at the joint's reference value, and a URDF shows it at 0.
        value = couplings.held.get(joint, 0.0) - model.qpos0[model.jnt_qposadr[joint]]
        T_parent_child = T_parent_body @ T_body_anchor @ _motion(model, joint, value)
        element = _add_joint(robot, _joint_name(model, joint), parent, child, T_parent_child)
        if joint not in couplings.held:
            _make_movable(element, model, joint, couplings)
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


def _make_movable(element: Element, model: mujoco.MjModel, joint: int, couplings: _Couplings) -> None:
    """Let a fixed joint move as MuJoCo's does."""
    hinge = "revolute" if model.jnt_limited[joint] else "continuous"
    element.set("type", {_HINGE: hinge, _SLIDE: "prismatic", _BALL: "spherical"}[model.jnt_type[joint]])
    SubElement(element, "axis", xyz=_as_text(model.jnt_axis[joint]))
    if model.jnt_limited[joint]:
        lower, upper = couplings.ranges.get(joint, model.jnt_range[joint])
        SubElement(element, "limit", lower=_as_text(lower), upper=_as_text(upper))
    if joint in couplings.mimics:
        leader, factor, offset = couplings.mimics[joint]
        SubElement(
            element, "mimic", joint=_joint_name(model, leader), multiplier=_as_text(factor), offset=_as_text(offset)
        )


def _motion(model: mujoco.MjModel, joint: int, value: float) -> np.ndarray:
    if model.jnt_type[joint] == _HINGE:
        return pose(rotation_about(model.jnt_axis[joint], value))
    if model.jnt_type[joint] == _SLIDE:
        return pose(translation=model.jnt_axis[joint] * value)
    return pose()


def _add_origin(element: Element, T: np.ndarray) -> None:
    SubElement(element, "origin", xyz=_as_text(T[:3, 3]), rpy=_as_text(to_rpy(T[:3, :3])))


def _body_name(model: mujoco.MjModel, body: int) -> str:
    return model.body(body).name or f"body {body}"


def _joint_name(model: mujoco.MjModel, joint: int) -> str:
    return model.joint(joint).name or f"joint {joint}"


def _pose(position: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    return pose(from_quaternion(np.roll(wxyz, -1)), position)


def _as_text(numbers: ArrayLike) -> str:
    return " ".join(map(repr, np.ravel(numbers).tolist()))


# From equality constraints and tendons to mimic joints: move one joint, and see where the others come to rest

_FULL_TRAVEL = {_HINGE: 1.0, _SLIDE: 0.04}  # [rad or m] A finger joint's usual range. It makes the kinds comparable.
_STEPS = 8  # Steps from the file's pose to each end of a joint's range. In larger steps a linkage could flip over.
_RIGID_STIFFNESS = 1e6  # [N/m or N m/rad] It stands for a constraint. A hand's springs are far softer.
_SLACK_STIFFNESS = 1e-6  # [N m/rad] It keeps a joint where it was, if nothing else moves it.
_MAX_VIOLATION = 2e-5  # [m or rad] A constraint that is off by more is not met.
_MIN_MOTION = 0.005  # [share of a full travel] A joint that moves by less does not follow.
_MAX_NONLINEARITY = 0.05  # [share of a full travel] A follower that strays further from a fixed ratio earns a warning.
_SHIFT = 1.0  # [m or rad] The solver's first step is as long as its first guess, so its values are kept away from 0.
_NUDGE = 1e-3  # [m or rad] How far a joint is moved to see what it affects.


def _find_couplings(model: mujoco.MjModel) -> _Couplings:
    linkage = _Linkage(model)
    couplings = _Couplings()
    settled: set[int] = set()
    for leader, joint in enumerate(linkage.joints):
        if leader in settled:
            continue
        path = linkage.sweep(leader)
        moved = {int(i) for i in np.flatnonzero(np.ptp(path, axis=0) > _MIN_MOTION * linkage.travels)}
        if leader not in moved or moved & settled:
            couplings.held[joint] = float(linkage.rest[leader])
            settled.add(leader)
            continue
        settled |= moved
        if model.jnt_limited[joint]:
            couplings.ranges[joint] = (round(path[0, leader], 6), round(path[-1, leader], 6))
        for follower in sorted(moved - {leader}):
            x, y = path[:, leader], path[:, follower]
            factor = (y[-1] - y[0]) / (x[-1] - x[0])
            offset = y[0] - factor * x[0]
            couplings.mimics[linkage.joints[follower]] = (joint, round(factor, 5), round(offset, 6))
            if (error := np.abs(y - factor * x - offset).max()) > _MAX_NONLINEARITY * linkage.travels[follower]:
                couplings.warnings.append(
                    f"joint {_joint_name(model, linkage.joints[follower])} follows {_joint_name(model, joint)} along a "
                    f"curve. A fixed ratio is used, which is right at both ends and off by up to {error:.2g} between."
                )
    return couplings


class _Linkage:
    """The joints that constraints or tendons tie to others, motors first. A state has one value for each."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self.data = mujoco.MjData(model)
        model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
        before = self._effects(model.qpos0)
        tied, driven = [], []
        for joint in np.flatnonzero(np.isin(model.jnt_type, [_HINGE, _SLIDE])).tolist():
            after = self._effects(model.qpos0 + _NUDGE * (np.arange(model.nq) == model.jnt_qposadr[joint]))
            if not np.allclose(before[0], after[0], rtol=0, atol=1e-12):
                tied.append(joint)
            if not np.allclose(before[1], after[1], rtol=0, atol=1e-12):
                driven.append(joint)
        self.joints = sorted(tied, key=lambda joint: (joint not in driven, not model.jnt_limited[joint]))
        self.qpos_indices = model.jnt_qposadr[self.joints]
        self.travels = np.array([_FULL_TRAVEL[kind] for kind in model.jnt_type[self.joints]])
        is_limited = model.jnt_limited[self.joints, None].astype(bool)
        self.limits = np.where(is_limited, model.jnt_range[self.joints], [-np.inf, np.inf])
        self.is_driven = np.isin(self.joints, driven)  # A motor overcomes the spring on its own joint.
        self.rest = self._settle(model.qpos0[self.qpos_indices], None)

    def sweep(self, leader: int) -> np.ndarray:
        """Return the states (N, J) in which the constraints hold, from the leader's least value upwards."""
        start = self.rest[leader]
        path = [self.rest]
        unlimited = start + np.array([-1, 1]) * self.travels[leader]
        for end in self.limits[leader] if np.isfinite(self.limits[leader]).all() else unlimited:
            state = self.rest
            step = (end - start) / _STEPS
            while abs(step) > 1e-5 * self.travels[leader] and abs(end - state[leader]) > 1e-9:
                trial = state.copy()
                trial[leader] += np.clip(step, -abs(end - state[leader]), abs(end - state[leader]))
                trial = self._settle(trial, leader)
                if np.abs(self._violations(trial)).max(initial=0) < _MAX_VIOLATION:
                    state = trial
                    path.append(state)
                else:  # Another joint has reached its limit on the way.
                    step /= 2
        return np.array(sorted(path, key=lambda state: state[leader]))

    def _settle(self, start: np.ndarray, leader: int | None) -> np.ndarray:
        """Find the state of least energy near `start`, with the leader held.

        Springs stretch the constraints a little, so a second pass without them closes the constraints again.
        """
        return self._relax(self._relax(start, leader, with_springs=True), leader, with_springs=False)

    def _relax(self, start: np.ndarray, leader: int | None, with_springs: bool) -> np.ndarray:
        model = self.model
        is_free = np.arange(len(start)) != leader
        spring_weight = 1.0 if with_springs else 0.0
        springs = np.sqrt(model.jnt_stiffness[self.joints] * ~self.is_driven) * spring_weight
        tendon_springs = np.sqrt(model.tendon_stiffness) * spring_weight

        def state_at(values: np.ndarray) -> np.ndarray:
            state = start.copy()
            state[is_free] = values - _SHIFT
            return state

        def residuals(values: np.ndarray) -> np.ndarray:
            """Return terms whose squares add up to twice the energy."""
            state = state_at(values)
            violations = self._violations(state)
            return np.concatenate(
                [
                    np.sqrt(_RIGID_STIFFNESS) * violations,
                    springs * (state - model.qpos_spring[self.qpos_indices]),
                    tendon_springs * _beyond(self.data.ten_length, model.tendon_lengthspring),
                    np.sqrt(_SLACK_STIFFNESS) * (state - start) / self.travels,
                ]
            )

        if not is_free.any():
            return start
        lower, upper = self.limits[is_free].T + _SHIFT
        first = np.clip(start[is_free] + _SHIFT, lower, upper)
        return state_at(least_squares(residuals, first, bounds=(lower, upper), max_nfev=100).x)

    def _violations(self, state: np.ndarray) -> np.ndarray:
        """Return by how much each equality constraint and each tendon's limit is broken."""
        qpos = self.model.qpos0.copy()
        qpos[self.qpos_indices] = state
        equalities = self._equalities(qpos)
        tendons = _beyond(self.data.ten_length, self.model.tendon_range) * self.model.tendon_limited
        return np.concatenate([equalities, tendons])

    def _effects(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of what ties joints together, and the motors' positions."""
        ties = (self.model.tendon_limited > 0) | (self.model.tendon_stiffness > 0)
        return np.concatenate([self._equalities(qpos), self.data.ten_length[ties]]), self.data.actuator_length.copy()

    def _equalities(self, qpos: np.ndarray) -> np.ndarray:
        """Bring `data` to this position, and return by how much each equality constraint is broken."""
        self.data.qpos[:] = qpos
        mujoco.mj_fwdPosition(self.model, self.data)
        return self.data.efc_pos[: self.data.ne].copy()


def _beyond(values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    return values - np.clip(values, ranges[:, 0], ranges[:, 1])
