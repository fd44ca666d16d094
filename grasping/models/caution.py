"""Fixed costs, so that of grasps that the network rates alike, the best is centred and has room to descend.

They are FROZEN: stored checkpoints act by them.
"""

import numpy as np

from grasp_envs.planning.contacts import CROWDED, FREE_TRAVEL, TIGHT, TRAVEL_SCALE

_PUSH_COST, _MOST_PUSH_COST = 20.0, 0.8
"""In logits: per metre that one finger travels further than another, and at most."""
_SNUG_COST, _SNUG = 0.8, 0.012
"""In logits, for a finger that comes down right beside its object; and the gap at which that has faded to 0 [m]."""
_TIGHT_COST, _CROWDED_COST = 1.0, 0.3
"""In logits, for a gripper that would have to stop higher if everything were 2 mm wider, and 6 mm."""


def caution(fingers: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """In logits, from the finger features and the grasp features of one action or of many."""
    travels = fingers[..., FREE_TRAVEL] ** 2 * TRAVEL_SCALE
    return (
        np.minimum(_PUSH_COST * np.ptp(travels, axis=-1), _MOST_PUSH_COST)
        + _SNUG_COST * (1 - travels.min(axis=-1) / _SNUG).clip(0)
        + _TIGHT_COST * summary[..., TIGHT].clip(0)
        + _CROWDED_COST * summary[..., CROWDED].clip(0)
    )
