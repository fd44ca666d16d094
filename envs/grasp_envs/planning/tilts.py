"""The few tilted approaches that are worth a look in a scene. All are proposed from the view from straight above."""

import math
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import Z, unit
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.segments import normals_of, parts_of, relief_of

_MIN_TILT = math.radians(12)  # Less is as good as straight down.
_LEANS = np.radians([20, 40, 60])  # The tilts that are tried away from a wall or a tall neighbour.
_MIN_CELLS = 30  # A smaller part shows too little of itself to aim a tilt at.
_MAX_OBJECTS = 6  # One decision tries only about this many tilts, so further objects would get no turn.
_TOO_BROAD_FAILURES = 2  # An object that is broader than the stroke waits as if this many grasps had failed on it.
_SAME_NORMAL = math.cos(math.radians(10))  # Normals that are closer than this differ only by noise.
_FACE_SHARE = 0.25  # An object has a face if this share of its surface has one normal.
_EDGE_NORMAL = 0.3  # A cell whose normal has a smaller z lies on an edge, and not on a face.
_CROWDING_REACH = 0.08  # [m] What stands this near is in the way of a hand or its wrist.
_CROWD_STRIDE = 4  # [cells] The neighbours are sampled this coarsely, since only their direction is wanted.
_MAX_SAMPLES = 200  # Normals are compared in pairs, so only about this many are used.

_EASY_SLOPE = math.radians(18)  # A cup seals on this slope with room for noise, so it need not tilt for it.
_LEAN_SAVED = math.radians(6)  # A cup tilts by this much less than the face, which keeps its body further from walls.
_SAME_FACE = math.cos(math.radians(15))  # A cup's bellows make up for normals that are closer than this.
_EDGE_MARGIN = 0.004  # [m] Nearer to an edge than this, normals are smeared.


class Tilt(NamedTuple):
    approach: np.ndarray  # A unit vector in the world frame.
    points: np.ndarray  # (N, 3) on the object that it is meant for, in the frame of the view from above.
    only_cups: bool = False


def propose_tilts(top: HeightMap, max_tilt: float, stroke: float, failures: np.ndarray) -> Iterator[Tilt]:
    """Tilts for any tool. The likeliest objects take turns: first square to a face, then away from their neighbours.

    The likeliest are the largest that the `stroke` spans, with the fewest `failures`, which are counted by segment.
    """
    if max_tilt < _MIN_TILT:
        return
    parts, is_target = parts_of(top), top.kind == Kind.TARGET
    sizes = np.bincount(parts[is_target])
    masks = {part: is_target & (parts == part) for part in np.flatnonzero(sizes >= _MIN_CELLS)}
    waits = {part: failures[part] + _TOO_BROAD_FAILURES * (_breadth(mask) > stroke) for part, mask in masks.items()}
    likeliest = sorted(masks, key=lambda part: (waits[part], -sizes[part]))[:_MAX_OBJECTS]
    by_object = [_tilts_for(top, np.nonzero(masks[part]), max_tilt) for part in likeliest]
    yield from filter(None, chain.from_iterable(zip_longest(*by_object)))


def propose_faces(top: HeightMap, radius: float, max_tilt: float) -> list[Tilt]:
    """Tilts for a cup of this radius: square to each face that is too steep to seal on, the largest first."""
    if not max_tilt:
        return []
    labels, normals = parts_of(top), normals_of(top)
    is_inside = relief_of(top).edge_distance > _EDGE_MARGIN
    faces = []
    for label in np.unique(labels[is_inside]):
        rows, columns = np.nonzero(is_inside & (labels == label))
        points = np.column_stack([top.position(rows, columns), top.height[rows, columns] * HEIGHT_UNIT])
        for normal, members in _faces(normals[rows, columns], radius):
            slope = math.acos(normal[2])
            if slope <= _EASY_SLOPE:
                break  # Its smaller faces are no better than this one.
            if (tilt := min(slope - _LEAN_SAVED, max_tilt)) >= slope - _EASY_SLOPE:
                square_to_it = Tilt(leaning(top, normal, tilt), points[members], only_cups=True)
                faces.append((members.sum() / normal[2], square_to_it))
    return [tilt for _, tilt in sorted(faces, key=lambda face: -face[0])]


def leaning(top: HeightMap, side: np.ndarray, angle: float) -> np.ndarray:
    """The approach, in the world frame, of a hand that leans this far towards a side of the view from above."""
    return -top.rotation @ (math.sin(angle) * unit(side * (1, 1, 0)) + math.cos(angle) * Z)


def _breadth(mask: np.ndarray) -> float:
    """The diameter of the largest circle within the mask [m]."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    inside = np.pad(mask[y : y + height, x : x + width], 1).view(np.uint8)
    return 2 * CELL * float(cv2.distanceTransform(inside, cv2.DIST_L2, 3).max())


def _tilts_for(top: HeightMap, cells: tuple[np.ndarray, ...], max_tilt: float) -> Iterator[Tilt]:
    points = np.column_stack([top.position(*cells), top.height[cells] * HEIGHT_UNIT])
    face, away = _face(normals_of(top)[cells]), _away_from_crowd(top, points)
    leans = [(math.acos(face[2]), face)] if face is not None else []
    leans += [(lean, away) for lean in _LEANS] if away is not None else []
    given = [-top.rotation @ Z]
    for angle, side in leans:
        approach = leaning(top, side, min(angle, max_tilt))
        if all(approach @ other < math.cos(_MIN_TILT) for other in given):
            given.append(approach)
            yield Tilt(approach, points)


def _face(normals: np.ndarray) -> np.ndarray | None:
    """The commonest normal, if there is one. A steep cell stands for more surface than a level one."""
    normals = normals[:: len(normals) // _MAX_SAMPLES + 1]
    areas = np.where(normals[:, 2] > _EDGE_NORMAL, 1 / normals[:, 2], 0)
    agree = (normals @ normals.T > _SAME_NORMAL) * areas
    best = int(agree.sum(axis=1).argmax())
    return unit(agree[best] @ normals) if agree[best].sum() > _FACE_SHARE * areas.sum() else None


def _away_from_crowd(top: HeightMap, points: np.ndarray) -> np.ndarray | None:
    """The level direction away from what is near an object and taller than it, if anything is."""
    middle = points.mean(axis=0)
    rows, columns = np.mgrid[: top.height.shape[0] : _CROWD_STRIDE, : top.height.shape[1] : _CROWD_STRIDE]
    heights = cv2.dilate(top.ceiling, np.ones((_CROWD_STRIDE, _CROWD_STRIDE), np.uint8))[rows, columns] * HEIGHT_UNIT
    offsets = middle[:2] - top.position(rows, columns)
    distances = np.maximum(np.linalg.norm(offsets, axis=2), CELL)
    weights = (heights - points[:, 2].max()).clip(0) * (1 - distances / (1.5 * _CROWDING_REACH)).clip(0) / distances
    push = np.einsum("yx,yxi->i", weights, offsets)
    return unit(np.append(push, 0.0)) if np.linalg.norm(push) > 1e-3 else None


def _faces(normals: np.ndarray, radius: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The normal and a mask of the points of each face that a cup might fit on, the largest first."""
    areas = CELL**2 / normals[:, 2]
    while areas.sum() > radius**2:
        seeds = normals[areas > 0][:: np.count_nonzero(areas) // _MAX_SAMPLES + 1]
        agree = (seeds @ normals.T > _SAME_FACE) & (areas > 0)
        members = agree[(agree @ areas).argmax()]
        if areas[members].sum() < radius**2:
            return
        yield unit(areas[members] @ normals[members]), members
        areas = np.where(members, 0, areas)
