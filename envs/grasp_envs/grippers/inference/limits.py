"""What joint limits are worth. Exporters often write placeholders."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.inference.refusals import Unclear
from grasp_envs.grippers.kinematics import Motion
from grasp_envs.grippers.mechanism import Mechanism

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
