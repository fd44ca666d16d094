"""Which way a hand points, which of its parts are fingers, and the hand frame that follows from these.

The analysis calls `find_approach`, `find_fingers` and `orient`, in that order.
"""

import math

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply, pose, unit
from grasp_envs.grippers.analysis.fingers import TIP_LENGTH, Fingers, box_centre, tip_moves
from grasp_envs.grippers.analysis.joints import UnclearMotion
from grasp_envs.grippers.kinematics import Mechanism, Motion, drivers_at

_MAX_FINGERS = 5  # As many as a human hand has. A file with more is taken to be misread.
_LEAST_MERIT = 0.3  # A cosine. Along an axis with less merit, the fingers lie beside the palm more than in front of it.
_BASE_FRAME_BONUS = 0.02  # The merit by which another axis must beat the base frame's own, which so wins a near tie.
_PARALLEL = 0.9999  # The cosine from which two axes count as one.
_SHORTER_SHARE = 0.2  # A finger may end this share of a finger's length short of the longest one's tip.
_PAST_PALM = 0.002  # [m] Fingers reach at least this far beyond the palm.
_AROUND_HALF_CLOSED = (0.45, 0.55)  # The closures between which a finger's closing direction is measured.
_LEAST_MOVE = 1e-5  # [m] A fingertip that moves less than this sideways between those closures does not close.


def find_approach(mechanism: Mechanism, middle: dict[str, float]) -> np.ndarray:
    """Return the frame axis that best points from the palm to the fingers, and that no finger slides along."""
    towards = _palm_to_fingers(mechanism, middle)
    roots = [joint for branch in mechanism.branches() if (joint := mechanism.bodies[branch[0]].joint)]
    slides = [joint.T_parent_child[:3, :3] @ joint.axis for joint in roots if joint.kind == "prismatic"]

    def merit(axis: np.ndarray) -> float:
        return float(axis @ towards - max((abs(axis @ slide) for slide in slides), default=0.0))

    own = max([*np.eye(3), *-np.eye(3)], key=merit)
    # A hand may sit askew in its base frame. Then some other frame in the file is aligned with it.
    frames = [joint.T_parent_child[:3, :3].T for joint in roots]
    other = max([sign * axis for frame in frames for axis in frame for sign in (1, -1)], key=merit)
    is_shared = all(np.abs(frame @ other).max() > _PARALLEL for frame in frames) and len(frames) > 1
    best = other if is_shared and merit(other) > merit(own) + _BASE_FRAME_BONUS else own
    if merit(best) < _LEAST_MERIT:
        raise UnclearMotion("it is not clear which way the fingers point")
    return best


def find_fingers(mechanism: Mechanism, middle: dict[str, float], approach: np.ndarray) -> Fingers:
    """Take as fingers the branches that reach about as far as the longest. A lone one closes against the palm's jaw."""
    any_other_axis = np.roll(np.eye(3)[abs(approach).argmax()], 1)
    T_hand_base = _hand_frame(approach, any_other_axis)
    branches = mechanism.branches()
    heights = [edges[..., 2] for edges in Fingers(mechanism, branches, T_hand_base).edges(middle)]
    lowest = min(z.min() for z in heights)
    slack = max(_SHORTER_SHARE * max(np.ptp(z) for z in heights), TIP_LENGTH / 2)
    groups = [branch for branch, z in zip(branches, heights, strict=True) if z.min() < lowest + slack]
    palm = mechanism.bodies[0].pieces
    palm_lowest = apply(T_hand_base, all_vertices(palm))[:, 2].min() if palm else math.inf
    if len(groups) == 1 and palm_lowest < lowest + slack:
        groups.append([0])
    elif palm_lowest < lowest + _PAST_PALM:
        raise UnclearMotion("its fingers do not reach past the palm")
    if not 2 <= len(groups) <= _MAX_FINGERS:
        raise UnclearMotion(f"it seems to have {len(groups)} finger(s), where 2 to {_MAX_FINGERS} are needed")
    return Fingers(mechanism, groups, T_hand_base)


def orient(
    fingers: Fingers, motion: Motion, approach: np.ndarray, closing_axis: np.ndarray | None
) -> tuple[Fingers, np.ndarray]:
    """Put the thumb first and turn the frame so that it closes along +x. Also gives each finger's direction, (F, 2)."""
    in_base = _closing_directions(fingers, motion)
    agreement = (in_base @ in_base.sum(axis=0)).round(1)  # The thumb is the finger that most opposes the others.
    thumb = int(agreement.argmin() if closing_axis is None else (in_base @ closing_axis).argmax())
    order = [thumb, *(i for i in range(len(in_base)) if i != thumb)]
    T_hand_base = _hand_frame(approach, in_base[thumb] if closing_axis is None else closing_axis)
    if len(order) == 2:
        directions = np.array([[1.0, 0.0], [-1.0, 0.0]])
    else:
        directions = np.array([unit(direction) for direction in in_base[order] @ T_hand_base[:2, :3].T])
    return Fingers(fingers.mechanism, [fingers.groups[i] for i in order], T_hand_base), directions


def _palm_to_fingers(mechanism: Mechanism, middle: dict[str, float]) -> np.ndarray:
    pieces = mechanism.pieces(mechanism.joint_values(middle), np.eye(4))
    palm = mechanism.bodies[0].pieces
    branches = [[piece for piece, body in pieces if body in branch] for branch in mechanism.branches()]
    centres = [box_centre(all_vertices(branch)) for branch in branches]
    return unit(np.mean(centres, axis=0) - (box_centre(all_vertices(palm)) if palm else 0))


def _closing_directions(fingers: Fingers, motion: Motion) -> np.ndarray:
    """Return (F, 3), in the base link's frame. Of two fingers, each is measured against the other: one may be fixed."""
    moves = tip_moves(*(fingers.edges(drivers_at(motion, closure)) for closure in _AROUND_HALF_CLOSED))[:, :2]
    if len(moves) == 2:
        moves = np.array([moves[0] - moves[1], moves[1] - moves[0]])
    if np.linalg.norm(moves, axis=1).min() < _LEAST_MOVE:
        raise UnclearMotion("a finger does not move sideways")
    return np.array([[*unit(move), 0.0] for move in moves]) @ fingers.T_hand_base[:3, :3]


def _hand_frame(approach: np.ndarray, closing: np.ndarray) -> np.ndarray:
    """Return `T_hand_base`, with the fingers along -z and the first one closing along +x."""
    x = closing - approach * (closing @ approach)
    require(np.linalg.norm(x) > 0.1, "closing_axis must not be parallel to the approach axis.")
    return pose([unit(x), np.cross(-approach, unit(x)), -approach])
