"""What a policy needs of whatever ranks its candidates. Nothing here needs torch."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.special import expit, logit

from grasp_envs.attempt import Attempt
from grasp_envs.planning.candidates import Candidates

# How much of the gripper a network may see: open and closed, only open, or only how far it is opened.
ModelType = Literal["adagrasp", "adagrasp_init_only", "scene_only"]

# How a grasp may end, as columns of a table of chances. The second and third are given that it fails. A grasp disturbs
# if another object is moved.
HELD, SLIPPED, COLLIDED, DISTURBED_IF_HELD, DISTURBED_IF_NOT = range(5)
ENDINGS = 5

_SLOPE_LIMITS = (0.05, 20)  # A calibration's slope stays positive, and finite even if its attempts separate perfectly.
_OFFSET_LIMITS = (-20, 20)  # [logits] Its offset stays finite even if they all end alike.


class Scorer(Protocol):
    """A network, the rule, chance, or your own."""

    def score(self, candidates: Candidates) -> np.ndarray:
        """A logit for each, (N,). They are all that one pass of a search found for one tool, and at least one."""


class Refinement(NamedTuple):
    """What a second stage says of N candidates."""

    logits: np.ndarray  # (N,) At the best height for each.
    lifts: np.ndarray  # (N,) [m] How far above the candidate that is.
    misfit: np.ndarray  # (N, 2) How far a hand should go along its x [m], and turn [rad], to grip evenly and squarely.


@runtime_checkable
class Refiner(Protocol):
    """A scorer with a second stage, which is slower and surer than `score`. The search asks it about a shortlist."""

    def refine(self, candidates: Candidates) -> Refinement:
        """They may lie anywhere, but each is as low as geometry puts it."""


@runtime_checkable
class Trainable(Protocol):
    """A scorer that learns, or a copy of one that a worker acts with."""

    def examples(self, candidates: Candidates) -> Sequence[Any] | np.ndarray:
        """Each candidate in the form that it is learned from."""


class Forecast(NamedTuple):
    """How N grasps may end. All but the first are probabilities, (N,)."""

    disagreement: np.ndarray  # (N, heads): how far each head's logit is from the one that they give together.
    slipped: np.ndarray  # Given that the grasp fails.
    collided: np.ndarray  # Given that the grasp fails.
    disturbed_if_held: np.ndarray  # That another object is moved, given that the grasp holds.
    disturbed_if_not: np.ndarray  # The same, given that it fails.

    def uncertainty(self, logits: np.ndarray) -> np.ndarray:
        """The standard deviation of the heads' probabilities, for grasps with these logits."""
        return np.asarray(expit(logits[:, None] + self.disagreement).std(axis=1))

    def outcomes(self, held: np.ndarray) -> dict[str, np.ndarray]:
        """The probability of each outcome, for grasps that are this likely to hold."""
        return {
            "held": held,
            "slipped": (1 - held) * self.slipped,
            "collided": (1 - held) * self.collided,
            "disturbed": held * self.disturbed_if_held + (1 - held) * self.disturbed_if_not,
        }


@runtime_checkable
class Forecaster(Protocol):
    """A scorer that can say more of a few candidates."""

    def forecast(self, candidates: Candidates) -> Forecast: ...


class ScoreCalibration(NamedTuple):
    """From logits to probabilities, by Platt scaling. The slopes are positive, so a tool's ranking never changes.

    A network's own probabilities are skewed, since a search finds the grasps that it overrates. It overrates cups most,
    whose seal depends on less than a camera shows. So their logits are first brought to the scale of a hand's.
    """

    slope: float = 1.0
    offset: float = 0.0
    cup_slope: float = 1.0
    cup_offset: float = 0.0

    def aligned(self, logits: np.ndarray, is_cup: np.ndarray | bool) -> np.ndarray:
        """A scorer's logits on the scale that all tools share, which is the one that the next two methods use."""
        return np.where(is_cup, self.cup_slope * logits + self.cup_offset, logits)

    def probability(self, logits: np.ndarray | float) -> np.ndarray:
        return expit(self.slope * np.asarray(logits, float) + self.offset)

    def logit(self, probabilities: np.ndarray | float) -> np.ndarray:
        return (logit(probabilities) - self.offset) / self.slope

    def scorers_logit(self, probabilities: np.ndarray, is_cup: np.ndarray) -> np.ndarray:
        """What the scorer said of grasps that got these scores."""
        aligned = self.logit(probabilities)
        return np.where(is_cup, (aligned - self.cup_offset) / self.cup_slope, aligned)

    def refit(
        self, logits: np.ndarray, successes: np.ndarray, is_cup: np.ndarray | bool = False, firmness: float = 1.0
    ) -> "ScoreCalibration":
        """The logits must predate training on these attempts. With few of them the fit stays near this one.

        It has the weight of about ten times `firmness` attempts.
        """
        from scipy.optimize import minimize  # Slow to import, and predicting does without it.

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            fit, change = ScoreCalibration(*parameters), parameters - self
            aligned = fit.aligned(logits, is_cup)
            z = fit.slope * aligned + fit.offset
            error = expit(z) - successes
            of_cups = fit.slope * error * is_cup
            value = (np.logaddexp(0, z) - successes * z).sum() + firmness * change @ change
            gradient = np.array([error @ aligned, error.sum(), of_cups @ logits, of_cups.sum()])
            return value, gradient + 2 * firmness * change

        return ScoreCalibration(*minimize(loss, self, jac=True, bounds=[_SLOPE_LIMITS, _OFFSET_LIMITS] * 2).x.tolist())

    def as_stored(self) -> dict[str, float]:
        """Without the cups' terms if they change nothing, as is so for the architectures that predate them."""
        return self._asdict() if self[2:] != (1, 0) else {"slope": self.slope, "offset": self.offset}


def examples_of_attempts(scorer: Trainable, attempts: Sequence[Attempt]) -> list[Any]:
    """One example for each attempt, in the same order. Each is seen along its own approach, as when it was chosen."""
    groups: dict[tuple[object, ...], list[Attempt]] = {}
    for attempt in attempts:
        tool = attempt.gripper, len(attempt.opening.fingers)
        groups.setdefault((attempt.capture, attempt.approach.tobytes(), tool), []).append(attempt)
    examples: dict[Attempt, Any] = {}
    for group in groups.values():
        height_map = group[0].capture.project(group[0].approach)
        positions, yaws = zip(*(height_map.from_world(each.position, each.yaw) for each in group), strict=True)
        openings = list(dict.fromkeys(each.opening for each in group))
        numbers = np.array([openings.index(each.opening) for each in group])
        candidates = Candidates(height_map, openings, numbers, np.array(positions), np.array(yaws))
        examples.update(zip(group, scorer.examples(candidates), strict=True))
    return [examples[attempt] for attempt in attempts]
