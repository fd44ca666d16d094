"""From a URDF to a hand with one closing motion, step by step."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import mass_properties
from grasp_envs.geometry.transforms import apply
from grasp_envs.geometry.urdf import FREE_KINDS, Joint, Urdf
from grasp_envs.grippers.analysis.drives import (
    close_loops,
    find_lone_jaw,
    find_rows,
    pinch_together,
    straighten,
    would_fold,
    wrap_limits,
)
from grasp_envs.grippers.analysis.fingers import Hinge, untied
from grasp_envs.grippers.analysis.joints import (
    Unclear,
    ask_user,
    check_limits,
    closing_motion,
    given_motion,
    is_locked,
    mid_range,
    offer,
    rest_state,
)
from grasp_envs.grippers.analysis.layout import find_approach, find_fingers, orient
from grasp_envs.grippers.analysis.travel import WIDTH_TOLERANCE, Travel
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.kinematics import Kinematics, Mechanism, Motion, read_mechanism

# Finding the hand in a file that holds a whole arm. None of the arm's meshes is read.

_MAX_FINGER_JOINTS = 3
"""A chain that never forks may be a hand with one moving finger, but not if it is longer than this."""


def find_base_link(urdf: Urdf, description: Description) -> tuple[str, list[str]]:
    """The link that the hand hangs from, and a warning if an arm was left out to get there."""
    top = description.base_link or urdf.root
    hand, arm = _split(urdf, top)
    if arm and description.base_link:  # Its axes and points are in that link's frame, so it cannot just be changed.
        reason = f"base_link '{top}' looks like part of an arm, with {len(arm)} joint(s) before the hand"
        raise ask_user(reason, replace(description, base_link=hand, joints={}), "check base_link")
    for joint in urdf.joints_below(hand):
        require(
            joint.kind not in FREE_KINDS,
            f"{urdf.source}: joint {joint.name} is {joint.kind}, but those of a hand must be fixed, revolute, "
            "continuous or prismatic. If it lies above the hand, give the hand's base_link in a TOML description.",
        )
    warning = (
        f"took link '{hand}' as the hand's base_link, and left out the {len(arm)} joint(s) of the arm above it. "
        "Grasps give that link's pose."
    )
    return hand, [warning] if arm else []


def _split(urdf: Urdf, top: str) -> tuple[str, list[Joint]]:
    """The hand's first link, and the moving joints above it. An arm is a chain that forks only at the hand."""

    def moves(joint: Joint) -> bool:
        return any(other.kind != "fixed" for other in [joint, *urdf.joints_below(joint.child)])

    link, chain = top, []
    while len(onward := [joint for joint in urdf.joints if joint.parent == link and moves(joint)]) == 1:
        link = onward[0].child
        chain += onward if onward[0].kind != "fixed" else []
    if onward:
        return link if chain else top, chain
    # With no fork, the last joint moves a lone jaw, and the fixed one is somewhere on the body before it.
    free = [count for count, joint in enumerate(chain, 1) if joint.kind in FREE_KINDS]
    above = max(free, default=0)
    if len(chain) - above > _MAX_FINGER_JOINTS:
        above = len(chain) - 1
    return chain[above - 1].child if above else top, chain[:above]


# Signs that the inferred motion may not be the real one.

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


# The steps of inference, in order.

_MAX_GRASP_POINT_SHIFT = 0.1
"""A given grasp point that is further from the fingertips is in the wrong frame or unit [m]."""
_FILL_IN = "fill in approach_axis with the way that the fingers point and [joints] with each joint's real values"


def infer_kinematics(urdf: Urdf, description: Description) -> tuple[Kinematics, list[str]]:
    """The hand, and warnings about its file. What the description gives is taken as it is."""
    base_link, about_arm = find_base_link(urdf, description)
    mechanism, about_file = read_mechanism(urdf, base_link)
    given = given_motion(mechanism, description)
    try:
        hand, about_motion = _infer(mechanism, given, description)
    except Unclear as reason:
        raise ask_user(str(reason), _draft(mechanism, given, description), _FILL_IN) from None
    if description.grasp_point is not None:
        hand = _with_grasp_point(hand, description.grasp_point)
    return hand, about_arm + about_file + about_motion


def _infer(mechanism: Mechanism, given: Motion, description: Description) -> tuple[Kinematics, list[str]]:
    if not mechanism.branches():
        raise Unclear("no link with geometry moves")
    # First, what the file leaves unsaid about the drive.
    mechanism, warnings = check_limits(mechanism, given)
    mechanism = close_loops(mechanism, given)
    rows = find_rows(mechanism, given)
    straight = [row for row in rows if would_fold(row)]
    mechanism, approach = find_lone_jaw(mechanism, given, description.approach_axis)
    if straight:
        approach = find_approach(mechanism, rest_state(mechanism, given)) if approach is None else approach
        mechanism = straighten(mechanism, straight, approach)

    middle = mid_range(mechanism, given)
    approach = find_approach(mechanism, middle) if approach is None else approach
    fingers = find_fingers(mechanism, middle, approach)
    motion = closing_motion(fingers, middle, given)
    travel = Travel(*orient(fingers, motion, approach, description.closing_axis), motion)
    travel = (pinch_together(travel, given) if straight else travel).useful_part(given, description.max_width)
    stroke = travel.measure()
    hand = Kinematics(
        name=description.name,
        mechanism=mechanism,
        finger_bodies=tuple(map(tuple, travel.fingers.groups)),
        motion=travel.motion,
        T_hand_base=travel.fingers.T_hand_base,
        stroke=stroke,
        least_opening=_least_opening(description.min_width or 0.0, float(stroke.width[0])),
        wrap_limits=wrap_limits(rows, fingers, travel.motion),
    )
    doubts = find_doubts(hand, given, in_step=[row for row in rows if row not in straight])
    wrapping = {hinge.joint.name for row in straight for hinge in row[1:]}  # Given values would make them rigid.
    joints = {name: ends for name, ends in hand.motion.items() if name not in wrapping}
    inferred = replace(description, base_link=mechanism.bodies[0].name, approach_axis=approach, joints=joints)
    return hand, warnings + offer(doubts, inferred)


def _draft(mechanism: Mechanism, given: Motion, description: Description) -> Description:
    """For the user to fill in."""
    joints = {joint.name: given.get(joint.name) or joint.limits or (0.0, 0.0) for joint in mechanism.drivers}
    axis = np.array([0.0, 0.0, 1.0]) if description.approach_axis is None else description.approach_axis
    return replace(description, base_link=mechanism.bodies[0].name, approach_axis=axis, joints=joints)


def _least_opening(min_width: float, stroke: float) -> float:
    """A `min_width` that is about the stroke means that the hand only opens fully."""
    require(
        min_width < stroke + WIDTH_TOLERANCE, f"min_width is {min_width} m, but the hand opens only {stroke:.4f} m."
    )
    return stroke if min_width > stroke - WIDTH_TOLERANCE else min_width


def _with_grasp_point(hand: Kinematics, point_in_base: np.ndarray) -> Kinematics:
    shift = apply(hand.T_hand_base, point_in_base) - hand.stroke.point[0]
    distance = np.linalg.norm(shift)
    require(distance < _MAX_GRASP_POINT_SHIFT, f"grasp_point is {distance:.3g} m from the fingertips.")
    return replace(hand, stroke=replace(hand.stroke, point=hand.stroke.point + shift))
