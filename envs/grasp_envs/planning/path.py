"""A grasp's straight move: where it starts, whether it is clear beyond the map, and whether the arm can make it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from grasp_envs.geometry.transforms import Z, apply, heading, inverse, rotation_about
from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.grippers.cups import is_round
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import NOTHING
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import is_within
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT
from grasp_envs.perception.remains import place_of

AnyAction = TypeVar("AnyAction", Grasp, Push)
_HEADROOM = 0.02  # [m] Where the move starts, the hand is this far above the things around it.
_MIN_STANDOFF = 0.05  # [m] Even over a bare table the straight move is this long, so the arm's free path ends clear.
_TALL = 0.25  # [m] The move starts above unseen space that is near its path, up to this height.
_TALLEST = 0.5  # [m] It starts above what is near its path up to this height. Any higher would be out of reach.
_CUP_TURNS = 12  # A round cup is offered to the arm at this many yaws.
_EVERY_CELL = 3  # The hand's underside is sampled at every third cell, which is finer than any finger.
_STEP = 0.008  # [m] Its path is sampled this often, about the smallest gap in free space that is kept.
_CORNERS = np.array([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]])


class _Hull:
    """An open hand as columns along its approach axis, in the grasp frame."""

    def __init__(self, gripper: Gripper, width: float) -> None:
        opening, closure = gripper.opening(width), gripper.closure(width)
        rows, columns = np.nonzero(opening.undersides[0, ::_EVERY_CELL, ::_EVERY_CELL] != NOTHING)
        rows, columns = rows * _EVERY_CELL, columns * _EVERY_CELL
        xy = opening.coordinates[np.column_stack([columns, rows])]
        self.bottoms = np.column_stack([xy, opening.undersides[0, rows, columns] * HEIGHT_UNIT])
        self.tops = self.bottoms[:, 2].copy()
        # The corners of a square around a cup's lip. The columns hold only its rigid parts, as the lip must touch.
        self.lip = opening.width / 2 * _CORNERS if opening.is_cup else _CORNERS[:0]
        for piece, _ in gripper.pieces(closure, gripper.T_grasp_base(closure)):
            low, high = piece.vertices.min(axis=0), piece.vertices.max(axis=0)
            is_under = ((xy >= low[:2] - CELL) & (xy <= high[:2] + CELL)).all(axis=1)
            self.tops[is_under] = np.maximum(self.tops[is_under], high[2])

    def swept(self, standoff: float) -> np.ndarray:
        """Points (N, 3) that the hand passes through, from `standoff` back to the grasp."""
        rises = np.arange(0, float((self.tops - self.bottoms[:, 2]).max()) + standoff + _STEP, _STEP)
        column, step = np.nonzero(self.bottoms[:, 2:] + rises < self.tops[:, None] + standoff + _STEP)
        points = self.bottoms[column]
        points[:, 2] = np.minimum(points[:, 2] + rises[step], self.tops[column] + standoff)
        return points.astype(np.float32)


@lru_cache(maxsize=32)  # A robot asks about the same few openings in every frame.
def _hull(gripper: Gripper, width: float) -> _Hull:
    return _Hull(gripper, width)


def with_standoff(action: AnyAction, gripper: Gripper, capture: Capture) -> AnyAction:
    """The same action, starting just far enough back for the whole hand to be above the rim and all near its path."""
    top, hull = capture.top, _hull(gripper, action.width)
    T_capture_grasp = inverse(top.T_world_grid) @ action.T_world_grasp
    hand, back = apply(T_capture_grasp, np.vstack([hull.bottoms, hull.lip])), T_capture_grasp[:3, 2]
    slide = action.displacement @ top.rotation if isinstance(action, Push) else 0.0
    covered = np.vstack([hand, hand + slide, hand + back * _TALL / back[2]])[:, :2]
    (low, high), (left, right) = top.nearest_cells(
        np.array([covered.min(axis=0) - _HEADROOM, covered.max(axis=0) + _HEADROOM])
    )
    near = np.s_[low : high + 1, left : right + 1]
    seen, unseen = (float(each[near].max()) * HEIGHT_UNIT for each in (top.height, top.ceiling))
    start = max(capture.rim, min(seen, _TALLEST), min(unseen, _TALL))
    rise = start + _HEADROOM + top.clearance - hand[:, 2].min()
    warnings: tuple[str, ...] = ()
    if seen > start + _HEADROOM:
        warnings = (f"the move starts beside something {seen:.2f} m tall, so come to the pregrasp pose from above.",)
    return replace(action, standoff=max(math.ceil(1000 * rise / back[2]) / 1000, _MIN_STANDOFF), warnings=warnings)


def obstruction(action: Action, gripper: Gripper, capture: Capture) -> str | None:
    """Say where the move meets what the height map leaves out, if it does: overhead fixtures, or all beyond its edge.

    The wrist counts too. The way out is the way in, and from there up, which is free since things do not float.
    """
    top = capture.top
    overhead = [box for box in capture.fixtures if box.bottom > _TALL]
    if not (overhead or capture.surroundings):
        return None
    hull = _hull(gripper.with_wrist(), action.width)
    T_capture_grasp = (inverse(top.T_world_grid) @ action.T_world_grasp).astype(np.float32)
    is_upright = not (overhead or capture.is_tilted(action.approach))  # Then the hand's underside stands for it all.
    points = apply(T_capture_grasp, hull.bottoms.astype(np.float32) if is_upright else hull.swept(action.standoff))
    shifts = [np.zeros(3)]
    if isinstance(action, Push):
        shifts += [share * action.displacement @ top.rotation for share in (0.25, 0.5, 0.75, 1.0)]
    if top.clearance:
        shifts = [shift + top.clearance * (corner - (0, 0, 1)) for shift in shifts for corner in _CORNERS]
    points = np.vstack([points + shift.astype(np.float32) for shift in shifts])

    for box in overhead:
        if is_within(box, points).any():
            return f"meets the fixture at {place_of(apply(top.T_world_grid, np.array(box.center)))}"
    beyond = points[(np.abs(points[:, 0]) > top.half_size[0]) | (np.abs(points[:, 1]) > top.half_size[1])]
    if capture.surroundings and len(beyond) and len(blocked := capture.surroundings.blocks(beyond)):
        lowest = apply(top.T_world_grid, blocked[blocked[:, 2].argmin()].astype(float))
        return f"leaves the workspace at {place_of(lowest)}, where something stands or could stand unseen"
    return None


def reachable_form(
    action: AnyAction, gripper: Gripper, reachable: Callable[[AnyAction], object] | None
) -> AnyAction | None:
    """The action itself, or the same with a symmetric tool turned. None if the arm reaches no such form."""
    if reachable is None or reachable(action):
        return action
    opening = gripper.opening(action.width)
    count = _CUP_TURNS if opening.derived(is_round) else 2 if opening.is_symmetric else 1
    for step in range(1, count):
        turned = _turned(action, gripper, 2 * math.pi * step / count)
        twin = replace(action, yaw=turned.yaw, T_world_base=turned.T_world_base)
        if reachable(twin):
            return twin
    return None


def _turned(action: Action, gripper: Gripper, angle: float) -> Action:
    """The action with its tool turned about the approach."""
    position, yaw = action.position, heading(action.T_world_grasp[:3, :3] @ rotation_about(Z, angle))
    if isinstance(action, Push):
        return gripper.push(position, yaw, action.displacement, approach=action.approach)
    return gripper.grasp(position, yaw, action.width, action.score, approach=action.approach)
