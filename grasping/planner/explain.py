"""Why this grasp? Hide one patch at a time, and see how far the logit moves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.perception.height_map import CELL, HeightMap, Kind
from grasp_envs.planning.actions import Placement, grasp_heights
from grasp_envs.planning.clearance import Terrain
from grasping.models.model import Model

Example = Any
"""In whatever form the model gives it."""
_PATCH = 16
"""Cells a side. Patches overlap by half, so that what one hides in part another hides whole."""
_STEP = 8
_RECEPTIVE_RADIUS = 0.125


@dataclass(frozen=True, eq=False)
class Explanation:
    """The mean absolute change of the logit when a patch over a cell is hidden; 0 where there is nothing to hide."""

    scene: np.ndarray
    """(H, W), like the observation."""
    gripper: np.ndarray
    """(2, N, N), like the opening's undersides."""


@torch.inference_mode()
def explain(model: Model, observation: HeightMap, opening: Opening, grasp: Grasp) -> Explanation:
    """The grasp height is computed anew each time, so a neighbour that keeps the fingers from going down counts."""
    position, yaw = observation.from_world(grasp.position, grasp.yaw)
    xy, terrain = position[None, :2], Terrain(observation)

    def example(terrain: Terrain, opening: Opening) -> Example:
        height = grasp_heights(terrain, opening, xy, np.array([yaw]))
        return model.examples(terrain, [Placement(opening, np.append(xy, height), yaw)])[0]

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
        maps = observation.maps.copy()
        maps[:, *patch] = 0
        hidden = replace(observation, maps=maps)
        return example(Terrain(hidden), opening)

    def without_gripper(state: int, patch: tuple[slice, slice]) -> Example:
        undersides = opening.undersides.copy()
        undersides[state, *patch] = NOTHING
        # A hidden pad takes its finger's path with it.
        cells = opening.fingers[:, 1::-1] / CELL + undersides.shape[-1] / 2
        on_pad = np.all(
            [(part.start <= own) & (own < part.stop) for part, own in zip(patch, cells.T, strict=True)], axis=0
        )
        if not (undersides[0] != NOTHING).any():
            return example(terrain, opening)
        fingers = opening.fingers[~on_pad] if state == 0 and not on_pad.all() else opening.fingers
        return example(terrain, replace(opening, undersides=undersides, fingers=fingers))

    (unchanged,) = logits([example(terrain, opening)])
    distances = np.linalg.norm(observation.position(*np.indices(observation.kind.shape)) - xy, axis=-1)
    reach = max(_RECEPTIVE_RADIUS, np.sqrt(2) * opening.coordinates[-1])  # What lies beyond hardly counts.
    occupied = (observation.kind != Kind.FREE) & (distances < reach)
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
