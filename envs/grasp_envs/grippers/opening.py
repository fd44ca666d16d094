"""The gripper's observation: its underside and finger paths at one opening, in the grasp frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.raycast import underside
from grasp_envs.grippers.kinematics import Kinematics
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT

T = TypeVar("T")
NOTHING = np.iinfo(np.int16).max
"""The underside's value where no part of the gripper is overhead."""
MAX_RADIUS = 0.3
PATH_KNOTS = 5
# Columns of `Opening.fingers`.
PAD_X, PAD_Y, DIRECTION_X, DIRECTION_Y, HALF_WIDTH, TRAVEL, TURN, TIP_HEIGHTS = range(8)
FINGER_COLUMNS = TIP_HEIGHTS + PATH_KNOTS
_GROW = 0.0019
"""Cell centres up to this far outside a part count as under it, so that some always lie beyond its edge."""


@dataclass(frozen=True, eq=False)
class Opening:
    gripper: str
    width: float
    scale: float
    """The share of the gripper's widest opening."""
    dip: float
    """How far below the grasp point any part gets while closing [m]."""
    undersides: np.ndarray
    """(2, N, N) int16, [open or closed, y, x]: height above the grasp point in `HEIGHT_UNIT`s, in centred `CELL`s."""
    fingers: np.ndarray
    """(F, 12) float32: pad x, y; closing direction x, y; half the pad's width; travel; the angle that the tip turns
    through; and the tip's height above the grasp point at five even steps of the travel."""
    force: float = 0.0
    """With which a cup holds [N]; 0 for fingers."""

    @property
    def is_cup(self) -> bool:
        """A cup has no fingers, its `width` is its diameter, and its undersides are those of its rigid parts."""
        return not len(self.fingers)

    @property
    def fixed_jaw(self) -> int | None:
        """Of two fingers, the one that stays where it is while the other closes."""
        is_still = self.fingers[:, TRAVEL] == 0
        return int(is_still.argmax()) if len(is_still) == 2 and is_still.sum() == 1 else None

    @property
    def coordinates(self) -> np.ndarray:
        return grid_coordinates(self.undersides.shape[-1])

    def window(self, side: int) -> np.ndarray:
        """The undersides, padded or cut to an even `side` around the grasp point."""
        margin = (side - self.undersides.shape[-1]) // 2
        padded = np.pad(self.undersides, ((0, 0), *[(max(margin, 0),) * 2] * 2), constant_values=NOTHING)
        return padded[:, max(-margin, 0) :, max(-margin, 0) :][:, :side, :side]

    def derived(self, compute: Callable[["Opening"], T]) -> T:
        """`compute(self)`, worked out once and kept for as long as this opening. Pass a named function."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    @cached_property
    def _derived(self) -> dict[Callable[["Opening"], Any], Any]:
        return {}

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether half a turn leaves the fingers as they were, and nearly all of the rest."""
        differs = np.abs(self.undersides.astype(np.int32) - self.undersides[:, ::-1, ::-1]) * HEIGHT_UNIT > 0.004
        pads, travels = self.fingers[:, :2], self.fingers[:, TRAVEL]
        have_twins = self.is_cup or (
            (np.abs(pads[:, None] + pads).max(axis=2).min(axis=1) < 0.001).all() and np.ptp(travels) < 0.001
        )
        return bool(have_twins and differs.sum() < 0.1 * (self.undersides != NOTHING).sum())


def grid_coordinates(size: int) -> np.ndarray:
    return (np.arange(size) - (size - 1) / 2) * CELL


def quantize(heights: np.ndarray) -> np.ndarray:
    return np.minimum(np.floor(heights / HEIGHT_UNIT + 1e-2), NOTHING).astype(np.int16)


def observe_opening(gripper: Kinematics, width: float) -> Opening:
    stroke, start = gripper.stroke, gripper.closure(width)
    T_grasp_base = gripper.T_grasp_base(start)
    states = [[piece for piece, _ in gripper.pieces(closure, T_grasp_base)] for closure in (start, 1.0)]
    radius = np.abs(all_vertices(states[0] + states[1])[:, :2]).max()
    require(
        radius <= MAX_RADIUS,
        f"{gripper.name} reaches {radius:.3g} m sideways from its fingertips; the limit is {MAX_RADIUS} m. URDF "
        "lengths are metres, and for a whole arm a TOML description must give base_link.",
    )
    coordinates = grid_coordinates(2 * math.ceil((radius + _GROW) / CELL))
    undersides = quantize(np.stack([underside(pieces, coordinates, _GROW) for pieces in states]))

    closures = np.linspace(start, 1, 17)
    paths = np.array([stroke.at(stroke.pads, closure) for closure in closures]) - stroke.at(stroke.point, start)
    opened, closed = (gripper.mechanism.poses(gripper.joints_at(closure)) for closure in (start, 1.0))
    fingers = []
    for f, bodies in enumerate(gripper.finger_bodies):
        path, direction = paths[:, f], stroke.directions[f]
        progress = np.maximum.accumulate((path[:, :2] - path[0, :2]) @ direction)
        heights = np.interp(np.linspace(0, progress[-1], PATH_KNOTS), progress, path[:, 2])
        tip = min(
            (i for i in bodies if gripper.mechanism.bodies[i].pieces),
            key=lambda i: (
                (all_vertices(gripper.mechanism.bodies[i].pieces) @ (T_grasp_base @ opened[i])[2, :3]).min()
                + (T_grasp_base @ opened[i])[2, 3]
            ),
        )
        turn = math.acos(np.clip((np.trace(opened[tip][:3, :3].T @ closed[tip][:3, :3]) - 1) / 2, -1, 1))
        fingers.append([*path[0, :2], *direction, stroke.half_widths[f], progress[-1], turn, *heights])
    dip = max(-float(paths[..., 2].min(initial=np.inf)), -float(undersides.min()) * HEIGHT_UNIT)
    rows = np.array(fingers, np.float32).reshape(-1, FINGER_COLUMNS)  # A cup has none.
    return Opening(gripper.name, width, width / gripper.max_width, dip, undersides, rows)
