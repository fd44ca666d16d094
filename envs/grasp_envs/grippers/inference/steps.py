"""The steps of inference, in order."""

from dataclasses import replace

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import apply
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.inference.arms import find_base_link
from grasp_envs.grippers.inference.doubts import find_doubts
from grasp_envs.grippers.inference.joints import closing_motion, given_motion, mid_range
from grasp_envs.grippers.inference.layout import find_approach, find_fingers, orient
from grasp_envs.grippers.inference.limits import check_limits, rest_state
from grasp_envs.grippers.inference.linkages import close_loops
from grasp_envs.grippers.inference.lone_jaw import find_lone_jaw
from grasp_envs.grippers.inference.phalanges import find_rows, straighten, would_fold, wrap_limits
from grasp_envs.grippers.inference.refusals import Unclear, ask_user, offer
from grasp_envs.grippers.inference.scissors import pinch_together
from grasp_envs.grippers.inference.travel import WIDTH_TOLERANCE, Travel
from grasp_envs.grippers.kinematics import Kinematics, Motion
from grasp_envs.grippers.mechanism import Mechanism, read_mechanism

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
