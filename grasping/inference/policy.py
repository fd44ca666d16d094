"""From depth images to ranked grasps."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from grasp_envs.errors import require
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sensing.capture import Capture
from grasp_envs.sensing.observation import Kind
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace
from grasp_envs.workers.pool import core_count
from grasping.inference.search import Options, best_distinct, search
from grasping.models.calibration import Calibration
from grasping.models.scorer import Scorer
from grasping.observing import as_grippers, observe
from grasping.runs import SHIPPED_NAME

MAX_TOP_K = 1000
_CONFIDENT = 0.85
"""The search ends once it has a grasp this likely to hold."""


class Grasps(list[Grasp]):
    """Best first. `reason` says why there are none, and `warnings` what looked wrong with the input."""

    def __init__(self, grasps: Iterable[Grasp] = (), reason: str | None = None) -> None:
        super().__init__(grasps)
        self.reason = reason
        self.warnings: list[str] = []


@dataclass(frozen=True, eq=False)
class Policy:
    """A scorer, and the actions that it chooses from. Get one from `Policy.load`."""

    scorer: Scorer = field(repr=False)
    calibration: Calibration | None = None
    """None for a scorer whose logits say nothing of probabilities. Its grasps have a score of NaN."""
    grid: ActionGrid = field(default_factory=ActionGrid)

    @staticmethod
    def load(checkpoint: str | os.PathLike[str] | None = None, *, model: str | None = None) -> "Policy":
        """A `.pth` file, a run's name or folder, or by default the shipped policy.

        `model` is the `package.module:Class` of a checkpoint that was trained with `--model`.
        """
        from grasping.models.checkpoint import read_checkpoint  # It imports torch, which the baselines do without.

        stored = read_checkpoint(SHIPPED_NAME if checkpoint is None else os.fspath(checkpoint), model)
        return Policy(stored.model, stored.calibration, stored.grid)

    def predict(
        self,
        views: DepthView | Sequence[DepthView],
        gripper: Gripper | Sequence[Gripper],
        workspace: Workspace | None = None,
        top_k: int = 1,
    ) -> Grasps:
        """Up to `top_k` distinct grasps that clear all that the views show. Of several grippers, each uses the best.

        Raises `InputError`, naming the likely mistake, if a view does not show the table where `workspace` puts it.
        """
        valid = isinstance(top_k, int | np.integer) and 1 <= top_k <= MAX_TOP_K
        require(valid, f"top_k must be a whole number from 1 to {MAX_TOP_K}, not {top_k}.")
        grippers = as_grippers(gripper)
        observation, warnings = observe(views, grippers, workspace)
        grasps = self.choose(Capture(observation), self.options(grippers), top_k, core_count())
        grasps.warnings = warnings
        return grasps

    def options(self, grippers: Sequence[Gripper]) -> Options:
        return [(gripper, self.grid.openings(gripper)) for gripper in grippers]

    def probability(self, logits: np.ndarray) -> np.ndarray:
        return self.calibration.probability(logits) if self.calibration else np.full(np.shape(logits), np.nan)

    def choose(self, capture: Capture, options: Options, top_k: int = 1, threads: int = 1) -> Grasps:
        """The part that real cameras and the simulator share."""
        kinds = capture.top.kind
        if not (kinds == Kind.TARGET).any():
            masked = (kinds == Kind.OBSTACLE).any()
            return Grasps(
                reason="nothing in view is a target" if masked else "the table is empty: nothing stands on it"
            )
        good_enough = float(self.calibration.logit(_CONFIDENT)) if self.calibration else 0.0
        found = search(capture, options, self.grid, self.scorer, good_enough, threads)
        grasps = [
            scored.actions.grasp(index, scored.gripper, float(self.probability(scored.logits[index])))
            for scored, index in islice(best_distinct(found), top_k)
        ]
        return Grasps(grasps, None if grasps else "the fingers cannot get around any target within the workspace")
