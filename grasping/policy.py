"""From depth images to ranked grasps."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

import numpy as np
from scipy.special import logit

from grasp_envs.errors import require
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sensing.observation import Kind, Observation
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace
from grasping.model.calibration import Calibration
from grasping.model.checkpoint import Checkpoint
from grasping.model.network import Network
from grasping.model.scoring import rank_actions
from grasping.observing import as_grippers, observe
from grasping.runs import read_checkpoint
from grasping.selection import best_distinct, search

MAX_TOP_K = 1000
_CONFIDENT = 0.85


class Grasps(list[Grasp]):
    """Best first. `reason` says why there are none, and `warnings` what looked wrong with the input."""

    def __init__(self, grasps: Iterable[Grasp] = (), reason: str | None = None) -> None:
        super().__init__(grasps)
        self.reason = reason
        self.warnings: list[str] = []


class Policy:
    """A trained network. Get one from `Policy.load`."""

    def __init__(self, network: Network, calibration: Calibration, grid: ActionGrid) -> None:
        self._network, self._calibration, self._grid = network, calibration, grid

    @staticmethod
    def load(checkpoint: str | os.PathLike[str] | None = None) -> "Policy":
        """A `.pth` file, a run's name or folder, or by default the shipped policy."""
        return Policy._of(read_checkpoint("shipped" if checkpoint is None else os.fspath(checkpoint)))

    @staticmethod
    def _of(checkpoint: Checkpoint) -> "Policy":
        return Policy(checkpoint.network, checkpoint.calibration, checkpoint.grid)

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
        grasps = self._choose(observation, [(each, self._grid.openings(each)) for each in grippers], top_k)
        grasps.warnings = warnings
        return grasps

    def _choose(
        self, observation: Observation, options: Sequence[tuple[Gripper, Sequence[Opening]]], top_k: int = 1
    ) -> Grasps:
        """The part that real cameras and the simulator share."""
        if not (observation.kind == Kind.TARGET).any():
            masked = (observation.kind == Kind.OBSTACLE).any()
            return Grasps(
                reason="nothing in view is a target" if masked else "the table is empty: nothing stands on it"
            )
        good_enough = (logit(_CONFIDENT) - self._calibration.offset) / self._calibration.slope
        score = partial(rank_actions, self._network)
        found = search(Terrain(observation), options, self._grid, score, good_enough)
        grasps = [
            scored.actions.grasp(index, scored.gripper, float(self._calibration.probability(scored.logits[index])))
            for scored, index in islice(best_distinct(found), top_k)
        ]
        return Grasps(grasps, None if grasps else "the fingers cannot get around any target within the workspace")
