"""Which joints close the hand, and which way each of them runs."""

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

# When inference gives up or is in doubt, the user gets a description to correct.


class Unclear(Exception):
    """The motion cannot be inferred, for the reason given."""


def ask_user(reason: str, draft: Description, task: str) -> InputError:
    """`task` says what the draft still needs."""
    return InputError(
        f"cannot infer how {draft.urdf} grasps: {reason}. Save this as a .toml file, {task}, and pass that "
        f"file as the gripper:\n\n{draft.to_toml()}"
    )


def offer(doubts: list[str], draft: Description) -> list[str]:
    """One warning for all doubts. The draft holds what was inferred, so it loads as it is."""
    advice = (
        "Look at the picture from `grasping gripper check`. If it is wrong, correct this and save it as a .toml file"
    )
    return [f"{'; '.join(doubts)}. {advice}:\n\n{draft.to_toml()}"] if doubts else []


# What joint limits are worth. Exporters often write placeholders.

_MAX_RANGE = {"revolute": 4 * math.pi + 0.1, "prismatic": 100.0}
"""Beyond this a range is a placeholder in any unit [rad or m]. A smaller one may be a slide in millimetres."""


def joint_range(joint: Joint) -> tuple[float, float]:
    """A hinge without limits may turn a quarter each way."""
    if joint.limits is None and joint.kind == "prismatic":
        raise Unclear(f"joint {joint.name} slides but has no limits")
    return joint.limits or (-math.pi / 2, math.pi / 2)


def rest_value(joint: Joint) -> float:
    """As the hand was drawn: 0, or the limit nearest to it."""
    return float(np.clip(0, *joint.limits or (0, 0)))


def is_locked(joint: Joint) -> bool:
    return joint.limits is not None and joint.limits[0] == joint.limits[1]


def rest_state(mechanism: Mechanism, given: Motion) -> dict[str, float]:
    return {j.name: given[j.name][0] if j.name in given else rest_value(j) for j in mechanism.drivers}


def with_joints(mechanism: Mechanism, joints: Mapping[str, Joint]) -> Mechanism:
    """With these in place of the joints of the same names."""
    return Mechanism(tuple(replace(b, joint=b.joint and joints.get(b.joint.name, b.joint)) for b in mechanism.bodies))


def check_limits(mechanism: Mechanism, given: Motion) -> tuple[Mechanism, list[str]]:
    """Without the limits that are placeholders, and with warnings that name these joints and the locked ones."""
    drivers = [joint for joint in mechanism.drivers if joint.name not in given]
    unlimited, warnings = {}, []
    for joint in drivers:
        if joint.limits and joint.limits[1] - joint.limits[0] > _MAX_RANGE[joint.kind]:
            fault = f"the limits of joint {joint.name}, {joint.limits[0]:g} to {joint.limits[1]:g}, cannot be real"
            if joint.kind == "prismatic":
                raise Unclear(fault)
            unlimited[joint.name] = replace(joint, limits=None)
            warnings.append(f"{fault}, so it may turn 90° each way.")
    if locked := [joint.name for joint in drivers if is_locked(joint)]:
        fault = f"joints whose lower limit equals their upper one are locked: {', '.join(locked)}"
        if len(locked) == len(mechanism.drivers):
            raise Unclear(fault)
        warnings.append(f"{fault}.")
    return with_joints(mechanism, unlimited), warnings


# Which joints close the hand, and which way each of them runs.

_NUDGE = 1e-4
"""How far a joint is moved to see what it does [m or rad]."""
_INWARD_SHARE = 0.2
"""A joint closes the hand if more than this share of the tips' movement is towards, or away from, each other."""
_SAME_PLANE = 0.7
"""Two hinges bend a finger in one plane if the cosine between their axes is at least this: about 45°."""


def given_motion(mechanism: Mechanism, description: Description) -> Motion:
    """What the description's [joints] say, carried over to the joints that follow no other."""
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
    """The state in which a hand is studied before it is known which end of each joint is open."""
    return {joint.name: float(np.mean(given.get(joint.name) or joint_range(joint))) for joint in mechanism.drivers}


def closing_motion(fingers: Fingers, middle: dict[str, float], given: Motion) -> Motion:
    """Run each free joint whichever way brings the tips together. Hold those that spread or do nothing."""
    drivers, spreading = fingers.mechanism.drivers, spreading_joints(fingers, middle)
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
        raise Unclear("no joint moves the fingertips towards each other")
    return motion


def _inward_directions(fingers: Fingers, edges: list[np.ndarray]) -> list[np.ndarray]:
    """From each finger to the middle of them all, seen from above."""
    # Hinged fingers may have crossed at the tip by mid-range, and sliding ones have racks that cross at the root.
    hinged = any(joint.kind == "revolute" for joint in fingers.mechanism.drivers) and [0] not in fingers.groups
    places = np.array([box_centre(each.reshape(-1, 3))[:2] if hinged else Tip.of(each).middle for each in edges])
    return [unit(places.mean(axis=0) - place) for place in places]


def spreading_joints(fingers: Fingers, middle: dict[str, float]) -> set[str]:
    """Hinges that turn a finger out of the plane in which its last joint bends."""
    poses = fingers.mechanism.poses(fingers.mechanism.joint_values(middle))
    spreading = set()
    for group in fingers.groups:
        joints = fingers.joints(group)
        axes = {joint.name: poses[i][:3, :3] @ joint.axis for i, joint in joints if joint.kind == "revolute"}
        spreading |= {name for name, axis in axes.items() if abs(axis @ list(axes.values())[-1]) < _SAME_PLANE}
    return spreading
