"""The picture that `grasping predict --image` draws."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sensing.observation import Observation
from grasping.inference.explain import explain
from grasping.models.model import Model
from grasping.reports import pictures

SIDE = 576


def prediction_picture(
    observation: Observation, grasps: Sequence[Grasp], grippers: Mapping[str, Gripper], notes: Sequence[str]
) -> np.ndarray:
    view = pictures.TopView(observation, SIDE)
    for rank, grasp in reversed(list(enumerate(grasps, 1))):
        colour, opening = pictures.BEST if rank == 1 else pictures.OTHER, grippers[grasp.gripper].opening(grasp.width)
        view.draw_grasp(grasp, opening, colour, f"{rank}: {grasp.score:.2f}")
    plain = " ".join(notes).replace("°", " deg").replace("×", "x").encode("ascii", "replace").decode()
    lines = textwrap.wrap(plain, 70)
    caption = np.full((18 * len(lines) + 4, SIDE, 3), 255, np.uint8)
    for number, line in enumerate(lines):
        pictures.write(caption, line, (8, 14 + 18 * number), pictures.BEST)
    return stacked([view.with_legend(), caption])


def explanation_picture(
    model: Model, observation: Observation, gripper: Gripper, grasp: Grasp, side: int
) -> np.ndarray:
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


def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    width = max(part.shape[1] for part in parts)
    return np.vstack(
        [np.pad(part, ((0, 4), (0, width - part.shape[1]), (0, 0)), constant_values=255) for part in parts]
    )


def side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(stacked([part.swapaxes(0, 1) for part in parts]).swapaxes(0, 1))
