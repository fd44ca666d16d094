"""Which of the surfaces in a height map are things to pick, and where the floor must be seen. Start at `classify`.

All is in the frame of the height map's grid, which has z = 0 on the floor.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.background import Background
from grasp_envs.perception.fixtures import Box, is_within
from grasp_envs.perception.height_map import BORDER, CELL, HeightMap, Kind
from grasp_envs.perception.lining import distances_inside, lining_heights

ON_FIXTURE = np.array([0.008, 0.008, 0.004])  # [m] Points this near to a fixture are on it: no calibration is exact.

_MAX_TARGET_HEIGHT = 0.3  # [m] A taller thing is not grasped,
_MAX_ABOVE_RIM = 0.15  # [m] unless it is in a deep bin, and stands out of it by no more than this.
_ROBOT_HEIGHT = 0.15  # [m] What comes in from beyond the map this high up is taken for the robot,
_ROBOT_ABOVE_RIM = 0.05  # [m] if it is also this far above any rim.
_OBSTACLE_SLACK = 0.003  # [m] A masked obstacle this little below a cell's highest point makes the cell an obstacle.
_TARGET_SLACK = 0.005  # [m] A masked target this little below a cell's highest point keeps the cell a target.
_SCRAP_AREA = 4e-4  # [m²] A smaller patch that has no floor under it is part of the container,
_SCRAP_HEIGHT = 0.025  # [m] if it is higher than this. A small thing would have slid down.
_ON_RIM = 0.008  # [m] A rim may seem this much higher than declared, since the calibration is checked on the floor.
_FILLET_CELLS = 7  # [cells] A curved floor goes on for this far where it is too low to be measured.
_UNEVEN_FLOOR = 0.012  # [m] Floor that a background shows to be higher is an obstacle, like a ramp or a step.


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """What is known of a scene before its contents are looked at."""

    fixtures: tuple[Box, ...] = ()
    inside: Box | None = None
    """The inner volume of a bin."""
    is_round: bool = False
    """Whether that bin is the upright cylinder within `inside`."""
    background: Background | None = None
    clear_above: float | None = None

    @property
    def rim(self) -> float:
        """The height of the container's rim, or 0 for a table [m]."""
        if self.background:
            return self.background.rim
        return self.inside.center[2] + self.inside.size[2] / 2 if self.inside else 0.0


class Tops(NamedTuple):
    """Maps of each cell's highest point that is off the floor, or 0 where it has none [m]."""

    is_seen: np.ndarray  # Whether the cell has any point at all.
    highest: np.ndarray
    target: np.ndarray | None  # Of those that a target mask marks. None if no view has such a mask.
    obstacle: np.ndarray  # Of those that an obstacle mask marks.
    hanging: np.ndarray  # Of those that hang in the air.


class Classes(NamedTuple):
    height: np.ndarray  # [m]
    kind: np.ndarray
    area: np.ndarray  # A mask of the cells in which things may be picked.
    floor: np.ndarray  # A mask of the cells in that area on which such a thing could lie.
    too_tall: np.ndarray  # A mask of the things in that area that are obstacles only because of their height.


def classify(tops: Tops, grid: HeightMap, cells: np.ndarray, bounds: Bounds, least: float) -> Classes:
    """Give each cell its `Kind`. `cells` holds their x and y, and `least` is the noise's threshold [m]."""
    height = tops.highest
    area, floor, fixed_up_to = _container(tops, grid, cells, bounds)
    is_fixed = (fixed_up_to > 0) & (height < fixed_up_to + least)
    if bounds.inside or bounds.background:
        is_fixed |= ~area
    if (is_fixed & area).any():
        is_fixed |= _scraps_of_wall(height, (height > 0) & ~is_fixed, floor)
    if bounds.fixtures:
        loose = np.nonzero((height > 0) & ~is_fixed)
        points, margin = np.column_stack([cells[loose], height[loose]]), np.maximum(ON_FIXTURE, (0, 0, least))
        is_fixed[loose] = np.any([is_within(box, points, margin) for box in bounds.fixtures], axis=0)
    is_fixed |= _edge_of_rim(height, cells, bounds)

    is_masked = (tops.obstacle > 0) & (tops.obstacle > height - _OBSTACLE_SLACK)
    if tops.target is not None:
        is_masked |= (height > 0) & ((tops.target == 0) | (tops.target < height - _TARGET_SLACK))
    is_overhead = (tops.hanging > 0) & (tops.hanging > height - _OBSTACLE_SLACK)
    is_overhead |= _reaches_in(height, max(_ROBOT_HEIGHT, bounds.rim + _ROBOT_ABOVE_RIM))
    is_tall = _is_too_tall(height, max(_MAX_TARGET_HEIGHT, bounds.rim + _MAX_ABOVE_RIM), bounds.rim)
    is_ruled_out = is_fixed | is_masked | is_overhead
    kind = np.select(
        [~tops.is_seen, height == 0, is_ruled_out | is_tall], [Kind.UNKNOWN, Kind.FREE, Kind.OBSTACLE], Kind.TARGET
    )
    if background := bounds.background:
        is_bare = is_fixed & floor & tops.is_seen & (fixed_up_to < _UNEVEN_FLOOR)
        height = np.where(is_bare, background.height, height)
        kind[is_bare] = Kind.FREE
    # Nothing can lie under an obstacle that stands on the floor, but it can under one that reaches over it.
    return Classes(height, kind, area, floor & ~(is_masked & ~is_overhead), is_tall & area & ~is_ruled_out)


def _container(tops: Tops, grid: HeightMap, cells: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, ...]:
    """Masks of the area to pick in and of its floor, and the height up to which each cell is the container [m]."""
    if background := bounds.background:
        return background.inside, background.floor, background.envelope
    is_in_reach, border = np.zeros(grid.height.shape, bool), round(BORDER / CELL)
    is_in_reach[border:-border, border:-border] = True
    if bounds.inside is None:
        return is_in_reach, is_in_reach, np.zeros_like(tops.highest)
    distance = distances_inside(bounds.inside, cells, np.inf if bounds.is_round else 0.0)
    lining = lining_heights(tops.highest, tops.is_seen, cells, bounds.inside, bounds.is_round)
    is_sloped = ((lining > 0) & (lining < bounds.rim / 2)).view(np.uint8)
    is_flat = (lining == 0) & (cv2.dilate(is_sloped, np.ones((2 * _FILLET_CELLS + 1,) * 2, np.uint8)) == 0)
    return distance > 0, is_in_reach & (distance > ON_FIXTURE[0]) & is_flat, lining


def _scraps_of_wall(height: np.ndarray, is_loose: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """The small patches that sit high on a container's walls. They are parts of it that gave no depth before."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(is_loose.view(np.uint8))
    is_scrap = stats[:, cv2.CC_STAT_AREA] * CELL**2 < _SCRAP_AREA
    is_scrap &= np.bincount(labels[is_loose & floor], minlength=count) == 0
    is_scrap &= np.bincount(labels[is_loose & (height > _SCRAP_HEIGHT)], minlength=count) > 0
    return np.asarray(is_loose & is_scrap[labels])


def _edge_of_rim(height: np.ndarray, cells: np.ndarray, bounds: Bounds) -> np.ndarray:
    """The cells along a bin's walls that are level with its rim. A pictured rim needs no such allowance."""
    if bounds.inside is None or bounds.background:
        return np.zeros(height.shape, bool)
    is_edge = np.abs(height - bounds.rim) < _ON_RIM
    distance = distances_inside(bounds.inside, cells[is_edge], np.inf if bounds.is_round else 0.0)
    is_edge[is_edge] = distance < ON_FIXTURE[0]
    return np.asarray(is_edge)


def _reaches_in(height: np.ndarray, level: float) -> np.ndarray:
    """The cells above this level that are joined to the edge of the map."""
    is_high = height > level
    if not is_high.any():
        return is_high
    _, labels = cv2.connectedComponents(is_high.view(np.uint8))
    return is_high & np.isin(labels, np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()]))


def _is_too_tall(height: np.ndarray, limit: float, rim: float) -> np.ndarray:
    """The cells of things above the limit, with their lower stretches, which may only be where the view ends."""
    if height.max() <= limit:
        return np.zeros(height.shape, bool)
    _, labels = cv2.connectedComponents((height > max(limit / 2, rim + ON_FIXTURE[0])).view(np.uint8))
    return np.isin(labels, labels[height > limit])


# A speck is a patch of target cells that is likelier to be the sensor's noise than an object.
_MIN_OBJECT_CELLS = 6  # A patch of fewer cells is always a speck.
_DOUBTFUL_VOLUME = 1.6e-6  # [m³] A smaller patch is a speck too, if a far larger one is in view and it has no flat top.
_FAR_LARGER = 5  # A patch is far larger than another if it has this many times its volume.
_FLAT_TOP_CELLS = 12  # A patch with a flat top, which noise seldom has, covers at least this many cells.
_FLAT_TOP_SHARE = 0.7  # At least this share of its cells are near its top.
_NEAR_TOP = 0.8  # A cell is near the top if it reaches this share of the patch's height.


def specks(height: np.ndarray, kind: np.ndarray, sure_height: float, is_masked: bool) -> np.ndarray:
    """A mask of the target cells that are taken for noise. So is any patch that stays below `sure_height` [m].

    If the targets are those of a user's mask, they count unless they are tiny.
    """
    is_target = kind == Kind.TARGET
    count, labels = cv2.connectedComponents(is_target.view(np.uint8))
    members, heights = labels[is_target], height[is_target]
    volumes = np.bincount(members, heights, count) * CELL**2
    is_speck = np.bincount(members, minlength=count) < _MIN_OBJECT_CELLS
    if is_masked:
        return np.asarray(is_target & is_speck[labels])
    is_speck |= np.bincount(members, heights > sure_height, count) == 0
    for label in np.flatnonzero(~is_speck & (volumes < min(_DOUBTFUL_VOLUME, volumes.max() / _FAR_LARGER))):
        is_speck[label] = not _has_flat_top(heights[members == label], 1.5 * sure_height)
    return np.asarray(is_target & is_speck[labels])


def _has_flat_top(heights: np.ndarray, least: float) -> bool:
    top = heights.max()
    is_large = len(heights) >= _FLAT_TOP_CELLS and top >= least
    return bool(is_large and np.mean(heights > _NEAR_TOP * top) >= _FLAT_TOP_SHARE)
