"""Keeping what a loaded model knows, while it is fine-tuned on a few attempts.

Beside each batch, the model is asked about made-up scenes, and held to the answers that it gave when it was loaded.
The scenes are only drawn, not simulated, so this needs no PyBullet.
"""

from typing import Any

import numpy as np
import torch

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import Z, rotation_about, to_quaternion
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.objects.generated import household_object
from grasp_envs.objects.solid import Solid
from grasp_envs.planning.actions import allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sim.scene import SceneSettings, draw_scene
from grasping.models.model import Model
from grasping.planner.search import Request, Search
from grasping.training.exploration import epsilon_greedy

_MOST_SCENES, _STEPS_PER_SCENE = 60, 3
"""Scenes are added as the steps go by, so that a short run does not wait for them all."""
_OBJECTS, _SPREAD = 5, 0.12
"""In a scene; and how far from its middle they lie [m]."""
_TRAINING_OBJECTS, _GRIPPERS = 900, 10
_ACTIONS_PER_SCENE, _EXPLORING_SHARE = 64, 0.5


class Rehearsal:
    def __init__(self, teacher: Model) -> None:
        self.teacher = teacher
        self._scenes = 0
        self._examples: list[Any] = []
        self._answers: list[np.ndarray] = []

    def sample(self, count: int, step: int, rng: np.random.Generator) -> tuple[list[Any], np.ndarray]:
        """Examples, and the teacher's answers for them."""
        while self._scenes < min(step // _STEPS_PER_SCENE + 1, _MOST_SCENES):
            self._add_scene(self._scenes)
            self._scenes += 1
        chosen = rng.integers(len(self._examples), size=count)
        return [self._examples[i] for i in chosen], np.array([self._answers[i] for i in chosen], np.float32)

    @torch.no_grad()
    def _add_scene(self, number: int) -> None:
        rng, grid = np.random.default_rng(number), ActionGrid(num_open_scale=3)
        solids = [household_object(int(rng.integers(_TRAINING_OBJECTS))) for _ in range(_OBJECTS)]
        scene = draw_scene(solids, SceneSettings(cameras=1 + number % 2, noise="mixed"), rng)
        capture = scene.look({n: _lying_flat(solid, rng) for n, solid in enumerate(solids)}, 0)
        terrain, gripper = Terrain(capture.top), Gripper.load(f"generated_train_{number % _GRIPPERS}")
        openings = grid.openings(gripper)
        actions = allowed_actions(terrain, openings, grid.yaws(openings))
        scored = Search(self.teacher, None, capture, Request()).score(gripper, actions)
        chosen = epsilon_greedy([scored], _ACTIONS_PER_SCENE, _EXPLORING_SHARE, rng)
        if examples := self.teacher.examples(terrain, [actions.placement(each.number) for each, _ in chosen]):
            self._examples += examples
            self._answers += list(self.teacher.answers(examples).cpu().numpy())


def _lying_flat(solid: Solid, rng: np.random.Generator) -> np.ndarray:
    """A pose on the table, with one of its principal axes upright."""
    rotation = rotation_about(Z, rng.uniform(0, 2 * np.pi)) @ np.roll(np.eye(3), rng.integers(3), axis=0)
    lowest = (all_vertices(solid.pieces) @ rotation[2]).min()
    return np.array([*rng.uniform(-_SPREAD, _SPREAD, 2), -lowest, *to_quaternion(rotation)])
