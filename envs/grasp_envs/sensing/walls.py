"""Measuring the walls under four rims: their thickness, lips, taper and height."""

from dataclasses import dataclass

import numpy as np

from grasp_envs.sensing.rims import BELOW_TOP, STEP, Rim

MAX_THICKNESS = 0.06
"""What is wider at the top is a box, not a wall [m]."""
_STRIP = 0.005
"""A wall's top is followed across in strips this wide [m]."""
_LIP = 0.03
"""How far below its top a wall may stick out [m]."""
_CORNER = 0.03
"""Left out at each end, where the next wall begins or the corner is rounded [m]."""
_TAPERS = np.tan(np.radians(np.arange(0, 21, 2)))
_FACE = 0.004
"""Points this close to a wall's inner face lie on it [m]."""
_MARGIN = 0.003
"""Added to each side of a wall, for the gaps between sampled points [m]."""


@dataclass(frozen=True)
class Wall:
    """An upright slab that covers a real wall. Its faces are distances outward from the rim's line [m]."""

    inner: float
    outer: float
    top: float
    lean: float | None
    """How much further in than its top its foot is, if its inner face was seen [m]."""


def measure_wall(points: np.ndarray, rim: Rim, axis: int, side: int, ends: tuple[float, float]) -> Wall | None:
    """The wall on the low (-1) or high (1) `side` of a bin, from dense points. None if its top is too wide."""
    outward, along = side * (points[:, axis] - rim.offset), points[:, 1 - axis]
    is_near = (np.abs(outward) < 1.5 * MAX_THICKNESS) & (along > ends[0] + _CORNER) & (along < ends[1] - _CORNER)
    outward, z = outward[is_near], points[is_near, 2]
    station = ((along[is_near] - ends[0]) / STEP).astype(int)

    on_top = np.abs(z - rim.top) < BELOW_TOP
    if not on_top.any():
        return None
    inner, outer = _band(outward[on_top], station[on_top])
    if inner < -MAX_THICKNESS or outer - inner > MAX_THICKNESS:
        return None
    on_lip = (z > max(rim.top - _LIP, rim.top / 2)) & (z < rim.top + BELOW_TOP)
    outer = max(outer, _band(outward[on_lip], station[on_lip])[1])
    is_wall = (outward >= inner) & (outward <= outer) & (np.abs(z - rim.top) < _LIP)
    top = float(np.percentile(z[is_wall], 98)) if is_wall.any() else rim.top

    is_below = (z > BELOW_TOP) & (z < rim.top - BELOW_TOP)
    lean = _lean(
        inner - outward[is_below], rim.top - z[is_below], station[is_below], rim.top, len(set(station[on_top]))
    )
    return Wall(inner - _MARGIN, outer + _MARGIN, max(top, rim.top) + _MARGIN, lean)


def _band(outward: np.ndarray, station: np.ndarray) -> tuple[float, float]:
    """From where to where these points form a band along the rim's line. Things that lean on it are too short."""
    middle = round(1.5 * MAX_THICKNESS / _STRIP) + 1
    strip = np.floor(outward / _STRIP).astype(int) + middle
    occupied = np.zeros((2 * middle + 1, station.max() + 1), bool)
    occupied[strip, station] = True
    lengths = (occupied | np.roll(occupied, 1, axis=0)).sum(axis=1)
    fullest = middle - 2 + int(lengths[middle - 2 : middle + 3].argmax())
    run = np.cumsum(lengths < 0.5 * lengths[fullest])
    in_band = (run[strip] == run[fullest]) | (run[strip + 1] == run[fullest])
    inner, outer = np.percentile(outward[in_band], [1, 99]) if in_band.any() else (0, 0)
    return float(inner), float(outer)


def _lean(inward: np.ndarray, down: np.ndarray, station: np.ndarray, height: float, stations: int) -> float | None:
    """How far in the foot is of the plane through the top's inner edge that most points lie on, if enough do."""
    if not len(down):
        return None
    # The face may start a little off the top's edge: under a lip, or where the edge is rounded.
    starts = np.array([-2, -1, 0, 1]) * _FACE
    some = slice(None, None, len(down) // 300 + 1)
    misses = np.abs(inward[some] - starts[:, None, None] - _TAPERS[:, None] * down[some])
    votes = np.maximum(1 - misses / _FACE, 0).sum(axis=2)
    start, taper = np.unravel_index(votes.argmax(), votes.shape)
    beyond = inward - starts[start] - _TAPERS[taper] * down
    on_face = np.abs(beyond) < _FACE
    # Contents may line up too, but only low down, or only at one height.
    if len(set(station[on_face & (down < height / 2)])) <= 0.4 * stations:
        return None
    if np.ptp(np.percentile(down[on_face], [25, 75])) < (height - 2 * BELOW_TOP) / 6:
        return None
    return max(float(starts[start] + _TAPERS[taper] * height + np.percentile(beyond[on_face], 90)), 0.0)
