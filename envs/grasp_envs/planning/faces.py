"""The approaches that a suction cup needs: square to each face that is too steep to seal on from above."""

import math
from collections.abc import Iterator

import numpy as np

from grasp_envs.geometry.transforms import unit
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.tilts import Tilt, leaning

_EASY_SLOPE = math.radians(18)
"""A cup seals on such a slope with room for noise and curvature, so it need not tilt for it."""
_LEAN_SAVED = math.radians(6)
"""A cup tilts by this much less than the face, which keeps its body further from walls."""
_SAME_FACE = math.cos(math.radians(15))
_EDGE_MARGIN = 0.004
"""Nearer to an edge than this, normals are smeared [m]."""
_MOST_SAMPLES = 200


def propose_faces(terrain: Terrain, radius: float, max_tilt: float) -> list[Tilt]:
    """For a view from straight above and a cup of this radius. The largest face comes first."""
    if not max_tilt:
        return []
    top, labels, normals = terrain.observation, terrain.segments.labels[0], terrain.normals
    is_inside = terrain.relief.edge_distance > _EDGE_MARGIN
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


def _faces(normals: np.ndarray, radius: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The normal and a mask of the points of each face that a cup might fit on, the largest first."""
    areas = CELL**2 / normals[:, 2]
    while areas.sum() > radius**2:
        seeds = normals[areas > 0][:: np.count_nonzero(areas) // _MOST_SAMPLES + 1]
        agree = (seeds @ normals.T > _SAME_FACE) & (areas > 0)
        members = agree[(agree @ areas).argmax()]
        if areas[members].sum() < radius**2:
            return
        yield unit(areas[members] @ normals[members]), members
        areas = np.where(members, 0, areas)
