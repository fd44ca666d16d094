"""Taking errors of calibration out of images, by the tables that were fitted in them.

`correct_calibration` removes a tilted pose and a wrong depth scale. `level` then removes what little the views still
differ by. Images are in the workspace's frame, in which the table is stated to be at z = 0.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grasp_envs.geometry.transforms import Z, pose, rotation_about, unit
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import FIT_ERROR, MAX_TABLE_OFFSET, MAX_TABLE_TILT, MIN_TURN, Table

SCALE_LIMITS = (0.8, 1.25)  # The factors that `fit_scale` may apply. Beyond them, the units or the height are wrong.

_SMALL_OFFSET = 0.01  # [m] A table that is nearer than this to the views' common plane is moved into it.
_SMALL_TILT = 2.0  # [°] Its tilt from that plane must be less than this too.


def correct_calibration(images: Sequence[Image]) -> list[Image]:
    """Turn each pose until its table is level, and rescale the depths of the views that ask for it."""
    if not _agree_on_a_slope([image.table for image in images if image.table]):
        images = [_turned(image) for image in images]
    return [_rescaled(image) if image.view.fit_scale else image for image in images]


def level(images: Sequence[Image]) -> tuple[list[Image], float]:
    """Bring the views' tables into one plane. Returns the images, and that plane's height above the stated table.

    The plane is never below the stated table, so neither a wrong statement nor a wrong camera drives the fingers
    into it. The images that are returned have z = 0 at its height.
    """
    tables = [image.support_plane for image in images]
    common = np.mean([table.plane for table in tables], axis=0)
    if common[2] < 0 and Table(common).tilt < _SMALL_TILT:
        common = np.zeros(3)
    table_height = max(float(common[2]), 0.0)
    levelled = []
    for image, table in zip(images, tables, strict=True):
        shift = Table(common - table.plane)
        is_small = abs(shift.height) < _SMALL_OFFSET and shift.tilt < _SMALL_TILT
        correction = (shift.plane if is_small else np.zeros(3)) - [0, 0, table_height]
        shear = np.eye(4)  # It changes z alone, so nothing moves sideways.
        shear[2, [0, 1, 3]] = correction
        table = replace(table, plane=table.plane + correction)
        levelled.append(replace(image, T_grid_camera=shear @ image.T_grid_camera, table=table))
    return levelled, table_height


def turn_about(eye: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The smallest rigid turn about a camera that makes this normal point up."""
    rotation = rotation_about(unit(np.cross(normal, Z)), math.acos(min(normal[2], 1.0)))
    return pose(rotation, eye - rotation @ eye)


def depth_factor(image: Image, table: Table) -> float:
    """The factor on an image's depths that brings its table to the workspace's centre."""
    camera_height = float(table.above(image.eye))
    return (camera_height + table.height) / camera_height if camera_height > 0 else math.inf


def _agree_on_a_slope(tables: Sequence[Table]) -> bool:
    """Whether all views show the same tilt. Cameras are not all off in the same way, so the table really slopes."""
    if len(tables) < 2:
        return False
    common = np.mean([table.plane for table in tables], axis=0)
    is_same = all(Table(table.plane - common).is_close(FIT_ERROR, MIN_TURN / 3) for table in tables)
    return is_same and Table(common).tilt >= MIN_TURN


def _turned(image: Image) -> Image:
    """The image turned about its camera until its table is level, unless the pose is likelier right as it is."""
    table = image.table
    if not (table and table.is_broad and MIN_TURN <= table.tilt <= MAX_TABLE_TILT):
        return image
    turned = image.moved(turn_about(image.eye, table.normal))
    offset_before, offset_after = abs(table.height), abs(turned.support_plane.height)
    # If the turn would move the table away from a stated height that it fits, the table slopes and the pose is right.
    slopes = offset_before < FIT_ERROR / 2 and offset_after > 2 * FIT_ERROR and not image.view.fit_scale
    may_be_a_thing = offset_after > MAX_TABLE_OFFSET and table.share < 0.5
    would_be_refused = offset_before <= MAX_TABLE_OFFSET < offset_after and not image.view.fit_scale
    return image if slopes or may_be_a_thing or would_be_refused else replace(turned, turn=table.tilt)


def _rescaled(image: Image) -> Image:
    """The image with its depths scaled so that its table is at the stated height, if that is within the limits."""
    table = image.table
    if table is None or table.tilt > MAX_TABLE_TILT:
        return image
    factor = depth_factor(image, table)
    if not SCALE_LIMITS[0] <= factor <= SCALE_LIMITS[1]:
        return image
    view = copy.copy(image.view)  # The caller's view must stay as it is.
    view.depth = view.depth * np.float32(factor)
    view.depth_scale = view.depth_scale * factor
    table = replace(table, plane=table.plane * [1, 1, 0], noise=table.noise * factor)
    return replace(image, view=view, depth=image.depth * np.float32(factor), table=table)
