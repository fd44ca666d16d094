"""Telling a tub's sloping walls and curved floor from its contents, where no picture of it empty was taken.

A tub has one cross-section all along a wall, which falls steadily to the floor, and its walls are alike. Contents are
none of this. `lining_heights` measures that cross-section in the height map of a bin.
"""

import numpy as np

from grasp_envs.geometry.transforms import inverse
from grasp_envs.perception.fixtures import Box

_STRIP = 0.004  # [m] A cross-section is measured in strips of this width, which run along the wall.
_STRIPS = 32  # So a wall and its fillet may reach 13 cm into the bin.
_STATIONS = 10  # Each wall is cut into this many stretches, and each gives a cross-section of its own.
_USED_LENGTH = 0.75  # These cover the middle of the wall, where no corner bends it.
_MIN_STATIONS = 3  # A strip that was seen in fewer stretches is not known.
_SHIFT_STRIPS = 2  # A bin that is a little off its place seems to reach in by so much, but never on opposite walls.
_MIN_FALL = 0.0015  # [m] A lining falls by at least this across three strips. The top of a thing is flatter.
_ALIKE = 0.5  # Two walls are alike if one reaches in at least this share as far as the other.
_SLACK = 0.01  # [m] The true wall may be this much further in than the cross-section says.
_CORNER = 0.045  # [m] Corners are taken to be rounded by this radius, since most are.


def distances_inside(inside: Box, cells: np.ndarray, corner: float = 0.0) -> np.ndarray:
    """How far each cell (..., 2) is inside a bin's outline, whose corners have this radius. Outside, it is negative."""
    x, y = _in_bin(inside, cells)
    corner = min(corner, min(inside.size[:2]) / 2)
    past_x, past_y = np.abs(x) - (inside.size[0] / 2 - corner), np.abs(y) - (inside.size[1] / 2 - corner)
    return corner - np.hypot(past_x.clip(0), past_y.clip(0)) - np.minimum(np.maximum(past_x, past_y), 0)


def lining_heights(
    height: np.ndarray, is_seen: np.ndarray, cells: np.ndarray, inside: Box, is_round: bool
) -> np.ndarray:
    """The height up to which a surface in each cell is the bin itself [m]. It is 0 over the flat floor."""
    x, y = _in_bin(inside, cells)
    is_by_end = inside.size[0] / 2 - np.abs(x) < inside.size[1] / 2 - np.abs(y)
    wall = np.where(is_by_end, x > 0, 2 + (y > 0))
    along = np.where(is_by_end, y / inside.size[1], x / inside.size[0]) / _USED_LENGTH + 0.5
    distance = distances_inside(inside, cells, np.inf if is_round else 0.0)

    used = is_seen & (distance > 0) & (distance < _STRIP * _STRIPS) & (along > 0) & (along < 1)
    lowest = np.full((4, _STATIONS, _STRIPS), np.inf, np.float32)
    stations, strips = (along[used] * _STATIONS).astype(int), (distance[used] / _STRIP).astype(int)
    np.minimum.at(lowest.ravel(), (wall[used] * _STATIONS + stations) * _STRIPS + strips, height[used])
    sections = _alike([_cross_section(each, inside.size[2]) for each in lowest])

    if sections is None:  # Its walls are upright, but they may still cut across its corners.
        if is_round:
            return np.where(distance < _SLACK, np.float32(inside.size[2]), np.float32(0))
        is_in_corner = distances_inside(inside, cells, _CORNER) < 0
        return np.where(is_in_corner & (height > inside.size[2] / 2), np.float32(inside.size[2]), np.float32(0))
    if not is_round:
        distance = distances_inside(inside, cells, _CORNER + _STRIP * np.count_nonzero(sections, axis=1).max())
    strip = np.floor((distance - _SLACK) / _STRIP).astype(int)
    return np.where(strip < 0, np.float32(inside.size[2]), sections[wall, strip.clip(0, _STRIPS - 1)])


def _in_bin(inside: Box, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    T_bin_grid = inverse(inside.T_world_box).astype(np.float32)
    x, y = (row[0] * cells[..., 0] + row[1] * cells[..., 1] + row[3] for row in T_bin_grid[:2])
    return x, y


def _cross_section(lowest: np.ndarray, rim: float) -> np.ndarray | None:
    """One wall's heights by strip, or None if it has no lining. `lowest` is (stretches, strips), and inf if unseen."""
    counts = np.isfinite(lowest).sum(axis=0)
    known = np.flatnonzero(counts >= _MIN_STATIONS)
    # Contents only ever raise a stretch, so the lower quartile is the wall's own.
    quartile = np.sort(lowest, axis=0)[counts[known] // 4, known]
    if not (quartile == 0).any():
        return None
    foot = int((quartile == 0).argmax())
    if foot == 0:
        return None
    section = np.interp(np.arange(_STRIPS), known[: foot + 1], quartile[: foot + 1], left=rim).astype(np.float32)
    falls = section[:-3] - section[3:]
    is_on_slope = (section[3:] > 0) & (section[3:] < 0.8 * rim)
    return section if (falls[is_on_slope] > _MIN_FALL).all() else None


def _alike(sections: list[np.ndarray | None]) -> np.ndarray | None:
    """The cross-sections (4, strips) if at least two agree. A wall that contents hide takes after the others."""
    opposite = [sections[1], sections[0], sections[3], sections[2]]
    found = [
        each
        for each, other in zip(sections, opposite, strict=True)
        if each is not None and (other is not None or np.count_nonzero(each) > _SHIFT_STRIPS)
    ]
    found.sort(key=np.count_nonzero)
    while len(found) >= 2 and np.count_nonzero(found[-2]) + _SHIFT_STRIPS < _ALIKE * np.count_nonzero(found[-1]):
        found.pop()  # It is a board that leans on that wall.
    if len(found) < 2:
        return None
    usual = np.max(found, axis=0)
    return np.array([each if any(each is other for other in found) else usual for each in sections])
