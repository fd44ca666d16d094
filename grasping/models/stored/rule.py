"""The geometric rule. Every figure is compared with it, and `two-stage-1` learns what to add to it."""

import numpy as np

from grasp_envs.planning.candidates import Candidates
from grasp_envs.planning.fingers import LANES
from grasping.models.stored import finger_features, seal_features
from grasping.models.stored.features import features_of

# The rule adds up merits and costs, in a unit of its own. A grasp with a sum of 0 is a fair one.
_LOGITS_PER_MERIT = 2.0
_DEPTH_WORTH = 2.0  # For pads that all reach deep enough.
_DEEP_ENOUGH = 0.02  # [m] A pad that covers this much of an object's side gains nothing from more.
_SLANT_UNIT = 0.016  # [m] The slant across a pad that counts as 1.
_SLANT_COST = 2.0  # A slanting face squeezes out from between the pads.
_OFF_CENTRE_UNIT = 0.03  # [m] The difference in the fingers' travel that costs 1, since it pushes the object.
_LOPSIDED_COST = 0.5  # For an object that goes on past only one edge of the pad, and so will turn.
_CROWDED_COST = 0.3  # For having to stop higher if everything were 6 mm wider.
_VALLEY_COST = 1.5  # For a valley between the fingers, which is likely the gap between two objects.
_OBSTACLE_COST = 2.0  # For an obstacle between the fingers.
_PERFECT_SEAL = 2.0  # A cup's merit before these costs, each of which is per unit of its feature.
_SEAL_COSTS = {
    seal_features.SLOPE: 0.5,
    seal_features.WARP: 1.0,
    seal_features.STEEPEST: 1.0,
    seal_features.PIT: 1.0,
    seal_features.NEAR_DROP: 1.0,
    seal_features.NEAR_RISE: 1.0,
    seal_features.PART_LEVER: 0.7,
    seal_features.BURIED: 1.0,
}


class Rule:
    """The rule as a `Scorer`."""

    def score(self, candidates: Candidates) -> np.ndarray:
        return rule_logits(*features_of(candidates))


def rule_logits(fingers: np.ndarray, summary: np.ndarray, seal: np.ndarray) -> np.ndarray:
    """A logit for each of N candidates, from their `Features`."""
    return _LOGITS_PER_MERIT * (_merit_of_fingers(fingers, summary) if fingers.shape[1] else _merit_of_cup(seal))


def _merit_of_cup(seal: np.ndarray) -> np.ndarray:
    """Prefer flat, square faces with a margin around the lip, near the middle of an object that lies on top."""
    return _PERFECT_SEAL - seal[:, list(_SEAL_COSTS)].clip(0) @ list(_SEAL_COSTS.values())


def _merit_of_fingers(fingers: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """Prefer deep, centred grasps with room to descend, on faces square to every pad and on a single object."""

    def across_pad(first_column: int) -> np.ndarray:
        """(N, F, 5): beside one edge of the pad, under it in three places, and beside its other edge."""
        return fingers[..., first_column : first_column + LANES]

    hit = fingers[..., finger_features.HIT]
    covered = across_pad(finger_features.DEPTH_NEAR)[..., 1:4].max(axis=2) * finger_features.DEPTH_SCALE
    depth = covered.clip(0, _DEEP_ENOUGH) / _DEEP_ENOUGH
    merit = _DEPTH_WORTH * np.where(hit > 0, depth, 1).min(axis=1) + hit.mean(axis=1) - 1

    # A face that is square to the pad, or that bulges towards its middle, is antipodal.
    setbacks = across_pad(finger_features.SETBACK) * finger_features.SETBACK_SCALE
    slant = (np.abs(setbacks[..., 1] - setbacks[..., 3]) + setbacks[..., 2]) / _SLANT_UNIT
    beside = across_pad(finger_features.DEPTH_CENTRE).clip(0, 1)
    lopsided = np.abs(beside[..., 0] - beside[..., 4])
    merit = merit - (_SLANT_COST * slant + _LOPSIDED_COST * lopsided).mean(axis=1)

    off_centre = (
        np.ptp(fingers[..., finger_features.FREE_TRAVEL] ** 2, axis=1) * finger_features.TRAVEL_SCALE / _OFF_CENTRE_UNIT
    )
    crowded = summary[:, finger_features.TIGHT] + _CROWDED_COST * summary[:, finger_features.CROWDED]
    risks = (
        _VALLEY_COST * fingers[..., finger_features.VALLEY]
        + _OBSTACLE_COST * fingers[..., finger_features.OBSTACLE_BEYOND]
    )
    return merit - off_centre - crowded - risks.max(axis=1)
