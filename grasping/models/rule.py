"""The geometric rule. It is FROZEN: every figure is compared with it, and stored checkpoints build on it."""

import numpy as np

from grasp_envs.planning import contacts, seals

_DEEP_ENOUGH = 0.02
"""A pad that covers this much of an object's side gains nothing from more [m]."""
_SLANT_UNIT, _OFF_CENTRE_UNIT = 0.016, 0.03
"""The slant across a pad, and the difference in the fingers' travel, that each cost one unit of merit [m]."""
_DEPTH_WORTH = 2.0
_SLANT_COST, _LOPSIDED_COST, _CROWDED_COST, _VALLEY_COST, _OBSTACLE_COST = 2.0, 0.5, 0.3, 1.5, 2.0
_LOGITS_PER_MERIT = 2.0

_PERFECT_SEAL = 2.0
_SEAL_COSTS = {
    seals.SLOPE: 0.5, seals.WARP: 1.0, seals.STEEPEST: 1.0, seals.PIT: 1.0, seals.NEAR_DROP: 1.0, seals.NEAR_RISE: 1.0,
    seals.PART_LEVER: 0.7, seals.BURIED: 1.0,
}  # fmt: skip


def rule_logits(fingers: np.ndarray, summary: np.ndarray, seal: np.ndarray) -> np.ndarray:
    """(N,) from those features of `Actions`."""
    return _LOGITS_PER_MERIT * (_merit_of_fingers(fingers, summary) if fingers.shape[1] else _merit_of_cup(seal))


def _merit_of_cup(seal: np.ndarray) -> np.ndarray:
    """Prefer flat, square faces with a margin around the lip, near the middle of an object that lies on top."""
    return _PERFECT_SEAL - seal[:, list(_SEAL_COSTS)].clip(0) @ list(_SEAL_COSTS.values())


def _merit_of_fingers(fingers: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """Prefer deep, centred grasps with room to descend, on faces square to every pad and on a single object."""

    def across_pad(first_column: int) -> np.ndarray:
        """(N, F, 5): beside one edge of the pad, under it in three places, and beside its other edge."""
        return fingers[..., first_column : first_column + contacts.LANES]

    hit = fingers[..., contacts.HIT]
    covered = across_pad(contacts.DEPTH_NEAR)[..., 1:4].max(axis=2) * contacts.DEPTH_SCALE
    depth = covered.clip(0, _DEEP_ENOUGH) / _DEEP_ENOUGH
    merit = _DEPTH_WORTH * np.where(hit > 0, depth, 1).min(axis=1) + hit.mean(axis=1) - 1

    # A face that is square to the pad, or that bulges towards its middle, is antipodal.
    setbacks = across_pad(contacts.SETBACK) * contacts.SETBACK_SCALE
    slant = (np.abs(setbacks[..., 1] - setbacks[..., 3]) + setbacks[..., 2]) / _SLANT_UNIT
    beside = across_pad(contacts.DEPTH_CENTRE).clip(0, 1)
    lopsided = np.abs(beside[..., 0] - beside[..., 4])
    merit = merit - (_SLANT_COST * slant + _LOPSIDED_COST * lopsided).mean(axis=1)

    off_centre = np.ptp(fingers[..., contacts.FREE_TRAVEL] ** 2, axis=1) * contacts.TRAVEL_SCALE / _OFF_CENTRE_UNIT
    crowded = summary[:, contacts.TIGHT] + _CROWDED_COST * summary[:, contacts.CROWDED]
    risks = _VALLEY_COST * fingers[..., contacts.VALLEY] + _OBSTACLE_COST * fingers[..., contacts.OBSTACLE_BEYOND]
    return merit - off_centre - crowded - risks.max(axis=1)
