"""Following a container that was put back a little off its place, by matching its rim. Start at `follow_rim`.

Images and points are in the frame in which the container is expected, with its floor at z = 0.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import Z, pose, rotation_about
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.images import Image
from grasp_envs.setup.rims import is_seen_through

MAX_SHIFT = 0.02  # [m] A container is followed this far along each of its sides,
MAX_TURN = math.radians(3)  # and through this angle.
RIM_SHARE = 0.75  # What is above this share of the container's height is matched. Most contents lie lower.

_MEASURING_ERROR = (0.005, math.radians(1))  # [m], [rad] So much more is let pass, since no measurement is exact.
_MAP_CELL = 0.002  # [m] The side of a cell in the map of what is as high as the rim.
_MAP_MARGIN = 0.08  # [m] That map reaches this far beyond the rim, which covers every pose that is tried.
_MOST_PIXELS = 30_000  # No more of an image's pixels are drawn on it.
_RIM_POINTS = 200  # About this many points stand for a rim.
_NEAR = 0.005  # [m] A point of the rim is confirmed by something high that is this near to it.
_STAYING_PUT = 1.0  # [1/m] What a pose's score loses for its distance. A rim that is hidden then stays where it was.
_IN_PLACE = 0.95  # If this share of a rim is just where it was expected, no other pose is tried.
_AS_GOOD = 0.05  # Scores, which are at most 1, that differ by less do so by chance.
_MOST_CONTRADICTED = 0.12  # A pose is wrong if the cameras see through a larger share of the rim.
_LEAST_CONFIRMED = 0.25  # A container is not taken to have moved on the evidence of a smaller share of its rim.
# Each round of the search tries so many steps to each side of the best pose so far: in x and y [m], and in yaw [°].
_ROUNDS = (((6, 0.005), (4, 1.25)), ((2, 0.0015), (2, 0.4)))


class Shift(NamedTuple):
    """Where a container is, from where it was expected."""

    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0

    @property
    def T_old_new(self) -> np.ndarray:
        return pose(rotation_about(Z, self.yaw), (self.x, self.y, 0))

    @property
    def is_followed(self) -> bool:
        is_near = max(abs(self.x), abs(self.y)) <= MAX_SHIFT + _MEASURING_ERROR[0]
        return is_near and abs(self.yaw) <= MAX_TURN + _MEASURING_ERROR[1]


def has_moved(shift: Shift | None) -> str:
    """The reason for offering no grasp in a container that is too far from its place. None means an unknown shift."""
    limit = f"{MAX_SHIFT * 1000:.0f} mm or {math.degrees(MAX_TURN):.0f}°"
    how = f"by more than {limit}, or is missing"
    if shift:
        how = f"by {math.hypot(shift.x, shift.y) * 1000:.0f} mm and {abs(math.degrees(shift.yaw)):.0f}°, past {limit}"
    return f"the tote has moved {how}. Put it back, or set the workspace up again"


def follow_rim(images: Sequence[Image], rim: np.ndarray) -> Shift | None:
    """The shift at which the points (N, 3) of a rim fit the images, or None if it is nowhere near."""
    rim = rim[np.linspace(0, len(rim) - 1, min(len(rim), _RIM_POINTS)).astype(int)]
    half_size = np.abs(rim[:, :2]).max(axis=0) + _MAP_MARGIN
    distances = _distances_to_high(images, float(rim[:, 2].min()), half_size)
    places = (rim[:, :2] @ [1, 1j]).astype(np.complex64)  # To turn a point is to multiply complex numbers.

    def gaps(poses: np.ndarray) -> np.ndarray:
        """For poses (P, 3), how far each point of the rim is from something high, (P, N)."""
        turns, corner = np.exp(1j * poses[:, 2:]) / _MAP_CELL, (poses[:, :2] + half_size) @ [[1], [1j]] / _MAP_CELL
        cells = places * turns.astype(np.complex64) + corner.astype(np.complex64)
        return distances.take(
            cells.imag.astype(np.int32) * distances.shape[1] + cells.real.astype(np.int32), mode="clip"
        )

    def scores(poses: np.ndarray) -> np.ndarray:
        travel = np.hypot(poses[:, 0], poses[:, 1]) + np.abs(poses[:, 2]) * np.abs(places).mean()
        return np.asarray((1 - gaps(poses) / (2 * _NEAR)).mean(axis=1) - _STAYING_PUT * travel)

    best = np.zeros(3)
    if (gaps(best[None]) < _NEAR / 2).mean() > _IN_PLACE:
        return Shift()
    for (steps, step), (turns, turn) in _ROUNDS:
        shifts, yaws = np.arange(-steps, steps + 1) * step, np.radians(np.arange(-turns, turns + 1) * turn)
        poses = best + np.stack(np.meshgrid(shifts, shifts, yaws), axis=-1).reshape(-1, 3)
        best = poses[scores(poses).argmax()]
    turned, unturned = scores(np.array([best, best * (1, 1, 0)]))
    if abs(best[2]) > MAX_TURN and unturned > turned - _AS_GOOD:  # A round rim fits at any yaw.
        best[2] = 0.0

    for tried, least in ((best, _LEAST_CONFIRMED), (np.zeros(3), 0.0)):
        shift, is_confirmed = Shift(*tried.tolist()), gaps(tried[None])[0] < _NEAR
        points = rim @ shift.T_old_new[:3, :3].T + shift.T_old_new[:3, 3]
        is_contradicted = ~is_confirmed & is_seen_through(points, images)
        if is_contradicted.mean() <= _MOST_CONTRADICTED and is_confirmed.mean() >= least:
            return shift
    return None


def rim_of_bin(inside: Box, wall: float, is_round: bool) -> np.ndarray:
    """Points (N, 3) within the two faces of a bin's walls, in its own frame. They are spread evenly around it."""
    length, width, depth = inside.size
    angles = np.linspace(0, 2 * np.pi, _RIM_POINTS, endpoint=False)
    half = np.array([length, width]) / 2 + np.resize([0.2, 0.8], _RIM_POINTS)[:, None] * wall
    around = np.column_stack([np.cos(angles), np.sin(angles)])
    if not is_round:
        around /= np.abs(around).max(axis=1, keepdims=True)
    return np.column_stack([around * half, np.full(_RIM_POINTS, RIM_SHARE * depth)])


def _distances_to_high(images: Sequence[Image], level: float, half_size: np.ndarray) -> np.ndarray:
    """A centred map of how far each cell is from a point above this level, up to twice `_NEAR` [m]."""
    columns, rows = np.ceil(2 * half_size / _MAP_CELL).astype(int)
    is_low = np.ones((rows, columns), np.uint8)
    for image in images:
        is_high = (image.coordinate(2) > level) & (image.view.depth > 0)
        pixels = np.flatnonzero(is_high if image.view.robot_mask is None else is_high & ~image.view.robot_mask)
        points = image.points_at(*np.divmod(pixels[:: len(pixels) // _MOST_PIXELS + 1], image.depth.shape[1]))[:, :2]
        column, row = ((points[(np.abs(points) < half_size).all(axis=1)] + half_size) / _MAP_CELL).astype(int).T
        is_low[row, column] = 0
    return np.minimum(cv2.distanceTransform(is_low, cv2.DIST_L2, 3) * np.float32(_MAP_CELL), np.float32(2 * _NEAR))
