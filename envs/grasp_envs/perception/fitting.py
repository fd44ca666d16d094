"""Fitting the table, or the floor of a declared bin, in an image that is in the workspace's frame.

`with_table` and `with_declared_floor` each return the image with its `table` filled in. The hard part of both is to
tell the surface that things stand on from the top of the things.
"""

from dataclasses import replace

import numpy as np

from grasp_envs.geometry.transforms import inverse, pose
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import (
    FIT_ERROR,
    MIN_POINTS,
    MIN_TURN,
    WARN_TABLE_OFFSET,
    Table,
    common_normal,
    fit_table,
    is_over,
)

# A table.

_AROUND_WORKSPACE = 0.15  # [m] How far beyond a covered workspace its table is looked for.
_HIDDEN_SHARE = 0.04  # The floor is hidden if less than this share of the workspace's points lie on it.


def with_table(image: Image, sides: np.ndarray) -> Image:
    """Fit the table in the rectangle about the origin or, if things cover that, the table around them."""
    points, known = image.lattice()
    is_inside = known & is_over(points, sides)
    inside = points[is_inside]
    table = _table_among(points, is_inside)
    is_clear = table is not None and (table.share > 0.5 or table.is_as_stated)
    is_covered = len(inside) >= MIN_POINTS and (inside[:, 2] > WARN_TABLE_OFFSET).mean() >= 0.5
    if is_clear or not is_covered:
        return replace(image, table=table)

    is_low = known & is_over(points, sides + 2 * _AROUND_WORKSPACE) & (points[..., 2] < 2 * WARN_TABLE_OFFSET)
    around = _table_among(points, is_low)
    if not (around and around.is_broad and around.is_as_stated):
        return replace(image, table=table)
    share_on_floor = (np.abs(around.above(inside)) < FIT_ERROR).mean()
    return replace(image, table=around, is_floor_hidden=bool(share_on_floor < _HIDDEN_SHARE))


def _table_among(points: np.ndarray, is_used: np.ndarray) -> Table | None:
    """Fit a table to part of a lattice, without taking a step in it, such as the edge of a mat, for a tilt."""
    table = fit_table(points[is_used])
    if table is None or not table.is_broad or table.tilt < MIN_TURN / 2:
        return table
    patches = common_normal(points, is_used, table.above(points))
    if patches is None:
        return replace(table, spread=0.0)  # It is then not broad, so its tilt is not believed.
    normal, middle = patches
    plane = np.array([-normal[0], -normal[1], normal @ middle]) / normal[2]
    is_stepped = Table(plane - table.plane).tilt > MIN_TURN / 6
    return replace(table, plane=plane) if is_stepped and max(table.tilt, Table(plane).tilt) >= MIN_TURN else table


# A bin's floor. The bin's frame is in the middle of its inner floor, and `size` is its inner x, y and z.

FLOOR_SAMPLES = 6000  # How many points of an image are searched for a bin's floor.

_CLEAR_OF_WALLS = 0.015  # [m] Points nearer than this to a wall are left out of the floor's fit.
_FACING_UP = 0.85  # The least z of the unit normal at a point of the floor.
_ON_FLOOR = 0.005  # [m] A surface this near to the declared floor is that floor.
_NINTH_DECILE = 1.28  # [standard deviations] Nine in ten samples of Gaussian noise are below this.
_SAG = 0.012  # [m] A real floor may sag this far beneath its plane. What lies deeper is another layer.
_LAYERS = 3  # How many times the search may step down from a layer of contents to a lower plane.
_NEAR_WALL = 0.05  # [m] How far sideways from where it was declared a rim is looked for.
_HEAP = 0.2  # [m] How far contents may rise above the rim.


def with_declared_floor(image: Image, inside: Box, is_round: bool, T_world_workspace: np.ndarray) -> Image:
    """Fit the floor of a bin whose inner volume is given in the world. A hidden floor is trusted to be as declared."""
    size = np.array(inside.size)
    T_world_bin = inside.T_world_box @ pose(translation=(0, 0, -size[2] / 2))
    T_bin_workspace = inverse(T_world_bin) @ T_world_workspace
    in_bin = image.moved(T_bin_workspace)
    if floor := _declared_floor(in_bin, size, is_round):
        return replace(image, table=floor.moved(inverse(T_bin_workspace)))
    return replace(image, is_floor_hidden=_shows_contents(in_bin, size), fallback_noise=depth_noise(image))


def is_over_floor(points: np.ndarray, sides: np.ndarray, is_round: bool) -> np.ndarray:
    """Which points lie within a bin's walls, and clear of them."""
    if is_round:
        return np.asarray(np.linalg.norm(points[:, :2], axis=1) < sides.min() / 2 - _CLEAR_OF_WALLS)
    return is_over(points, sides - 2 * _CLEAR_OF_WALLS)


def lowest_plane(points: np.ndarray, normals: np.ndarray) -> tuple[Table | None, float]:
    """The lowest roughly level plane among the points, and the z that nine tenths of it stay under, noise aside."""
    facing_up = points[normals[:, 2] > _FACING_UP]
    plane = fit_table(facing_up)
    for _ in range(_LAYERS):
        lower = plane and fit_table(facing_up[plane.above(facing_up) < -max(_SAG, 5 * plane.noise)])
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
    return plane, float(np.percentile(z, 90)) - _NINTH_DECILE * plane.noise


def depth_noise(image: Image) -> float:
    """Estimate the noise that is left in a cleaned image, where no floor shows it [m]."""
    raw, smooth = image.view.depth[::8, ::8], image.depth[::8, ::8]
    moved = np.abs(raw - smooth)[raw > 0]
    # The median filter moves a typical pixel by 0.6 of the raw noise, and leaves 0.4 of it.
    return float(np.median(moved)) * 0.4 / 0.6 if len(moved) else 0.0


def _declared_floor(image: Image, size: np.ndarray, is_round: bool) -> Table | None:
    """The floor in the bin's frame, or None if it is hidden.

    A plane above z = 0 is the top of the contents, unless the rim is off in the same way: then the camera is wrong.
    """
    points, normals = image.points_and_normals(FLOOR_SAMPLES)
    is_inside = _is_through_opening(image, points, size) & is_over_floor(points, size[:2], is_round)
    floor, highest = lowest_plane(points[is_inside], normals[is_inside])
    if floor is None or highest < _ON_FLOOR:
        return floor
    error_as_declared = _rim_error(points, Table(np.zeros(3)), size)
    if np.isnan(error_as_declared):
        return floor if highest < WARN_TABLE_OFFSET else None
    # A wrong depth scale changes the rim's height over the floor too, by this share.
    allowed = _ON_FLOOR + size[2] * abs(floor.height) / max(image.eye[2], size[2])
    return floor if _rim_error(points, floor, size) < min(error_as_declared, allowed + _ON_FLOOR) else None


def _shows_contents(image: Image, size: np.ndarray) -> bool:
    """Whether what the camera sees through a declared bin's opening could be in that bin."""
    points = image.points()
    points = points[_is_through_opening(image, points, size)]
    if len(points) < MIN_POINTS:
        return False
    is_beneath = points[:, 2] < -2 * WARN_TABLE_OFFSET
    is_within = is_over(points, size[:2] + _NEAR_WALL) & ~is_beneath & (points[:, 2] < size[2] + _HEAP)
    return bool(is_within.mean() > 0.3 and is_beneath.mean() < 0.1)


def _is_through_opening(image: Image, points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Which points lie on rays that pass through the bin's opening. Those cannot be on the table around it."""
    rays = points - image.eye
    to_rim = max(image.eye[2] - size[2], 0) / np.maximum(-rays[:, 2:], 1e-9)
    return (rays[:, 2] < 0) & is_over(image.eye + rays * to_rim, size)


def _rim_error(points: np.ndarray, floor: Table, size: np.ndarray) -> float:
    """How far the walls' tops typically are from the bin's depth above this floor. It is NaN if no wall is in view."""
    errors = []
    for axis in (0, 1):
        is_along = np.abs(points[:, 1 - axis]) < size[1 - axis] / 2
        for side in (-1, 1):
            outward = side * points[:, axis] - size[axis] / 2
            heights = floor.above(points[is_along & (np.abs(outward) < _NEAR_WALL)])
            if len(heights) >= MIN_POINTS:
                errors.append(abs(np.sort(heights)[-3] - size[2]))
    return float(np.median(errors)) if errors else np.nan
