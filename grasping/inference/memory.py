"""Remembering failed grasps for as long as the scene around them stays as it was."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.clearance import Terrain
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Kind, Observation
from grasping.inference.candidates import Nearness, Poses

_SURROUNDINGS = 0.04
"""How far around a failed grasp the scene is watched [m]."""
_CHANGED_HEIGHT, _CHANGED_AREA = 0.006, 1e-4
"""It has changed if this much of it [m²] is higher or lower by this much [m], in patches wider than an edge's noise."""
_RULED_OUT = Nearness(0.018, math.radians(30))
_COST_PER_FAILURE = 1.5
"""In logits, for all grasps on an object that one has failed on, so that the others get their turn."""
_MOST_FAILURES = 5
"""After this many on one object, nothing more is tried on it."""
_SAME_THING = 0.1
"""A failed grasp may have moved what lies this near to it [m]."""


@dataclass(frozen=True, eq=False)
class _Failure:
    grasp: Grasp
    scene: Observation
    has_moved: bool = False
    """A failed grasp has shifted its object since. The same grasp may now work, but the object is still suspect."""


class Memory:
    def __init__(self) -> None:
        self._failures: list[_Failure] = []
        self._just_failed: Grasp | None = None

    def add(self, grasp: Grasp, scene: Observation) -> None:
        self._failures.append(_Failure(grasp, scene))
        self._just_failed = grasp

    def look(self, scene: Observation) -> None:
        """Forget the failures around which this view from above differs, unless a failure made the difference."""
        kept, last = [], self._just_failed
        for failure in self._failures:
            if not _has_changed(failure, scene):
                kept.append(failure)
            elif last and np.linalg.norm(last.position - failure.grasp.position) < _SAME_THING:
                kept.append(_Failure(failure.grasp, scene, has_moved=True))
        self._failures, self._just_failed = kept, None

    def failures_by_segment(self, terrain: Terrain, gripper: Gripper) -> np.ndarray:
        """For the scene that was last looked at: how often this gripper has failed on each of its segments."""
        scene = terrain.observation
        places = np.array([_pose_in(scene, each.grasp)[0] for each in self._of(gripper)]).reshape(-1, 3)
        return np.bincount(terrain.parts_under(places), minlength=len(terrain.segments.moments))

    def penalty(self, terrain: Terrain, gripper: Gripper, poses: Poses) -> np.ndarray:
        """In logits, for actions in that scene. Infinite rules an action out."""
        failures = self.failures_by_segment(terrain, gripper)[terrain.parts_under(poses.position)]
        is_ruled_out = failures >= _MOST_FAILURES
        for failure in self._of(gripper):
            is_ruled_out[poses.near(*_pose_in(terrain.observation, failure.grasp), _RULED_OUT)] |= not failure.has_moved
        return np.where(is_ruled_out, np.inf, _COST_PER_FAILURE * failures)

    def _of(self, gripper: Gripper) -> list[_Failure]:
        return [each for each in self._failures if each.grasp.gripper == gripper.name]


def _pose_in(scene: Observation, grasp: Grasp) -> tuple[np.ndarray, float, np.ndarray]:
    """Position, yaw and approach, as `Poses` has them."""
    R_scene_grasp = scene.rotation.T @ grasp.T_world_grasp[:3, :3]
    return (grasp.position - scene.center) @ scene.rotation, math.atan2(*R_scene_grasp[1::-1, 0]), -R_scene_grasp[:, 2]


def _has_changed(failure: _Failure, now: Observation) -> bool:
    """Compared at the same points of the world, since the two grids need not be the same."""
    before, steps = failure.scene, np.arange(-_SURROUNDINGS, _SURROUNDINGS, CELL)
    offsets = np.stack([*np.meshgrid(steps, steps), np.zeros((len(steps),) * 2)], axis=-1)
    points = failure.grasp.position + offsets @ before.rotation.T
    heights, known = [], np.ones(offsets.shape[:2], bool)
    for scene in (before, now):
        cells = scene.nearest_cells((points - scene.center) @ scene.rotation[:, :2])
        heights.append(scene.height[cells] * HEIGHT_UNIT + scene.center @ before.rotation[:, 2])
        known &= scene.kind[cells] != Kind.UNKNOWN
    differs = known & (np.abs(heights[0] - heights[1]) > _CHANGED_HEIGHT)
    patches = cv2.morphologyEx(differs.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return int(patches.sum()) * CELL**2 > _CHANGED_AREA
