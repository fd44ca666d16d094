"""Why this grasp? Hide one patch of the scene or the gripper at a time, and draw how far the logit moves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.perception.height_map import CELL, HeightMap, Kind
from grasp_envs.planning.candidates import Candidates, grasp_heights
from grasping.models.model import Model
from grasping.reports import pictures
from grasping.reports.prediction import side_by_side

Example = Any  # In whatever form the model gives it.

_PATCH = 16  # [cells] The side of what is hidden at once: about a small object.
_STEP = 8  # [cells] Patches overlap by half, so that what one hides in part another hides whole.
_RECEPTIVE_RADIUS = 0.125  # [m] What lies further from the grasp hardly counts, unless the hand reaches it.


@dataclass(frozen=True, eq=False)
class Explanation:
    """The mean absolute change of the logit when a patch over a cell is hidden; 0 where there is nothing to hide."""

    scene: np.ndarray  # (H, W), like the height map.
    gripper: np.ndarray  # (2, N, N), like the opening's undersides.


def explanation_picture(model: Model, height_map: HeightMap, gripper: Gripper, grasp: Grasp, side: int) -> np.ndarray:
    """The scene, the open gripper and the closed one, red where hiding a part changes the score most."""
    opening = gripper.opening(grasp.width)
    why, view = explain(model, height_map, opening, grasp), pictures.TopView(height_map, side)
    view.picture = pictures.highlight(view.picture, _relative(why.scene))
    view.draw_grasp(grasp, opening, (0, 110, 255))
    panels = [view.picture]
    for undersides, strength in zip(opening.undersides, _relative(why.gripper), strict=True):
        panels.append(pictures.highlight(pictures.underside_picture(undersides, side), strength))
    for panel, title in zip(panels, ("scene", "gripper, open", "gripper, closed"), strict=True):
        pictures.write(panel, title, (8, 18))
    return side_by_side(panels)


@torch.inference_mode()
def explain(model: Model, height_map: HeightMap, opening: Opening, grasp: Grasp) -> Explanation:
    """The grasp height is computed anew each time, so a neighbour that keeps the fingers from going down counts."""
    position, yaw = height_map.from_world(grasp.position, grasp.yaw)
    xy, yaws = position[None, :2], np.array([yaw])

    def example(scene: HeightMap, opening: Opening) -> Example:
        height = grasp_heights(scene, opening, xy, yaws)
        return model.examples(Candidates(scene, [opening], np.zeros(1, int), np.column_stack([xy, height]), yaws))[0]

    def changes(shown: np.ndarray, trials: Iterator[tuple[tuple[slice, slice], Example]]) -> np.ndarray:
        total, count = np.zeros(shown.shape), np.zeros(shown.shape)
        while batch := list(islice(trials, 32)):
            for (patch, _), logit in zip(batch, logits([trial for _, trial in batch]), strict=True):
                total[patch] += abs(logit - unchanged)
                count[patch] += 1
        return shown * total / np.maximum(count, 1)

    def logits(examples: list[Example]) -> list[float]:
        return list(model.forward(examples).tolist())

    def without_scene(patch: tuple[slice, slice]) -> Example:
        maps = height_map.maps.copy()
        maps[:, *patch] = 0
        return example(replace(height_map, maps=maps), opening)

    def without_gripper(state: int, patch: tuple[slice, slice]) -> Example:
        undersides = opening.undersides.copy()
        undersides[state, *patch] = NOTHING
        # A hidden pad takes its finger's path with it.
        cells = opening.fingers[:, 1::-1] / CELL + undersides.shape[-1] / 2
        on_pad = np.all(
            [(part.start <= own) & (own < part.stop) for part, own in zip(patch, cells.T, strict=True)], axis=0
        )
        if not (undersides[0] != NOTHING).any():
            return example(height_map, opening)
        fingers = opening.fingers[~on_pad] if state == 0 and not on_pad.all() else opening.fingers
        return example(height_map, replace(opening, undersides=undersides, fingers=fingers))

    (unchanged,) = logits([example(height_map, opening)])
    distances = np.linalg.norm(height_map.position(*np.indices(height_map.kind.shape)) - xy, axis=-1)
    reach = max(_RECEPTIVE_RADIUS, np.sqrt(2) * opening.coordinates[-1])
    occupied = (height_map.kind != Kind.FREE) & (distances < reach)
    scene = changes(occupied, ((patch, without_scene(patch)) for patch in _patches(occupied)))
    gripper = [
        changes(shown, ((patch, without_gripper(state, patch)) for patch in _patches(shown)))
        for state, shown in enumerate(opening.undersides != NOTHING)
    ]
    return Explanation(scene, np.array(gripper))


def _patches(shown: np.ndarray) -> Iterator[tuple[slice, slice]]:
    for top in range(_STEP - _PATCH, shown.shape[0], _STEP):
        for left in range(_STEP - _PATCH, shown.shape[1], _STEP):
            patch = np.s_[max(top, 0) : top + _PATCH, max(left, 0) : left + _PATCH]
            if shown[patch].any():
                yield patch


def _relative(change: np.ndarray) -> np.ndarray:
    """The change as a share of the largest. It takes the root, because the target itself dwarfs all else."""
    return np.sqrt(change / max(float(change.max()), 1e-9))
