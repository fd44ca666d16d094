"""How the network acts: through its exported graph. It needs no torch, so workers and the light install run it."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import expit

from grasp_envs.planning.candidates import Candidates
from grasping.models import inputs
from grasping.models.graph import Graph
from grasping.models.scorer import Forecast, ModelType, Refinement

ARCHITECTURE = "raw-heights-1"
WINDOW_INPUTS = [f"window.{name}" for name in inputs.Window._fields]
CROP_INPUTS = [f"crops.{name}" for name in inputs.Batch._fields]
OUTPUTS = ["window.logits", "crops.held", "crops.endings", "crops.misfit"]

_AT_ONCE = 24  # So many grasps' crops go through the second stage together, which keeps them in the processor's cache.

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class NetworkScorer:
    graph: Graph
    model_type: ModelType
    knows_hands: bool = True
    knows_cups: bool = True

    def score(self, candidates: Candidates) -> np.ndarray:
        """The first stage's logits. The scene is turned once for each yaw."""
        by_yaw = [np.flatnonzero(candidates.yaw == yaw) for yaw in np.unique(candidates.yaw)]

        def first_stage(members: np.ndarray) -> np.ndarray:
            window = inputs.window_of(candidates.only(members), self.model_type)
            return self.graph.run(OUTPUTS[:1], dict(zip(WINDOW_INPUTS, window, strict=True)))[0]

        logits = np.empty(len(candidates), np.float32)
        logits[np.concatenate(by_yaw)] = np.concatenate(_each(first_stage, by_yaw, candidates.threads))
        return logits

    def refine(self, candidates: Candidates) -> Refinement:
        """The second stage's logits, each at the height that it likes best."""
        held, _, misfit = self._second_stage(candidates)
        offsets, each = inputs.height_offsets(candidates), np.arange(len(candidates))
        logits = np.where(np.isnan(offsets), -np.inf, held.mean(axis=2))
        levels = logits.argmax(axis=1)
        return Refinement(logits[each, levels], offsets[each, levels], misfit * inputs.MISFIT_UNITS)

    def forecast(self, candidates: Candidates) -> Forecast:
        lowest, levels = inputs.at_lowest(candidates)
        held, endings = (each[np.arange(len(levels)), levels] for each in self._second_stage(lowest)[:2])
        slipped, collided, disturbed_if_held, disturbed_if_not = expit(endings).T
        failed = np.maximum(slipped + collided, 1)
        disagreement = held - held.mean(axis=1, keepdims=True)
        return Forecast(disagreement, slipped / failed, collided / failed, disturbed_if_held, disturbed_if_not)

    def examples(self, candidates: Candidates) -> list[inputs.Example]:
        return inputs.examples_of(candidates, self.model_type)

    def _second_stage(self, candidates: Candidates) -> list[np.ndarray]:
        crops = inputs.crops_of(candidates, self.model_type)

        def run(start: int) -> list[np.ndarray]:
            batch = inputs.batch_of([inputs.Crops(*(each[start : start + _AT_ONCE] for each in crops))])
            return self.graph.run(OUTPUTS[1:], dict(zip(CROP_INPUTS, batch, strict=True)))

        results = _each(run, range(0, len(candidates), _AT_ONCE), candidates.threads)
        return [np.concatenate(column) for column in zip(*results, strict=True)]


def _each(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    if threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(function, items))
