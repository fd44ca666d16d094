"""Correcting a view by the table that it shows. Images and tables are in the workspace's frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from grasp_envs.geometry.transforms import Z, pose, rotation_about, unit
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import (
    MAX_HEIGHT,
    MAX_TILT,
    MIN_POINTS,
    WARN_HEIGHT,
    WARN_TILT,
    Table,
    common_normal,
    fit_table,
    is_over,
)

MIN_TURN = 0.98
"""A pose is turned from 1°, less the error of the fit. Ordinary calibrations are good to 0.3° [°]."""
SCALE_LIMITS = (0.8, 1.25)
"""Of the factor that `fit_scale` may apply. Beyond them the units or the table's height must be wrong."""
_SMALL_OFFSET, _SMALL_TILT = 0.01, 2.0
"""Views whose tables differ by less are brought into one plane [m, °]."""
_AROUND = 0.15
"""How far beyond a covered workspace its table is looked for [m]."""
_MOST, _GLIMPSE = 0.5, 0.04
"""Shares of a workspace's points."""
_CLEARLY = 0.005
"""A difference in the table's height that the fit's own error cannot explain [m]."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A view and the table that it shows, after any corrections."""

    image: Image
    table: Table | None
    is_hidden: bool = False
    """Whether things hide the workspace's floor. Any `table` is then the one around it."""
    turn: float = 0.0
    """How far the pose was turned [°]."""
    is_rescaled: bool = False

    def moved(self, T_new_old: np.ndarray) -> "Fit":
        return replace(self, image=self.image.moved(T_new_old), table=self.table and self.table.moved(T_new_old))


def fit_in(image: Image, sides: np.ndarray) -> Fit:
    """The table in the rectangle about the origin or, if things cover that, the table around them."""
    points, known = image.lattice()
    is_inside = known & is_over(points, sides)
    table = _table_among(points, is_inside)
    is_clear = table is not None and (table.share > _MOST or table.is_within(WARN_HEIGHT, WARN_TILT))
    heights = points[is_inside, 2]
    if is_clear or len(heights) < MIN_POINTS or (heights > WARN_HEIGHT).mean() < _MOST:
        return Fit(image, table)
    is_low = known & is_over(points, sides + 2 * _AROUND) & (points[..., 2] < 2 * WARN_HEIGHT)
    around = _table_among(points, is_low)
    if not (around and around.is_broad and around.is_within(WARN_HEIGHT, WARN_TILT)):
        return Fit(image, table)
    return Fit(image, around, is_hidden=bool((np.abs(around.above(points[is_inside])) < _CLEARLY).mean() < _GLIMPSE))


def _table_among(points: np.ndarray, is_used: np.ndarray) -> Table | None:
    table = fit_table(points[is_used])
    if table is None or not table.is_broad or table.tilt < MIN_TURN / 2:
        return table
    patches = common_normal(points, is_used, table.above(points))
    if patches is None:
        return replace(table, spread=0.0)
    normal, middle = patches
    plane = np.array([-normal[0], -normal[1], normal @ middle]) / normal[2]
    is_stepped = Table(plane - table.plane).tilt > MIN_TURN / 6
    return replace(table, plane=plane) if is_stepped and max(table.tilt, Table(plane).tilt) >= MIN_TURN else table


def corrected(fits: Sequence[Fit]) -> list[Fit]:
    """With poses turned so that their tables are level, and depths rescaled where a view asks for that."""
    if not _agree_on_a_slope([fit.table for fit in fits if fit.table]):
        fits = [_turned(fit) for fit in fits]
    return [_rescaled(fit) if fit.image.view.fit_scale else fit for fit in fits]


def turn_about(eye: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The smallest rigid turn about a camera that makes this normal point up."""
    rotation = rotation_about(unit(np.cross(normal, Z)), math.acos(min(normal[2], 1.0)))
    return pose(rotation, eye - rotation @ eye)


def depth_factor(image: Image, table: Table) -> float:
    """The factor on the depths that brings their table to the workspace's centre."""
    seen = float(table.above(image.eye))
    return (seen + table.height) / seen if seen > 0 else math.inf


def _agree_on_a_slope(tables: Sequence[Table]) -> bool:
    """Several cameras are not off in just the same way: then the table really slopes."""
    if len(tables) < 2:
        return False
    common = np.mean([table.plane for table in tables], axis=0)
    is_same = all(Table(table.plane - common).is_within(_CLEARLY, MIN_TURN / 3) for table in tables)
    return is_same and Table(common).tilt >= MIN_TURN


def _turned(fit: Fit) -> Fit:
    table = fit.table
    if not (table and table.is_broad and MIN_TURN <= table.tilt <= MAX_TILT):
        return fit
    turned = fit.moved(turn_about(fit.image.eye, table.normal))
    height = abs(turned.table.height) if turned.table else math.inf
    # A table at its stated height that the turn would move away from it slopes; the camera is right.
    slopes = abs(table.height) < _CLEARLY / 2 and height > 2 * _CLEARLY and not fit.image.view.fit_scale
    may_be_a_thing = height > MAX_HEIGHT and table.share < _MOST
    would_be_refused = abs(table.height) <= MAX_HEIGHT < height and not fit.image.view.fit_scale
    return fit if slopes or may_be_a_thing or would_be_refused else replace(turned, turn=table.tilt)


def _rescaled(fit: Fit) -> Fit:
    if fit.table is None or fit.table.tilt > MAX_TILT:
        return fit
    factor = depth_factor(fit.image, fit.table)
    if not SCALE_LIMITS[0] <= factor <= SCALE_LIMITS[1]:
        return fit
    table = replace(fit.table, plane=fit.table.plane * [1, 1, 0], noise=fit.table.noise * factor)
    return replace(fit, image=fit.image.rescaled(factor), table=table, is_rescaled=True)


def level(fits: Sequence[Fit]) -> tuple[list[Image], float]:
    """Take out small calibration errors by bringing the views' tables into one plane.

    That plane is never below the stated table, so neither a wrong statement nor a wrong camera drives the fingers
    into it. Also returns its height above the stated table, which is where the images then have z = 0.
    """
    tables = [fit.table or fit.image.table for fit in fits]
    common = np.mean([table.plane for table in tables], axis=0)
    if common[2] < 0 and Table(common).tilt < _SMALL_TILT:
        common = np.zeros(3)
    table_height = max(float(common[2]), 0.0)
    images = []
    for fit, table in zip(fits, tables, strict=True):
        shift = Table(common - table.plane)
        is_small = abs(shift.height) < _SMALL_OFFSET and shift.tilt < _SMALL_TILT
        correction = (shift.plane if is_small else np.zeros(3)) - [0, 0, table_height]
        shear = np.eye(4)
        shear[2, [0, 1, 3]] = correction
        images.append(replace(fit.image.moved(shear), table=replace(table, plane=table.plane + correction)))
    return images, table_height
