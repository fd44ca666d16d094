"""What the values are worked out from. FROZEN: stored checkpoints act by these numbers.

A *thing* is a part of the height map, as `Segments` finds them. Columns are scaled to about 1.
"""

from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.height_map import BORDER, CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.perception.images import nearest_known
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.segments import CENTRE_COLUMN, CENTRE_ROW, RADIUS
from grasping.models.values.choices import Choices

_LENGTH, _DEPTH, _AREA = 0.05, 0.02, 0.01
"""What counts as 1 [m, m, m²]."""
_CROWD_SIDE = 41
"""Cells. The square around a choice in which things count as crowding it."""
ON_IT, IN_THE_WAY = 0.008, 0.03
"""What is this near to the wanted object, and higher, may lie on it; and what is this near may block a finger [m]."""
_HIGHER, _BLOCKING = 0.005, -0.012
"""Heights for those two, above the wanted object's nearest edge [m]."""


class Clearing(NamedTuple):
    """Each is (K,)."""

    is_push: np.ndarray
    score: np.ndarray
    best_score: np.ndarray
    second_score: np.ndarray
    """Of all the scene's grasps."""
    own_score: np.ndarray
    """Of the best grasp on this choice's thing."""
    all_area: np.ndarray
    own_area: np.ndarray
    own_radius: np.ndarray
    buried: np.ndarray
    crowded: np.ndarray
    crowded_after: np.ndarray
    """At the contact, and where a push takes it."""
    walled: np.ndarray
    shove: np.ndarray
    depth: np.ndarray
    lever: np.ndarray
    """How far the thing's middle lies from a push's line."""
    room: np.ndarray
    room_gained: np.ndarray
    """From the thing's middle to the workspace's nearest edge."""


class Digging(NamedTuple):
    """Each is (K,). These come on top of `Clearing`."""

    takes_wanted: np.ndarray
    """The probability that this choice ends the digging."""
    on_wanted: np.ndarray
    wanted_score: np.ndarray
    wanted_area: np.ndarray
    covered: np.ndarray
    blocked: np.ndarray
    """The shares of the wanted object's surroundings that lie on it, and that are in the way."""
    own_cover: np.ndarray
    own_block: np.ndarray
    """The shares of those that belong to this choice's thing."""
    uncovers: np.ndarray
    best_uncovers: np.ndarray
    """The score times the mean of those two; and the highest in the scene."""
    distance: np.ndarray
    distance_gained: np.ndarray
    height_above: np.ndarray


def clearing_features(terrain: Terrain, choices: Choices) -> Clearing:
    seen, things = terrain.observation, terrain.parts_under(choices.contact)
    is_target, moments = seen.kind == Kind.TARGET, terrain.segments.moments[things]
    areas = np.bincount(terrain.segments.labels[0][is_target], minlength=len(terrain.segments.moments)) * CELL**2
    own_scores = np.zeros(len(areas))
    np.maximum.at(own_scores, things, choices.score)
    second, best = np.sort(np.append(choices.score, [0, 0]))[-2:]
    middles = seen.position(moments[:, CENTRE_ROW], moments[:, CENTRE_COLUMN])
    crowds, walls = (_share_nearby(seen.kind == kind) for kind in (Kind.TARGET, Kind.OBSTACLE))
    here, there = seen.nearest_cells(choices.contact), seen.nearest_cells(choices.contact + choices.shove)
    shoves, (to_x, to_y) = np.linalg.norm(choices.shove, axis=1), (middles - choices.contact).T
    each = np.ones(len(things))
    return Clearing(
        is_push=choices.is_push * each,
        score=choices.score,
        best_score=best * each,
        second_score=second * each,
        own_score=own_scores[things],
        all_area=np.sqrt(areas.sum() / _AREA) * each,
        own_area=np.sqrt(areas[things] / _AREA),
        own_radius=moments[:, RADIUS] / _LENGTH,
        buried=terrain.relief.buried[things],
        crowded=crowds[here],
        crowded_after=crowds[there],
        walled=walls[here],
        shove=shoves / _LENGTH,
        depth=np.minimum(choices.depth / _DEPTH, 3),
        lever=np.abs(to_x * choices.shove[:, 1] - to_y * choices.shove[:, 0]) / np.maximum(shoves, CELL) / _LENGTH,
        room=_room(seen, middles),
        room_gained=_room(seen, middles + choices.shove) - _room(seen, middles),
    )


def digging_features(terrain: Terrain, choices: Choices, wanted: np.ndarray) -> Digging:
    seen, count = terrain.observation, len(terrain.segments.moments)
    here, there = seen.nearest_cells(choices.contact), seen.nearest_cells(choices.contact + choices.shove)
    distances, others = distances_from(wanted), (seen.kind == Kind.TARGET) & ~wanted
    above = (seen.height - seen.height.flat[nearest_known(~wanted)]) * HEIGHT_UNIT
    on_wanted = distances[here] <= distances_from(others)[here]

    def shares(reach: float, height: float) -> tuple[float, np.ndarray]:
        ring = (distances > 0) & (distances < reach)
        by_thing = np.bincount(terrain.segments.labels[0][ring & others & (above > height)], minlength=count)
        own = by_thing[terrain.parts_under(choices.contact)] * ~on_wanted
        return by_thing.sum() / max(ring.sum(), 1), own / max(by_thing.sum(), 1)

    (covered, own_cover), (blocked, own_block) = shares(ON_IT, _HIGHER), shares(IN_THE_WAY, _BLOCKING)
    uncovers, each = choices.score * (own_cover + own_block) / 2, np.ones(len(on_wanted))
    return Digging(
        takes_wanted=choices.score * on_wanted,
        on_wanted=on_wanted * each,
        wanted_score=(choices.score * on_wanted).max() * each,
        wanted_area=3 * np.sqrt(wanted.sum() * CELL**2 / _AREA) * each,
        covered=2 * covered * each,
        blocked=2 * blocked * each,
        own_cover=own_cover,
        own_block=own_block,
        uncovers=2 * uncovers,
        best_uncovers=2 * uncovers.max() * each,
        distance=np.minimum(distances[here] / _LENGTH, 2),
        distance_gained=(distances[there] - distances[here]) / _LENGTH,
        height_above=(above[here] / _LENGTH).clip(-2, 2),
    )


def distances_from(mask: np.ndarray) -> np.ndarray:
    """Of every cell [m]."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) * CELL)


def table(*features: Clearing | Digging) -> np.ndarray:
    """(K, columns), for a network."""
    return np.column_stack([column for each in features for column in each]).astype(np.float32)


def _share_nearby(mask: np.ndarray) -> np.ndarray:
    return np.asarray(2 * cv2.blur(mask.astype(np.float32), (_CROWD_SIDE, _CROWD_SIDE)))


def _room(seen: HeightMap, xy: np.ndarray) -> np.ndarray:
    return np.asarray((seen.half_size - BORDER - np.abs(xy)).min(axis=1) / _LENGTH)
