"""How a hand works, from its geometry and joints alone. Names play no part."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply, pose, unit
from grasp_envs.geometry.urdf import Joint, Urdf
from grasp_envs.grippers.description import DEFAULT_FORCE, Description
from grasp_envs.grippers.fingers import TIP_LENGTH, Fingers, Tip, any_touch, centre_of
from grasp_envs.grippers.gripper import Gripper, Stroke
from grasp_envs.grippers.mechanism import Mechanism, read_mechanism

Motion = dict[str, tuple[float, float]]
"""(open, closed) for each joint that follows no other."""

_SAMPLES = 25
_MIN_WIDTH = 0.004
_MAX_FINGERS = 5
# A dexterous hand opens flat, which is no use from above. One that leans out past the first angle stops at the second.
_FLAT_LEAN, _USEFUL_LEAN = math.radians(50), math.radians(10)


class _Unclear(Exception):
    """The motion cannot be inferred, for the reason given."""


def infer_gripper(urdf: Urdf, description: Description) -> Gripper:
    base_link = description.base_link or urdf.root
    _refuse_arm(urdf, base_link, description)
    mechanism, warnings = read_mechanism(urdf, base_link)
    motion = _given_motion(mechanism, description)
    approach = description.approach_axis
    try:
        if not mechanism.branches():
            raise _Unclear("no link with geometry moves")
        middle = {joint.name: float(np.mean(motion.get(joint.name) or _range(joint))) for joint in mechanism.drivers}
        approach = _approach(mechanism, middle) if approach is None else approach
        fingers = _find_fingers(mechanism, middle, _hand_frame(approach, np.roll(np.eye(3)[abs(approach).argmax()], 1)))
        inferred = _closing_motion(fingers, middle, motion)
        is_given = all(name in motion or ends[0] == ends[1] for name, ends in inferred.items())
        fingers, directions = _orient(fingers, inferred, approach, description.closing_axis)
        inferred = _useful_part(fingers, directions, inferred, is_given, description.max_width)
        stroke = _measure(fingers, directions, inferred)
        if stroke.width[0] < _MIN_WIDTH or stroke.width[0] - stroke.width[-1] < _MIN_WIDTH / 2:
            raise _Unclear("its fingertips do not move towards each other")
    except _Unclear as reason:
        joints = {joint.name: motion.get(joint.name) or joint.limits or (0.0, 0.0) for joint in mechanism.drivers}
        axis = np.array([0.0, 0.0, 1.0]) if approach is None else approach
        raise _ask(str(reason), replace(description, base_link=base_link, approach_axis=axis, joints=joints)) from None
    if description.grasp_point is not None:
        shift = apply(fingers.T_hand_base, description.grasp_point) - stroke.point[0]
        require(np.linalg.norm(shift) < 0.1, f"grasp_point is {np.linalg.norm(shift):.3g} m from the fingertips.")
        stroke = replace(stroke, point=stroke.point + shift)
    return Gripper(
        name=description.name,
        force=float(description.force or DEFAULT_FORCE),
        mechanism=mechanism,
        finger_bodies=tuple(map(tuple, fingers.groups)),
        motion=inferred,
        T_hand_base=fingers.T_hand_base,
        stroke=stroke,
        warnings=tuple(warnings),
    )


def _ask(reason: str, draft: Description) -> InputError:
    return InputError(
        f"cannot infer how {draft.urdf} grasps: {reason}. Save this as a .toml file, correct it, and pass that "
        f"file as the gripper:\n\n{draft.to_toml()}"
    )


def _refuse_arm(urdf: Urdf, base_link: str, description: Description) -> None:
    """An arm is a chain of several joints that forks only at the hand. Checked before any of its meshes is read."""

    def moves(joint: Joint) -> bool:
        return any(other.kind != "fixed" for other in [joint, *urdf.joints_below(joint.child)])

    link, chain = base_link, []
    while link in urdf.links and len(onward := [j for j in urdf.joints if j.parent == link and moves(j)]) == 1:
        link = onward[0].child
        chain += onward if onward[0].kind != "fixed" else []
    if len(chain) > 3 or (chain and any(map(moves, urdf.joints_below(link)))):
        hand = link if any(map(moves, urdf.joints_below(link))) else chain[-1].parent
        reason = f"it looks like an arm, with {len(chain)} joint(s) before the hand"
        raise _ask(reason, replace(description, base_link=hand, joints={}))


def _given_motion(mechanism: Mechanism, description: Description) -> Motion:
    joints = {joint.name: joint for joint in mechanism.joints}
    motion: Motion = {}
    for name, (opened, closed) in description.joints.items():
        require(name in joints, f"[joints] names '{name}', but the hand's moving joints are {', '.join(joints)}.")
        leader, factor, offset = joints[name].mimic or (name, 1.0, 0.0)
        if factor:
            ends = ((opened - offset) / factor, (closed - offset) / factor)
            agrees = np.allclose(motion.get(leader, ends), ends, atol=1e-4)
            require(agrees, f"[joints] gives '{name}' values that contradict the mimic tags tying it to '{leader}'.")
            motion[leader] = ends
    return motion


def _range(joint: Joint) -> tuple[float, float]:
    if joint.limits is None and joint.kind == "prismatic":
        raise _Unclear(f"joint {joint.name} slides but has no limits")
    return joint.limits or (-math.pi / 2, math.pi / 2)


def _at(motion: Motion, closure: float) -> dict[str, float]:
    return {name: opened + closure * (closed - opened) for name, (opened, closed) in motion.items()}


def _box_centre(points: np.ndarray) -> np.ndarray:
    return (points.min(axis=0) + points.max(axis=0)) / 2


def _approach(mechanism: Mechanism, middle: dict[str, float]) -> np.ndarray:
    """The frame axis that best points from the palm to the fingers, and that no finger slides along."""
    joints = mechanism.joint_values(middle)
    pieces = mechanism.pieces(joints, np.eye(4))
    palm = mechanism.bodies[0].pieces
    branches = mechanism.branches()
    centres = [_box_centre(all_vertices([p for p, i in pieces if i in branch])) for branch in branches]
    towards = unit(np.mean(centres, axis=0) - (_box_centre(all_vertices(palm)) if palm else 0))
    roots = [joint for branch in branches if (joint := mechanism.bodies[branch[0]].joint)]
    slides = [joint.T_parent_child[:3, :3] @ joint.axis for joint in roots if joint.kind == "prismatic"]

    def merit(axis: np.ndarray) -> float:
        return float(axis @ towards - max((abs(axis @ slide) for slide in slides), default=0.0))

    own = max([*np.eye(3), *-np.eye(3)], key=merit)
    # A hand may sit askew in its base frame. Then some other frame in the file is aligned with it.
    frames = [joint.T_parent_child[:3, :3].T for joint in roots]
    other = max([sign * axis for frame in frames for axis in frame for sign in (1, -1)], key=merit)
    shared = all(np.abs(frame @ other).max() > 0.9999 for frame in frames) and len(frames) > 1
    best = other if shared and merit(other) > merit(own) + 0.02 else own
    if merit(best) < 0.3:
        raise _Unclear("it is not clear which way the fingers point")
    return best


def _hand_frame(approach: np.ndarray, closing: np.ndarray) -> np.ndarray:
    """`T_hand_base`, with the fingers along -z and the first one closing along +x."""
    x = closing - approach * (closing @ approach)
    require(np.linalg.norm(x) > 0.1, "closing_axis must not be parallel to the approach axis.")
    return pose([unit(x), np.cross(-approach, unit(x)), -approach])


def _find_fingers(mechanism: Mechanism, middle: dict[str, float], T_hand_base: np.ndarray) -> Fingers:
    """The branches that reach about as far as the longest. A lone one closes against a jaw on the palm."""
    branches = mechanism.branches()
    heights = [edges[..., 2] for edges in Fingers(mechanism, branches, T_hand_base).edges(middle)]
    lowest = min(z.min() for z in heights)
    slack = max(0.2 * max(np.ptp(z) for z in heights), TIP_LENGTH / 2)
    groups = [branch for branch, z in zip(branches, heights, strict=True) if z.min() < lowest + slack]
    palm = mechanism.bodies[0].pieces
    palm_lowest = apply(T_hand_base, all_vertices(palm))[:, 2].min() if palm else math.inf
    if len(groups) == 1 and palm_lowest < lowest + slack:
        groups.append([0])
    elif palm_lowest < lowest + 0.002:
        raise _Unclear("its fingers do not reach past the palm")
    if not 2 <= len(groups) <= _MAX_FINGERS:
        raise _Unclear(f"it seems to have {len(groups)} finger(s), where 2 to {_MAX_FINGERS} are needed")
    return Fingers(mechanism, groups, T_hand_base)


def _closing_motion(fingers: Fingers, middle: dict[str, float], given: Motion) -> Motion:
    """Run each free joint whichever way brings the tips together. Hold those that spread or do nothing."""
    mechanism = fingers.mechanism
    spreading = _spreading_joints(fingers, middle)
    rest = {joint.name: float(np.clip(0, *_range(joint))) for joint in mechanism.drivers if joint.name not in given}
    middle = middle | {name: value for name, value in rest.items() if name in spreading}
    edges = fingers.edges(middle)
    # Hinged fingers may have crossed at the tip by mid-range, and sliding ones have racks that cross at the root.
    hinged = any(joint.kind == "revolute" for joint in mechanism.drivers) and [0] not in fingers.groups
    places = np.array([_box_centre(e.reshape(-1, 3))[:2] if hinged else Tip.of(e).middle for e in edges])
    inward = [unit(places.mean(axis=0) - place) for place in places]
    ends = [e[..., 2] < e[..., 2].min() + TIP_LENGTH for e in edges]
    motion = {}
    for joint in mechanism.drivers:
        if joint.name in given:
            motion[joint.name] = given[joint.name]
            continue
        nudged = fingers.edges(middle | {joint.name: middle[joint.name] + 1e-4})
        moves = [(after - before)[end].mean(axis=0) for before, after, end in zip(edges, nudged, ends, strict=True)]
        gain = sum(move[:2] @ direction for move, direction in zip(moves, inward, strict=True))
        if joint.name in spreading or abs(gain) <= 0.2 * sum(map(np.linalg.norm, moves)) + 1e-12:
            motion[joint.name] = (rest[joint.name],) * 2
        else:
            lower, upper = _range(joint)
            motion[joint.name] = (lower, upper) if gain > 0 else (upper, lower)
    if all(opened == closed for opened, closed in motion.values()):
        raise _Unclear("no joint moves the fingertips towards each other")
    return motion


def _spreading_joints(fingers: Fingers, middle: dict[str, float]) -> set[str]:
    """Hinges that turn a finger out of the plane in which its last joint bends."""
    poses = fingers.mechanism.poses(fingers.mechanism.joint_values(middle))
    spreading = set()
    for group in fingers.groups:
        joints = [(i, joint) for i in group if (joint := fingers.mechanism.bodies[i].joint)]
        axes = {joint.name: poses[i][:3, :3] @ joint.axis for i, joint in joints if joint.kind == "revolute"}
        spreading |= {name for name, axis in axes.items() if abs(axis @ list(axes.values())[-1]) < 0.7}
    return spreading


def _orient(
    fingers: Fingers, motion: Motion, approach: np.ndarray, closing_axis: np.ndarray | None
) -> tuple[Fingers, np.ndarray]:
    """Put the thumb first and turn the frame so that it closes along +x. Also gives each finger's direction."""
    before, after = (fingers.edges(_at(motion, closure)) for closure in (0.45, 0.55))
    ends = [edges[..., 2] < edges[..., 2].min() + TIP_LENGTH for edges in before]
    moves = np.array([(b - a)[end].mean(axis=0)[:2] for a, b, end in zip(before, after, ends, strict=True)])
    if len(moves) == 2:
        moves = np.array([moves[0] - moves[1], moves[1] - moves[0]])
    if np.linalg.norm(moves, axis=1).min() < 1e-5:
        raise _Unclear("a finger does not move sideways")
    directions = np.array([[*unit(move), 0.0] for move in moves]) @ fingers.T_hand_base[:3, :3]
    opposition = (directions @ directions.sum(axis=0)).round(1)
    first = int(opposition.argmin() if closing_axis is None else (directions @ closing_axis).argmax())
    order = [first, *(i for i in range(len(moves)) if i != first)]
    T_hand_base = _hand_frame(approach, directions[first] if closing_axis is None else closing_axis)
    directions = np.array([unit(direction) for direction in directions[order] @ T_hand_base[:2, :3].T])
    if len(moves) == 2:
        directions = np.array([[1.0, 0.0], [-1.0, 0.0]])
    return Fingers(fingers.mechanism, [fingers.groups[i] for i in order], T_hand_base), directions


def _pads(tips: list[Tip], directions: np.ndarray) -> np.ndarray:
    return np.array([tip.pad(direction)[0] for tip, direction in zip(tips, directions, strict=True)])


def _gap(tips: list[Tip], directions: np.ndarray) -> float:
    """How far the pads are from meeting; negative once they have passed each other."""
    pads = _pads(tips, directions)
    if len(tips) == 2:
        return float(pads[1, 0] - pads[0, 0])
    # The point that all pads' planes are equally far from, and that distance.
    system = np.column_stack([directions, -np.ones(len(tips))])
    return 2 * float(np.linalg.lstsq(system, (pads * directions).sum(axis=1), rcond=1e-3)[0][2])


def _width(tips: list[Tip], directions: np.ndarray, centre: np.ndarray) -> float:
    return max(_gap(tips, directions) if len(tips) == 2 else 2 * min(tip.distance(centre) for tip in tips), 0.0)


def _boundary(holds: Callable[[float], bool], start: float, end: float) -> float:
    """The last closure from `start` towards `end` up to which `holds` stays true."""
    good = start
    for bad in np.linspace(start, end, 13)[1:]:
        if not holds(bad):
            break
        good = bad
    else:
        return end
    for _ in range(9):
        trial = (good + bad) / 2
        good, bad = (trial, bad) if holds(trial) else (good, trial)
    return float(good)


def _useful_part(
    fingers: Fingers, directions: np.ndarray, motion: Motion, is_given: bool, max_width: float | None
) -> Motion:
    """Cut the joints' ranges down to the stretch from usefully open to just closed."""

    def tips(closure: float) -> list[Tip]:
        return fingers.tips(_at(motion, closure))

    def lean(closure: float) -> float:
        drivers = _at(motion, closure)
        poses = fingers.mechanism.poses(fingers.mechanism.joint_values(drivers))
        angles = [-math.inf]
        for group, edges, direction in zip(fingers.groups, fingers.edges(drivers), directions, strict=True):
            joints = [(i, joint) for i in group if (joint := fingers.mechanism.bodies[i].joint)]
            moving = [(i, j) for i, j in joints if np.ptp(motion[j.mimic[0] if j.mimic else j.name]) > 0]
            if moving and moving[0][1].kind == "revolute":
                rays = edges.reshape(-1, 3) - (fingers.T_hand_base @ poses[moving[0][0]])[:3, 3]
                lengths = np.linalg.norm(rays, axis=1)
                ray = rays[lengths > lengths.max() - TIP_LENGTH].mean(axis=0)
                angles.append(math.atan2(-ray[:2] @ direction, -ray[2]))
        return max(angles)

    def is_apart(closure: float) -> bool:
        now = tips(closure)
        return _gap(now, directions) > 0 and not (len(now) > 2 and any_touch(now))

    start, end = 0.0, 1.0
    if not is_given:
        if _boundary(lambda closure: lean(closure) < _FLAT_LEAN, 0.5, 0.0) > 0:
            upright = next((c for c in np.linspace(0.5, 1, 11) if lean(c) < _USEFUL_LEAN), 1.0)
            start = _boundary(lambda closure: lean(closure) < _USEFUL_LEAN, upright, 0.0)
            if _gap(tips(start), directions) < 0.05:  # Hinges close together need more lean to open at all.
                start = _boundary(lambda closure: lean(closure) < 0.6 * _FLAT_LEAN, upright, 0.0)
        if not is_apart(start):
            raise _Unclear("its fingertips do not come apart")
        end = _boundary(is_apart, start, 1.0)
    if max_width is not None:
        centre = centre_of(_pads(tips(start), directions))
        widest = _width(tips(start), directions, centre)
        require(max_width < widest + 0.003, f"max_width is {max_width} m, but the joints open only {widest:.4f} m.")
        start = _boundary(lambda closure: _width(tips(closure), directions, centre) <= max_width, end, start)
    opened, closed = _at(motion, start), _at(motion, end)
    return {name: (float(opened[name]), float(closed[name])) for name in motion}


def _measure(fingers: Fingers, directions: np.ndarray, motion: Motion) -> Stroke:
    path = [fingers.tips(_at(motion, closure)) for closure in np.linspace(0, 1, _SAMPLES)]
    pads = np.array([_pads(tips, directions) for tips in path])
    heights = np.array([[tip.z for tip in tips] for tips in path])
    centres = pads.mean(axis=1) if len(directions) == 2 else np.tile(centre_of(pads[0]), (_SAMPLES, 1))
    widths = [_width(tips, directions, centre) for tips, centre in zip(path, centres, strict=True)]
    return Stroke(
        width=np.floor(np.minimum.accumulate(widths) * 1e6 + 1e-3) / 1e6,
        point=np.column_stack([centres, heights.min(axis=1)]),
        pads=np.dstack([pads, heights]),
        directions=directions,
        half_widths=np.array([tip.pad(d)[1] for tip, d in zip(path[_SAMPLES // 2], directions, strict=True)]),
    )
