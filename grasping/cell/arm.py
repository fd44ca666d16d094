"""`Arm`: a robot arm and its hand, as a user's files describe them. Start at `Arm.load`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.convex import Convex, all_vertices
from grasp_envs.geometry.sandbox import MissingArguments
from grasp_envs.geometry.urdf import FREE_KINDS, Joint, Urdf
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.kinematics import Body, Mechanism
from grasp_envs.io.views import as_numbers, as_pose

_JOINT_COUNTS = (5, 8)  # An arm has five to seven joints, and may ride on a rail.
_TOOL_LINKS = ("tool0", "flange", "ee_link")  # What ROS's packages call the link that a tool goes on.
_UNSTATED_SPEEDS = {"revolute": 1.0, "prismatic": 0.25}  # [rad/s], [m/s] Slow enough for any arm. MJCF states none.
_MOST_OFFSET = 1.0  # [m] A hand that is mounted further from its link has a pose in other units.
_MOST_SUNK = 0.02  # [m] A coupling may reach this far over the flange.
_PAST_LIMIT = 0.02  # [rad] A real joint may be measured this far beyond its limit.


@dataclass(frozen=True, eq=False)
class Arm:
    """Its public attributes are `gripper`, `joint_names`, `limits`, `speeds`, `T_world_base` and `warnings`."""

    gripper: Gripper
    mechanism: Mechanism = field(repr=False)
    """The base, and then one body for each joint. The hand is not among them."""
    T_last_gripper: np.ndarray = field(repr=False)
    """The pose of the hand's base link on the last of those bodies."""
    T_world_base: np.ndarray = field(repr=False)
    """The pose of the file's root link."""
    warnings: tuple[str, ...] = ()

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        gripper: Gripper | str | os.PathLike[str] | None = None,
        *,
        tool_link: str | None = None,
        T_tool_gripper: ArrayLike | None = None,
        T_world_base: ArrayLike | None = None,
        xacro_args: Mapping[str, object] | None = None,
    ) -> "Arm":
        """Load a URDF, xacro or MJCF file, or a gripper's description that names one.

        Without `gripper`, the hand is the one in that file. With it, the hand's base link is mounted on `tool_link`
        at `T_tool_gripper`, in place of whatever the file has below that link. Both poses default to the identity.
        """
        urdf, description = _read(Path(path).expanduser(), xacro_args or {})
        if gripper is None:
            require(T_tool_gripper is None, "T_tool_gripper is for a hand from another file, so it needs gripper=.")
            hand = _hand_in(urdf, description, tool_link)
        else:
            hand = gripper if isinstance(gripper, Gripper) else Gripper.load(gripper)
        own_joints = {joint.name for joint in hand.mechanism.joints}
        is_in_file = gripper is None or (not tool_link and own_joints and own_joints <= {j.name for j in urdf.joints})
        mount = hand.mechanism.bodies[0].name if is_in_file else _tool_link(urdf, tool_link)

        mechanism, T_last_mount = _chain(urdf, mount, keeps_mount=not is_in_file)
        T_mount_gripper = _pose("T_tool_gripper", T_tool_gripper)
        offset = np.linalg.norm(T_mount_gripper[:3, 3])
        require(offset < _MOST_OFFSET, f"T_tool_gripper puts the hand {offset:g} m from its link. Give it in metres.")
        warnings = list(urdf.warnings)
        if gripper is None:  # That the hand was found on an arm is no news here.
            warnings += [each for each in hand.warnings if each not in warnings and not each.startswith("took link")]
        if not is_in_file and T_tool_gripper is None and (sunk := depth_behind_base(hand)) > _MOST_SUNK:
            warnings.append(f"the hand reaches {sunk:.3f} m into the arm. Move it out along z with T_tool_gripper.")
        if unstated := [joint.name for joint in mechanism.joints if not joint.speed]:
            slow = f"{_UNSTATED_SPEEDS['revolute']:g} rad/s"
            warnings.append(f"the file gives no speed limit for {', '.join(unstated)}, so they move at up to {slow}.")
        return Arm(
            hand, mechanism, T_last_mount @ T_mount_gripper, _pose("T_world_base", T_world_base), tuple(warnings)
        )

    @property
    def joint_names(self) -> list[str]:
        """The arm's joints from the base outwards, without the hand's."""
        return [joint.name for joint in self.mechanism.joints]

    @property
    def limits(self) -> np.ndarray:
        """Each joint's lowest and highest position, (J, 2). One that turns for ever gets a full turn each way."""
        return np.array([joint.limits or (-2 * math.pi, 2 * math.pi) for joint in self.mechanism.joints])

    @property
    def speeds(self) -> np.ndarray:
        """Each joint's speed limit, (J,) [rad/s or m/s]."""
        return np.array([joint.speed or _UNSTATED_SPEEDS[joint.kind] for joint in self.mechanism.joints])

    def as_joints(self, joints: ArrayLike | Mapping[str, float]) -> np.ndarray:
        """Check a caller's joint positions, which are in the order of `joint_names` or else by name."""
        names = self.joint_names
        if isinstance(joints, Mapping):
            require(joints.keys() >= set(names), f"joints must name all of {', '.join(names)}.")
            joints = [joints[name] for name in names]
        values = as_numbers("joints", joints).astype(float)
        is_whole = values.shape == (len(names),) and np.isfinite(values).all()
        require(is_whole, f"joints must be {len(names)} finite numbers, for {', '.join(names)}; not {values.tolist()}.")
        for name, value, (low, high) in zip(names, values, self.limits, strict=True):
            is_within = low - _PAST_LIMIT <= value <= high + _PAST_LIMIT
            require(
                is_within, f"{name} is at {value:.4g}, outside its limits of {low:.4g} to {high:.4g}. Give radians."
            )
        return values.clip(*self.limits.T)

    def pieces(self, joints: np.ndarray, hand_joints: Mapping[str, float]) -> tuple[list[Convex], list[Convex]]:
        """The convex pieces of the arm, and those of its hand, in the world frame."""
        values = dict(zip(self.joint_names, joints.tolist(), strict=True))
        T_world_gripper = self.T_world_base @ self.mechanism.poses(values)[-1] @ self.T_last_gripper
        own, hand = self.mechanism.pieces(values, self.T_world_base), self.gripper.mechanism
        return [piece for piece, _ in own], [piece for piece, _ in hand.pieces(hand_joints, T_world_gripper)]


def depth_behind_base(hand: Gripper) -> float:
    """How far a hand's palm reaches behind its base link's origin, along that link's z [m]."""
    return -float(all_vertices(hand.rigid_palm)[:, 2].min()) if hand.rigid_palm else 0.0


def _read(path: Path, xacro_args: Mapping[str, object]) -> tuple[Urdf, Description]:
    description = Description(path, re.sub(r"(\.\w+)+$", "", path.name))
    if path.suffix.lower() == ".toml":
        description = Description.read(path)
    arguments = description.xacro_args | {name: str(value) for name, value in xacro_args.items()}
    try:
        return Urdf.read(description.urdf, arguments), description
    except MissingArguments as missing:
        name = missing.names[0]
        raise InputError(
            f"{description.urdf} cannot be expanded: {missing} Give each as --xacro_args {name}:=VALUE, or in Python "
            f'as xacro_args={{"{name}": "VALUE"}}. Arguments that have a default may need a value too.'
        ) from None


def _hand_in(urdf: Urdf, description: Description, tool_link: str | None) -> Gripper:
    if tool_link:
        description = replace(description, base_link=_tool_link(urdf, tool_link))
    try:
        return Gripper.of(urdf, description)
    except InputError as error:
        advice = "If the arm has none, name one with gripper=, and the link that it goes on with tool_link=."
        raise InputError(f"found no hand in {urdf.source}. {advice} Otherwise: {error}") from None


def _tool_link(urdf: Urdf, given: str | None) -> str:
    links = ", ".join(urdf.links)
    if given:
        require(given in urdf.links, f"{urdf.source} has no link '{given}'. It has {links}.")
        return given
    ends = [link for link in urdf.links if not urdf.joints_below(link)]
    usual = [link for name in _TOOL_LINKS for link in urdf.links if link.endswith(name)]
    require(usual or len(ends) == 1, f"say with tool_link= which link of {urdf.source} the hand goes on: {links}.")
    return (usual or ends)[0]


def _chain(urdf: Urdf, mount: str, keeps_mount: bool) -> tuple[Mechanism, np.ndarray]:
    """The bodies from the root to the link that bears the hand, and that link's pose on the last of them.

    Joints that do not lead there are held at rest, and what hangs from them is part of the body above.
    """
    below = {joint.child for joint in urdf.joints_below(mount)}
    joints = [joint for joint in urdf.joints_below(urdf.root) if joint.child not in below]
    leading = [
        j for j in joints if j.kind != "fixed" and mount in (j.child, *(k.child for k in urdf.joints_below(j.child)))
    ]
    _check_joints(urdf, mount, leading)

    bodies = [Body(urdf.root, -1, None, (), 0.0)]
    places = {urdf.root: (0, np.eye(4))}  # Each link's body, and its pose in that body's frame.
    for joint in joints:
        parent, T_body_parent = places[joint.parent]
        if joint in leading:
            places[joint.child] = (len(bodies), np.eye(4))
            moved = replace(joint, T_parent_child=T_body_parent @ joint.T_parent_child)
            bodies.append(Body(joint.child, parent, moved, (), 0.0))
        else:
            places[joint.child] = (parent, T_body_parent @ joint.at(float(np.clip(0, *(joint.limits or (0, 0))))))
    for link, (number, T_body_link) in places.items():
        if keeps_mount or link != mount:
            pieces = [piece.moved(T_body_link) for piece in _shapes(urdf, link)]
            bodies[number] = replace(bodies[number], pieces=(*bodies[number].pieces, *pieces))
    require(any(body.pieces for body in bodies[1:]), f"{urdf.source} gives the arm no shapes to keep clear of things.")
    return Mechanism(tuple(bodies)), places[mount][1]


def _check_joints(urdf: Urdf, mount: str, joints: Sequence[Joint]) -> None:
    least, most = _JOINT_COUNTS
    require(
        least <= len(joints) <= most,
        f"{urdf.source} has {len(joints)} moving joint(s) above the link {mount}, where {least} to {most} are needed.",
    )
    for joint in joints:
        fault = f"is {joint.kind}" if joint.kind in FREE_KINDS else "mimics another" if joint.mimic else None
        if joint.limits[0] == joint.limits[1] if joint.limits else joint.kind == "prismatic":
            fault = "has no range between its limits"
        require(not fault, f"{urdf.source}: joint {joint.name} {fault}, so it cannot be planned for.")


def _shapes(urdf: Urdf, link: str) -> list[Convex]:
    """The hull of each of a link's collision shapes. One that has none gets those of any visual shapes."""
    is_only_drawn = not urdf.has(link, "collision") and not urdf.missing_visuals(link)
    return urdf.pieces(link, "visual" if is_only_drawn else "collision", max_pieces=1)


def _pose(name: str, given: ArrayLike | None) -> np.ndarray:
    return np.eye(4) if given is None else as_pose(given, name)
