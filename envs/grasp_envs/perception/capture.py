"""`Capture`, the result of perception: the surfaces, free space, unseen space and fixtures of one scene."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import inverse, unit
from grasp_envs.perception.fixtures import Box, with_fixtures
from grasp_envs.perception.free_space import Surroundings
from grasp_envs.perception.height_map import HeightMap, Kind
from grasp_envs.perception.tilting import Region, around_targets, tilted

MAX_TILT = 1.4  # [rad] The furthest that an approach may be from straight down: about 80°.
_STRAIGHT_DOWN = 1e-3  # [rad] A smaller tilt is only rounding.


@dataclass(frozen=True, eq=False)
class Capture:
    """What the cameras saw of a scene. Replay buffers keep its first two fields.

    The capture's own frame is that of `seen`'s grid: on the table, with z up.
    """

    seen: HeightMap
    """The height map from straight above, without the fixtures."""
    fixtures: tuple[Box, ...] = ()
    """The boxes that were declared or found, in the capture's own frame."""
    rim: float = 0.0
    """The height of the container's rim, or 0 on a table [m]."""
    surroundings: Surroundings | None = None
    """The cameras' rays, and what stands beyond the map."""
    floor: np.ndarray | None = None
    """A mask of the cells on which a thing to pick could lie."""
    other_things: np.ndarray | None = None
    """A mask of the things to pick that are no targets, since they are too tall, or too thin for the camera."""
    open_sides: tuple[Box, ...] = ()
    """Where the container goes on beyond the view, in the capture's own frame."""
    refusal: str | None = None
    """Why nothing may be grasped in this frame, such as that the container has moved."""
    has_invisible_target: bool = False
    """Whether a target mask marks something that gave no depth."""
    wanted: np.ndarray | None = None
    """When digging, the cells of the one target that is to come out. The other targets may be moved."""

    @cached_property
    def top(self) -> HeightMap:
        """The height map from straight above, with the fixtures."""
        return with_fixtures(self.seen, self.fixtures, np.eye(4)) if self.fixtures else self.seen

    def with_targets(self, mask: np.ndarray) -> "Capture":
        """A copy in which the targets outside this mask of cells are obstacles."""
        maps = self.seen.maps.copy()
        maps[2, (self.seen.kind == Kind.TARGET) & ~mask] = Kind.OBSTACLE
        return replace(self, seen=replace(self.seen, maps=maps))

    def with_clearance(self, clearance: float) -> "Capture":
        """A copy in which a hand keeps this much room to all that it does not grip [m]."""
        return replace(self, seen=replace(self.seen, clearance=clearance)) if clearance else self

    def tilt_of(self, approach: np.ndarray) -> float:
        """The angle of a vector of the world from straight down onto the table [rad]."""
        return float(np.arccos(np.clip(-unit(approach) @ self.seen.rotation[:, 2], -1, 1)))

    def is_tilted(self, approach: np.ndarray) -> bool:
        return self.tilt_of(approach) > _STRAIGHT_DOWN

    def project(self, approach: np.ndarray, region: Region | None = None) -> HeightMap:
        """The height map that a hand sees when it moves along this vector of the world.

        A tilted map covers `region`, which is in the capture's own frame, or else all the targets.
        """
        if not self.is_tilted(approach):
            return self.top
        tilt = self.tilt_of(approach)
        require(
            tilt < MAX_TILT + _STRAIGHT_DOWN, f"the approach is {tilt:.2f} rad from vertical; the limit is {MAX_TILT}."
        )
        view = tilted(self.seen, -unit(approach) @ self.seen.rotation, region or around_targets(self.seen))
        T_view_capture = inverse(view.T_world_grid) @ self.seen.T_world_grid
        return with_fixtures(view, self.fixtures, T_view_capture) if self.fixtures else view
