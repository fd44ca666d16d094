"""One hinged jaw that closes against a fixed one. It may swing far past where it is of any use."""

import math
from dataclasses import replace

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import unit
from grasp_envs.grippers.inference.hinges import Hinge, hinges_at
from grasp_envs.grippers.inference.limits import joint_range, rest_state, with_joints
from grasp_envs.grippers.inference.refusals import Unclear
from grasp_envs.grippers.kinematics import Motion
from grasp_envs.grippers.mechanism import Mechanism

_MAX_LEAN = math.radians(45)
"""Of the open jaw, outwards from the approach axis. Further out its tip rises more than it widens the gap."""
_OVERSHOOT = math.radians(10)
"""Closing is followed this far past the angle at which the tips seem to meet."""
_TIP_SHARE = 0.25
"""The fixed jaw's tip is as far from the hinge as the moving one's, to within this share."""
_OUT_OF_RANGE = math.radians(45)
"""The jaw's limits may stop it this far short of the fixed one."""


def find_lone_jaw(
    mechanism: Mechanism, given: Motion, approach: np.ndarray | None
) -> tuple[Mechanism, np.ndarray | None]:
    """For such a hand, cut the jaw's range down and find the approach axis. Any other comes back as it is."""
    hinges = hinges_at(mechanism, rest_state(mechanism, given))
    if not (len(hinges) == len(mechanism.joints) == 1 and mechanism.bodies[0].pieces and len(hinges[0].vertices)):
        return mechanism, approach
    (hinge,) = hinges
    tip, (lower, upper) = hinge.tip(hinge.vertices), sorted(given.get(hinge.joint.name) or joint_range(hinge.joint))
    fixed_tip, fixed_middle = _fixed_jaw(mechanism, hinge, tip, (lower, upper))
    if approach is None:
        axis = max([*np.eye(3), *-np.eye(3)], key=lambda axis: float(axis @ fixed_tip))
        approach = unit(axis - hinge.axis * round(float(axis @ hinge.axis), 3))
    closed = float(_value(hinge, tip, fixed_tip, (lower, upper)))
    closing = np.sign(hinge.angle(fixed_tip, fixed_middle))
    opened = closed + hinge.angle(fixed_tip, approach) - closing * _MAX_LEAN
    low, high = np.clip(sorted([opened, closed + closing * _OVERSHOOT]), lower, upper)
    return with_joints(mechanism, {hinge.joint.name: replace(hinge.joint, limits=(low, high))}), approach


def _fixed_jaw(
    mechanism: Mechanism, hinge: Hinge, tip: np.ndarray, limits: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Spokes to the point of the palm that the moving tip closes on, and to the middle of the piece that it is on."""
    pieces, length = mechanism.bodies[0].pieces, np.linalg.norm(tip)
    spokes = hinge.spokes(all_vertices(pieces))
    values, misses = _value(hinge, tip, spokes, limits), np.abs(np.linalg.norm(spokes, axis=1) / length - 1)
    is_met = (misses < _TIP_SHARE) & (np.abs(values - np.clip(values, *limits)) < _OUT_OF_RANGE)
    if not is_met.any():
        raise Unclear(f"only joint {hinge.joint.name} moves, and there is no fixed jaw for it to close on")
    # A jaw that swings far may also meet the back of the hand. Hands are drawn nearer to closed than to that.
    best = np.flatnonzero(is_met)[(misses + _TIP_SHARE * np.abs(values - hinge.value))[is_met].argmin()]
    owner = pieces[np.searchsorted(np.cumsum([len(piece.vertices) for piece in pieces]), best, side="right")]
    return spokes[best], hinge.spokes(owner.vertices.mean(axis=0))


def _value(hinge: Hinge, tip: np.ndarray, targets: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """The joint values that point the jaw along `targets`, within half a turn of the middle of its range."""
    middle = sum(limits) / 2
    return middle + (hinge.value + hinge.angle(tip, targets) - middle + math.pi) % (2 * math.pi) - math.pi
