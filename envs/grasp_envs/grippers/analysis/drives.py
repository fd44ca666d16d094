"""Drives that a URDF leaves unsaid: cut linkages, a lone jaw, underactuated fingers and scissor joints.

Each has a section that stands by itself. It recognises the drive by its geometry, and leaves other hands as they are.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply, unit
from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.analysis.fingers import Fingers, Hinge, hinges_at, outline_distance
from grasp_envs.grippers.analysis.joints import (
    UnclearMotion,
    is_locked,
    joint_range,
    rest_state,
    rest_value,
    spreading_joints,
    uncoupled_joints,
    with_joints,
)
from grasp_envs.grippers.analysis.travel import Travel, boundary
from grasp_envs.grippers.kinematics import Mechanism, Motion, drivers_at

# --- Parallelogram fingers whose loops were cut on export, since a URDF must be a tree ---
#
# palm  A────────C  pad        The crank AC carries the pad. The bar BD keeps it parallel to the palm,
#       │        │             but the file has only one of the pins B and D. Where the bar's free
#       B────────D             end lies on the missing corner, mimic relations stand in for the pin.

_PIN_SLACK = 0.1  # [crank lengths] How far the missing pin may lie outside the links that it joins.
_MAX_OVERHANG = 1.5  # [crank lengths] The longest that the bar may be, since it should end near the pin.
_LEAST_SIDE = 0.002  # [m] Hinges that are closer lie on one line, as those of neighbouring fingers do.


def close_loops(mechanism: Mechanism, given: Motion) -> Mechanism:
    """Make the pad and the bar of each parallelogram mimic its crank, unless something else already moves them."""
    free = uncoupled_joints(mechanism) - set(given)
    followers = {}
    for crank, pad, bar in _parallelograms(mechanism, rest_state(mechanism, given)):
        for hinge, turn in ((pad, -1), (bar, 1)):  # The pad turns back as far as the crank turns, and the bar with it.
            if hinge.joint.name in free and not is_locked(hinge.joint) and crank.joint.name not in followers:
                followers[hinge.joint.name] = _following(hinge, crank, turn * hinge.sense(crank))
    return with_joints(mechanism, followers)


def _parallelograms(mechanism: Mechanism, state: dict[str, float]) -> Iterator[tuple[Hinge, Hinge, Hinge]]:
    """Yield the hinges of the crank, the pad and the bar of each parallelogram."""
    hinges = hinges_at(mechanism, state)
    poses = mechanism.poses(mechanism.joint_values(state))
    parents = {body.parent for body in mechanism.bodies}
    bars = [hinge for hinge in hinges if hinge.body not in parents and len(hinge.vertices)]
    for crank, pad in ((a, c) for a in hinges for c in hinges if c.parent == a.body and a.is_parallel(c)):
        side = crank.spokes(pad.point)
        # A bar that is hinged on the palm ends on the pad, and the other way round.
        ends = {crank.parent: (crank, side, pad.body), pad.body: (pad, -side, crank.parent)}
        for bar in (bar for bar in bars if bar.parent in ends and bar.is_parallel(crank)):
            neighbour, to_pin, body = ends[bar.parent]
            is_apart = min(np.linalg.norm(neighbour.spokes(bar.point)), np.linalg.norm(side)) > _LEAST_SIDE
            pieces = mechanism.bodies[body].pieces
            if is_apart and pieces and _is_pinned(bar, to_pin, apply(poses[body], all_vertices(pieces))):
                yield crank, pad, bar


def _is_pinned(bar: Hinge, to_pin: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether, seen along the hinge, the bar ends at the pin and the `other` vertices cover the pin too."""
    length = float(np.linalg.norm(to_pin))
    plane = np.array([unit(to_pin), np.cross(bar.axis, unit(to_pin))])
    own, others = (bar.spokes(vertices) @ plane.T for vertices in (bar.vertices, other))
    miss = max(outline_distance(points, np.array([length, 0.0])) for points in (own, others))
    return bool(miss < _PIN_SLACK * length and own[:, 0].max() < _MAX_OVERHANG * length)


def _following(hinge: Hinge, crank: Hinge, ratio: float) -> Joint:
    """Return the hinge's joint with a mimic that turns it `ratio` times as far as the crank."""
    leader, factor, offset = crank.joint.mimic or (crank.joint.name, 1.0, 0.0)
    return replace(hinge.joint, mimic=(leader, ratio * factor, hinge.value + ratio * (offset - crank.value)))


# --- One hinged jaw that closes against a fixed one, and may swing far past where it is of any use ---

_MAX_LEAN = math.radians(45)  # How far the open jaw leans out. Beyond it, the tip rises more than the gap widens.
_OVERSHOOT = math.radians(10)  # Closing is followed this far past the angle at which the tips seem to meet.
_TIP_SHARE = 0.25  # The fixed jaw's tip is as far from the hinge as the moving one's, to within this share.
_OUT_OF_RANGE = math.radians(45)  # The jaw's limits may stop it this far short of the fixed one.


def find_lone_jaw(
    mechanism: Mechanism, given: Motion, approach: np.ndarray | None
) -> tuple[Mechanism, np.ndarray | None]:
    """Cut a lone jaw's range down to what is of use, and find the approach axis unless it is given."""
    hinges = hinges_at(mechanism, rest_state(mechanism, given))
    if not (len(hinges) == len(mechanism.joints) == 1 and mechanism.bodies[0].pieces and len(hinges[0].vertices)):
        return mechanism, approach
    (hinge,) = hinges
    tip = hinge.tip(hinge.vertices)
    lower, upper = sorted(given.get(hinge.joint.name) or joint_range(hinge.joint))
    fixed_tip, fixed_middle = _fixed_jaw(mechanism, hinge, tip, (lower, upper))
    if approach is None:
        axis = max([*np.eye(3), *-np.eye(3)], key=lambda axis: float(axis @ fixed_tip))
        approach = unit(axis - hinge.axis * round(float(axis @ hinge.axis), 3))
    closed = float(_values_pointing_at(hinge, tip, fixed_tip, (lower, upper)))
    closing = np.sign(hinge.angle(fixed_tip, fixed_middle))
    opened = closed + hinge.angle(fixed_tip, approach) - closing * _MAX_LEAN
    low, high = np.clip(sorted([opened, closed + closing * _OVERSHOOT]), lower, upper)
    return with_joints(mechanism, {hinge.joint.name: replace(hinge.joint, limits=(low, high))}), approach


def _fixed_jaw(
    mechanism: Mechanism, hinge: Hinge, tip: np.ndarray, limits: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the spokes to the point of the palm that the moving tip closes on, and to the middle of its piece."""
    pieces = mechanism.bodies[0].pieces
    spokes = hinge.spokes(all_vertices(pieces))
    values = _values_pointing_at(hinge, tip, spokes, limits)
    misses = np.abs(np.linalg.norm(spokes, axis=1) / np.linalg.norm(tip) - 1)
    is_met = (misses < _TIP_SHARE) & (np.abs(values - np.clip(values, *limits)) < _OUT_OF_RANGE)
    if not is_met.any():
        raise UnclearMotion(f"only joint {hinge.joint.name} moves, and there is no fixed jaw for it to close on")
    # A jaw that swings far may also meet the back of the hand. Hands are drawn nearer to closed than to that.
    best = np.flatnonzero(is_met)[(misses + _TIP_SHARE * np.abs(values - hinge.value))[is_met].argmin()]
    owner = pieces[np.searchsorted(np.cumsum([len(piece.vertices) for piece in pieces]), best, side="right")]
    return spokes[best], hinge.spokes(owner.vertices.mean(axis=0))


def _values_pointing_at(hinge: Hinge, tip: np.ndarray, targets: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Return the joint values that point the jaw along `targets`, within half a turn of the middle of its range."""
    middle = sum(limits) / 2
    return middle + (hinge.value + hinge.angle(tip, targets) - middle + math.pi) % (2 * math.pi) - math.pi


# --- Underactuated fingers, in which one motor bends several links, the phalanges ---
#
# Springs keep such a finger straight, so in free air it turns at its root. Once an inner phalanx meets the object, the
# outer ones bend on and wrap around it. A file shows this only as a row of parallel hinges that nothing ties together.

_FOLDING = 2.5  # [rad] Outer joints with this much range between them would fold a finger back on itself.
_ROOT_SWING = math.radians(55)  # How far such a finger may turn at its root, to either side of straight ahead.
_MAX_WRAP = math.pi / 2  # [rad] How far one outer joint may bend on.


def find_hinge_rows(mechanism: Mechanism, given: Motion) -> list[list[Hinge]]:
    """Return each run of two or more parallel hinges, from root to tip, whose outer ones are uncoupled."""
    free = uncoupled_joints(mechanism) - set(given)
    rows: list[list[Hinge]] = []
    for hinge in hinges_at(mechanism, rest_state(mechanism, given)):
        row = next((row for row in rows if row[-1].body == hinge.parent and row[-1].is_parallel(hinge)), None)
        if row and hinge.joint.name in free and not is_locked(hinge.joint):
            row.append(hinge)
        elif not is_locked(hinge.joint):
            rows.append([hinge])
    return [row for row in rows if len(row) > 1 and len(row[-1].vertices)]


def would_fold(row: list[Hinge]) -> bool:
    """Tell whether the finger would fold if all its joints closed. If not, they close in step with the root."""
    outer = [hinge.joint for hinge in row[1:]]
    if len(outer) == 1:  # A range to both sides of straight is of no concern here.
        return 2 * abs(sum(joint_range(outer[0])) / 2 - rest_value(outer[0])) > _FOLDING
    return sum(float(np.ptp(joint_range(joint))) for joint in outer) > _FOLDING


def straighten(mechanism: Mechanism, rows: list[list[Hinge]], approach: np.ndarray) -> Mechanism:
    """Hold these fingers' outer joints as they were drawn, and keep their roots from swinging back."""
    joints: dict[str, Joint] = {}
    for root, *outer in rows:
        joints |= {hinge.joint.name: replace(hinge.joint, limits=(hinge.value, hinge.value)) for hinge in outer}
        upright = root.value + root.angle(root.tip(outer[-1].vertices), approach)
        low, high = np.clip([upright - _ROOT_SWING, upright + _ROOT_SWING], *joint_range(root.joint))
        if low < high:
            joints[root.joint.name] = replace(root.joint, limits=(low, high))
    return with_joints(mechanism, joints)


def wrap_limits(rows: list[list[Hinge]], fingers: Fingers, motion: Motion) -> dict[str, float]:
    """Return the value up to which each outer joint of a finger may bend on, the way that its root closes."""
    limits = {}
    for root, *outer in rows:
        leader, factor, _ = root.joint.mimic or (root.joint.name, 1.0, 0.0)
        closing = np.sign(factor * (motion[leader][1] - motion[leader][0]))
        if closing and any(root.body in group for group in fingers.groups):
            for hinge in outer:
                furthest = hinge.value + closing * hinge.sense(root) * _MAX_WRAP
                limits[hinge.joint.name] = float(np.clip(furthest, *joint_range(hinge.joint)))
    return {name: limit for name, limit in limits.items() if not math.isclose(limit, motion[name][0], abs_tol=0.01)}


# --- Fingers that stand side by side, and can lean towards each other like a pair of scissors ---

_SAME_WAY = 0.95  # The cosine between the closing directions from which two fingers stand side by side.
_LEVEL = 0.3  # A hinge leans a finger if its cosine to the approach axis is below this. Otherwise it swivels it.
_TIP_CLEARANCE = 0.003  # [m] The room that is left between neighbouring fingertips.
_CHECKED_CLOSURES = (0.0, 0.25, 0.5)  # Where that is checked: from open until the fingers point straight ahead.


def pinch_together(travel: Travel, given: Motion) -> Travel:
    """Lean such neighbours until their tips nearly meet. Small objects would otherwise slip through between them."""
    fingers, directions = travel.fingers, travel.directions
    pairs = [(a, b) for a, b in combinations(range(len(directions)), 2) if directions[a] @ directions[b] > _SAME_WAY]
    state = drivers_at(travel.motion, 0.0)
    poses = fingers.mechanism.poses(fingers.mechanism.joint_values(state))
    free = (spreading_joints(fingers, state) & set(state)) - set(given)
    tips = fingers.tips(state)
    inmost = {}  # For each scissor joint, the limit that leans its finger towards the neighbour.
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
        for closure in _CHECKED_CLOSURES:
            now = fingers.tips(drivers_at(leaning(share), closure))
            for a, b in pairs:
                across = np.array([-directions[a, 1], directions[a, 0]])
                across *= np.sign((tips[b].middle - tips[a].middle) @ across)
                if (now[b].outline @ across).min() - (now[a].outline @ across).max() < _TIP_CLEARANCE:
                    return False
        return True

    return replace(travel, motion=leaning(boundary(are_apart, 0.0, 1.0))) if inmost else travel
