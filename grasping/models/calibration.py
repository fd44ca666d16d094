"""From logits to probabilities. Balanced, surprise-weighted sampling skews the network's own."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit


class ScoreCalibration(NamedTuple):
    """Platt scaling. The slope is positive, so the ranking of actions never changes."""

    slope: float = 1.0
    offset: float = 0.0

    def probability(self, logits: np.ndarray | float) -> np.ndarray:
        return expit(self.slope * np.asarray(logits, float) + self.offset)

    def logit(self, probabilities: np.ndarray | float) -> np.ndarray:
        return (logit(probabilities) - self.offset) / self.slope

    def refit(self, logits: np.ndarray, successes: np.ndarray) -> "ScoreCalibration":
        """The logits must predate training on these attempts. With few of them the fit stays near this one."""
        from scipy.optimize import minimize  # Slow to import, and predicting does without it.

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            z, change = parameters[0] * logits + parameters[1], parameters - self
            error = expit(z) - successes
            value = (np.logaddexp(0, z) - successes * z).sum() + change @ change
            return value, np.array([error @ logits, error.sum()]) + 2 * change

        return ScoreCalibration(*minimize(loss, self, jac=True, bounds=[(0.05, 20), (-20, 20)]).x.tolist())
