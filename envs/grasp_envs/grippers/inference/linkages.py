"""Parallelogram fingers whose loops were cut on export, since a URDF must be a tree.

palm  A────────C  pad        The crank AC carries the pad. The bar BD keeps it parallel to the palm,
      │        │             but the file has only one of the pins B and D. Where the bar's free
      B────────D             end lies on the missing corner, mimic relations stand in for the pin.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply, unit
from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.inference.fingers import outline_distance
from grasp_envs.grippers.inference.hinges import Hinge, hinges_at, untied
from grasp_envs.grippers.inference.limits import is_locked, rest_state, with_joints
from grasp_envs.grippers.kinematics import Motion
from grasp_envs.grippers.mechanism import Mechanism

_SLACK = 0.1
"""The missing pin may lie outside the links that it joins by this share of the crank's length."""
_MAX_OVERHANG = 1.5
"""The bar is at most this many times as long as the crank."""
_LEAST_SIDE = 0.002
"""Of a parallelogram [m]. Hinges that are closer lie on one line, as those of neighbouring fingers do."""


def close_loops(mechanism: Mechanism, given: Motion) -> Mechanism:
    """With the pad and the bar of each parallelogram following its crank, unless something else already moves them."""
    free, followers = untied(mechanism) - set(given), {}
    for crank, pad, bar in _parallelograms(mechanism, rest_state(mechanism, given)):
        for hinge, turn in ((pad, -1), (bar, 1)):  # The pad turns back as far as the crank turns, and the bar with it.
            if hinge.joint.name in free and not is_locked(hinge.joint) and crank.joint.name not in followers:
                followers[hinge.joint.name] = _following(hinge, crank, turn * hinge.sense(crank))
    return with_joints(mechanism, followers)


def _parallelograms(mechanism: Mechanism, state: dict[str, float]) -> Iterator[tuple[Hinge, Hinge, Hinge]]:
    hinges, poses = hinges_at(mechanism, state), mechanism.poses(mechanism.joint_values(state))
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
    """Whether, seen along the hinge, the bar ends at the pin, and the body with the `other` vertices covers it too."""
    length = float(np.linalg.norm(to_pin))
    plane = np.array([unit(to_pin), np.cross(bar.axis, unit(to_pin))])
    own, others = (bar.spokes(vertices) @ plane.T for vertices in (bar.vertices, other))
    miss = max(outline_distance(points, np.array([length, 0.0])) for points in (own, others))
    return bool(miss < _SLACK * length and own[:, 0].max() < _MAX_OVERHANG * length)


def _following(hinge: Hinge, crank: Hinge, ratio: float) -> Joint:
    leader, factor, offset = crank.joint.mimic or (crank.joint.name, 1.0, 0.0)
    return replace(hinge.joint, mimic=(leader, ratio * factor, hinge.value + ratio * (offset - crank.value)))
