"""Redrawing a height map as a tilted hand would see it. Start at `tilted`.

A height map does not say what is under things, so each of its cells is taken as a column that is solid to the table.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import Y, Z, rotation_about
from grasp_envs.perception.height_map import (
    APRON,
    BORDER,
    CELL,
    HEIGHT_UNIT,
    MAX_HEIGHT,
    HeightMap,
    Kind,
    to_height_units,
)


class Region(NamedTuple):
    """The space within `margin` of some points (N, 3), which a tilted map must cover."""

    points: np.ndarray
    margin: float = APRON + BORDER


def around_targets(top: HeightMap) -> Region:
    """The region around all targets, or around the grid's middle if there are none."""
    rows, columns = np.nonzero(top.kind == Kind.TARGET)
    if not len(rows):
        return Region(np.zeros((2, 3)))
    feet = np.column_stack([top.position(rows, columns), np.zeros(len(rows))])
    heads = feet + Z * (top.height[rows, columns, None] * HEIGHT_UNIT)
    return Region(np.vstack([feet, heads]))


def tilted(top: HeightMap, towards_hand: np.ndarray, region: Region) -> HeightMap:
    """The map `top` as it is seen from the direction `towards_hand`, a unit vector in that map's frame.

    The new grid covers the region, and its x runs the way that it leans.
    """
    tilt = math.acos(min(towards_hand[2], 1.0))
    azimuth = math.atan2(towards_hand[1], towards_hand[0])
    rotation = rotation_about(Z, azimuth) @ rotation_about(Y, tilt)
    along, across = _grid_lines(region, rotation)
    ground, (height, ceiling, marks) = _slices(top, azimuth, tilt, along, across)

    surface, columns = _first_hits(ground, height, tilt, along)
    hidden, _ = _first_hits(ground, ceiling, tilt, along)
    slope = math.tan(tilt)
    base = along[0] * slope  # The table's lowest point, so that no height is negative.
    surface, hidden = (to_height_units((z - base).clip(0, 2 * MAX_HEIGHT)) for z in (surface, hidden))
    gaps, kind = np.divmod(np.take_along_axis(marks, columns, axis=1), len(Kind))
    maps = np.stack([surface, np.maximum(hidden - surface, 0), kind]).astype(np.int16)
    origin = np.array([along.mean(), across.mean(), base])
    table = np.array([slope, 0.0, origin[0] * slope - base])
    center = top.center + top.rotation @ rotation @ origin
    return HeightMap(center, maps, top.rotation @ rotation, table, gaps > 0, top.clearance)


def _grid_lines(region: Region, rotation: np.ndarray) -> list[np.ndarray]:
    """The x and the y of the new grid's cells, measured from the old one's centre."""
    seen = region.points @ rotation[:, :2]
    first = np.floor((seen.min(axis=0) - region.margin) / (2 * CELL))
    last = np.ceil((seen.max(axis=0) + region.margin) / (2 * CELL))
    return [(np.arange(2 * low, 2 * high) + 0.5) * CELL for low, high in zip(first, last, strict=True)]


def _slices(
    top: HeightMap, azimuth: float, tilt: float, along: np.ndarray, across: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Turn the map so that each of its rows lies in the plane of one row of rays.

    Returns each column's place on the table, and the turned maps of height [m], ceiling [m] and marks. A cell's
    mark is its kind, plus the number of kinds if it gave no depth.
    """
    reach = float(np.linalg.norm(top.half_size))
    first, last = min(along[0] / math.cos(tilt), -reach), max(along[-1] / math.cos(tilt), reach)
    ground = (np.arange(math.floor(first / CELL) - 1, math.ceil(last / CELL) + 1) + 0.5) * CELL
    turn = rotation_about(Z, azimuth)[:2, :2]
    old_from_new = np.column_stack([turn, top.cell(turn @ (ground[0], across[0]))])
    marks = top.kind if top.gaps is None else top.kind + top.gaps * np.int16(len(Kind))
    height, unseen, marks = cv2.warpAffine(
        cv2.merge([*top.maps[:2], marks]),
        old_from_new,
        (len(ground), len(across)),
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    ).transpose(2, 0, 1)
    return ground, (height * HEIGHT_UNIT, (height + unseen) * HEIGHT_UNIT, marks)


def _first_hits(ground: np.ndarray, height: np.ndarray, tilt: float, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each ray meets the columns: how high in the tilted frame, and on which of them.

    Rays come down from the end of the row. So a ray meets the last column whose far top edge lies at or before it.
    """
    cos, sin = math.cos(tilt), math.sin(tilt)
    far_edges = (ground - CELL / 2) * cos - height * sin
    outline = np.minimum.accumulate(far_edges[:, ::-1], axis=1)[:, ::-1]
    columns = _counts_up_to(outline, rays).clip(1) - 1
    on_top = (rays + np.take_along_axis(height, columns, axis=1) * sin) / cos
    place = np.minimum(on_top, ground[columns] + CELL / 2)  # Otherwise it meets the column's near side first.
    return (place - rays * cos) / sin, columns


def _counts_up_to(values: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """How many of each row's values lie at or before each ray, as (rows, rays). Rays are one `CELL` apart."""
    rows, slots = len(values), len(rays) + 1
    next_ray = np.ceil((values - rays[0]) / CELL).clip(0, slots - 1).astype(int)
    counts = np.bincount((next_ray + slots * np.arange(rows)[:, None]).ravel(), minlength=rows * slots)
    return counts.reshape(rows, slots)[:, :-1].cumsum(axis=1)
