"""Telling a bin's floor from its contents. Images are in the bin's frame: its middle, and its own axes."""

from dataclasses import replace

import numpy as np

from grasp_envs.sensing.bins import MIN_DEPTH, Bin
from grasp_envs.sensing.images import Image
from grasp_envs.sensing.table import MAX_HEIGHT, MIN_POINTS, WARN_HEIGHT, Table, fit_table, is_over

_SAMPLES = 6000
_CLEAR_OF_WALLS = 0.015
_FACING_UP = 0.85
"""The least z of the normal at a point of the floor."""
_ON_FLOOR = 0.005
_BOW = 0.012
"""A real floor may sag this far beneath its plane. What lies deeper is another layer [m]."""
_LAYERS = 3
_NEAR_WALL = 0.05
"""How far from where it was declared a rim is looked for, sideways [m]."""
_HEAP = 0.2
"""How far contents may rise above the rim [m]."""


def declared_floor(image: Image, size: np.ndarray) -> Table | None:
    """The floor of a bin of this inner size whose floor is said to be at z = 0. None if it is hidden.

    A plane above z = 0 is the top of the contents, unless the rim is off in the same way: then the camera is wrong.
    """
    points, normals = image.surface(_SAMPLES)
    is_inside = _looks_in(image, points, size) & is_over(points, size[:2] - 2 * _CLEAR_OF_WALLS)
    floor, highest = _lowest_plane(points[is_inside], normals[is_inside])
    if floor is None or highest < _ON_FLOOR:
        return floor
    rim_as_declared, rim_over_plane = (_rim_error(points, plane, size) for plane in (Table(np.zeros(3)), floor))
    if np.isnan(rim_as_declared):
        return floor if highest < WARN_HEIGHT else None
    # A wrong depth scale changes the rim's height over the floor too, by this share.
    allowed = _ON_FLOOR + size[2] * abs(floor.height) / max(image.eye[2], size[2])
    return floor if rim_over_plane < min(rim_as_declared, allowed + _ON_FLOOR) else None


def found_floor(image: Image, found: Bin) -> Table | None:
    """The floor of a bin that stands on a table at z = 0, or has its floor there. None if it is hidden."""
    points, normals = image.surface(_SAMPLES)
    is_inside = is_over(points, found.sides - 2 * _CLEAR_OF_WALLS)
    floor, highest = _lowest_plane(points[is_inside], normals[is_inside])
    if floor is None or floor.height > found.top - MIN_DEPTH:
        return None
    is_raised_floor = floor.is_broad and floor.height < max(MAX_HEIGHT, found.top / 2) and floor.share > 0.4
    return floor if highest < 1.5 * WARN_HEIGHT or is_raised_floor else None


def shows_contents(image: Image, size: np.ndarray) -> bool:
    """Whether what the camera sees through a declared bin's opening could be in that bin."""
    points = image.points()
    points = points[_looks_in(image, points, size)]
    if len(points) < MIN_POINTS:
        return False
    is_beneath = points[:, 2] < -2 * WARN_HEIGHT
    is_within = is_over(points, size[:2] + _NEAR_WALL) & ~is_beneath & (points[:, 2] < size[2] + _HEAP)
    return bool(is_within.mean() > 0.3 and is_beneath.mean() < 0.1)


def unseen_floor(image: Image) -> Table:
    """A floor at z = 0, with the noise that the image has elsewhere."""
    raw, smooth = image.view.depth[::8, ::8], image.depth[::8, ::8]
    moved = np.abs(raw - smooth)[raw > 0]
    # The median filter moves a typical pixel by 0.6 of the raw noise, and leaves 0.4 of it.
    return Table(np.zeros(3), float(np.median(moved)) * 0.4 / 0.6 if len(moved) else 0.0)


def _looks_in(image: Image, points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Which points lie on rays that pass through the bin's opening. Those cannot be on the table around it."""
    rays = points - image.eye
    to_rim = max(image.eye[2] - size[2], 0) / np.maximum(-rays[:, 2:], 1e-9)
    return (rays[:, 2] < 0) & is_over(image.eye + rays * to_rim, size)


def _lowest_plane(points: np.ndarray, normals: np.ndarray) -> tuple[Table | None, float]:
    """The lowest roughly level plane among the points, and the z that the higher of its points reach."""
    facing_up = points[normals[:, 2] > _FACING_UP]
    plane = fit_table(facing_up)
    for _ in range(_LAYERS):
        lower = plane and fit_table(facing_up[plane.above(facing_up) < -max(_BOW, 5 * plane.noise)])
        if not lower:
            break
        plane = lower
    if plane is None:
        return None, 0.0
    z = facing_up[np.abs(plane.above(facing_up)) < max(3 * plane.noise, 0.0015), 2]
    if len(z) < MIN_POINTS / 2 or (plane.above(points) < -4 * _ON_FLOOR).mean() > 0.1:
        return None, 0.0
    plane = replace(plane, share=len(z) / len(points))
    if not plane.is_broad:
        plane = replace(plane, plane=np.array([0, 0, np.median(z)]))
    return plane, float(np.percentile(z, 90))


def _rim_error(points: np.ndarray, floor: Table, size: np.ndarray) -> float:
    """How far the walls' tops typically are from the bin's depth above this floor. NaN if no wall is in view."""
    errors = []
    for axis in (0, 1):
        is_along = np.abs(points[:, 1 - axis]) < size[1 - axis] / 2
        for side in (-1, 1):
            outward = side * points[:, axis] - size[axis] / 2
            heights = floor.above(points[is_along & (np.abs(outward) < _NEAR_WALL)])
            if len(heights) >= MIN_POINTS:
                errors.append(abs(np.sort(heights)[-3] - size[2]))
    return float(np.median(errors)) if errors else np.nan
