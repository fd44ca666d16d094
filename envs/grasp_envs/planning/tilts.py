"""The few tilted approaches that are worth a look in a scene."""

import math
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import Z, unit
from grasp_envs.planning.clearance import Terrain
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Kind, Observation

_LEAST_TILT = math.radians(12)
"""Less is as good as straight down."""
_LEANS = np.radians([20, 40, 60])
"""Away from a wall or a tall neighbour."""
_LEAST_CELLS = 30
_MOST_THINGS = 6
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
    """(N, 3) in the world frame: on the thing that it is meant for."""
    only_cups: bool = False


def propose_tilts(terrain: Terrain, max_tilt: float) -> Iterator[Tilt]:
    """For a view from straight above. The largest things take turns: square to a face, then away from the crowd."""
    if max_tilt < _LEAST_TILT:
        return
    top, labels = terrain.observation, terrain.segments.labels[0]
    is_target = top.kind == Kind.TARGET
    sizes = np.bincount(labels[is_target])
    things = [label for label in np.argsort(-sizes, kind="stable")[:_MOST_THINGS] if sizes[label] >= _LEAST_CELLS]
    normals = surface_normals(top)
    each_things = [_tilts_for(top, normals, np.nonzero(is_target & (labels == label)), max_tilt) for label in things]
    yield from filter(None, chain.from_iterable(zip_longest(*each_things)))


def _tilts_for(top: Observation, normals: np.ndarray, cells: tuple[np.ndarray, ...], max_tilt: float) -> Iterator[Tilt]:
    points = np.column_stack([top.position(*cells), top.height[cells] * HEIGHT_UNIT])
    face, away = _face(normals[cells]), _away_from_crowd(top, points)
    leans = [(math.acos(face[2]), unit(face * (1, 1, 0)))] if face is not None else []
    leans += [(lean, away) for lean in _LEANS] if away is not None else []
    given: list[np.ndarray] = [Z]
    for tilt, side in leans:
        towards_hand = math.sin(min(tilt, max_tilt)) * side + math.cos(min(tilt, max_tilt)) * Z
        if all(towards_hand @ other < math.cos(_LEAST_TILT) for other in given):
            given.append(towards_hand)
            yield Tilt(-top.rotation @ towards_hand, top.center + points @ top.rotation.T)


def surface_normals(top: Observation) -> np.ndarray:
    smooth = cv2.GaussianBlur(top.height * np.float32(HEIGHT_UNIT), (0, 0), 1.5)
    along_y, along_x = np.gradient(smooth, CELL)
    normals = np.dstack([-along_x, -along_y, np.ones_like(smooth)])
    return np.asarray(normals / np.linalg.norm(normals, axis=2, keepdims=True))


def _face(normals: np.ndarray) -> np.ndarray | None:
    """The commonest normal, if there is one. A steep cell stands for more surface than a level one."""
    normals = normals[:: len(normals) // 200 + 1]
    areas = np.where(normals[:, 2] > 0.3, 1 / normals[:, 2], 0)  # Steeper cells are edges.
    agree = (normals @ normals.T > _SAME_NORMAL) * areas
    best = int(agree.sum(axis=1).argmax())
    return unit(agree[best] @ normals) if agree[best].sum() > _FLAT_SHARE * areas.sum() else None


def _away_from_crowd(top: Observation, points: np.ndarray) -> np.ndarray | None:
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
