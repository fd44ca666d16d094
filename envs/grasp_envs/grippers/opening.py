"""What the policy sees of a gripper at one opening: its underside and its fingers' paths, in the grasp frame.

`Opening` holds this, and `observe_opening` measures it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.raycast import underside
from grasp_envs.grippers.kinematics import Body, Kinematics
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT

NOTHING = np.iinfo(np.int16).max  # The underside's value where no part of the gripper is overhead.
MAX_RADIUS = 0.3  # [m] How far a hand may reach sideways. A larger one is a whole arm, or is not in metres.
PATH_KNOTS = 5  # How many heights describe the path of a fingertip.
_PATH_SAMPLES = 17  # How many closures those heights are interpolated from.
_OUTLINE_MARGIN = 0.0019  # [m] Cell centres this far outside a part count as under it, so that some lie past its edge.

# The columns of `Opening.fingers`.
PAD_X, PAD_Y, DIRECTION_X, DIRECTION_Y, HALF_WIDTH, TRAVEL, TURN, TIP_HEIGHTS = range(8)
FINGER_COLUMNS = TIP_HEIGHTS + PATH_KNOTS

# What half a turn may change in a gripper that counts as symmetric.
_SAME_FINGER = 0.001  # [m] The place of a pad, and its travel.
_SAME_HEIGHT = 0.004  # [m] The height of a cell of the underside.
_ASYMMETRIC_SHARE = 0.1  # The share of the underside's cells that may change by more than that.

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Opening:
    """A gripper that is opened to `width`, as arrays. Planning, the network and replay buffers all use this form."""

    gripper: str
    width: float
    scale: float
    """The width as a share of the gripper's widest opening."""
    dip: float
    """How far below the grasp point any part gets while closing [m]."""
    undersides: np.ndarray
    """(2, N, N) int16, [open or closed, y, x]: height above the grasp point in `HEIGHT_UNIT`s, in centred `CELL`s."""
    fingers: np.ndarray
    """(F, 12) float32: pad x, y; closing direction x, y; half the pad's width; travel; the angle that the tip turns
    through; and the tip's height above the grasp point at five even steps of the travel."""
    force: float = 0.0
    """The force that a cup holds with, or 0 for fingers [N]."""

    @property
    def is_cup(self) -> bool:
        """A cup has no fingers, its `width` is its diameter, and its undersides are those of its rigid parts."""
        return not len(self.fingers)

    @property
    def fixed_jaw(self) -> int | None:
        """The number of the finger that stays where it is while the only other one closes, if there is such a one."""
        is_still = self.fingers[:, TRAVEL] == 0
        return int(is_still.argmax()) if len(is_still) == 2 and is_still.sum() == 1 else None

    @property
    def coordinates(self) -> np.ndarray:
        return grid_coordinates(self.undersides.shape[-1])

    def window(self, side: int) -> np.ndarray:
        """Return the undersides, padded or cut to an even `side` around the grasp point."""
        margin = (side - self.undersides.shape[-1]) // 2
        pad, cut = max(margin, 0), max(-margin, 0)
        padded = np.pad(self.undersides, ((0, 0), (pad, pad), (pad, pad)), constant_values=NOTHING)
        return padded[:, cut : cut + side, cut : cut + side]

    def derived(self, compute: Callable[["Opening"], T]) -> T:
        """Return `compute(self)`, and keep it as long as this opening. The function is the key, so pass no lambda."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    @cached_property
    def _derived(self) -> dict[Callable[["Opening"], Any], Any]:
        return {}

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether half a turn leaves the fingers as they were, and nearly all of the rest."""
        if not self.is_cup:
            pads = self.fingers[:, :2]
            to_twin = np.abs(pads[:, None] + pads).max(axis=2).min(axis=1)  # From each turned pad to the nearest pad.
            if not ((to_twin < _SAME_FINGER).all() and np.ptp(self.fingers[:, TRAVEL]) < _SAME_FINGER):
                return False
        turned = self.undersides[:, ::-1, ::-1]
        differs = np.abs(self.undersides.astype(np.int32) - turned) * HEIGHT_UNIT > _SAME_HEIGHT
        return bool(differs.sum() < _ASYMMETRIC_SHARE * (self.undersides != NOTHING).sum())


def observe_opening(gripper: Kinematics, width: float) -> Opening:
    """Measure a gripper that is opened to `width`, and follow its fingers from there until they are closed."""
    stroke = gripper.stroke
    start = gripper.closure(width)
    T_grasp_base = gripper.T_grasp_base(start)
    states = [[piece for piece, _ in gripper.pieces(closure, T_grasp_base)] for closure in (start, 1.0)]
    radius = np.abs(all_vertices(states[0] + states[1])[:, :2]).max()
    require(
        radius <= MAX_RADIUS,
        f"{gripper.name} reaches {radius:.3g} m sideways from its fingertips; the limit is {MAX_RADIUS} m. URDF "
        "lengths are metres, and for a whole arm a TOML description must give base_link.",
    )
    coordinates = grid_coordinates(2 * math.ceil((radius + _OUTLINE_MARGIN) / CELL))
    undersides = quantize(np.stack([underside(pieces, coordinates, _OUTLINE_MARGIN) for pieces in states]))

    closures = np.linspace(start, 1, _PATH_SAMPLES)
    paths = np.array([stroke.at(stroke.pads, closure) for closure in closures]) - stroke.at(stroke.point, start)
    opened, closed = (gripper.mechanism.poses(gripper.joints_at(closure)) for closure in (start, 1.0))
    fingers = []
    for f, bodies in enumerate(gripper.finger_bodies):
        path, direction = paths[:, f], stroke.directions[f]
        progress = np.maximum.accumulate((path[:, :2] - path[0, :2]) @ direction)
        heights = np.interp(np.linspace(0, progress[-1], PATH_KNOTS), progress, path[:, 2])
        solid = [i for i in bodies if gripper.mechanism.bodies[i].pieces]
        tip = min(solid, key=lambda i: _lowest_z(gripper.mechanism.bodies[i], T_grasp_base @ opened[i]))
        turn = math.acos(np.clip((np.trace(opened[tip][:3, :3].T @ closed[tip][:3, :3]) - 1) / 2, -1, 1))
        fingers.append([*path[0, :2], *direction, stroke.half_widths[f], progress[-1], turn, *heights])
    dip = max(-float(paths[..., 2].min(initial=np.inf)), -float(undersides.min()) * HEIGHT_UNIT)
    rows = np.array(fingers, np.float32).reshape(-1, FINGER_COLUMNS)  # A cup has none.
    return Opening(gripper.name, width, width / gripper.max_width, dip, undersides, rows)


def grid_coordinates(size: int) -> np.ndarray:
    """Return the centres of `size` cells in a row, measured from the middle of the row [m]."""
    return (np.arange(size) - (size - 1) / 2) * CELL


def quantize(heights: np.ndarray) -> np.ndarray:
    """Round heights down to whole `HEIGHT_UNIT`s. Infinity becomes `NOTHING`."""
    return np.minimum(np.floor(heights / HEIGHT_UNIT + 1e-2), NOTHING).astype(np.int16)


def _lowest_z(body: Body, T_grasp_body: np.ndarray) -> float:
    return float((all_vertices(body.pieces) @ T_grasp_body[2, :3]).min() + T_grasp_body[2, 3])
