"""Two small networks, each of which gives a choice's value as what it brings now and what it leaves for later."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from grasp_envs.planning.clearance import Terrain
from grasping.models.layers import Layer, Stack
from grasping.models.values.choices import Choices
from grasping.models.values.features import Clearing, Digging, clearing_features, digging_features, table

MOST_MOTIONS = 10.0
"""A target that takes more, or never comes out, counts as taking this many."""
STACKS = {
    "later_lifts": Stack(len(Clearing._fields), (Layer(48), Layer(24), Layer(1))),
    "later_motions": Stack(len(Clearing._fields) + len(Digging._fields), (Layer(48), Layer(24), Layer(1))),
}
_SCORE, _TAKES_WANTED = Clearing._fields.index("score"), len(Clearing._fields) + Digging._fields.index("takes_wanted")


@dataclass(frozen=True, eq=False)
class Values:
    """The same code runs on numpy's arrays and on torch's tensors."""

    run: Callable[[str, Any], Any]
    """Applies the stack of that name."""
    discount: float
    knows_pushes: bool

    def worth(self, terrain: Terrain, choices: Choices) -> np.ndarray:
        return np.asarray(self.lifts_of(table(clearing_features(terrain, choices))))

    def motions(self, terrain: Terrain, choices: Choices, wanted: np.ndarray) -> np.ndarray:
        features = table(clearing_features(terrain, choices), digging_features(terrain, choices, wanted))
        return np.asarray(self.motions_of(features))

    def lifts_of(self, features: Any) -> Any:
        """The expected number of objects lifted from here on, each discounted for the motions before it."""
        return features[..., _SCORE] + self.discount * self.later_lifts(features)

    def motions_of(self, features: Any) -> Any:
        return 1 + (1 - features[..., _TAKES_WANTED]) * self.later_motions(features).clip(1, MOST_MOTIONS)

    def later_lifts(self, features: Any) -> Any:
        """The value of the next scene."""
        return 1 + self.run("later_lifts", features)[..., 0]

    def later_motions(self, features: Any) -> Any:
        """Those that are needed after this one, given that it does not lift the wanted object."""
        return 2 + self.run("later_motions", features)[..., 0]
