"""The picture that `--explain` adds."""

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import HeightMap
from grasping.models.model import Model
from grasping.planner.explain import explain
from grasping.reports import pictures
from grasping.reports.prediction import side_by_side


def explanation_picture(model: Model, observation: HeightMap, gripper: Gripper, grasp: Grasp, side: int) -> np.ndarray:
    """The scene, the open gripper and the closed one, red where hiding a part changes the score most."""
    opening = gripper.opening(grasp.width)
    why, view = explain(model, observation, opening, grasp), pictures.TopView(observation, side)
    view.picture = pictures.highlight(view.picture, _relative(why.scene))
    view.draw_grasp(grasp, opening, (0, 110, 255))
    panels = [view.picture]
    for undersides, strength in zip(opening.undersides, _relative(why.gripper), strict=True):
        panels.append(pictures.highlight(pictures.underside_picture(undersides, side), strength))
    for panel, title in zip(panels, ("scene", "gripper, open", "gripper, closed"), strict=True):
        pictures.write(panel, title, (8, 18))
    return side_by_side(panels)


def _relative(change: np.ndarray) -> np.ndarray:
    """The root, because the target itself dwarfs all else."""
    return np.sqrt(change / max(float(change.max()), 1e-9))
