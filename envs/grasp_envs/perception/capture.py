"""What the cameras saw of a scene, in the world: surfaces, free space, unknown space and fixtures."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import inverse, unit
from grasp_envs.perception.fixtures import Box, with_fixtures
from grasp_envs.perception.free_space import FreeSpace
from grasp_envs.perception.height_map import HeightMap, Kind
from grasp_envs.perception.tilting import Region, around_targets, tilted

MAX_TILT = 1.4
"""Of an approach from straight down [rad]: about 80°."""
_STRAIGHT_DOWN = 1e-3
"""A tilt below this is rounding [rad]."""


@dataclass(frozen=True, eq=False)
class Capture:
    """Its own frame is that of `seen`'s grid: on the table, with z up. Replay buffers keep the first two fields."""

    seen: HeightMap
    """From straight above, without the fixtures."""
    fixtures: tuple[Box, ...] = ()
    free_space: tuple[FreeSpace, ...] = ()
    clear_above: float | None = None
    """The height from which space outside all views was declared to be free."""
    has_invisible_target: bool = False
    """Whether a target mask marks something that gave no depth."""
    wanted: np.ndarray | None = None
    """When digging, the cells of the one target that is to come out. The other targets may be moved."""

    @cached_property
    def top(self) -> HeightMap:
        """The height map from straight above."""
        return with_fixtures(self.seen, self.fixtures, np.eye(4)) if self.fixtures else self.seen

    def with_targets(self, mask: np.ndarray) -> "Capture":
        """All other targets have become obstacles."""
        maps = self.seen.maps.copy()
        maps[2, (self.seen.kind == Kind.TARGET) & ~mask] = Kind.OBSTACLE
        return replace(self, seen=replace(self.seen, maps=maps))

    def tilt_of(self, approach: np.ndarray) -> float:
        return float(np.arccos(np.clip(-unit(approach) @ self.seen.rotation[:, 2], -1, 1)))

    def is_tilted(self, approach: np.ndarray) -> bool:
        return self.tilt_of(approach) > _STRAIGHT_DOWN

    def project(self, approach: np.ndarray, region: Region | None = None) -> HeightMap:
        """The height map that a hand sees when it moves along this vector of the world.

        A tilted one covers `region`, which is in the capture's own frame, or else all the targets.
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
