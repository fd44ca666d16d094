"""A grasp's straight move: where it starts, whether it stays in free space, and whether the arm can make it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import NOTHING
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import is_within
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT

AnyAction = TypeVar("AnyAction", Grasp, Push)
_HEADROOM = 0.02  # [m] Where the move starts, the hand is this far above the things around it.
_MIN_STANDOFF = 0.05  # [m] Even over a bare table the straight move is this long, so the arm's free path ends clear.
_TALL = 0.25  # [m] The move starts above its surroundings, but beside those that are taller, to stay within reach.
_EVERY_CELL = 3  # The hand's underside is sampled at every third cell, which is finer than any finger.
_STEP = 0.008  # [m] Its path is sampled this often, about the smallest gap in free space that is kept.
_CORNERS = np.array([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]])


class Hull:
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


def with_standoff(grasp: AnyAction, hull: Hull, capture: Capture) -> AnyAction:
    """The same action, starting just far enough back for the whole hand to be above what lies around its path."""
    T_capture_grasp = inverse(capture.top.T_world_grid) @ grasp.T_world_grasp
    hand, back = apply(T_capture_grasp, np.vstack([hull.bottoms, hull.lip])), T_capture_grasp[:3, 2]
    slide = grasp.displacement @ capture.top.rotation if isinstance(grasp, Push) else 0.0
    covered = np.vstack([hand, hand + slide, hand + back * _TALL / back[2]])[:, :2]
    (low, high), (left, right) = capture.top.nearest_cells(
        np.array([covered.min(axis=0) - _HEADROOM, covered.max(axis=0) + _HEADROOM])
    )
    around = float(capture.top.ceiling[low : high + 1, left : right + 1].max()) * HEIGHT_UNIT
    rims: list[float] = [box.center[2] + box.size[2] / 2 for box in capture.fixtures]
    rise = min(max([around, *rims]), _TALL) + _HEADROOM - hand[:, 2].min()
    return replace(grasp, standoff=max(math.ceil(1000 * rise / back[2]) / 1000, _MIN_STANDOFF))


def with_warnings(grasp: AnyAction, hull: Hull, capture: Capture) -> AnyAction:
    """The same action, with warnings wherever its move leaves the space that was seen to be free or was declared."""
    if not capture.free_space:
        return grasp
    T_capture_grasp = inverse(capture.top.T_world_grid) @ grasp.T_world_grasp
    points = apply(T_capture_grasp.astype(np.float32), hull.swept(grasp.standoff))
    faults = {}
    if overhead := [box for box in capture.fixtures if box.bottom > _TALL]:
        faults["meets a fixture"] = points[np.any([is_within(box, points) for box in overhead], axis=0)]
    in_view = np.zeros(len(points), bool)
    for free_space in capture.free_space:
        seen = free_space.look_at(points)
        points, in_view = points[~seen.free], (in_view | seen.in_view)[~seen.free]
    is_declared = points[:, 2] >= (math.inf if capture.clear_above is None else capture.clear_above)
    faults["passes through space that is hidden from the cameras or gave no depth"] = points[in_view]
    faults["leaves the cameras' view"] = points[~in_view & ~is_declared]
    return replace(
        grasp, warnings=tuple(_warning(what, where, capture) for what, where in faults.items() if len(where))
    )


def reachable_form(
    action: AnyAction, gripper: Gripper, reachable: Callable[[AnyAction], object] | None
) -> AnyAction | None:
    """The action itself, or a symmetric hand's half-turned twin. None if the arm reaches neither."""
    if reachable is None or reachable(action):
        return action
    if not gripper.opening(action.width).is_symmetric:
        return None
    twin = cast(AnyAction, replace(_half_turned(action, gripper), standoff=action.standoff))
    return twin if reachable(twin) else None


def _half_turned(action: Action, gripper: Gripper) -> Action:
    position, yaw = action.position, action.yaw + math.pi
    if isinstance(action, Push):
        return gripper.push(position, yaw, action.displacement, approach=action.approach)
    return gripper.grasp(position, yaw, action.width, action.score, approach=action.approach)


def _warning(what: str, points: np.ndarray, capture: Capture) -> str:
    lowest = points[points[:, 2].argmin()]
    x, y, z = apply(capture.top.T_world_grid, lowest)
    return f"the hand's path {what}, from {lowest[2]:.2f} m above the table at ({x:.3f}, {y:.3f}, {z:.3f})."
