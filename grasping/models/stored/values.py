"""The first value functions, for pushing and digging: learned ones, and fixed rules for policies that have none.

Both rank a scene's `Choices` by the same hand-made features. An *object* here is a part of the height map, as
`grasp_envs.planning.segments` finds them. Features are scaled to about 1. Nothing here needs torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from grasp_envs.perception.height_map import BORDER, CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.perception.images import nearest_known
from grasp_envs.planning.segments import (
    CENTRE_COLUMN,
    CENTRE_ROW,
    RADIUS,
    distances_from,
    parts_of,
    parts_under,
    relief_of,
    segments_of,
)
from grasping.models.stored.layers import Layer, Stack
from grasping.models.values import MAX_MOTIONS, Choices

_LENGTH = 0.05  # [m] What counts as 1 for distances. It is about the size of an object.
_DEPTH = 0.02  # [m] The same for how far a push reaches down.
_AREA = 0.01  # [m²] The same for areas.
_CROWD_SIDE = 41  # [cells] Things in such a square around a choice crowd it. That is about a hand's width.
_ON_IT = 0.008  # [m] What is this near to the wanted object, and higher, may lie on it.
_HIGHER = 0.005  # [m] It must be this much higher than the wanted object's nearest edge, which noise is not.
_IN_THE_WAY = 0.03  # [m] What is this near may block a finger.
_BLOCKING = -0.012  # [m] It does so if it reaches this height, measured from that edge.

_PUSH_BELOW = 0.5  # To the fixed rules, the best push is worth as much as a grasp with this score.
_UNCOVERING_WORTH = 0.6  # The same for a sure grasp on all that is in the wanted object's way.
_PUSHING_ASIDE_WORTH = 0.25  # The same for the best push on that.


class Clearing(NamedTuple):
    """The features of K choices for emptying a scene. Each is (K,)."""

    is_push: np.ndarray
    score: np.ndarray
    best_score: np.ndarray  # The highest of all the scene's grasps.
    second_score: np.ndarray  # The next highest.
    own_score: np.ndarray  # The score of the best grasp on this choice's object.
    all_area: np.ndarray
    own_area: np.ndarray
    own_radius: np.ndarray
    buried: np.ndarray
    crowded: np.ndarray  # At the contact.
    crowded_after: np.ndarray  # Where a push takes the contact.
    walled: np.ndarray
    shove: np.ndarray
    depth: np.ndarray
    lever: np.ndarray  # How far the object's middle lies from a push's line.
    room: np.ndarray  # From the object's middle to the workspace's nearest edge.
    room_gained: np.ndarray


class Digging(NamedTuple):
    """The features that digging adds to `Clearing`. Each is (K,)."""

    takes_wanted: np.ndarray  # The probability that this choice ends the digging.
    on_wanted: np.ndarray
    wanted_score: np.ndarray
    wanted_area: np.ndarray
    covered: np.ndarray  # The share of the wanted object's surroundings that lies on it.
    blocked: np.ndarray  # The share that is in the way.
    own_cover: np.ndarray  # The share of what lies on it that belongs to this choice's object.
    own_block: np.ndarray  # The same of what is in the way.
    uncovers: np.ndarray  # The score times the mean of those two.
    best_uncovers: np.ndarray  # The highest of that in the scene.
    distance: np.ndarray
    distance_gained: np.ndarray
    height_above: np.ndarray


STACKS = {
    "later_lifts": Stack(len(Clearing._fields), (Layer(48), Layer(24), Layer(1))),
    "later_motions": Stack(len(Clearing._fields) + len(Digging._fields), (Layer(48), Layer(24), Layer(1))),
}


_SCORE = Clearing._fields.index("score")
_TAKES_WANTED = len(Clearing._fields) + Digging._fields.index("takes_wanted")


@dataclass(frozen=True, eq=False)
class LearnedValues:
    """Two small networks. Each gives a choice's value as what it brings now, plus what it leaves for later.

    The methods that take a table of features run on numpy's arrays and on torch's tensors.
    """

    run: Callable[[str, Any], Any]  # It applies the stack of that name.
    discount: float
    knows_pushes: bool

    def lifts(self, top: HeightMap, choices: Choices) -> np.ndarray:
        return np.asarray(self.lifts_of(self.clearing_table(top, choices)))

    def motions(self, top: HeightMap, choices: Choices, wanted: np.ndarray) -> np.ndarray:
        table = np.hstack([self.clearing_table(top, choices), self.digging_table(top, choices, wanted)])
        return np.asarray(self.motions_of(table))

    def clearing_table(self, top: HeightMap, choices: Choices) -> np.ndarray:
        return np.column_stack(clearing_features(top, choices)).astype(np.float32)

    def digging_table(self, top: HeightMap, choices: Choices, wanted: np.ndarray) -> np.ndarray:
        """The columns that go after the clearing table's."""
        return np.column_stack(digging_features(top, choices, wanted)).astype(np.float32)

    def lifts_of(self, table: Any) -> Any:
        """The expected number of objects lifted from here on, each discounted for the motions before it."""
        return table[..., _SCORE] + self.discount * self.later_lifts(table)

    def motions_of(self, table: Any) -> Any:
        return 1 + (1 - table[..., _TAKES_WANTED]) * self.later_motions(table).clip(1, MAX_MOTIONS)

    def later_lifts(self, table: Any) -> Any:
        """The value of the next scene."""
        return 1 + self.run("later_lifts", table)[..., 0]

    def later_motions(self, table: Any) -> Any:
        """The motions that are needed after this one, given that it does not lift the wanted object."""
        return 2 + self.run("later_motions", table)[..., 0]


class HeuristicValues:
    """Fixed rules, whose numbers only rank the choices."""

    knows_pushes = True

    def lifts(self, top: HeightMap, choices: Choices) -> np.ndarray:
        """Grasp if that is likely to work, and otherwise push."""
        return np.where(choices.is_push, _PUSH_BELOW * _push_merit(clearing_features(top, choices)), choices.score)

    def motions(self, top: HeightMap, choices: Choices, wanted: np.ndarray) -> np.ndarray:
        """Take the wanted object if that is likely to work, and otherwise what is most in its way."""
        near, pushes = digging_features(top, choices, wanted), _push_merit(clearing_features(top, choices))
        in_the_way = np.sqrt((near.own_cover + near.own_block) / 2)
        aside = _PUSHING_ASIDE_WORTH * pushes * np.maximum(in_the_way, near.on_wanted)
        worth = np.where(choices.is_push, aside, near.takes_wanted + _UNCOVERING_WORTH * choices.score * in_the_way)
        return 1 / np.maximum(worth, 1e-3)


def clearing_features(top: HeightMap, choices: Choices) -> Clearing:
    objects = parts_under(top, choices.contact)
    is_target, moments = top.kind == Kind.TARGET, segments_of(top).moments[objects]
    areas = np.bincount(parts_of(top)[is_target], minlength=len(segments_of(top).moments)) * CELL**2
    own_scores = np.zeros(len(areas))
    np.maximum.at(own_scores, objects, choices.score)
    second, best = np.sort(np.append(choices.score, [0, 0]))[-2:]
    middles = top.position(moments[:, CENTRE_ROW], moments[:, CENTRE_COLUMN])
    crowds, walls = (_share_nearby(top.kind == kind) for kind in (Kind.TARGET, Kind.OBSTACLE))
    here, there = top.nearest_cells(choices.contact), top.nearest_cells(choices.contact + choices.shove)
    shoves, (to_x, to_y) = np.linalg.norm(choices.shove, axis=1), (middles - choices.contact).T
    each = np.ones(len(objects))
    return Clearing(
        is_push=choices.is_push * each,
        score=choices.score,
        best_score=best * each,
        second_score=second * each,
        own_score=own_scores[objects],
        all_area=np.sqrt(areas.sum() / _AREA) * each,
        own_area=np.sqrt(areas[objects] / _AREA),
        own_radius=moments[:, RADIUS] / _LENGTH,
        buried=relief_of(top).buried[objects],
        crowded=crowds[here],
        crowded_after=crowds[there],
        walled=walls[here],
        shove=shoves / _LENGTH,
        depth=np.minimum(choices.depth / _DEPTH, 3),
        lever=np.abs(to_x * choices.shove[:, 1] - to_y * choices.shove[:, 0]) / np.maximum(shoves, CELL) / _LENGTH,
        room=_room(top, middles),
        room_gained=_room(top, middles + choices.shove) - _room(top, middles),
    )


def digging_features(top: HeightMap, choices: Choices, wanted: np.ndarray) -> Digging:
    count = len(segments_of(top).moments)
    here, there = top.nearest_cells(choices.contact), top.nearest_cells(choices.contact + choices.shove)
    distances, others = distances_from(wanted), (top.kind == Kind.TARGET) & ~wanted
    above = (top.height - top.height.flat[nearest_known(~wanted)]) * HEIGHT_UNIT
    on_wanted = distances[here] <= distances_from(others)[here]

    def shares(reach: float, height: float) -> tuple[float, np.ndarray]:
        ring = (distances > 0) & (distances < reach)
        by_object = np.bincount(parts_of(top)[ring & others & (above > height)], minlength=count)
        own = by_object[parts_under(top, choices.contact)] * ~on_wanted
        return by_object.sum() / max(ring.sum(), 1), own / max(by_object.sum(), 1)

    (covered, own_cover), (blocked, own_block) = shares(_ON_IT, _HIGHER), shares(_IN_THE_WAY, _BLOCKING)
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


def _push_merit(features: Clearing) -> np.ndarray:
    """A push's merit, up to 1. The best is a long, deep shove into a crowd, away from the edges."""
    merit = features.shove + np.minimum(features.depth, 1) + features.crowded + features.room_gained / 2
    return np.asarray(np.exp((merit - merit[features.is_push > 0].max(initial=0)) / 4))


def _share_nearby(mask: np.ndarray) -> np.ndarray:
    return np.asarray(2 * cv2.blur(mask.astype(np.float32), (_CROWD_SIDE, _CROWD_SIDE)))


def _room(top: HeightMap, xy: np.ndarray) -> np.ndarray:
    return np.asarray((top.half_size - BORDER - np.abs(xy)).min(axis=1) / _LENGTH)
