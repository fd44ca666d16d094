"""What is known of how an attempt went: all that a model may be trained to predict."""

import math
from typing import NamedTuple

import numpy as np

from grasp_envs.attempt import Attempt, GraspedObject, content_hash
from grasp_envs.geometry.transforms import approach_rotation
from grasp_envs.grasp import Outcome

_DISTURBED = 0.02
"""Another object that ends this far from where it was has been disturbed [m]."""


class Truth(NamedTuple):
    """NaN stands for what was not recorded, as most of this is not on a real robot."""

    outcome: Outcome
    disturbed: float
    """1 or 0."""
    lever: tuple[float, ...]
    """From the grasp point to the gripped object's centre of mass, in the grasp's frame [m]."""
    mass: float
    raised: float
    turned: float
    """These three are as in `GraspedObject`."""
    draw: int
    """64 random bits that all attempts on one view of a scene share, for bootstrapping."""

    @property
    def held(self) -> bool:
        return self.outcome == Outcome.SUCCESS

    @staticmethod
    def of(attempt: Attempt) -> "Truth":
        load = GraspedObject.from_labels(attempt.labels)
        lever = (load.centre - attempt.position) @ approach_rotation(attempt.approach, attempt.yaw)
        return Truth(
            outcome=attempt.outcome,
            disturbed=math.nan if attempt.moved is None else float(np.any(attempt.moved > _DISTURBED)),
            lever=tuple(lever.tolist()),
            mass=load.mass,
            raised=load.raised,
            turned=load.turned,
            draw=int(content_hash(f"{attempt.episode} {attempt.step}".encode()), 16),
        )
