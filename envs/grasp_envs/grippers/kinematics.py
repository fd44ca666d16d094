"""A hand's shape, and its one closing motion from closure 0 (open) to 1 (closed)."""

from dataclasses import dataclass, field

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import pose
from grasp_envs.grippers.mechanism import Mechanism

Motion = dict[str, tuple[float, float]]
"""(open, closed) for each joint that follows no other."""


def drivers_at(motion: Motion, closure: float) -> dict[str, float]:
    return {name: opened + closure * (closed - opened) for name, (opened, closed) in motion.items()}


@dataclass(frozen=True, eq=False)
class Stroke:
    """The fingertips at S even steps of closure, in the hand frame: z up, the first finger closing along +x."""

    width: np.ndarray
    """(S,), never growing."""
    point: np.ndarray
    """(S, 3): between the fingertips, at their lowest point."""
    pads: np.ndarray
    """(S, F, 3): the middle of each pad, at its finger's lowest point."""
    directions: np.ndarray
    """(F, 2): the way each finger closes."""
    half_widths: np.ndarray
    """(F,) of the pads."""

    @property
    def closures(self) -> np.ndarray:
        return np.linspace(0, 1, len(self.width))

    def at(self, table: np.ndarray, closure: float) -> np.ndarray:
        """One of the tables above, interpolated."""
        place = closure * (len(table) - 1)
        row = min(int(place), len(table) - 2)
        return table[row] + (place - row) * (table[row + 1] - table[row])


@dataclass(frozen=True, eq=False)
class Kinematics:
    """What is inferred from a URDF: where every part of the hand is, at any closure."""

    name: str
    mechanism: Mechanism = field(repr=False)
    finger_bodies: tuple[tuple[int, ...], ...] = field(repr=False)
    motion: Motion = field(repr=False)
    T_hand_base: np.ndarray = field(repr=False)
    stroke: Stroke = field(repr=False)
    least_opening: float = field(default=0.0, kw_only=True, repr=False)
    """Some hands can close all the way, but cannot stop and wait at a narrower width than this [m]."""
    wrap_limits: dict[str, float] = field(default_factory=dict, kw_only=True, repr=False)
    """The outer joints of underactuated fingers, and how far each bends on once a link before it meets something."""

    @property
    def fingers(self) -> int:
        return len(self.finger_bodies)

    @property
    def max_width(self) -> float:
        return float(self.stroke.width[0])

    @property
    def min_width(self) -> float:
        """The narrowest opening to approach with. For a hand that only opens fully it equals `max_width`."""
        return max(self.least_opening, float(self.stroke.width[-1]))

    def closure(self, width: float) -> float:
        require(
            0 <= width <= self.max_width + 1e-4,
            f"a width of {width:g} m is outside the 0 to {self.max_width:.4f} m that {self.name} opens.",
        )
        return float(np.interp(-width, -self.stroke.width, self.stroke.closures)) if width < self.max_width else 0.0

    def joints_at(self, closure: float) -> dict[str, float]:
        return self.mechanism.joint_values(drivers_at(self.motion, closure))

    def T_grasp_base(self, closure: float) -> np.ndarray:
        return pose(translation=-self.stroke.at(self.stroke.point, closure)) @ self.T_hand_base

    def pieces(self, closure: float, T_frame_base: np.ndarray) -> list[tuple[Convex, int]]:
        return self.mechanism.pieces(self.joints_at(closure), T_frame_base)
