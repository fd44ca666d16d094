"""One labelled attempt."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from grasp_envs.grasp import Grasp, Outcome
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.sensing.observation import Observation

Source = Literal["simulation", "real", "imported"]


@dataclass(frozen=True, eq=False)
class Attempt:
    observation: Observation
    episode: int
    """Shared by all observations of one set of objects, so that a split can keep them together."""
    opening: Opening
    position: np.ndarray
    """As executed, in the world frame."""
    yaw: float
    outcome: Outcome
    source: Source
    geometry: str = ""
    """Content hash of the gripper's `document`; empty if that is not known."""
    document: bytes | None = field(default=None, repr=False)
    """Only on the way to disk."""

    @property
    def success(self) -> bool:
        return self.outcome == Outcome.SUCCESS

    @staticmethod
    def of(
        observation: Observation, episode: int, gripper: Gripper, grasp: Grasp, outcome: Outcome, source: Source
    ) -> "Attempt":
        opening, document = gripper.opening(grasp.width), gripper.document
        digest = content_hash(document)
        return Attempt(observation, episode, opening, grasp.position, grasp.yaw, outcome, source, digest, document)


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def episode_of(observation: Observation) -> int:
    """For an observation that comes with no record of what it belongs with."""
    return int(content_hash(observation.maps.tobytes()), 16)
