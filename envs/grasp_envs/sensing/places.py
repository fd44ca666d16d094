"""Where the things to grasp are, when nobody says: on which table, and in which bin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse, pose, unit
from grasp_envs.sensing.bins import Bin, find_bin
from grasp_envs.sensing.corrections import MIN_TURN, turn_about
from grasp_envs.sensing.floors import found_floor
from grasp_envs.sensing.images import Image
from grasp_envs.sensing.observation import BORDER, SIZE
from grasp_envs.sensing.planes import Support, find_support
from grasp_envs.sensing.table import MAX_HEIGHT, MAX_TILT, Table, fit_table, is_over

SEVERAL_WITHOUT_POSES = (
    "several views can be joined only if each has a pose, since nothing else says how they lie to one another. "
    "Give every view its T_world_camera, or give one view alone."
)
NO_TABLE = (
    "no table is in view: no flat surface is at least 0.1 m wide and, if the view has a pose, level. Check that the "
    "depth is in metres once multiplied by depth_scale. If the floor of a full bin is hidden, declare it with "
    "Workspace.bin."
)
_MAX_SIDE = 1.2
_ROOM = 0.03
"""Left around the things, within the part of the workspace where grasps may be [m]."""
_NEAR_PLANE = 0.02


@dataclass(frozen=True, eq=False)
class Place:
    T_world_level: np.ndarray
    """From a frame in which the table is level. For posed views that is the world itself."""
    center: np.ndarray
    """(3,) on the table, in the level frame."""
    sides: np.ndarray
    images: list[Image]
    """In the level frame, less `center`."""


def find_place(images: Sequence[Image], near: np.ndarray | None = None) -> Place | None:
    """The part of the table that holds the things. For one view with no pose, `near` says where to look for it."""
    if images[0].view.is_posed:
        supports = [(image, find_support(image, max_tilt=MAX_TILT)) for image in images]
        seen = [(image, support, _upright(image, support)) for image, support in supports if support]
        T_world_level = np.eye(4)
    elif support := find_support(images[0], near=near):
        T_world_level = _level_frame(images[0], support)
        seen = [(images[0], support, inverse(T_world_level))]
    else:
        return None
    if not seen:
        return None

    _, best, T_level_world = max(seen, key=lambda each: each[1].score)
    table = apply(T_level_world, best.plane.points)
    height = float(apply(T_level_world, best.plane.middle)[2])
    seen = [each for each in seen if abs(apply(each[2], each[1].plane.middle)[2] - height) < MAX_HEIGHT]
    things = np.concatenate([apply(T, support.things) for _, support, T in seen])
    middle, sides = _area(things[:, :2], table[:, :2])
    center = np.array([*middle, height])
    place = Place(T_world_level, center, sides, [image.moved(pose(translation=-center) @ T) for image, _, T in seen])
    # Real cameras bend a large table by some millimetres, so its height is taken where the things are.
    local = table_near(place.images[0], sides)
    lift = np.array([0, 0, local.height if local else 0.0])
    return replace(place, center=center + lift, images=[each.moved(pose(translation=-lift)) for each in place.images])


def find_bin_at(place: Place) -> tuple[Bin, float] | None:
    """The bin there, and the height of its floor above the table: 0 if that is hidden."""
    found = find_bin(place.images, place.sides)
    if found is None:
        return None
    floors = [found_floor(image.moved(inverse(found.T_grid_bin)), found) for image in place.images]
    heights = [floor.height for floor in floors if floor]
    return found, float(np.mean(heights)) if heights else 0.0


def table_near(image: Image, sides: np.ndarray) -> Table | None:
    """The table about the origin, where it is known to be close to z = 0."""
    points = image.points()
    return fit_table(points[is_over(points, sides) & (np.abs(points[:, 2]) < _NEAR_PLANE)])


def _upright(image: Image, support: Support) -> np.ndarray:
    """The turn that a survey will give this view's pose."""
    is_tilted = support.plane.normal[2] <= math.cos(math.radians(MIN_TURN))
    return turn_about(image.eye, support.plane.normal) if is_tilted else np.eye(4)


def _level_frame(image: Image, support: Support) -> np.ndarray:
    """On the table under the camera, with z up, and x along the x of the view's frame unless that points up."""
    z = support.plane.normal
    forward = np.eye(3)[0 if abs(z[0]) < 0.9 else 1]
    x = unit(forward - (forward @ z) * z)
    return pose(np.column_stack([x, np.cross(z, x), z]), image.eye - support.plane.above(image.eye) * z)


def _area(things: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and sides of a rectangle around the things, which reaches no further past the table than it must."""
    held = things if len(things) else np.median(table, axis=0, keepdims=True)
    low, high = held.min(axis=0) - BORDER - _ROOM, held.max(axis=0) + BORDER + _ROOM
    middle = (low + high) / 2
    low = np.minimum(low, np.maximum(middle - SIZE / 2, table.min(axis=0)))
    high = np.maximum(high, np.minimum(middle + SIZE / 2, table.max(axis=0)))
    return (low + high) / 2, np.minimum(high - low, _MAX_SIDE)
