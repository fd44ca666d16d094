"""Remembering failed grasps, and pushes that have led to nothing yet, while the scene stays as it was."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.pushes import Pushes
from grasp_envs.planning.segments import parts_under, segments_of
from grasping.planner.ranking import GraspPoses, Nearness

_RULED_OUT = Nearness(0.018, math.radians(30))  # A grasp this near to one that failed would fail in the same way.
# A failure says that an object is heavier or more awkward than it looks, so other grasps on it lose some of their
# score. The next three are rounded from a fit to how often retries held, in totes of the `tune` objects.
_COST_PER_FAILURE = 1.0  # [logits]
_OTHER_TOOLS_SHARE = 0.4  # So much of that cost goes for the other tools too.
_SUSPECT_RANGE = 0.15  # [m] Beyond its part, the cost fades over this way. An object may have rolled, or look like two.
_MAX_FAILURES = 5  # After this many on one object, nothing more is tried on it, so that the loop ends.
_LEAST_WEIGHT = 0.2  # A failure that counts for less is forgotten, so that none outlasts a refill for long.

_SURROUNDINGS = 0.04  # [m] The scene is watched this far around a failed grasp, which is about where the fingers go.
_CHANGED_HEIGHT = 0.006  # [m] A cell has changed if its height has by this much, which noise does not explain.
_CHANGED_AREA = 1e-4  # [m²] The scene has changed if this much of it has, in patches wider than an edge's noise.
_SAME_OBJECT = 0.1  # [m] A failed grasp may have moved what lies this near to it.
_LIFTED_WITH = 0.05  # [m] A successful grasp this near to a failed one has most likely taken the same object.


@dataclass(frozen=True, eq=False)
class _Failure:
    grasp: Grasp
    scene: HeightMap
    # Whether a motion has changed its surroundings since. The same grasp may then work, but the object is suspect.
    has_moved: bool = False
    weight: float = 1.0  # It halves whenever a neighbour is lifted or pushed, which may have been what was in the way.


class Memory:
    def __init__(self) -> None:
        self._failures: list[_Failure] = []
        self._last: Action | None = None  # What was run since the last look.
        self._last_succeeded = False
        self._pushes: list[Push] = []
        self._last_push_jammed = False
        self._as_left: HeightMap | None = None  # The scene after the robot's last motion.

    def add(self, action: Action, scene: HeightMap, success: bool) -> None:
        self._last, self._last_succeeded = action, success
        if isinstance(action, Push):
            self._pushes.append(action)
            self._last_push_jammed = not success
        elif success:
            self._pushes = []
            self._failures = [each for each in self._failures if not _on_one_object(each.grasp, action, scene)]
        else:
            self._failures.append(_Failure(action, scene))

    def look(self, scene: HeightMap) -> None:
        """Forget the failures around which this view from above differs, unless the robot made the difference."""
        kept, last = [], self._last
        for failure in self._failures:
            if not _has_changed(failure.grasp.position, failure.scene, scene):
                kept.append(failure)
            elif isinstance(last, Push) or (last and self._last_succeeded):
                kept.append(replace(failure, scene=scene, has_moved=True, weight=failure.weight / 2))
            elif isinstance(last, Grasp) and np.linalg.norm(last.position - failure.grasp.position) < _SAME_OBJECT:
                kept.append(replace(failure, scene=scene, has_moved=True))
        if last or self._as_left is None:
            self._as_left = scene
        elif any(_has_changed(push.position + push.displacement, self._as_left, scene) for push in self._pushes):
            self._pushes = []
        self._failures, self._last = [each for each in kept if each.weight >= _LEAST_WEIGHT], None

    def may_push(self, most_in_a_row: int) -> bool:
        """What has jammed once is wedged, and is likely to jam from the other sides too."""
        return len(self._pushes) < (1 if self._last_push_jammed else most_in_a_row)

    def are_repeats(self, pushes: Pushes, scene: HeightMap) -> np.ndarray:
        """Whether each push starts and heads much like one since the last success."""
        headings, repeats = np.exp(1j * pushes.direction), np.zeros(len(pushes.yaw), bool)
        for earlier in self._pushes:
            start, (x, y, _) = (earlier.position - scene.center) @ scene.rotation, earlier.displacement @ scene.rotation
            is_near = np.linalg.norm(pushes.position[:, :2] - start[:2], axis=1) < _RULED_OUT.place
            repeats |= is_near & (np.abs(np.angle(headings * complex(x, -y))) < _RULED_OUT.angle)
        return repeats

    def failures_by_segment(self, scene: HeightMap, gripper: Gripper) -> np.ndarray:
        """For the scene that was last looked at: how often this gripper has failed on each of its segments."""
        own = [each for each in self._failures if each.grasp.gripper == gripper.name]
        places = np.array([_pose_in(scene, each.grasp)[0] for each in own]).reshape(-1, 3)
        return np.bincount(parts_under(scene, places), [each.weight for each in own], len(segments_of(scene).moments))

    def penalty(self, scene: HeightMap, gripper: Gripper, poses: GraspPoses, objects: np.ndarray) -> np.ndarray:
        """What is taken off the logits of these poses, which are on these objects. Infinite rules one out."""
        is_ruled_out = self.failures_by_segment(scene, gripper)[objects] >= _MAX_FAILURES
        failures = np.zeros(len(objects))  # Each counts as far as it bears on that pose.
        for failure in self._failures:
            place, yaw, approach = _pose_in(scene, failure.grasp)
            nearness = 1 - np.linalg.norm(poses.position[:, :2] - place[:2], axis=1) / _SUSPECT_RANGE
            shares = np.where(objects == parts_under(scene, place[None]), 1, nearness.clip(0)) * failure.weight
            if failure.grasp.gripper == gripper.name:
                failures += shares
                is_ruled_out[poses.near(place, yaw, approach, _RULED_OUT)] |= not failure.has_moved
            else:
                failures += _OTHER_TOOLS_SHARE * shares
        return np.where(is_ruled_out, np.inf, _COST_PER_FAILURE * failures)


def _on_one_object(one: Grasp, other: Grasp, scene: HeightMap) -> bool:
    places = np.array([_pose_in(scene, each)[0] for each in (one, other)])
    parts = parts_under(scene, places)
    return bool(parts[0] == parts[1] or math.dist(*places[:, :2]) < _LIFTED_WITH)


def _pose_in(scene: HeightMap, grasp: Grasp) -> tuple[np.ndarray, float, np.ndarray]:
    """Its position, yaw and approach, as `GraspPoses` has them."""
    R_scene_grasp = scene.rotation.T @ grasp.T_world_grasp[:3, :3]
    return (grasp.position - scene.center) @ scene.rotation, math.atan2(*R_scene_grasp[1::-1, 0]), -R_scene_grasp[:, 2]


def _has_changed(around: np.ndarray, before: HeightMap, now: HeightMap) -> bool:
    """The scenes are compared at the same points of the world, since the two grids need not be the same."""
    steps = np.arange(-_SURROUNDINGS, _SURROUNDINGS, CELL)
    offsets = np.stack([*np.meshgrid(steps, steps), np.zeros((len(steps),) * 2)], axis=-1)
    points = around + offsets @ before.rotation.T
    heights, known = [], np.ones(offsets.shape[:2], bool)
    for scene in (before, now):
        cells = scene.nearest_cells((points - scene.center) @ scene.rotation[:, :2])
        heights.append(scene.height[cells] * HEIGHT_UNIT + scene.center @ before.rotation[:, 2])
        known &= scene.kind[cells] != Kind.UNKNOWN
    differs = known & (np.abs(heights[0] - heights[1]) > _CHANGED_HEIGHT)
    patches = cv2.morphologyEx(differs.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return int(patches.sum()) * CELL**2 > _CHANGED_AREA
