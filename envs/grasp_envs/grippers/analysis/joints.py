"""A hand's joints: what their limits are worth, which of them close the hand, and which way each one runs.

Start reading at `closing_motion`. When any step of the analysis gives up or is in doubt, the user gets a description to
correct, and the last section words those messages.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import unit
from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.analysis.fingers import Fingers, Tip, box_centre, tip_moves
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.kinematics import Mechanism, Motion

# A range beyond these [rad, m] is a placeholder in any unit. A smaller one may be a slide in millimetres.
_MAX_RANGE = {"revolute": 4 * math.pi + 0.1, "prismatic": 100.0}
_NUDGE = 1e-4  # [m or rad] How far a joint is moved to see what it does.
_INWARD_SHARE = 0.2  # A joint closes the hand if more than this share of the tips' movement is inwards or outwards.
_SAME_PLANE = 0.7  # The cosine between two hinges from which they bend a finger in one plane: about 45°.


# --- Which joints close the hand, and which way ---


def closing_motion(fingers: Fingers, middle: dict[str, float], given: Motion) -> Motion:
    """Run each free joint whichever way brings the tips together. Hold those that spread or do nothing."""
    drivers = fingers.mechanism.drivers
    spreading = spreading_joints(fingers, middle)
    rest = {joint.name: rest_value(joint) for joint in drivers if joint.name not in given}
    middle = middle | {name: value for name, value in rest.items() if name in spreading}
    edges = fingers.edges(middle)
    inward = _inward_directions(fingers, edges)

    def ends(joint: Joint) -> tuple[float, float]:
        moves = tip_moves(edges, fingers.edges(middle | {joint.name: middle[joint.name] + _NUDGE}))
        closing = sum(move[:2] @ direction for move, direction in zip(moves, inward, strict=True))
        if joint.name in spreading or abs(closing) <= _INWARD_SHARE * sum(map(np.linalg.norm, moves)) + 1e-12:
            return rest[joint.name], rest[joint.name]
        lower, upper = joint_range(joint)
        return (lower, upper) if closing > 0 else (upper, lower)

    motion = {joint.name: given.get(joint.name) or ends(joint) for joint in drivers}
    if all(opened == closed for opened, closed in motion.values()):
        raise UnclearMotion("no joint moves the fingertips towards each other")
    return motion


def given_motion(mechanism: Mechanism, description: Description) -> Motion:
    """Carry what the description's [joints] say over to the drivers."""
    joints = {joint.name: joint for joint in mechanism.joints}
    motion: Motion = {}
    for name, (opened, closed) in description.joints.items():
        require(name in joints, f"[joints] names '{name}', but the hand's moving joints are {', '.join(joints)}.")
        leader, factor, offset = joints[name].mimic or (name, 1.0, 0.0)
        if factor:
            ends = ((opened - offset) / factor, (closed - offset) / factor)
            agrees = np.allclose(motion.get(leader, ends), ends, atol=1e-4)
            require(agrees, f"[joints] gives '{name}' values that contradict the mimic tags tying it to '{leader}'.")
            motion[leader] = ends
    return motion


def mid_range(mechanism: Mechanism, given: Motion) -> dict[str, float]:
    """Return the state in which a hand is studied before it is known which end of each joint is open."""
    return {joint.name: float(np.mean(given.get(joint.name) or joint_range(joint))) for joint in mechanism.drivers}


def spreading_joints(fingers: Fingers, middle: dict[str, float]) -> set[str]:
    """Name the hinges that turn a finger out of the plane in which its last joint bends."""
    poses = fingers.mechanism.poses(fingers.mechanism.joint_values(middle))
    spreading = set()
    for group in fingers.groups:
        joints = fingers.joints(group)
        axes = {joint.name: poses[i][:3, :3] @ joint.axis for i, joint in joints if joint.kind == "revolute"}
        spreading |= {name for name, axis in axes.items() if abs(axis @ list(axes.values())[-1]) < _SAME_PLANE}
    return spreading


def _inward_directions(fingers: Fingers, edges: list[np.ndarray]) -> list[np.ndarray]:
    """Return the direction from each finger to the middle of them all, seen from above."""
    # Hinged fingers may have crossed at the tip by mid-range, and sliding ones have racks that cross at the root.
    hinged = any(joint.kind == "revolute" for joint in fingers.mechanism.drivers) and [0] not in fingers.groups
    places = np.array([box_centre(each.reshape(-1, 3))[:2] if hinged else Tip.of(each).middle for each in edges])
    return [unit(places.mean(axis=0) - place) for place in places]


# --- Limits and couplings ---


def check_limits(mechanism: Mechanism, given: Motion) -> tuple[Mechanism, list[str]]:
    """Drop the placeholders that exporters often write for limits. Warn of those joints, and of locked ones."""
    drivers = [joint for joint in mechanism.drivers if joint.name not in given]
    unlimited, warnings = {}, []
    for joint in drivers:
        if joint.limits and joint.limits[1] - joint.limits[0] > _MAX_RANGE[joint.kind]:
            fault = f"the limits of joint {joint.name}, {joint.limits[0]:g} to {joint.limits[1]:g}, cannot be real"
            if joint.kind == "prismatic":
                raise UnclearMotion(fault)
            unlimited[joint.name] = replace(joint, limits=None)
            warnings.append(f"{fault}, so it may turn 90° each way.")
    if locked := [joint.name for joint in drivers if is_locked(joint)]:
        fault = f"joints whose lower limit equals their upper one are locked: {', '.join(locked)}"
        if len(locked) == len(mechanism.drivers):
            raise UnclearMotion(fault)
        warnings.append(f"{fault}.")
    return with_joints(mechanism, unlimited), warnings


def joint_range(joint: Joint) -> tuple[float, float]:
    """Return a joint's limits. A hinge that has none may make a quarter turn each way."""
    if joint.limits is None and joint.kind == "prismatic":
        raise UnclearMotion(f"joint {joint.name} slides but has no limits")
    return joint.limits or (-math.pi / 2, math.pi / 2)


def rest_value(joint: Joint) -> float:
    """Return the value at which the hand was drawn: 0, or the limit nearest to it."""
    return float(np.clip(0, *joint.limits or (0, 0)))


def rest_state(mechanism: Mechanism, given: Motion) -> dict[str, float]:
    """Return each driver's value at rest, or its open value if the description gives one."""
    return {j.name: given[j.name][0] if j.name in given else rest_value(j) for j in mechanism.drivers}


def is_locked(joint: Joint) -> bool:
    return joint.limits is not None and joint.limits[0] == joint.limits[1]


def uncoupled_joints(mechanism: Mechanism) -> set[str]:
    """Name the joints that neither mimic another nor are mimicked."""
    return {joint.name for joint in mechanism.drivers} - {joint.mimic[0] for joint in mechanism.joints if joint.mimic}


def with_joints(mechanism: Mechanism, joints: Mapping[str, Joint]) -> Mechanism:
    """Return the mechanism with these joints in place of those of the same names."""
    return Mechanism(tuple(replace(b, joint=b.joint and joints.get(b.joint.name, b.joint)) for b in mechanism.bodies))


# --- Asking the user ---


class UnclearMotion(Exception):
    """The motion cannot be worked out. The message gives the reason."""


def ask_user(reason: str, draft: Description, instruction: str) -> InputError:
    """Return an error that holds a draft description. `instruction` says what the user must still do to it."""
    return InputError(
        f"cannot infer how {draft.urdf} grasps: {reason}. Save this as a .toml file, {instruction}, and pass that "
        f"file as the gripper:\n\n{draft.to_toml()}"
    )


def doubt_warnings(doubts: list[str], draft: Description) -> list[str]:
    """Return one warning for all doubts, or none. The draft holds what analysis found, so it loads as it is."""
    advice = (
        "Look at the picture from `grasping gripper check`. If it is wrong, correct this and save it as a .toml file"
    )
    return [f"{'; '.join(doubts)}. {advice}:\n\n{draft.to_toml()}"] if doubts else []
