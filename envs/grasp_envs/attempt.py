"""The record of one action that was tried: by the simulator, by a real robot, or in another project."""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import DOWN
from grasp_envs.grasp import Action, Outcome, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import HEIGHT_UNIT

# The object that a hand closed on, as only a simulator knows it.

_LABEL = "load"


class GraspedObject(NamedTuple):
    centre: np.ndarray
    """Of mass, in the world frame, before the attempt [m]."""
    mass: float
    raised: float
    turned: float
    """How far it rose [m] and turned [rad] for as long as the hand touched it."""

    def to_labels(self) -> dict[str, np.ndarray]:
        """For `Attempt.labels`."""
        return {_LABEL: np.array([*self.centre, self.mass, self.raised, self.turned], np.float32)}

    @staticmethod
    def from_labels(labels: Mapping[str, np.ndarray]) -> "GraspedObject":
        """All NaN if they hold none."""
        values = labels.get(_LABEL, np.full(6, np.nan))
        return GraspedObject(values[:3], *values[3:].tolist())


# The record of one action that was tried: by the simulator, by a real robot, or in another project.

Source = Literal["simulation", "real", "imported"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    """Metres and radians, in the world frame. docs/replay.md lists the attributes that are public."""

    capture: Capture
    """The scene before."""
    opening: Opening
    """The tool, as the policy saw it."""
    position: np.ndarray
    yaw: float
    approach: np.ndarray = field(default_factory=DOWN.copy)
    """With `position` and `yaw`, the pose that was run, as in `Grasp`."""
    displacement: np.ndarray | None = None
    """How far a push slid. None for a grasp."""
    outcome: Outcome
    source: Source
    episode: int
    """Shared by all attempts on one set of objects, so that a split can keep them together."""
    step: int = 0
    """How many actions had changed the episode's scene before this one."""
    score: float = float("nan")
    """The probability of success that the policy gave it beforehand."""
    explored: bool = False
    moved: np.ndarray | None = None
    """How far each other object ended from where it had been, if that is known."""
    next_capture: Capture | None = None
    """The scene after, if the episode went on from this attempt and was looked at again."""
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What only a simulator knows, which may be a training target and never an input; and the policy's `Choices`."""
    id: int = field(default_factory=lambda: secrets.randbits(64))
    """Stays with the attempt through merges and splits, so that none is ever loaded twice."""
    geometry: str = ""
    """Content hash of the gripper's `document`; empty if that is not known."""
    document: bytes | None = field(default=None, repr=False)
    """Only on the way to disk."""

    @staticmethod
    def of(capture: Capture, gripper: Gripper, action: Action, **fields: Any) -> "Attempt":
        """With all that the gripper and the action say filled in."""
        gripper = planned_with(gripper, capture, action.approach)
        return Attempt(
            capture=capture,
            opening=gripper.opening(action.width),
            position=action.position,
            yaw=action.yaw,
            approach=action.approach,
            displacement=action.displacement if isinstance(action, Push) else None,
            score=action.score,
            geometry=content_hash(gripper.document),
            document=gripper.document,
            **fields,
        )

    @property
    def success(self) -> bool:
        return self.outcome == Outcome.SUCCESS

    @property
    def is_push(self) -> bool:
        return self.displacement is not None

    @property
    def gripper(self) -> str:
        return self.opening.gripper

    @property
    def width(self) -> float:
        return self.opening.width

    @property
    def height_map(self) -> np.ndarray:
        """The scene's surfaces above the table [m], in cells of 2 mm, indexed [y, x]."""
        return self.capture.top.height * np.float32(HEIGHT_UNIT)


def planned_with(gripper: Gripper, capture: Capture, approach: np.ndarray) -> Gripper:
    """The arm's wrist counts among fixtures and on a slant."""
    return gripper.with_wrist() if capture.fixtures or capture.is_tilted(approach) else gripper


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def episode_of(capture: Capture) -> int:
    """For a scene that comes with no record of what it belongs with."""
    return int(content_hash(capture.seen.maps.tobytes()), 16)
