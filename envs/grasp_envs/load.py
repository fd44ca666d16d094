"""The object that a hand closed on, as only a simulator knows it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_LABEL = "load"


class Load(NamedTuple):
    centre: np.ndarray
    """Of mass, in the world frame, before the attempt [m]."""
    mass: float
    raised: float
    turned: float
    """How far it rose [m] and turned [rad] for as long as the hand touched it."""

    def to_labels(self) -> dict[str, np.ndarray]:
        """For `Attempt.labels`."""
        return {_LABEL: np.array([*self.centre, self.mass, self.raised, self.turned], np.float32)}

    @staticmethod
    def from_labels(labels: Mapping[str, np.ndarray]) -> "Load":
        """All NaN if they hold none."""
        values = labels.get(_LABEL, np.full(6, np.nan))
        return Load(values[:3], *values[3:].tolist())
