"""The two kinds of action, `Grasp` and `Push`, and the `Outcome` in which one ends."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from grasp_envs.geometry.transforms import DOWN, approach_rotation, pose, to_quaternion
from grasp_envs.perception.fixtures import Box

STANDOFF = 0.1  # [m] How far back a grasp's straight move starts, unless its scene says otherwise.


class _Posed:
    """The poses that follow from the fields that grasps and pushes share."""

    position: np.ndarray
    yaw: float
    T_world_base: np.ndarray
    approach: np.ndarray
    standoff: float
    warnings: tuple[str, ...]

    @property
    def T_world_grasp(self) -> np.ndarray:
        """The frame at `position`, with x the way that the first finger closes and z against `approach`."""
        return pose(approach_rotation(self.approach, self.yaw), self.position)

    @property
    def T_world_pregrasp(self) -> np.ndarray:
        """The pose of the base link where the straight move starts."""
        return pose(translation=-self.standoff * self.approach) @ self.T_world_base

    @property
    def quaternion(self) -> np.ndarray:
        """The rotation of the base link as x, y, z, w."""
        return to_quaternion(self.T_world_base[:3, :3])

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain Python values, ready for JSON."""
        values = vars(self) | {"T_world_pregrasp": self.T_world_pregrasp, "quaternion": self.quaternion}
        values["warnings"] = list(self.warnings)
        if isinstance(held := values.get("held"), Box):
            values["held"] = {name: np.array(value).tolist() for name, value in asdict(held).items()}
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in values.items()}


@dataclass(frozen=True, eq=False)
class Grasp(_Posed):
    """A grasp that an arm can run as it is. Metres and radians, in the world frame."""

    position: np.ndarray
    """The point between the fingertips, at their lowest point, while open. For a cup, the point of contact."""
    yaw: float
    """The way that the first finger closes, seen along world z, in [-π, π). At 0 that is along world +x."""
    width: float
    """The gap between the pads before closing, or a cup's diameter."""
    score: float
    """The probability of success."""
    gripper: str
    joints: dict[str, float]
    """The joint values for this opening."""
    joints_closed: dict[str, float]
    """The joint values to close towards."""
    T_world_base: np.ndarray
    """The 4 × 4 pose of the base link of the gripper's URDF."""
    approach: np.ndarray = field(default_factory=DOWN.copy)
    """The unit vector that the hand moves along."""
    standoff: float = STANDOFF
    """The length of that straight move."""
    warnings: tuple[str, ...] = ()
    """What to mind on the way to where that move starts. The move itself is clear."""
    uncertainty: float | None = None
    """The standard deviation of `score` among the network's heads. None if it has only one."""
    outcomes: dict[str, float] = field(default_factory=dict)
    """The probabilities of "held", "slipped", "collided" and "disturbed" (a neighbour), if the policy knows them."""
    clears_way: bool = False
    """Whether this grasp, while digging for a target, takes away something else."""
    held: Box | None = None
    """A box around what it is expected to lift."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Push(_Posed):
    """The closed hand comes in as for a grasp, slides by `displacement`, and leaves against `approach`."""

    position: np.ndarray
    """The point between the fingertips, where the slide starts."""
    yaw: float
    displacement: np.ndarray
    """The slide, as a vector in the world frame."""
    width: float
    gripper: str
    joints: dict[str, float]
    T_world_base: np.ndarray
    approach: np.ndarray
    standoff: float = STANDOFF
    warnings: tuple[str, ...] = ()
    score: float = 0.0
    """A push lifts nothing, so this is 0."""


Action = Grasp | Push


class Outcome(StrEnum):
    """How an action ended. docs/evaluation.md defines the outcomes that the simulator gives."""

    SUCCESS = "success"
    EMPTY = "empty"
    SLIPPED = "slipped"
    COLLISION = "collision"
    SEVERAL = "several objects"
    OBSTACLE = "obstacle"
    PUSHED = "pushed"  # A push ran to its end.
    DECLINED = "declined"  # The policy offered no grasp while targets remained.
    FAILED = "failed"  # A real or imported attempt failed, for a reason that was not recorded.

    @property
    def is_as_planned(self) -> bool:
        """Whether a robot would report this as a success."""
        return self in (Outcome.SUCCESS, Outcome.PUSHED)
