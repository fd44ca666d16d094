"""Finding the outline of an empty container of any convex shape. Start at `find_container`.

A compartment is a level patch with walls in most directions. The container is the compartment that the camera is aimed
at, with those that only a divider parts from it. Images are in a level frame, whose origin is near the container.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.images import Image, nearest_known, wider_than

_CELL = 0.005  # [m] The side of a cell in the coarse map.
_SIDE = 500  # [cells] That map covers 2.5 m, in which the largest container fits wherever the camera is aimed.
_LEVEL = 0.008  # [m] A cell is level if the heights around it differ by less.
_MIN_FLOOR_CELLS = 100  # A smaller level patch is no compartment's floor.
_MOST_PATCHES = 24  # Only this many of the largest level patches are looked at.
_RAYS = 360  # Walls are looked for in this many directions from a patch.
_RAY_LENGTH = 300  # [cells]
_MIN_WALL = 0.02  # [m] What rises less is a rib in the floor, and what falls more is the edge of a table.
_MIN_WALLED = 0.6  # A compartment has a wall in at least this share of the directions.
_WALL_REACH = 26  # [cells] A wall's top is at most this far beyond its foot.
_PAST_TOP = 0.015  # [m] A wall has ended where the surface has fallen by this much,
_GAP_CELLS = 5  # or where this many cells in a row were not seen.
_NEAR_TOP = 0.006  # [m] What is this little below a wall's top is on it.
_OUTLIER = 1.2  # A ray that is this many times as long as its neighbours has slipped through a hole in the wall.
_NEIGHBOURS = 15  # So many rays count as a ray's neighbours.
_DIVIDER_CELLS = 2  # Two compartments' outlines touch when each has grown by this much.
_MIN_SHARED_CELLS = 15  # They then share at least this many cells.
_SAME_LEVEL = 0.02  # [m] The floors of one container differ by less, and no divider is this much above its rim.


class Container(NamedTuple):
    outline: np.ndarray  # (N, 2) A convex polygon along the inner edge of its rim.
    floor: float  # [m] The z of its floor.
    rim: float  # [m] The z of its rim.


def find_container(images: Sequence[Image], near: np.ndarray | None = None) -> Container | None:
    """The container that is nearest to the first camera's axis, or to the x and y of `near`. None if there is none."""
    top = _coarse_map(images)
    found = [each for start in _level_patches(top) if (each := _compartment(top, start))]
    if not found:
        return None

    def remoteness(compartment: Container) -> tuple[float, float]:
        aim = near
        if aim is None:
            eye, axis = images[0].eye, images[0].T_grid_camera[:3, 2]
            aim = eye + axis * (compartment.floor - eye[2]) / min(axis[2], -0.1)
        outside = -cv2.pointPolygonTest(compartment.outline, aim[:2].tolist(), True)
        return max(outside, 0.0), -cv2.contourArea(compartment.outline)

    container, *others = sorted(found, key=remoteness)
    while beside := [each for each in others if _is_next_compartment(each, container)]:
        others = [each for each in others if not any(each is one for one in beside)]
        outline = cv2.convexHull(np.vstack([each.outline for each in (container, *beside)]))[:, 0]
        container = Container(outline, container.floor, max(each.rim for each in (container, *beside)))
    return container


def _coarse_map(images: Sequence[Image]) -> np.ndarray:
    """The highest point in each cell, or NaN. Narrow gaps are filled."""
    top = np.full((_SIDE, _SIDE), -np.inf, np.float32)
    for image in images:
        x, y, z = (image.coordinate(axis)[image.view.depth > 0] for axis in range(3))
        is_near = np.maximum(np.abs(x), np.abs(y)) < (_SIDE / 2 - 1) * _CELL
        column, row = ((each[is_near] / _CELL + _SIDE / 2).astype(int) for each in (x, y))
        np.maximum.at(top.ravel(), row * _SIDE + column, z[is_near])
    is_unknown = np.isinf(top)
    if is_unknown.all():
        return np.full(top.shape, np.nan, np.float32)
    return np.where(wider_than(is_unknown, 2), np.float32(np.nan), top.flat[nearest_known(is_unknown)])


def _level_patches(top: np.ndarray) -> list[tuple[int, int]]:
    """The row and column of the innermost cell of each large level patch."""
    smooth = cv2.medianBlur(np.nan_to_num(top, nan=-9.0), 5)
    is_level = np.isfinite(top) & (cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < _LEVEL)
    is_level &= top < smooth + _MIN_WALL  # The median has taken thin walls away.
    _, labels, stats, _ = cv2.connectedComponentsWithStats(wider_than(is_level, 2).view(np.uint8), connectivity=4)
    inwards = cv2.distanceTransform((labels > 0).view(np.uint8), cv2.DIST_L2, 3)
    areas = stats[1:, cv2.CC_STAT_AREA]
    largest = [1 + each for each in np.argsort(-areas)[:_MOST_PATCHES] if areas[each] >= _MIN_FLOOR_CELLS]
    return [divmod(int((inwards * (labels == label)).argmax()), _SIDE) for label in largest]


def _compartment(top: np.ndarray, start: tuple[int, int]) -> Container | None:
    """Follow rays from a cell to the tops of the walls around it. None if too few of them meet a wall."""
    row, column = start
    floor = float(np.nanmedian(top[max(row - 5, 0) : row + 6, max(column - 5, 0) : column + 6]))
    angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    cells = (
        np.rint((column, row) + directions[:, None] * np.arange(_RAY_LENGTH)[:, None]).astype(int).clip(0, _SIDE - 1)
    )
    profiles = top[cells[..., 1], cells[..., 0]] - floor
    walls = [_wall_on(profile) for profile in profiles]
    heights = [float(np.nanmax(profile[wall])) for profile, wall in zip(profiles, walls, strict=True) if wall]
    if len(heights) < _MIN_WALLED * _RAYS:
        return None

    rim, lengths = float(np.median(heights)), []
    for profile, wall in zip(profiles, walls, strict=True):
        if wall:  # What is higher than the rim stands behind it, or leans over it.
            lengths.append(wall.start + int((profile[wall] > min(np.nanmax(profile[wall]), rim) - _NEAR_TOP).argmax()))
        else:
            lengths.append(min(_first(profile < -_MIN_WALL), _first_gap(profile)))
    usual = np.median([np.roll(lengths, shift - _NEIGHBOURS // 2) for shift in range(_NEIGHBOURS)], axis=0)
    ends = (column, row) + directions * np.where(lengths > _OUTLIER * usual, usual, lengths)[:, None]
    outline = cv2.convexHull(((ends + 0.5 - _SIDE / 2) * _CELL).astype(np.float32))[:, 0]
    # A divider may be lower than the rim, and take up much of a compartment's outline.
    return Container(outline, floor, floor + min(float(np.percentile(heights, 75)), 2 * rim))


def _wall_on(profile: np.ndarray) -> slice | None:
    """The stretch of a ray's heights from the foot of its first wall to where that ends."""
    foot = _first(profile > _MIN_WALL)
    if foot >= _first(profile < -_MIN_WALL):
        return None
    wall = profile[foot : foot + _WALL_REACH]
    return slice(foot, foot + min(_first(wall < np.fmax.accumulate(wall) - _PAST_TOP), _first_gap(wall)))


def _first(mask: np.ndarray) -> int:
    """The index of the first true value, or else the length."""
    return int(np.append(mask, True).argmax())


def _first_gap(profile: np.ndarray) -> int:
    unseen = np.append(np.isnan(profile), [True] * _GAP_CELLS)
    return _first(np.convolve(unseen, np.ones(_GAP_CELLS), "valid") == _GAP_CELLS)


def _is_next_compartment(other: Container, container: Container) -> bool:
    masks = np.zeros((2, _SIDE, _SIDE), np.uint8)
    for mask, each in zip(masks, (other, container), strict=True):
        cv2.fillConvexPoly(mask, np.rint(each.outline / _CELL + _SIDE / 2 - 0.5).astype(np.int32), 1)
    grown = [cv2.dilate(mask, np.ones((2 * _DIVIDER_CELLS + 1,) * 2, np.uint8)) for mask in masks]
    touches = (grown[0] & grown[1]).sum() >= _MIN_SHARED_CELLS
    surrounds = (masks[0] & masks[1]).sum() > masks[1].sum() / 3  # It is the table around it, between walls.
    return bool(touches and not surrounds and abs(other.floor - container.floor) < _SAME_LEVEL)
