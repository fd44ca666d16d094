"""A fixed jaw must come down close beside the object.

Otherwise the moving jaw has to shove the object across the gap. A hinged one also presses downwards as it does, and
jams the object against the table before the fixed jaw has any hold.
"""

from collections.abc import Sequence

import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.planning import contacts

_MAX_GAP = 0.005
"""Between a fixed jaw and the object [m]. At 9 mm a hinged jaw already twists a box out in half of its deep grasps."""


def near_fixed_jaw(openings: Sequence[Opening], fingers: np.ndarray) -> np.ndarray | slice:
    """An index of the grasps to keep, given their `Contacts.fingers`. If none is near enough, all are kept."""
    if (jaw := openings[0].fixed_jaw) is None:
        return slice(None)
    is_near = fingers[:, jaw, contacts.FREE_TRAVEL] ** 2 * contacts.TRAVEL_SCALE <= _MAX_GAP
    return is_near if is_near.any() else slice(None)
