"""Fingers that stand side by side, and can lean towards each other like a pair of scissors."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from grasp_envs.grippers.inference.joints import spreading_joints
from grasp_envs.grippers.inference.limits import joint_range
from grasp_envs.grippers.inference.travel import Travel, boundary
from grasp_envs.grippers.kinematics import Motion, drivers_at

_SAME_WAY = 0.95
"""Fingers stand side by side if the cosine between their closing directions is at least this."""
_LEVEL = 0.3
"""A hinge leans a finger if the cosine between its axis and the approach is below this. Otherwise it swivels it."""
_CLEARANCE = 0.003
"""Left between neighbouring fingertips [m]."""
_CLOSURES = (0.0, 0.25, 0.5)
"""Where that is checked: from open until the fingers point straight ahead."""


def pinch_together(travel: Travel, given: Motion) -> Travel:
    """With such neighbours' tips held together. Small objects would slip through between them otherwise."""
    fingers, directions = travel.fingers, travel.directions
    pairs = [(a, b) for a, b in combinations(range(len(directions)), 2) if directions[a] @ directions[b] > _SAME_WAY]
    state = drivers_at(travel.motion, 0.0)
    poses = fingers.mechanism.poses(fingers.mechanism.joint_values(state))
    free, tips = (spreading_joints(fingers, state) & set(state)) - set(given), fingers.tips(state)
    inmost = {}
    for finger, neighbour in [*pairs, *(pair[::-1] for pair in pairs)]:
        towards = [*tips[neighbour].middle - tips[finger].middle, 0.0]
        for body, joint in fingers.joints(fingers.groups[finger]):
            axis = (fingers.T_hand_base @ poses[body])[:3, :3] @ joint.axis
            if joint.name in free and abs(axis[2]) < _LEVEL:
                inmost[joint.name] = joint_range(joint)[int(np.cross(axis, [0, 0, -1]) @ towards > 0)]

    def leaning(share: float) -> Motion:
        values = {name: state[name] + share * (limit - state[name]) for name, limit in inmost.items()}
        return travel.motion | {name: (value, value) for name, value in values.items()}

    def are_apart(share: float) -> bool:
        for closure in _CLOSURES:
            now = fingers.tips(drivers_at(leaning(share), closure))
            for a, b in pairs:
                across = np.array([-directions[a, 1], directions[a, 0]])
                across *= np.sign((tips[b].middle - tips[a].middle) @ across)
                if (now[b].outline @ across).min() - (now[a].outline @ across).max() < _CLEARANCE:
                    return False
        return True

    return replace(travel, motion=leaning(boundary(are_apart, 0.0, 1.0))) if inmost else travel
