"""Fixed rules for pushing and digging, for the geometric rule and for checkpoints that learned no values."""

import numpy as np

from grasp_envs.planning.clearance import Terrain
from grasping.models.values.choices import Choices
from grasping.models.values.features import Clearing, clearing_features, digging_features

_PUSH_BELOW = 0.5
"""The best push is worth as much as a grasp with this score."""
_UNCOVERING_WORTH, _PUSHING_ASIDE_WORTH = 0.6, 0.25
"""Likewise, when digging: a sure grasp on all that is in the way, and the best push on it."""


class PlainForesight:
    def worth(self, terrain: Terrain, choices: Choices) -> np.ndarray:
        """Grasp if that is likely to work, and otherwise push."""
        return np.where(choices.is_push, _PUSH_BELOW * _push_merit(clearing_features(terrain, choices)), choices.score)

    def motions(self, terrain: Terrain, choices: Choices, wanted: np.ndarray) -> np.ndarray:
        """Take the wanted object if that is likely to work, and otherwise what is most in its way. This only ranks."""
        near, pushes = digging_features(terrain, choices, wanted), _push_merit(clearing_features(terrain, choices))
        in_the_way = np.sqrt((near.own_cover + near.own_block) / 2)
        aside = _PUSHING_ASIDE_WORTH * pushes * np.maximum(in_the_way, near.on_wanted)
        worth = np.where(choices.is_push, aside, near.takes_wanted + _UNCOVERING_WORTH * choices.score * in_the_way)
        return 1 / np.maximum(worth, 1e-3)


def _push_merit(of: Clearing) -> np.ndarray:
    """Up to 1: a long, deep shove into a crowd, that keeps things away from the edges."""
    merit = of.shove + np.minimum(of.depth, 1) + of.crowded + of.room_gained / 2
    return np.asarray(np.exp((merit - merit[of.is_push > 0].max(initial=0)) / 4))
