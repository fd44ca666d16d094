"""The record of one action that was tried: by the simulator, by a real robot, or in another project.

`Attempt` is what replay buffers store and what training learns from.
"""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import DOWN
from grasp_envs.grasp import Action, Outcome, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind

Source = Literal["simulation", "real", "imported"]
_WRIST_MARGIN = 0.015  # [m] Room under the wrist, for a cup that presses down.
_OFF_TARGET = 0.06  # [m] No grasp is centred further from a target, and no push starts further from one.
_GRASPED_OBJECT_KEY = "load"  # The key of a `GraspedObject` in `Attempt.labels`. Replay buffers store it by this name.


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    """One action and its outcome, in metres and radians, in the world frame. docs/replay.md lists what is public."""

    capture: Capture
    """The scene before the action."""
    opening: Opening
    """The tool, as the policy saw it."""
    position: np.ndarray
    yaw: float
    approach: np.ndarray = field(default_factory=DOWN.copy)
    """This, `position` and `yaw` are the pose that was run, as in `Grasp`."""
    displacement: np.ndarray | None = None
    """How far a push slid. None for a grasp."""
    outcome: Outcome
    source: Source
    episode: int
    """A number that all attempts on one set of objects share, so that a split can keep them together."""
    step: int = 0
    """How many actions had changed the episode's scene before this one."""
    score: float = float("nan")
    """The probability of success that the policy gave it beforehand."""
    explored: bool = False
    moved: np.ndarray | None = None
    """How far each other object ended from where it had been, if that is known."""
    next_capture: Capture | None = None
    """The scene after the action, if the episode went on from it and was looked at again."""
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What only a simulator knows, which is for training targets and never an input; and the policy's `Choices`."""
    id: int = field(default_factory=lambda: secrets.randbits(64))
    """This stays with the attempt through merges and splits, so that none is ever loaded twice."""
    geometry: str = ""
    """The content hash of the gripper's `document`. It is empty if that is not known."""
    document: bytes | None = field(default=None, repr=False)
    """The gripper's `document`, which an attempt carries only on its way to disk."""

    @staticmethod
    def of(capture: Capture, gripper: Gripper, action: Action, **fields: Any) -> "Attempt":
        """Make an attempt with all that the gripper and the action say filled in."""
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


class GraspedObject(NamedTuple):
    """The object that a hand closed on, as only a simulator knows it."""

    centre: np.ndarray
    """Its centre of mass before the attempt, in the world frame [m]."""
    mass: float
    raised: float
    """How far it rose while the hand touched it [m]."""
    turned: float
    """How far it turned while the hand touched it [rad]."""

    def to_labels(self) -> dict[str, np.ndarray]:
        """Return it as an entry for `Attempt.labels`."""
        return {_GRASPED_OBJECT_KEY: np.array([*self.centre, self.mass, self.raised, self.turned], np.float32)}

    @staticmethod
    def from_labels(labels: Mapping[str, np.ndarray]) -> "GraspedObject":
        """Read it from `Attempt.labels`. Every value is NaN if they hold no such object."""
        values = labels.get(_GRASPED_OBJECT_KEY, np.full(6, np.nan))
        return GraspedObject(values[:3], *values[3:].tolist())


def planned_with(gripper: Gripper, capture: Capture, approach: np.ndarray) -> Gripper:
    """Return the gripper as planning sees it: with the arm's wrist, unless nothing in the scene could meet that."""
    if capture.fixtures or capture.rim or capture.is_tilted(approach):
        return gripper.with_wrist()
    top = capture.top
    is_high = top.ceiling * HEIGHT_UNIT > gripper.wrist_height - _WRIST_MARGIN - top.clearance
    reach = gripper.wrist_diameter / 2 + _OFF_TARGET + top.clearance
    return gripper.with_wrist() if is_high.any() and (top.derived(_to_targets)[is_high] < reach).any() else gripper


def _to_targets(top: HeightMap) -> np.ndarray:
    """How far each cell is from the nearest target [m]."""
    return np.asarray(cv2.distanceTransform((top.kind != Kind.TARGET).view(np.uint8), cv2.DIST_L2, 3) * CELL)


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def episode_of(capture: Capture) -> int:
    """Make up an episode number from a scene's content, for a scene that comes without one."""
    return int(content_hash(capture.seen.maps.tobytes()), 16)
