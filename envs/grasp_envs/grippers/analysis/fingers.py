"""Measuring a hand in a given state: where its fingertips and hinges are, and how far apart.

The other steps of the analysis move the joints, and look at the result through `Fingers`, `Tip` and `Hinge`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply
from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.kinematics import Mechanism

TIP_LENGTH = 0.012  # [m] The lowest stretch of a finger, over which its pad is measured.
_SIDE_BY_SIDE = 0.999  # The cosine between the closing directions of fingers that stand in one row.
_TOUCH_AREA = 0.01  # [mm²] Two tips touch if their outlines overlap by more than this.
_PARALLEL = 0.995  # The cosine from which two hinges count as parallel: about 6°.


# --- Fingertips ---


class Fingers:
    """A mechanism's bodies, grouped into fingers and seen in a hand frame, where the fingers point along -z."""

    def __init__(self, mechanism: Mechanism, groups: Sequence[Sequence[int]], T_hand_base: np.ndarray) -> None:
        self.mechanism = mechanism
        self.groups = [list(group) for group in groups]
        self.T_hand_base = T_hand_base
        self._edges = {
            i: np.concatenate([piece.edges() for piece in mechanism.bodies[i].pieces])
            for group in groups
            for i in group
            if mechanism.bodies[i].pieces
        }

    def joints(self, group: Sequence[int]) -> list[tuple[int, Joint]]:
        """Return one finger's joints from root to tip, each with the number of the body that it moves."""
        return [(i, joint) for i in group if (joint := self.mechanism.bodies[i].joint)]

    def edges(self, drivers: Mapping[str, float]) -> list[np.ndarray]:
        """Return the end points of each finger's edges, (E, 2, 3), in the hand frame."""
        poses = self.mechanism.poses(self.mechanism.joint_values(drivers))
        return [
            np.concatenate([apply(self.T_hand_base @ poses[i], self._edges[i]) for i in group if i in self._edges])
            for group in self.groups
        ]

    def tips(self, drivers: Mapping[str, float]) -> list["Tip"]:
        return [Tip.of(edges) for edges in self.edges(drivers)]


@dataclass(frozen=True, eq=False)
class Tip:
    """The lowest `TIP_LENGTH` of one finger."""

    outline: np.ndarray
    """(N, 2): the convex outline of the fingertip, seen from above."""
    z: float
    """The height of its lowest point."""

    @staticmethod
    def of(edges: np.ndarray) -> "Tip":
        """Cut the tip off a finger, which is given by its edges."""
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
        """Return the middle of the side that leads when closing along `direction`, and half its width."""
        across = np.array([-direction[1], direction[0]])
        lateral = self.outline @ across
        point = direction * (self.outline @ direction).max() + across * (lateral.min() + lateral.max()) / 2
        return point, float(np.ptp(lateral)) / 2

    def distance(self, point: np.ndarray) -> float:
        return outline_distance(self.outline, point)


def tip_moves(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> np.ndarray:
    """Return how far each fingertip moves between two results of `Fingers.edges`, as (F, 3)."""
    at_tips = [edges[..., 2] < edges[..., 2].min() + TIP_LENGTH for edges in before]
    return np.array([(new - old)[tip].mean(axis=0) for old, new, tip in zip(before, after, at_tips, strict=True)])


def any_meet(tips: Sequence[Tip], directions: np.ndarray) -> bool:
    """Tell whether two tips touch. Those that close side by side do not count, as neither is in the other's way."""
    outlines = [_millimetres(tip.outline) for tip in tips]
    pairs = ((a, b) for a, b in combinations(range(len(tips)), 2) if directions[a] @ directions[b] < _SIDE_BY_SIDE)
    return any(cv2.intersectConvexConvex(outlines[a], outlines[b])[0] > _TOUCH_AREA for a, b in pairs)


def centre_of(pads: np.ndarray) -> np.ndarray:
    """Return the point that is most nearly equally far from all pads, which are (F, 2)."""
    mean = pads.mean(axis=0)
    offsets = pads - mean
    squares = (offsets**2).sum(axis=1)
    return mean + np.linalg.lstsq(2 * offsets, squares - squares.mean(), rcond=0.05)[0]


def box_centre(points: np.ndarray) -> np.ndarray:
    return (points.min(axis=0) + points.max(axis=0)) / 2


def outline_distance(points: np.ndarray, point: np.ndarray) -> float:
    """Return the distance from a point to the convex outline of `points`, (N, 2). It is negative inside."""
    return -cv2.pointPolygonTest(cv2.convexHull(_millimetres(points)), _millimetres(point).tolist(), True) / 1000


def _millimetres(points: np.ndarray) -> np.ndarray:
    return (points * 1000).astype(np.float32)


# --- Hinges ---


@dataclass(frozen=True, eq=False)
class Hinge:
    """A revolute joint as a line in the base link's frame, in some state of the hand."""

    joint: Joint
    body: int
    """The number of the body that it moves."""
    parent: int
    """The number of the body that it sits on."""
    value: float
    point: np.ndarray
    axis: np.ndarray
    vertices: np.ndarray
    """(N, 3): the vertices of the body that it moves. There may be none."""

    def is_parallel(self, other: "Hinge") -> bool:
        return bool(abs(self.axis @ other.axis) > _PARALLEL)

    def sense(self, other: "Hinge") -> float:
        """Return 1 if a positive value turns both hinges the same way, or else -1."""
        return float(np.sign(self.axis @ other.axis))

    def spokes(self, points: np.ndarray) -> np.ndarray:
        """Return the shortest vectors from the axis to these points."""
        offsets = points - self.point
        return offsets - np.multiply.outer(offsets @ self.axis, self.axis)

    def tip(self, points: np.ndarray) -> np.ndarray:
        """Return the spoke to the far end of these points."""
        spokes = self.spokes(points)
        lengths = np.linalg.norm(spokes, axis=1)
        return spokes[lengths > lengths.max() - TIP_LENGTH].mean(axis=0)

    def angle(self, spoke: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the angle by which the joint must turn to point `spoke` along each `target` [rad]."""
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
