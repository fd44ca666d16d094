"""A gripper: its shape, and its one closing motion from closure 0 (open) to 1 (closed)."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import require
from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import DOWN, approach_rotation, pose, unit, wrap_angle
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.mechanism import Mechanism
from grasp_envs.grippers.opening import Opening, observe_opening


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
class Gripper:
    """Get one from `Gripper.load`. Public: `name`, `fingers`, `max_width`, `force`, `warnings` and `grasp`."""

    name: str
    force: float
    """Per finger [N]."""
    mechanism: Mechanism = field(repr=False)
    finger_bodies: tuple[tuple[int, ...], ...] = field(repr=False)
    motion: dict[str, tuple[float, float]] = field(repr=False)
    """(open, closed) for each joint that follows no other."""
    T_hand_base: np.ndarray = field(repr=False)
    stroke: Stroke = field(repr=False)
    warnings: tuple[str, ...] = ()

    @staticmethod
    def load(source: str | os.PathLike[str]) -> "Gripper":
        """A built-in name, or a `.urdf`, `.xacro` or `.toml` file."""
        from grasp_envs.grippers.catalog import load_gripper

        return load_gripper(os.fspath(source))

    @property
    def fingers(self) -> int:
        return len(self.finger_bodies)

    @property
    def max_width(self) -> float:
        return float(self.stroke.width[0])

    def grasp(
        self, position: ArrayLike, yaw: float, width: float, score: float = float("nan"), *, approach: ArrayLike = DOWN
    ) -> Grasp:
        """The grasp at this pose and opening, with its joint values and base pose filled in."""
        point, direction = np.array(position, float), np.array(approach, float)
        finite = point.shape == (3,) and np.isfinite([*point, yaw]).all()
        require(finite, f"a grasp needs a finite x, y, z and yaw, not {point.tolist()} and {yaw}.")
        is_usable = direction.shape == (3,) and np.isfinite(direction).all() and abs(unit(direction)[2]) > 1e-6
        require(is_usable, f"approach must be a direction in x, y and z that is not level, not {direction.tolist()}.")
        direction = unit(direction)
        closure = self.closure(width)
        return Grasp(
            position=point,
            yaw=wrap_angle(yaw),
            width=float(np.clip(width, self.stroke.width[-1], self.max_width)),
            score=float(score),
            gripper=self.name,
            joints=self.joints_at(closure),
            joints_closed=self.joints_at(1.0),
            T_world_base=pose(approach_rotation(direction, yaw), point) @ self.T_grasp_base(closure),
            approach=direction,
        )

    def closure(self, width: float) -> float:
        require(
            0 <= width <= self.max_width + 1e-4,
            f"a width of {width:g} m is outside the 0 to {self.max_width:.4f} m that {self.name} opens.",
        )
        return float(np.interp(-width, -self.stroke.width, self.stroke.closures)) if width < self.max_width else 0.0

    def joints_at(self, closure: float) -> dict[str, float]:
        drivers = {name: opened + closure * (closed - opened) for name, (opened, closed) in self.motion.items()}
        return self.mechanism.joint_values(drivers)

    def T_grasp_base(self, closure: float) -> np.ndarray:
        return pose(translation=-self.stroke.at(self.stroke.point, closure)) @ self.T_hand_base

    def pieces(self, closure: float, T_frame_base: np.ndarray) -> list[tuple[Convex, int]]:
        return self.mechanism.pieces(self.joints_at(closure), T_frame_base)

    def opening(self, width: float) -> Opening:
        """What the policy sees of this gripper when it is opened to `width`. Cached."""
        if width not in self._openings:
            if len(self._openings) >= 32:
                self._openings.clear()
            self._openings[width] = observe_opening(self, width)
        return self._openings[width]

    @cached_property
    def _openings(self) -> dict[float, Opening]:
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # Caches stay at home.

    @cached_property
    def document(self) -> bytes:
        """Geometry, kinematics, grasp frame and force as JSON, which replay buffers keep beside their attempts."""
        bodies = [
            {
                "name": body.name,
                "parent": body.parent,
                "mass": body.mass,
                "convex_pieces": [piece.vertices.round(6) for piece in body.pieces],
                "joint": body.joint
                and {key: getattr(body.joint, key) for key in ("name", "kind", "T_parent_child", "axis", "mimic")},
            }
            for body in self.mechanism.bodies
        ]
        keys = ("name", "force", "finger_bodies", "motion", "T_hand_base")
        document = {key: getattr(self, key) for key in keys} | {
            "bodies": bodies,
            "T_grasp_base": self.T_grasp_base(0.0),
        }
        return json.dumps(document, default=lambda array: (array.round(9) + 0.0).tolist()).encode()
