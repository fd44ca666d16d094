"""`Layout`: where the arm, the two bins and a post stand in a simulated cell, and what the source is filled with."""

import math
from dataclasses import dataclass, replace

import numpy as np

from grasp_envs.geometry.transforms import Z, inverse, pose, rotation_about
from grasp_envs.perception.fixtures import Box
from grasp_envs.setup.workspace import Workspace
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.sim.scene import BinSize, Scene
from grasping.cell.arm import Arm
from grasping.flags import WorldFlags
from grasping.simulators import load_sampler

_TOTE = (0.4, 0.3, 0.14)  # [m] The tote of docs/evaluation.md.
_SHORT_ARM = 0.6  # [m] An arm whose links add up to less than this gets trays in place of totes.
_TRAY = (0.18, 0.12, 0.03)  # [m]
_WIDE_TRAY = (0.24, 0.15, 0.03)  # [m] Its destination also has room for the open hand beside what lies there.
_TRAY_DISTANCE = 0.19  # [m] From such an arm's base.
_TOTE_DISTANCES = (0.43, 0.48)  # [m] Nearer, the hand does not fit beside the base. Further, it cannot rise enough.
_SHARE_OF_LENGTH = 0.57  # Within those, a tote stands at this share of the arm's length.
_POST_BEYOND = 0.07  # [m] The post stands this far beyond the corner of the square that the base and the bins make.
_LEAST_HEIGHT = 0.07  # [m] Things may be this thick, even in a tray.


@dataclass(frozen=True)
class Layout:
    """The source is at the origin. The arm faces the corner between the two bins, where the post stands."""

    bin_size: BinSize
    distance: float  # [m] From the arm's base to the middle of each bin.

    @staticmethod
    def of(arm: Arm) -> "Layout":
        length = sum(np.linalg.norm(joint.T_parent_child[:3, 3]) for joint in arm.mechanism.joints[1:])
        if length < _SHORT_ARM:
            return Layout(_TRAY, _TRAY_DISTANCE)
        return Layout(_TOTE, float(np.clip(_SHARE_OF_LENGTH * length, *_TOTE_DISTANCES)))

    @property
    def has_trays(self) -> bool:
        return self.bin_size == _TRAY

    @property
    def T_world_base(self) -> np.ndarray:
        return pose(rotation_about(Z, math.pi / 4), (0, -self.distance, 0))

    @property
    def T_destination_source(self) -> np.ndarray:
        """The quarter turn about the arm's base that takes the source to the destination."""
        return self.T_world_base @ pose(rotation_about(Z, -math.pi / 2)) @ inverse(self.T_world_base)

    @property
    def source(self) -> Workspace:
        return Workspace.bin((0, 0, 0), self.bin_size, clear_above=self._height)

    @property
    def destination(self) -> Workspace:
        size = _WIDE_TRAY if self.has_trays else self.bin_size
        return Workspace.bin(self.T_destination_source[:3, 3].tolist(), size, yaw=-math.pi / 2)

    @property
    def post(self) -> Box:
        x, y = self.distance + _POST_BEYOND, _POST_BEYOND
        return Box((x, y, 0.7 * self.distance), (0.04, 0.04, 1.4 * self.distance))

    @property
    def _height(self) -> float:
        return max(self.bin_size[2], _LEAST_HEIGHT)

    def sampler(self, flags: WorldFlags) -> EpisodeSampler:
        """It draws the objects that the flags name, of those that fit the source."""
        flags = replace(flags, bin=(*self.bin_size[:2], self._height), gripper_types=("parallel_80",))
        return load_sampler(flags, replace(flags.scene_settings(), clear_above=self._height), "test")

    def scene(self, sampler: EpisodeSampler, seed: int, number: int = 0) -> Scene:
        return replace(sampler.episode(seed, number).scene, bin=self.bin_size)
