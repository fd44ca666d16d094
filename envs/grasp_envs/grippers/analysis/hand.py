"""From a URDF to a hand with one closing motion. Start reading at `analyse_hand`.

It finds the hand in the file, works out its motion step by step, and then looks for signs that the result is wrong.
"""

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
    find_hinge_rows,
    find_lone_jaw,
    pinch_together,
    straighten,
    would_fold,
    wrap_limits,
)
from grasp_envs.grippers.analysis.fingers import Hinge
from grasp_envs.grippers.analysis.joints import (
    UnclearMotion,
    ask_user,
    check_limits,
    closing_motion,
    doubt_warnings,
    given_motion,
    is_locked,
    mid_range,
    rest_state,
    uncoupled_joints,
)
from grasp_envs.grippers.analysis.layout import find_approach, find_fingers, orient
from grasp_envs.grippers.analysis.travel import WIDTH_TOLERANCE, Travel
from grasp_envs.grippers.description import Description, Suction
from grasp_envs.grippers.kinematics import Kinematics, Mechanism, Motion, read_mechanism

_MAX_GRASP_POINT_SHIFT = 0.1  # [m] A given grasp point further from the fingertips is in the wrong frame or unit.
_MAX_FINGER_JOINTS = 3  # A chain that never forks may be a hand with one moving finger, but a longer one is an arm.
_SAME_VOLUME = 0.001  # Two links count as copies of each other if their volumes differ by less than this share.
_SAME_TRAVEL = 0.25  # Two joints move alike if their travels differ by less than this share.
_USUAL_CUP = 0.03  # [m] The diameter in a draft for a vacuum tool.
_FILL_IN = "fill in approach_axis with the way that the fingers point and [joints] with each joint's real values"


def analyse_hand(urdf: Urdf, description: Description) -> tuple[Kinematics, list[str]]:
    """Return the hand, and warnings about its file. What the description gives is taken as it is."""
    base_link, about_arm = _find_base_link(urdf, description)
    mechanism, about_file = read_mechanism(urdf, base_link)
    given = given_motion(mechanism, description)
    if not mechanism.branches():
        draft = replace(description, suction=Suction(link=None, diameter=_USUAL_CUP))
        reason = "no link with geometry moves, so it has no fingers. It may be a vacuum tool, which needs [suction]"
        raise ask_user(reason, draft, "correct the cup's diameter")
    try:
        hand, about_motion = _find_kinematics(mechanism, given, description)
    except UnclearMotion as reason:
        raise ask_user(str(reason), _draft(mechanism, given, description), _FILL_IN) from None
    if description.grasp_point is not None:
        hand = _with_grasp_point(hand, description.grasp_point)
    return hand, about_arm + about_file + about_motion


def _find_kinematics(mechanism: Mechanism, given: Motion, description: Description) -> tuple[Kinematics, list[str]]:
    """Run the steps of the analysis in order. `given` is the part of the motion that the description states."""
    # Fill in what the file leaves unsaid about the drive.
    mechanism, warnings = check_limits(mechanism, given)
    mechanism = close_loops(mechanism, given)
    rows = find_hinge_rows(mechanism, given)
    straight = [row for row in rows if would_fold(row)]
    mechanism, approach = find_lone_jaw(mechanism, given, description.approach_axis)
    if straight:
        approach = find_approach(mechanism, rest_state(mechanism, given)) if approach is None else approach
        mechanism = straighten(mechanism, straight, approach)

    # Find the fingers, the way that each joint closes them, and how much of that range is of use.
    middle = mid_range(mechanism, given)
    approach = find_approach(mechanism, middle) if approach is None else approach
    fingers = find_fingers(mechanism, middle, approach)
    motion = closing_motion(fingers, middle, given)
    oriented, directions = orient(fingers, motion, approach, description.closing_axis)
    travel = Travel(oriented, directions, motion)
    if straight:
        travel = pinch_together(travel, given)
    travel = travel.useful_part(given, description.max_width)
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
    # If the result is in doubt, offer it to the user as a description to correct.
    doubts = _find_doubts(hand, given, in_step=[row for row in rows if row not in straight])
    wrapping = {hinge.joint.name for row in straight for hinge in row[1:]}  # Given values would make them rigid.
    joints = {name: ends for name, ends in hand.motion.items() if name not in wrapping}
    found = replace(description, base_link=mechanism.bodies[0].name, approach_axis=approach, joints=joints)
    return hand, warnings + doubt_warnings(doubts, found)


def _draft(mechanism: Mechanism, given: Motion, description: Description) -> Description:
    """Return a description for the user to fill in, with the joints' limits as a start."""
    joints = {joint.name: given.get(joint.name) or joint.limits or (0.0, 0.0) for joint in mechanism.drivers}
    axis = np.array([0.0, 0.0, 1.0]) if description.approach_axis is None else description.approach_axis
    return replace(description, base_link=mechanism.bodies[0].name, approach_axis=axis, joints=joints)


def _least_opening(min_width: float, stroke: float) -> float:
    """Check `min_width` against the stroke. If the two are about equal, the hand only opens fully."""
    require(
        min_width < stroke + WIDTH_TOLERANCE, f"min_width is {min_width} m, but the hand opens only {stroke:.4f} m."
    )
    return stroke if min_width > stroke - WIDTH_TOLERANCE else min_width


def _with_grasp_point(hand: Kinematics, point_in_base: np.ndarray) -> Kinematics:
    shift = apply(hand.T_hand_base, point_in_base) - hand.stroke.point[0]
    distance = np.linalg.norm(shift)
    require(distance < _MAX_GRASP_POINT_SHIFT, f"grasp_point is {distance:.3g} m from the fingertips.")
    return replace(hand, stroke=replace(hand.stroke, point=hand.stroke.point + shift))


# --- Finding the hand in a file that holds a whole arm. None of the arm's meshes is read. ---


def _find_base_link(urdf: Urdf, description: Description) -> tuple[str, list[str]]:
    """Return the link that the hand hangs from, and a warning if an arm was left out to get there."""
    top = description.base_link or urdf.root
    hand, arm = _split_off_arm(urdf, top)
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


def _split_off_arm(urdf: Urdf, top: str) -> tuple[str, list[Joint]]:
    """Return the hand's first link, and the moving joints above it. An arm is a chain that forks only at the hand."""

    def moves(joint: Joint) -> bool:
        return any(other.kind != "fixed" for other in [joint, *urdf.joints_below(joint.child)])

    link = top
    chain: list[Joint] = []
    while len(onward := [joint for joint in urdf.joints if joint.parent == link and moves(joint)]) == 1:
        link = onward[0].child
        if onward[0].kind != "fixed":
            chain.append(onward[0])
    if onward:
        return link if chain else top, chain
    # With no fork, the last joint moves a lone jaw, and the fixed one is somewhere on the body before it.
    free = [count for count, joint in enumerate(chain, 1) if joint.kind in FREE_KINDS]
    above = max(free, default=0)
    if len(chain) - above > _MAX_FINGER_JOINTS:
        above = len(chain) - 1
    return chain[above - 1].child if above else top, chain[:above]


# --- Signs that the motion that was found may not be the real one ---


def _find_doubts(hand: Kinematics, given: Motion, in_step: list[list[Hinge]]) -> list[str]:
    """Return a phrase for each doubt. `in_step` are the rows of hinges that close together only by their limits."""
    doubts = []
    if loose := _loose_hinges(hand, given):
        doubts.append(f"nothing ties {', '.join(loose)} to a finger, as if a linkage had been cut on export")
    if hand.fingers == 2 and (outer := [hinge.joint.name for row in in_step for hinge in row[1:]]):
        doubts.append(f"nothing says how {', '.join(outer)} follow the joints before them, so they close in step")
    if unlike := _unlike_twins(hand, given):
        doubts.append(f"the fingers on {' and '.join(unlike)} look equal but do not move alike")
    return doubts


def _loose_hinges(hand: Kinematics, given: Motion) -> list[str]:
    """Name the uncoupled hinges whose links are not on the way from the palm to any fingertip."""
    bodies = hand.mechanism.bodies
    free = uncoupled_joints(hand.mechanism) - set(given)
    on_the_way = set()
    for group in hand.finger_bodies:
        body = group[-1]
        while body > 0:
            on_the_way.add(body)
            body = bodies[body].parent
    joints = [body.joint for i, body in enumerate(bodies) if body.joint and body.pieces and i not in on_the_way]
    return [joint.name for joint in joints if joint.kind == "revolute" and joint.name in free and not is_locked(joint)]


def _unlike_twins(hand: Kinematics, given: Motion) -> tuple[str, ...]:
    """Name two joints that move equal links, equally far from the tips of two fingers, by different amounts."""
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
