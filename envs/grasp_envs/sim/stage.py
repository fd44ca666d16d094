"""The grippers, objects and settings that episodes are drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grasp_envs.grippers.catalog import GripperSet, with_distinct_names
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.scene import Scene, SceneSettings, draw_scene

_RIVALS = 4
"""How many grippers of one family compete when the policy selects the gripper."""


@dataclass(frozen=True, eq=False)
class Stage:
    grippers: GripperSet
    objects: ObjectSet
    settings: SceneSettings
    tools: Sequence[Gripper] = ()
    """Every episode has these beside its own grippers."""

    def scene(self, rng: np.random.Generator) -> Scene:
        solids = self.objects.draw(self.settings.count, rng, self.settings.bin)
        return draw_scene(solids, self.settings, rng, self.objects.wide)

    def episode(self, seed: int, number: int, select_gripper: bool = False, film: bool = False) -> Episode:
        """It depends on the seed and its number alone. The scene does not depend on the grippers or the policy."""
        scene_rng, gripper_rng, policy_rng = np.random.default_rng([seed, 2, number]).spawn(3)
        rivals = len(self.grippers) if len(self.grippers) > 1 else _RIVALS
        turns = range(rivals) if select_gripper else [number]
        grippers = list(dict.fromkeys(self.grippers.pick(turn, gripper_rng) for turn in turns))
        grippers = with_distinct_names([*grippers, *self.tools])
        return Episode(self.scene(scene_rng), grippers, self.settings.most_steps, policy_rng, number, film)
