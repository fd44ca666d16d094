"""The steps of inference, in order."""

from dataclasses import replace

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import apply
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.inference.joints import closing_motion, given_motion, mid_range
from grasp_envs.grippers.inference.layout import find_approach, find_fingers, orient
from grasp_envs.grippers.inference.refusals import Unclear, ask_user, refuse_arm
from grasp_envs.grippers.inference.travel import WIDTH_TOLERANCE, Travel
from grasp_envs.grippers.kinematics import Kinematics
from grasp_envs.grippers.mechanism import read_mechanism

_MAX_GRASP_POINT_SHIFT = 0.1
"""A given grasp point that is further from the fingertips is in the wrong frame or unit [m]."""


def infer_kinematics(urdf: Urdf, description: Description) -> tuple[Kinematics, list[str]]:
    """The hand, and warnings about its file. What the description gives is taken as it is."""
    base_link = description.base_link or urdf.root
    refuse_arm(urdf, base_link, description)
    mechanism, warnings = read_mechanism(urdf, base_link)
    given, approach = given_motion(mechanism, description), description.approach_axis
    try:
        if not mechanism.branches():
            raise Unclear("no link with geometry moves")
        middle = mid_range(mechanism, given)
        approach = find_approach(mechanism, middle) if approach is None else approach
        fingers = find_fingers(mechanism, middle, approach)
        motion = closing_motion(fingers, middle, given)
        fingers, directions = orient(fingers, motion, approach, description.closing_axis)
        travel = Travel(fingers, directions, motion).useful_part(given, description.max_width)
        stroke = travel.measure()
    except Unclear as reason:
        joints = {joint.name: given.get(joint.name) or joint.limits or (0.0, 0.0) for joint in mechanism.drivers}
        axis = np.array([0.0, 0.0, 1.0]) if approach is None else approach
        draft = replace(description, base_link=base_link, approach_axis=axis, joints=joints)
        raise ask_user(str(reason), draft) from None
    hand = Kinematics(
        name=description.name,
        mechanism=mechanism,
        finger_bodies=tuple(map(tuple, fingers.groups)),
        motion=travel.motion,
        T_hand_base=fingers.T_hand_base,
        stroke=stroke,
        least_opening=_least_opening(description.min_width or 0.0, float(stroke.width[0])),
    )
    return hand if description.grasp_point is None else _with_grasp_point(hand, description.grasp_point), warnings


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
