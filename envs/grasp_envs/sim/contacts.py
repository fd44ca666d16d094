"""What a grasp would meet, worked out from the true shapes without any physics. These are the teacher's inputs.

Start reading at `Probe.contacts`. Rays go from each finger's pad along its way, or from a cup's lip along its axis.
What they meet is summed up in the three records below, whose values are scaled to about 1. A *finger's frame* has x
along its way and z against the approach. The *target* is the object that most rays meet.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.geometry.transforms import Z
from grasp_envs.grippers import opening as columns
from grasp_envs.grippers.cups import BELLOWS_STROKE
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import HEIGHT_UNIT, HeightMap
from grasp_envs.planning.clearance import GAP, lowest_heights
from grasp_envs.sim import cup
from grasp_envs.sim.bullet import GRAVITY
from grasp_envs.sim.scene import FIXTURE
from grasp_envs.sim.trial import LIFT
from grasp_envs.sim.true_shapes import BUNDLE, MISSED, Hits, TrueShapes

CONTACTS = "contacts_2"  # Their name among an attempt's labels. When a record below changes, so must this.

_LIFTING = 1.5  # The weight of a load that is being lifted or shaken, over its weight at rest.

_ACROSS_PAD = np.array([-1, -0.33, 0.33, 1])  # [half widths] Where a pad's rays start.
_UP_PAD = np.array([1, 3.5, 7, 11, 16, 22, 29, 37]) / 1000  # [m] Their heights above the fingertip.
_PAST_TRAVEL = 1.7  # Rays are this many times as long as a finger's travel, since the others push the object to it.
_DEEPEST = 0.012  # [m] A pad that starts further inside an object than this is no worse off.
_TOUCHING = 0.001  # [m] Rays this much longer than a pad's shortest count e times less towards its contact.
_NEARLY_TOUCHING = 0.005  # [m] The same for what the pad may touch once the object has settled between the fingers.
_LEAST_PATCH = 0.002  # [m] Even a contact at one point resists twisting as if it had this radius.
_FAR_PALM = 0.2  # [m] A hand with nothing over its grasp point counts as having its palm this high.

_CUP_START = 0.03  # [m] A cup's rays start this far behind its lip, and end as far beyond it.
_INNER_RINGS = ((0.68, 21), (0.34, 10), (0.0, 1))  # The radius and the number of the rays that look for holes.


class Finger(NamedTuple):
    """One finger's contact with the target, in its own frame. Each is (N, F)."""

    # A mirror image of the grasp has the opposite of these.
    normal_y: np.ndarray
    contact_y: np.ndarray  # In half widths of the pad.
    lever_y: np.ndarray  # From the contact to the centre of mass.
    down_y: np.ndarray  # The direction of gravity.
    opposite_y: np.ndarray  # The direction to the other fingers' contacts.
    # It has the same of the rest.
    touches: np.ndarray
    travel: np.ndarray  # Until it meets the target.
    overlap: np.ndarray  # How far the open pad is from the target, or inside it.
    lead: np.ndarray  # How much further than the fingers' mean it travels.
    spare: np.ndarray  # How much further it could travel.
    blocked: np.ndarray  # How much sooner it meets something else.
    meets_container: np.ndarray
    slant: np.ndarray  # The angle between its way and the surface's normal.
    normal_z: np.ndarray
    settled_normal_z: np.ndarray  # Over all that it nearly touches.
    contact_z: np.ndarray
    spread_y: np.ndarray
    spread_z: np.ndarray
    near_share: np.ndarray  # The share of its rays that nearly touch.
    target_share: np.ndarray  # The share that meet the target at all.
    depth: np.ndarray  # How far above the fingertip the target reaches.
    lever_x: np.ndarray
    lever_z: np.ndarray
    down_x: np.ndarray
    opposite_z: np.ndarray
    cone: np.ndarray  # How far inside the friction cone the line to the other contacts lies.
    pad_width: np.ndarray
    turn: np.ndarray  # How far its tip has turned by then.


class Lip(NamedTuple):
    """A cup's lip on the target. Each is (N,). A seal needs the four margins to be positive."""

    seals: np.ndarray
    on_target: np.ndarray  # The share of its rays that meet the target.
    stretch_margin: np.ndarray
    slope_margin: np.ndarray
    reach_margin: np.ndarray
    stroke_margin: np.ndarray
    steepness: np.ndarray  # The sine of the surface's slope in the world.
    peel: np.ndarray  # The logarithm of the load that tips the cup, over what it bears.
    slide: np.ndarray  # The same for the load that slides or twists it.
    diameter: np.ndarray


class Load(NamedTuple):
    """The grasp as a whole. Each is (N,)."""

    # Whether the middle of a cup, or at least two fingers, meet a target that is no obstacle, and pinch nothing else.
    takes_hold: np.ndarray
    touching_share: np.ndarray  # The share of the fingers that do.
    other_share: np.ndarray  # The share of the rays that meet an object and meet another one.
    thickness: np.ndarray  # Between the contacts.
    sideways_push: np.ndarray  # The mean of the contacts' normals, across the approach.
    outward_push: np.ndarray  # The same along it.
    strain: np.ndarray  # The logarithm of the grip that the load needs, over the grip that there is.
    weight: np.ndarray  # Its logarithm, over the tool's force.
    moment: np.ndarray  # Of the weight, about the contacts' middle.
    twist: np.ndarray  # The part of that about the line between the fingers, or the cup's axis.
    lever: np.ndarray
    hang: np.ndarray  # How far the centre of mass is below the contacts.
    gyration: np.ndarray
    patch_needed: np.ndarray  # The logarithm of the radius of a contact whose friction would bear that twist.
    # A target that twists goes on until it hangs below the contacts, unless its other end comes up against the palm.
    hanging_length: np.ndarray  # How far below the contacts it would then reach.
    drags: np.ndarray  # Whether that is further than the tool rises.
    tail: np.ndarray  # How far it reaches sideways from the contacts, away from its centre of mass.
    palm_gap: np.ndarray  # Between its top and the palm.
    meets_palm: np.ndarray  # Whether that tail is too long to pass under the palm.
    covered: np.ndarray  # The share of the target that others lie over.
    is_covered: np.ndarray
    carried: np.ndarray  # Their weight on it.
    ridden: np.ndarray  # How well one of them is balanced on it. Twice that if it has no other support.
    hemmed: np.ndarray  # The share of its outline that others are beside.
    covered_on_way_out: np.ndarray  # As `covered`, but along the approach.
    way_to_wall: np.ndarray  # How far a tilted tool can take it back before it meets the bin.
    room: np.ndarray  # Between the open tool and the objects below it, on a fine scale. It is negative in a collision.
    coarse_room: np.ndarray
    room_if_narrower: np.ndarray  # The same if the objects were 2 mm narrower all round.
    room_if_narrowest: np.ndarray  # And 4 mm.
    container_room: np.ndarray
    coarse_container_room: np.ndarray
    # The policy is not asked to guess at the rest, which it either is told or cannot know.
    is_in_bin: np.ndarray
    finger_count: np.ndarray
    height: np.ndarray
    tilt: np.ndarray
    dip: np.ndarray
    palm_height: np.ndarray
    friction: np.ndarray
    slipperiness: np.ndarray  # The weight, over what friction bears.


MIRRORED = 5  # So many of a finger's first fields change their sign in a mirror.
GUESSED = Load._fields.index("is_in_bin")  # So many of the first fields of a `Load` are worth guessing at.


class Contacts(NamedTuple):
    """What N grasps by one tool would meet."""

    parts: np.ndarray  # (N, F, fields of `Finger`) for a hand, or (N, 1, fields of `Lip`) for a cup.
    load: np.ndarray  # (N, fields of `Load`)
    target: np.ndarray  # (N,) Its number.
    lever: np.ndarray  # (N, 3) [m] From the grasp point to the target's centre of mass, in the grasp's frame.
    # (N, 2) What would fit the tool to the surface. For a hand: how far to go along x [m], and to turn [rad], for the
    # fingers to meet it together and squarely. For a cup: the surface's slope along x and y.
    misfit: np.ndarray

    @property
    def is_cup(self) -> bool:
        return self.parts.shape[1] == 1

    def only(self, index: np.ndarray | slice) -> "Contacts":
        return Contacts(*(each[index] for each in self))

    def to_labels(self, number: int) -> dict[str, np.ndarray]:
        """One grasp's, as an entry for `Attempt.labels`."""
        return {CONTACTS: np.append(self.load[number], self.parts[number]).astype(np.float16)}


def stored_contacts(attempt: Attempt) -> tuple[np.ndarray, np.ndarray] | None:
    """The `parts` and the `load` of an attempt's `Contacts`, if it has any."""
    if CONTACTS not in attempt.labels:
        return None
    load, parts = np.split(attempt.labels[CONTACTS], [len(Load._fields)])
    return parts.reshape(max(len(attempt.opening.fingers), 1), -1), load


class Hidden(NamedTuple):
    """What a camera cannot tell, as it is taken to be for each of N grasps."""

    shift: np.ndarray  # (N, 3) [m] How far the loose objects count as moved, in the world frame.
    friction: np.ndarray  # (N,)
    heaviness: np.ndarray  # (N,) From 0 to 1: where in its `mass_range` the target is. NaN keeps its true mass.

    def only(self, index: np.ndarray) -> "Hidden":
        return Hidden(*(each[index] for each in self))

    def mass(self, shapes: TrueShapes, target: np.ndarray) -> np.ndarray:
        least, most = shapes.mass_range[target].T
        return np.asarray(
            shapes.mass[target] * np.where(np.isnan(self.heaviness), 1, least * (most / least) ** self.heaviness)
        )


class _Grip(NamedTuple):
    """What fingers and cups have in common, for N grasps. Vectors are in the grasp's frame."""

    parts: np.ndarray
    target: np.ndarray
    takes_hold: np.ndarray
    touching_share: np.ndarray
    other_share: np.ndarray
    middle: np.ndarray  # (N, 3) Of the contacts.
    axis: np.ndarray  # (N, 3) About which the object would twist.
    push: np.ndarray  # (N, 3) The mean of the contacts' normals.
    thickness: np.ndarray
    strain: np.ndarray
    misfit: np.ndarray


class _Poses(NamedTuple):
    """N grasps in the world frame."""

    origin: np.ndarray  # (N, 3)
    axes: np.ndarray  # (N, 3, 3)
    hidden: Hidden

    @property
    def down(self) -> np.ndarray:
        return -self.axes[:, 2]

    def lever(self, shapes: TrueShapes, target: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("ni,nij->nj", shapes.centre[target] + self.hidden.shift - self.origin, self.axes))


class Probe:
    """Finds the contacts of grasps that come down onto one height map. Only that map's grid is used."""

    def __init__(self, shapes: TrueShapes, grid: HeightMap) -> None:
        self._shapes, self._grid = shapes, grid
        loose, self._container = shapes.height_maps(grid)
        self._objects = [loose, _narrowed(loose, 1), _narrowed(loose, 2)]
        self._covered, self._to_wall = shapes.in_the_way_out(grid)

    def contacts(
        self, opening: Opening, force: float, position: np.ndarray, yaw: np.ndarray, hidden: Hidden
    ) -> Contacts:
        """For positions (N, 3) and yaws (N,) on the map.

        `force` is the tool's. Grasps that differ only in height should follow each other, which saves time.
        """
        shapes, grid = self._shapes, self._grid
        poses = _Poses(
            grid.center + position @ grid.rotation.T, grid.rotation @ _turns(np.cos(yaw), np.sin(yaw)), hidden
        )
        grip = _cup_grip(shapes, poses, opening) if opening.is_cup else _finger_grip(shapes, poses, opening, force)
        among_objects = position - hidden.shift @ grid.rotation
        room, narrower, narrowest = (_room(each, opening, among_objects, yaw) for each in self._objects)
        container_room = _room(self._container, opening, position, yaw)

        target, centre = grip.target, poses.lever(shapes, grip.target)
        lever, weight = centre - grip.middle, GRAVITY * hidden.mass(shapes, target) / force
        moment, covered = np.cross(lever, poses.down), shapes.covered[target]
        twist, each = weight * np.abs(_dot(moment, grip.axis)), np.ones(len(yaw))
        hanging_length, tail, top = _swing(shapes, poses, grip, lever)
        palm = opening.derived(_palm_height) - grip.middle[:, 2]
        load = Load(
            takes_hold=grip.takes_hold & ~shapes.is_obstacle[target],
            touching_share=grip.touching_share,
            other_share=2 * grip.other_share,
            finger_count=(len(opening.fingers) - 2) * each,
            thickness=grip.thickness / 0.04,
            sideways_push=3 * np.hypot(grip.push[:, 0], grip.push[:, 1]),
            outward_push=3 * grip.push[:, 2],
            strain=np.log(grip.strain + 0.05),
            weight=np.log(weight) / 2 + 1,
            moment=np.tanh(weight * _length(moment) / 0.008),
            twist=np.tanh(twist / 0.004),
            lever=_length(lever) / 0.04,
            hang=_dot(lever, poses.down) / 0.03,
            gyration=shapes.gyration[target] / 0.04,
            patch_needed=np.log(twist / hidden.friction / 0.01 + 0.03),
            hanging_length=hanging_length / 0.06,
            drags=np.tanh((hanging_length - LIFT - poses.origin[:, 2] - grip.middle[:, 2]) / 0.02),
            tail=tail / 0.05,
            palm_gap=2 * np.tanh((palm - top) / 0.04),
            meets_palm=np.tanh((np.hypot(tail.clip(0), top) - palm) / 0.02),
            covered=2 * covered,
            is_covered=np.tanh(covered / 0.05),
            carried=np.tanh(10 * GRAVITY * shapes.carried[target] / force),
            ridden=2 * np.exp(-shapes.overhang[target] / 0.015) * (1 + shapes.bears_alone[target]),
            hemmed=2 * shapes.hemmed[target],
            covered_on_way_out=np.tanh(self._covered[target] / 0.1),
            way_to_wall=2 * np.exp(-self._to_wall[target].clip(0) / 0.08),
            height=poses.origin[:, 2] / 0.1,
            tilt=2 * np.sqrt(np.maximum(1 - poses.down[:, 2] ** 2, 0)),
            friction=5 * (hidden.friction - 0.6),
            is_in_bin=(shapes.scene.bin is not None) * each,
            dip=opening.dip / 0.01 * each,
            palm_height=palm / 0.04,
            slipperiness=2 * weight / hidden.friction,
            room=np.tanh(room / 0.002),
            coarse_room=np.tanh(room / 0.015),
            room_if_narrower=np.tanh(narrower / 0.003),
            room_if_narrowest=np.tanh(narrowest / 0.003),
            container_room=np.tanh(container_room / 0.002),
            coarse_container_room=np.tanh(container_room / 0.015),
        )
        return Contacts(grip.parts, _table(load), target, centre, grip.misfit)


# Fingers.


def _finger_grip(shapes: TrueShapes, poses: _Poses, opening: Opening, force: float) -> _Grip:
    fingers = opening.fingers
    casts = [_cast_from_pad(shapes, poses, finger, fingers[:, columns.TRAVEL].max()) for finger in fingers]
    distance, owner, normal = (np.stack(each, axis=1) for each in zip(*(hits for hits, _ in casts), strict=True))
    tip = np.stack([height for _, height in casts], axis=1)  # (N, F)
    target, other_share = _most_met(owner.reshape(len(owner), -1))

    # Each finger's contact with the target, in its own frame.
    is_target = owner == target[:, None, None]
    touches = is_target.any(axis=2)
    to_target = np.where(is_target, distance.clip(-_DEEPEST), np.float32(0.2))
    travel = to_target.min(axis=2)
    behind = travel[..., None] - to_target
    touching, nearly = np.exp(behind.clip(-0.02) / _TOUCHING), np.exp(behind / _NEARLY_TOUCHING)
    touching /= touching.sum(axis=2, keepdims=True)
    ys, zs = _PAD_RAYS
    half_width = fingers[:, columns.HALF_WIDTH]
    y, z = touching @ ys, touching @ zs
    spread_y = np.sqrt(np.maximum(touching @ ys**2 - y**2, 0)) * half_width
    spread_z = np.sqrt(np.maximum(touching @ zs**2 - z**2, 0))
    contact_normal = _unit((normal @ touching[..., None])[..., 0])
    settled_normal = _unit((normal @ nearly[..., None])[..., 0])

    # The same in the grasp's frame, where the fingers can be compared.
    frames = _turns(fingers[:, columns.DIRECTION_X], fingers[:, columns.DIRECTION_Y])
    pads = np.column_stack([fingers[:, :2], np.zeros(len(fingers))])
    travel *= touches
    points = pads + np.einsum("fij,nfj->nfi", frames, np.stack([travel, y * half_width, z + tip], axis=2))
    count = touches.sum(axis=1)
    takes_hold = (count >= 2) & ~_pinches_another(distance, np.where(is_target, MISSED, owner), travel)
    shares = touches / count.clip(1)[:, None]
    middle = np.einsum("nf,nfi->ni", shares, points)
    faces = (frames[:, :, 0] @ frames[:, :, 0].T < 0.1) * touches[:, None] + 1e-6  # (N, F, F): which oppose which.
    across = faces @ points / faces.sum(axis=2, keepdims=True) - points
    axis = _unit(across[:, 0])

    def in_own_frames(vectors: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("nfi,fij->nfj", vectors, frames))

    centre, each = poses.lever(shapes, target), np.ones_like(travel)
    opposite, lever = in_own_frames(_unit(across)), in_own_frames(centre[:, None] - points)
    down = in_own_frames(poses.down[:, None] * each[..., None])
    lead = travel - (shares * travel).sum(axis=1, keepdims=True)
    stroke = fingers[:, columns.TRAVEL]
    nearest = distance.argmin(axis=2)[..., None]
    finger = Finger(
        normal_y=2.5 * contact_normal[..., 1],
        contact_y=y,
        lever_y=lever[..., 1] / 0.03,
        down_y=2 * down[..., 1],
        opposite_y=2.5 * opposite[..., 1],
        touches=touches,
        travel=travel / 0.02,
        overlap=np.tanh(travel / 0.004),
        lead=lead / 0.01,
        spare=np.tanh((stroke - travel + lead) / 0.01),
        blocked=np.tanh((travel - distance.min(axis=2).clip(-_DEEPEST)) / 0.005),
        meets_container=np.take_along_axis(owner, nearest, axis=2)[..., 0] == FIXTURE,
        slant=2.5 * np.arccos(np.abs(contact_normal[..., 0]).clip(0, 1)),
        normal_z=2.5 * contact_normal[..., 2],
        settled_normal_z=2.5 * settled_normal[..., 2],
        contact_z=np.sqrt(z / 0.01),
        spread_y=spread_y / 0.005,
        spread_z=spread_z / 0.005,
        near_share=np.sqrt(4 * nearly.mean(axis=2)),
        target_share=2 * is_target.mean(axis=2),
        depth=np.sqrt((is_target * zs).max(axis=2) / 0.01),
        lever_x=lever[..., 0] / 0.03,
        lever_z=lever[..., 2] / 0.03,
        down_x=2 * down[..., 0],
        opposite_z=2.5 * opposite[..., 2],
        cone=3 * (np.arctan(poses.hidden.friction[:, None]) - np.arccos(-_dot(opposite, contact_normal).clip(-1, 1))),
        pad_width=half_width / 0.01 * each,
        turn=3 * fingers[:, columns.TURN] * (travel / stroke.clip(0.001)).clip(0, 1),
    )

    # Friction must bear the weight, and its moment about the line between the fingers.
    patch = _LEAST_PATCH + (shares * np.hypot(spread_y, spread_z)).sum(axis=1)
    patch += np.einsum("nf,nf->n", shares, _length(np.cross(points - middle[:, None], axis[:, None]))) * (count > 2)
    twist = _dot(np.cross(centre - middle, poses.down), axis)
    grip = poses.hidden.friction * force * count.clip(1)
    # A normal of (-cos a, -sin a) in the finger's frame means that the hand should turn by a.
    turn = (shares * np.arctan2(-contact_normal[..., 1], np.abs(contact_normal[..., 0]))).sum(axis=1)
    is_gripping = touches & takes_hold[:, None]  # Without a hold, one finger's good contact would only mislead.
    return _Grip(
        parts=_table(finger) * is_gripping[..., None],
        target=target,
        takes_hold=takes_hold,
        touching_share=count / len(fingers),
        other_share=other_share,
        middle=middle,
        axis=axis,
        push=np.einsum("nf,fij,nfj->ni", shares, frames, contact_normal),
        thickness=(shares * _length(across)).sum(axis=1),
        strain=_LIFTING * GRAVITY * poses.hidden.mass(shapes, target) * np.hypot(1, twist / patch) / grip,
        misfit=np.column_stack([(shares * lead) @ frames[:, 0, 0], turn]),
    )


def _pinches_another(distance: np.ndarray, others: np.ndarray, travel: np.ndarray) -> np.ndarray:
    """(N,): whether every finger meets one other object together with the target, as with two bars side by side."""
    rival, _ = _most_met(others.reshape(len(others), -1))
    is_level = (others == rival[:, None, None]) & (np.abs(distance - travel[..., None]) < _NEARLY_TOUCHING / 2)
    return np.asarray(is_level.any(axis=2).all(axis=1))


_PAD_RAYS = np.array(np.meshgrid(_ACROSS_PAD, _UP_PAD), np.float32).reshape(2, -1)


def _cast_from_pad(shapes: TrueShapes, poses: _Poses, finger: np.ndarray, stroke: float) -> tuple[Hits, np.ndarray]:
    """What one finger's rays meet, and its tip's height at the contact. A linkage's tip sinks as it closes."""
    axes = poses.axes @ _turns(finger[[columns.DIRECTION_X]], finger[[columns.DIRECTION_Y]])[0]
    pad, rays = poses.origin + poses.axes[:, :, :2] @ finger[:2], _PAD_RAYS * [[finger[columns.HALF_WIDTH]], [1]]
    heights, way = finger[columns.TIP_HEIGHTS :], np.linspace(0, max(finger[columns.TRAVEL], 1e-6), columns.PATH_KNOTS)

    def cast(tip: np.ndarray) -> Hits:
        return shapes.cast(
            pad + poses.axes[:, :, 2] * tip[:, None], axes, rays, _PAST_TRAVEL * stroke, poses.hidden.shift
        )

    tip = np.full(len(pad), heights[0])
    hits = cast(tip)
    if np.ptp(heights) > _TOUCHING:
        tip = np.interp(hits.distance.min(axis=1), way, heights)
        hits = cast(tip)
    return hits, tip


# A cup.


def _ring(radius: float, count: int) -> np.ndarray:
    angles = np.arange(count) * 2 * np.pi / count
    return radius * np.stack([np.cos(angles), np.sin(angles)])


_LIP_RAYS = _ring(1, BUNDLE)
_INNER_RAYS = np.hstack([_ring(*each) for each in _INNER_RINGS])
_DOWN_AS_X = np.array([[0.0, 1, 0], [0, 0, 1], [-1, 0, 0]])  # Its columns are -z, x and y.


def _cup_grip(shapes: TrueShapes, poses: _Poses, opening: Opening) -> _Grip:
    radius, start = opening.width / 2, poses.origin + _CUP_START * poses.axes[:, :, 2]
    hits, inner = (
        shapes.cast(start, poses.axes @ _DOWN_AS_X, radius * rays, 2 * _CUP_START, poses.hidden.shift)
        for rays in (_LIP_RAYS, _INNER_RAYS)
    )
    owners = np.hstack([hits.owner, inner.owner])
    target, other_share = _most_met(owners)
    on_target = (owners == target[:, None]).mean(axis=1)

    # The lip, by the simulator's own conditions for a seal.
    lip = _CUP_START - hits.distance.clip(0)
    level, gradient = lip.mean(axis=1), lip @ _LIP_RAYS.T * (2 / BUNDLE / radius)
    span = 2 * radius * np.sin(np.pi / BUNDLE)
    stretch = np.hypot(span, np.abs(lip - np.roll(lip, 1, axis=1)).max(axis=1)) / span - 1
    margins = [
        (cup.MAX_STRETCH - stretch) / 0.1,
        (cup.MAX_SLOPE - np.arctan(_length(gradient))) / 0.2,
        (level + cup.MAX_GAP) / 0.003,
        (BELLOWS_STROKE * opening.width - level) / 0.003,
    ]

    # The load, over what the vacuum bears.
    normal, middle = _unit(np.column_stack([-gradient, np.ones(len(level))])), level[:, None] * Z
    weight = _LIFTING * GRAVITY * poses.hidden.mass(shapes, target) / opening.force
    moment = np.cross(poses.lever(shapes, target) - middle, poses.down) / radius
    pull, twist = -_dot(poses.down, normal), _dot(moment, normal)
    steepness = np.sqrt(np.maximum(1 - pull**2, 0))
    peel = weight * (pull + np.sqrt(np.maximum(_dot(moment, moment) - twist**2, 0)))
    slide = weight * (pull + np.hypot(steepness, twist) / cup.LIP_FRICTION)
    seals = (on_target == 1) & (np.min(margins, axis=0) > 0)
    parts = Lip(
        seals=2 * seals,
        on_target=on_target,
        **dict(zip(("stretch_margin", "slope_margin", "reach_margin", "stroke_margin"), np.tanh(margins), strict=True)),
        steepness=2 * steepness,
        peel=np.log(peel.clip(0) + 0.1),
        slide=np.log(slide.clip(0) + 0.1),
        diameter=np.full(len(level), opening.width / 0.03),
    )
    return _Grip(
        parts=_table(parts)[:, None],
        target=target,
        takes_hold=inner.owner[:, -1] == target,
        touching_share=seals,
        other_share=other_share,
        middle=middle,
        axis=normal,
        push=np.zeros_like(normal),
        thickness=np.zeros(len(level)),
        strain=np.maximum(peel, slide).clip(0),
        misfit=gradient,
    )


# What both need.


def _swing(shapes: TrueShapes, poses: _Poses, grip: _Grip, lever: np.ndarray) -> np.ndarray:
    """(3, N) [m]: how far the target reaches from the contacts in the three directions that matter if it twists.

    They are: towards its centre of mass, across the line between the fingers; sideways from that centre; and up.
    """
    towards = _unit(lever - _dot(lever, grip.axis)[:, None] * grip.axis)
    directions = np.stack([towards, -_unit(towards * [1, 1, 0]), np.broadcast_to(Z, towards.shape)], axis=1)
    from_centre = shapes.extents(grip.target, directions @ poses.axes.transpose(0, 2, 1))
    return np.asarray(from_centre + _dot(directions, lever[:, None])).T


def _palm_height(opening: Opening) -> float:
    """[m] Above the grasp point."""
    return min(float(opening.window(2)[0].min()) * HEIGHT_UNIT, _FAR_PALM)


def _most_met(owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of rays: the object that most of them meet, and the others' share of those that meet an object."""
    slots = FIXTURE - MISSED + 1
    votes = np.bincount((owners - MISSED + slots * np.arange(len(owners))[:, None]).ravel(), None, slots * len(owners))
    votes = votes.reshape(-1, slots)[:, 1:-1]
    return votes.argmax(axis=1), 1 - votes.max(axis=1).clip(1) / votes.sum(axis=1).clip(1)


def _room(height_map: HeightMap, opening: Opening, position: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """How much further the open tool could come down [m]."""
    is_new = np.append(True, (np.diff(position[:, :2], axis=0) != 0).any(axis=1) | (np.diff(yaw) != 0))
    lowest = lowest_heights(height_map, opening, position[is_new, :2], yaw[is_new]) - GAP
    return np.asarray(position[:, 2] - lowest[is_new.cumsum() - 1])


def _narrowed(height_map: HeightMap, cells: int) -> HeightMap:
    maps = height_map.maps.copy()
    maps[0] = cv2.erode(height_map.height, np.ones((2 * cells + 1,) * 2, np.uint8))
    return replace(height_map, maps=maps)


def _turns(cos: np.ndarray, sin: np.ndarray) -> np.ndarray:
    """(N, 3, 3): rotations about z."""
    zero = np.zeros_like(cos)
    return np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], axis=1).reshape(-1, 3, 3)


def _table(record: tuple[np.ndarray, ...]) -> np.ndarray:
    """A record's fields along a new last axis, without any outlier that could upset a network."""
    return np.moveaxis(np.array(record, np.float32).clip(-4, 4), 0, -1)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...i,...i->...", a, b))


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(_dot(vectors, vectors))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / (_length(vectors)[..., None] + 1e-9))
