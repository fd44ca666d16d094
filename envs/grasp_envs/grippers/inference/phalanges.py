"""Underactuated fingers: one motor bends several links, the phalanges.

Springs keep such a finger straight, so in free air it turns at its root. Once an inner phalanx meets the object, the
outer ones bend on and wrap around it. A file shows this only as a row of parallel hinges that nothing ties together.
"""

import math
from dataclasses import replace

import numpy as np

from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.inference.fingers import Fingers
from grasp_envs.grippers.inference.hinges import Hinge, hinges_at, untied
from grasp_envs.grippers.inference.limits import is_locked, joint_range, rest_state, rest_value, with_joints
from grasp_envs.grippers.kinematics import Motion
from grasp_envs.grippers.mechanism import Mechanism

_FOLDING = 2.5
"""Outer joints with this much range between them would fold a finger back on itself if they all closed [rad]."""
_ROOT_SWING = math.radians(55)
"""How far such a finger may turn at its root, to either side of pointing straight ahead."""
_MAX_WRAP = math.pi / 2
"""How far one joint bends on."""


def find_rows(mechanism: Mechanism, given: Motion) -> list[list[Hinge]]:
    """Each run of two or more parallel hinges, from root to tip, whose outer ones are free."""
    free = untied(mechanism) - set(given)
    rows: list[list[Hinge]] = []
    for hinge in hinges_at(mechanism, rest_state(mechanism, given)):
        row = next((row for row in rows if row[-1].body == hinge.parent and row[-1].is_parallel(hinge)), None)
        if row and hinge.joint.name in free and not is_locked(hinge.joint):
            row.append(hinge)
        elif not is_locked(hinge.joint):
            rows.append([hinge])
    return [row for row in rows if len(row) > 1 and len(row[-1].vertices)]


def would_fold(row: list[Hinge]) -> bool:
    """Otherwise the outer joints' limits are taken at their word, and they close in step with the root."""
    outer = [hinge.joint for hinge in row[1:]]
    if len(outer) == 1:  # A range to both sides of straight is of no concern here.
        return 2 * abs(sum(joint_range(outer[0])) / 2 - rest_value(outer[0])) > _FOLDING
    return sum(float(np.ptp(joint_range(joint))) for joint in outer) > _FOLDING


def straighten(mechanism: Mechanism, rows: list[list[Hinge]], approach: np.ndarray) -> Mechanism:
    """With these fingers' outer joints held as they were drawn, and their roots kept from swinging back."""
    joints: dict[str, Joint] = {}
    for root, *outer in rows:
        joints |= {hinge.joint.name: replace(hinge.joint, limits=(hinge.value, hinge.value)) for hinge in outer}
        upright = root.value + root.angle(root.tip(outer[-1].vertices), approach)
        low, high = np.clip([upright - _ROOT_SWING, upright + _ROOT_SWING], *joint_range(root.joint))
        if low < high:
            joints[root.joint.name] = replace(root.joint, limits=(low, high))
    return with_joints(mechanism, joints)


def wrap_limits(rows: list[list[Hinge]], fingers: Fingers, motion: Motion) -> dict[str, float]:
    """The value up to which each outer joint of a finger may bend on: the way that its root closes."""
    limits = {}
    for root, *outer in rows:
        leader, factor, _ = root.joint.mimic or (root.joint.name, 1.0, 0.0)
        closing = np.sign(factor * (motion[leader][1] - motion[leader][0]))
        if closing and any(root.body in group for group in fingers.groups):
            for hinge in outer:
                furthest = hinge.value + closing * hinge.sense(root) * _MAX_WRAP
                limits[hinge.joint.name] = float(np.clip(furthest, *joint_range(hinge.joint)))
    return {name: limit for name, limit in limits.items() if not math.isclose(limit, motion[name][0], abs_tol=0.01)}
