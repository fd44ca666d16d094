"""Measuring fingertips and hinges: where they are, and how far apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply
from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.kinematics import Mechanism

# Measuring fingertips: where they are, and how far apart.

TIP_LENGTH = 0.012
"""The lowest stretch of a finger, over which its pad is measured [m]."""
_SIDE_BY_SIDE = 0.999
"""The cosine between the closing directions of fingers in one row."""


class Fingers:
    """Groups of a mechanism's bodies, in a frame whose z is up when the fingers point down."""

    def __init__(self, mechanism: Mechanism, groups: Sequence[Sequence[int]], T_hand_base: np.ndarray) -> None:
        self.mechanism, self.groups, self.T_hand_base = mechanism, [list(group) for group in groups], T_hand_base
        self._edges = {
            i: np.concatenate([piece.edges() for piece in mechanism.bodies[i].pieces])
            for group in groups
            for i in group
            if mechanism.bodies[i].pieces
        }

    def joints(self, group: Sequence[int]) -> list[tuple[int, Joint]]:
        """One finger's joints from root to tip, each with the number of the body that it moves."""
        return [(i, joint) for i in group if (joint := self.mechanism.bodies[i].joint)]

    def edges(self, drivers: Mapping[str, float]) -> list[np.ndarray]:
        """(E, 2, 3) for each finger."""
        poses = self.mechanism.poses(self.mechanism.joint_values(drivers))
        return [
            np.concatenate([apply(self.T_hand_base @ poses[i], self._edges[i]) for i in group if i in self._edges])
            for group in self.groups
        ]

    def tips(self, drivers: Mapping[str, float]) -> list["Tip"]:
        return [Tip.of(edges) for edges in self.edges(drivers)]


@dataclass(frozen=True, eq=False)
class Tip:
    outline: np.ndarray
    """(N, 2): the convex outline of the fingertip, seen from above."""
    z: float

    @staticmethod
    def of(edges: np.ndarray) -> "Tip":
        lowest = float(edges[..., 2].min())
        above = edges[..., 2] - (lowest + TIP_LENGTH)
        crossing = above[:, 0] * above[:, 1] < 0
        share = (above[crossing, 0] / (above[crossing, 0] - above[crossing, 1]))[:, None]
        points = np.vstack([edges[above <= 0], edges[crossing, 0] * (1 - share) + edges[crossing, 1] * share])[:, :2]
        return Tip(points[cv2.convexHull(_millimetres(points), returnPoints=False).ravel()], lowest)

    @property
    def middle(self) -> np.ndarray:
        return (self.outline.min(axis=0) + self.outline.max(axis=0)) / 2

    def pad(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        """The middle of the side that leads when closing along `direction`, and half its width."""
        across = np.array([-direction[1], direction[0]])
        lateral = self.outline @ across
        point = direction * (self.outline @ direction).max() + across * (lateral.min() + lateral.max()) / 2
        return point, float(np.ptp(lateral)) / 2

    def distance(self, point: np.ndarray) -> float:
        return outline_distance(self.outline, point)


def outline_distance(points: np.ndarray, point: np.ndarray) -> float:
    """From a point in the plane to the convex outline of `points`, (N, 2); negative inside it."""
    return -cv2.pointPolygonTest(cv2.convexHull(_millimetres(points)), _millimetres(point).tolist(), True) / 1000


def _millimetres(points: np.ndarray) -> np.ndarray:
    return (points * 1000).astype(np.float32)


def centre_of(pads: np.ndarray) -> np.ndarray:
    """The point that is most nearly equally far from all pads, (F, 2)."""
    mean = pads.mean(axis=0)
    offsets = pads - mean
    squares = (offsets**2).sum(axis=1)
    return mean + np.linalg.lstsq(2 * offsets, squares - squares.mean(), rcond=0.05)[0]


def any_meet(tips: Sequence[Tip], directions: np.ndarray) -> bool:
    """Whether two tips touch. Those that close side by side do not count, since neither is in the other's way."""
    outlines = [_millimetres(tip.outline) for tip in tips]
    pairs = ((a, b) for a, b in combinations(range(len(tips)), 2) if directions[a] @ directions[b] < _SIDE_BY_SIDE)
    return any(cv2.intersectConvexConvex(outlines[a], outlines[b])[0] > 0.01 for a, b in pairs)


def tip_moves(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> np.ndarray:
    """(F, 3): how far each fingertip moves between two results of `Fingers.edges`."""
    at_tips = [edges[..., 2] < edges[..., 2].min() + TIP_LENGTH for edges in before]
    return np.array([(new - old)[tip].mean(axis=0) for old, new, tip in zip(before, after, at_tips, strict=True)])


def box_centre(points: np.ndarray) -> np.ndarray:
    return (points.min(axis=0) + points.max(axis=0)) / 2


# Revolute joints as lines in space, and what swings about them.

_PARALLEL = 0.995
"""The cosine from which two hinges count as parallel: about 6°."""


@dataclass(frozen=True, eq=False)
class Hinge:
    """In the base link's frame, at some state of the hand."""

    joint: Joint
    body: int
    parent: int
    """The numbers of the body that it moves and of the one that it sits on."""
    value: float
    point: np.ndarray
    axis: np.ndarray
    vertices: np.ndarray
    """(N, 3) of its own body; there may be none."""

    def is_parallel(self, other: "Hinge") -> bool:
        return bool(abs(self.axis @ other.axis) > _PARALLEL)

    def sense(self, other: "Hinge") -> float:
        """1 if a positive value turns both the same way, or else -1."""
        return float(np.sign(self.axis @ other.axis))

    def spokes(self, points: np.ndarray) -> np.ndarray:
        """The shortest vectors from the axis to these points."""
        offsets = points - self.point
        return offsets - np.multiply.outer(offsets @ self.axis, self.axis)

    def tip(self, points: np.ndarray) -> np.ndarray:
        """The spoke to the far end of these points."""
        spokes = self.spokes(points)
        lengths = np.linalg.norm(spokes, axis=1)
        return spokes[lengths > lengths.max() - TIP_LENGTH].mean(axis=0)

    def angle(self, spoke: np.ndarray, target: np.ndarray) -> np.ndarray:
        """By how much the joint must turn to point `spoke` along each `target` [rad]."""
        return np.arctan2(np.cross(spoke, target) @ self.axis, target @ spoke)


def hinges_at(mechanism: Mechanism, drivers: Mapping[str, float]) -> list[Hinge]:
    values = mechanism.joint_values(drivers)
    hinges = []
    for number, (body, T) in enumerate(zip(mechanism.bodies, mechanism.poses(values), strict=True)):
        if (joint := body.joint) and joint.kind == "revolute":
            vertices = apply(T, all_vertices(body.pieces)) if body.pieces else np.empty((0, 3))
            axis = T[:3, :3] @ joint.axis
            hinges.append(Hinge(joint, number, body.parent, values[joint.name], T[:3, 3], axis, vertices))
    return hinges


def untied(mechanism: Mechanism) -> set[str]:
    """The joints that neither follow another nor are followed."""
    return {joint.name for joint in mechanism.drivers} - {joint.mimic[0] for joint in mechanism.joints if joint.mimic}
