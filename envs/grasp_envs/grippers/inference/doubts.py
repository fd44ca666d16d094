"""Signs that the inferred motion may not be the real one."""

import math
from itertools import combinations

from grasp_envs.geometry.convex import mass_properties
from grasp_envs.grippers.inference.hinges import Hinge, untied
from grasp_envs.grippers.inference.limits import is_locked
from grasp_envs.grippers.kinematics import Kinematics, Motion

_SAME_VOLUME = 0.001
_SAME_TRAVEL = 0.25
"""Shares by which two links still count as copies of each other, and their joints as moving alike."""


def find_doubts(hand: Kinematics, given: Motion, in_step: list[list[Hinge]]) -> list[str]:
    """`in_step` are the rows of hinges that close together only because their limits say so."""
    doubts = []
    if loose := _loose_hinges(hand, given):
        doubts.append(f"nothing ties {', '.join(loose)} to a finger, as if a linkage had been cut on export")
    if hand.fingers == 2 and (outer := [hinge.joint.name for row in in_step for hinge in row[1:]]):
        doubts.append(f"nothing says how {', '.join(outer)} follow the joints before them, so they close in step")
    if unlike := _unlike_twins(hand, given):
        doubts.append(f"the fingers on {' and '.join(unlike)} look equal but do not move alike")
    return doubts


def _loose_hinges(hand: Kinematics, given: Motion) -> list[str]:
    """Those of links that are on no finger's way from the palm to a tip, or that fork from it."""
    bodies, free = hand.mechanism.bodies, untied(hand.mechanism) - set(given)
    on_the_way = set()
    for group in hand.finger_bodies:
        body = group[-1]
        while body > 0:
            on_the_way.add(body)
            body = bodies[body].parent
    joints = [body.joint for i, body in enumerate(bodies) if body.joint and body.pieces and i not in on_the_way]
    return [joint.name for joint in joints if joint.kind == "revolute" and joint.name in free and not is_locked(joint)]


def _unlike_twins(hand: Kinematics, given: Motion) -> tuple[str, ...]:
    """Two joints that move equal links, equally far from the tips of two fingers, by different amounts."""
    travels = {name: abs(closed - opened) for name, (opened, closed) in hand.motion.items() if name not in given}
    from_tips = [[hand.mechanism.bodies[i] for i in reversed(group)] for group in hand.finger_bodies]
    for one, other in (pair for fingers in combinations(from_tips, 2) for pair in zip(*fingers, strict=False)):
        joints = [body.joint for body in (one, other) if body.pieces and body.joint and not is_locked(body.joint)]
        names = tuple(joint.name for joint in joints if joint.name in travels)
        if len(names) == 2 and not math.isclose(travels[names[0]], travels[names[1]], rel_tol=_SAME_TRAVEL):
            volumes = [mass_properties(body.pieces)[0] for body in (one, other)]
            if math.isclose(volumes[0], volumes[1], rel_tol=_SAME_VOLUME):
                return names
    return ()
