"""The teacher: a small network that tells from the true shapes how a grasp will end, far faster than physics can.

It never acts. It only gives labels to the network that does. Workers run it, so nothing here needs torch, and
`teacher_fitting` trains it. It is an ensemble: each weight has a first axis for the members.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from grasp_envs.sim.contacts import Contacts, Finger, Lip, Load
from grasping.models.scorer import ENDINGS

Array = Any  # Of numpy or of torch.

MEMBERS = 3  # Their mean is steadier than one, and has fewer errors for a search to find.
_PART_WIDTH = 48
_TRUNK_WIDTHS = (96, 48)


def layer_shapes(is_cup: bool) -> dict[str, tuple[int, int]]:
    """The inputs and outputs of each layer. Fingers and cups have a network each."""
    return {
        "part_1": (len(Lip._fields if is_cup else Finger._fields), _PART_WIDTH),
        "part_2": (_PART_WIDTH, _PART_WIDTH),
        "from_parts": (_PART_WIDTH, _TRUNK_WIDTHS[0]),
        "from_load": (len(Load._fields), _TRUNK_WIDTHS[0]),
        "trunk": _TRUNK_WIDTHS,
        "endings": (_TRUNK_WIDTHS[1], ENDINGS),
    }


def endings_of(weights: Mapping[str, Array], parts: Array, shares: Array, load: Array) -> Array:
    """Each member's logits, (members, N, `ENDINGS`), for arrays like those of `Contacts` with a first axis for members.

    Every finger goes through the same layers, and their results are averaged with the weights in `shares`, (..., F, 1).
    So their number and order do not matter.
    """

    def layer(name: str, values: Array) -> Array:
        return values @ weights[name] + weights[f"{name}_bias"]

    members, count, fingers, fields = parts.shape
    parts = layer("part_2", layer("part_1", parts.reshape(members, count * fingers, fields)).clip(0)).clip(0)
    pooled = (parts.reshape(-1, count, fingers, _PART_WIDTH) * shares).sum(axis=2)
    return layer("endings", layer("trunk", (layer("from_parts", pooled) + layer("from_load", load)).clip(0)).clip(0))


@dataclass(frozen=True, eq=False)
class Teacher:
    fingers: Mapping[str, np.ndarray] | None  # The weights. There are none until enough attempts have been seen.
    cups: Mapping[str, np.ndarray] | None

    def knows(self, is_cup: bool) -> bool:
        return (self.cups if is_cup else self.fingers) is not None

    def chances(self, contacts: Contacts) -> np.ndarray:
        """(N, `ENDINGS`): the mean of the members' answers."""
        weights, fingers = self.cups if contacts.is_cup else self.fingers, contacts.parts.shape[1]
        assert weights is not None
        logits = endings_of(weights, contacts.parts[None], np.float32(1 / fingers), contacts.load[None])
        return np.asarray(expit(logits).mean(axis=0))
