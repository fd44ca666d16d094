"""What the cameras saw of a scene, in the world."""

from dataclasses import dataclass

from grasp_envs.sensing.observation import Observation
from grasp_envs.sensing.workspace import Box


@dataclass(frozen=True, eq=False)
class Capture:
    top: Observation
    """Looking straight down."""
    fixtures: tuple[Box, ...] = ()
    """In the frame of `top`'s grid."""
