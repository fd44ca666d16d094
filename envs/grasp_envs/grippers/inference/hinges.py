"""Revolute joints as lines in space, and what swings about them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply
from grasp_envs.geometry.urdf import Joint
from grasp_envs.grippers.inference.fingers import TIP_LENGTH
from grasp_envs.grippers.mechanism import Mechanism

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
