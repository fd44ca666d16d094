"""The cylinder behind a hand that stands for the arm's wrist. It is the last piece of the palm."""

from dataclasses import replace

from grasp_envs.geometry.convex import all_vertices, cylinder
from grasp_envs.geometry.transforms import inverse, pose
from grasp_envs.grippers.kinematics import Kinematics
from grasp_envs.grippers.mechanism import Mechanism

WRIST_LENGTH = 0.2
"""About as far back as an arm stays in line with its hand [m]."""
_SIDES = 24


def add_wrist(hand: Kinematics, diameter: float) -> Mechanism:
    """On the approach axis through the grasp point, from the back of the palm."""
    pieces = hand.pieces(0.0, hand.T_hand_base)
    palm_pieces = [piece for piece, body in pieces if body == 0] or [piece for piece, _ in pieces]
    back = all_vertices(palm_pieces)[:, 2].max()
    T_hand_wrist = pose(translation=[*hand.stroke.point[0, :2], back + WRIST_LENGTH / 2])
    wrist = cylinder(diameter / 2, WRIST_LENGTH, _SIDES).moved(inverse(hand.T_hand_base) @ T_hand_wrist)
    palm, *others = hand.mechanism.bodies
    return Mechanism((replace(palm, pieces=(*palm.pieces, wrist)), *others))


def remove_wrist(mechanism: Mechanism) -> Mechanism:
    palm, *others = mechanism.bodies
    return Mechanism((replace(palm, pieces=palm.pieces[:-1]), *others))
