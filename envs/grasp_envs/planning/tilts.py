"""The few tilted approaches that are worth a look in a scene."""

import math
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import Z, unit
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.clearance import Terrain

_LEAST_TILT = math.radians(12)
"""Less is as good as straight down."""
_LEANS = np.radians([20, 40, 60])
"""Away from a wall or a tall neighbour."""
_LEAST_CELLS = 30
_MOST_THINGS = 6
_WIDE_DOUBT = 2
"""A thing that is broader than the stroke waits as if this many grasps had failed on it."""
_SAME_NORMAL = math.cos(math.radians(10))
_FLAT_SHARE = 0.25
"""A thing has a face if this share of its surface has one normal."""
_CROWDING_REACH = 0.08
"""What stands this near is in the way of a hand or its wrist [m]."""
_COARSE = 4


class Tilt(NamedTuple):
    approach: np.ndarray
    """In the world frame."""
    points: np.ndarray
    """(N, 3) in the frame of the view from above: on the thing that it is meant for."""
    only_cups: bool = False


def leaning(top: HeightMap, side: np.ndarray, angle: float) -> np.ndarray:
    """The approach, in the world frame, of a hand that leans this far towards a side of the view from above."""
    return -top.rotation @ (math.sin(angle) * unit(side * (1, 1, 0)) + math.cos(angle) * Z)


def propose_tilts(terrain: Terrain, max_tilt: float, stroke: float, failures: np.ndarray) -> Iterator[Tilt]:
    """For a view from straight above. The likeliest things take turns: square to a face, then away from the crowd.

    Those are the largest that the `stroke` spans, and with the fewest `failures`, of which there is one count for each
    segment.
    """
    if max_tilt < _LEAST_TILT:
        return
    top, labels = terrain.observation, terrain.segments.labels[0]
    is_target = top.kind == Kind.TARGET
    sizes = np.bincount(labels[is_target])
    masks = {label: is_target & (labels == label) for label in np.flatnonzero(sizes >= _LEAST_CELLS)}
    doubts = {label: failures[label] + _WIDE_DOUBT * (_breadth(mask) > stroke) for label, mask in masks.items()}
    things = sorted(masks, key=lambda label: (doubts[label], -sizes[label]))[:_MOST_THINGS]
    each_things = [_tilts_for(terrain, np.nonzero(masks[label]), max_tilt) for label in things]
    yield from filter(None, chain.from_iterable(zip_longest(*each_things)))


def _breadth(mask: np.ndarray) -> float:
    """The diameter of the largest circle within it [m]."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    inside = np.pad(mask[y : y + height, x : x + width], 1).view(np.uint8)
    return 2 * CELL * float(cv2.distanceTransform(inside, cv2.DIST_L2, 3).max())


def _tilts_for(terrain: Terrain, cells: tuple[np.ndarray, ...], max_tilt: float) -> Iterator[Tilt]:
    top = terrain.observation
    points = np.column_stack([top.position(*cells), top.height[cells] * HEIGHT_UNIT])
    face, away = _face(terrain.normals[cells]), _away_from_crowd(top, points)
    leans = [(math.acos(face[2]), face)] if face is not None else []
    leans += [(lean, away) for lean in _LEANS] if away is not None else []
    given = [-top.rotation @ Z]
    for angle, side in leans:
        approach = leaning(top, side, min(angle, max_tilt))
        if all(approach @ other < math.cos(_LEAST_TILT) for other in given):
            given.append(approach)
            yield Tilt(approach, points)


def _face(normals: np.ndarray) -> np.ndarray | None:
    """The commonest normal, if there is one. A steep cell stands for more surface than a level one."""
    normals = normals[:: len(normals) // 200 + 1]
    areas = np.where(normals[:, 2] > 0.3, 1 / normals[:, 2], 0)  # Steeper cells are edges.
    agree = (normals @ normals.T > _SAME_NORMAL) * areas
    best = int(agree.sum(axis=1).argmax())
    return unit(agree[best] @ normals) if agree[best].sum() > _FLAT_SHARE * areas.sum() else None


def _away_from_crowd(top: HeightMap, points: np.ndarray) -> np.ndarray | None:
    """The level direction away from what is near a thing and taller than it, if anything is."""
    middle, rows, columns = (
        points.mean(axis=0),
        *np.mgrid[: top.height.shape[0] : _COARSE, : top.height.shape[1] : _COARSE],
    )
    heights = cv2.dilate(top.ceiling, np.ones((_COARSE, _COARSE), np.uint8))[rows, columns] * HEIGHT_UNIT
    offsets = middle[:2] - top.position(rows, columns)
    distances = np.maximum(np.linalg.norm(offsets, axis=2), CELL)
    weights = (heights - points[:, 2].max()).clip(0) * (1 - distances / (1.5 * _CROWDING_REACH)).clip(0) / distances
    push = np.einsum("yx,yxi->i", weights, offsets)
    return unit(np.append(push, 0.0)) if np.linalg.norm(push) > 1e-3 else None
