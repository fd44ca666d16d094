"""From depth images to ranked grasps."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count

from grasp_envs.errors import require
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import Kind, made_up_block
from grasp_envs.perception.remains import boxes_around, remains_of
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.inputs import as_grippers, observe
from grasp_envs.setup.workspace import Workspace
from grasping.installs import has, require_installed
from grasping.models.scorer import Refiner, ScoreCalibration, Scorer
from grasping.models.values import ValueFunction
from grasping.planner.baselines import HeuristicValues, Rule
from grasping.planner.search import MIN_SCORE, Request, Search, Tool
from grasping.runs import SHIPPED_NAME, SHIPPED_ONNX, is_exported

_NO_TARGET = "nothing in view is a target"


class Grasps(list[Grasp]):
    """Best first. `reason` says why there are none, and `warnings` what looked wrong with the input."""

    def __init__(self, grasps: Iterable[Grasp] = (), reason: str | None = None) -> None:
        super().__init__(grasps)
        self.reason = reason
        self.warnings: list[str] = []

    def to_dict(self) -> dict[str, Any]:
        return {"grasps": [each.to_dict() for each in self], "reason": self.reason, "warnings": self.warnings}


@dataclass(frozen=True, eq=False)
class Policy:
    """A scorer, and the actions that it chooses from. Get one from `Policy.load`."""

    scorer: Scorer = field(repr=False)
    # None for a scorer whose logits say nothing of probabilities. Its grasps have a score of NaN.
    calibration: ScoreCalibration | None = None
    grid: ActionGrid = field(default_factory=ActionGrid)
    values: ValueFunction | None = field(default=None, repr=False)

    @staticmethod
    def load(checkpoint: str | os.PathLike[str] | None = None, *, model: str | None = None) -> "Policy":
        """A `.pth` or `.onnx` file, a run's name or folder, or by default the shipped policy.

        `model` is the `package.module:Class` of a checkpoint that was trained with `--model`.
        """
        name = SHIPPED_NAME if checkpoint is None else os.fspath(checkpoint)
        if name == SHIPPED_NAME and not has("torch"):
            name = os.fspath(SHIPPED_ONNX)
        if is_exported(name):
            from grasping.models.exported import read_exported  # Each of these two loads a large library.

            return Policy(*read_exported(Path(name).expanduser()))
        require_installed(f"{name} must go through `grasping export` first: a checkpoint", "torch")
        from grasping.models.checkpoint import read_checkpoint

        stored = read_checkpoint(name, model)
        return Policy(stored.model, stored.calibration, stored.grid, stored.value_function)

    @staticmethod
    def geometric() -> "Policy":
        """The geometric rule, which has learned nothing. Its scores are NaN, so `min_score` does not bind it."""
        return Policy(Rule())

    def predict(
        self,
        views: DepthView | Sequence[DepthView],
        gripper: Gripper | Sequence[Gripper],
        workspace: Workspace | None = None,
        top_k: int = 1,
        *,
        max_tilt: float = 0.0,
        min_score: float = MIN_SCORE,
        clearance: float = 0.0,
        reachable: Callable[[Grasp], object] | None = None,
    ) -> Grasps:
        """Up to `top_k` distinct grasps that clear all that is or could be there. Each uses the best gripper for it.

        `max_tilt` is from vertical [rad], and `clearance` is room to leave around the hand [m]. `reachable(grasp)` is
        asked best first, and also about the same grasp with a symmetric tool turned. Raises `InputError`, naming the
        likely mistake, if a view does not show the table where `workspace` puts it.
        """
        request = Request(
            top_k=top_k,
            max_tilt=max_tilt,
            min_score=min_score,
            clearance=clearance,
            reachable=reachable,
            threads=cpu_count(),
        )
        grippers = as_grippers(gripper)
        capture, warnings = observe(views, grippers, workspace)
        grasps = self.choose(capture.with_clearance(clearance), self.tools(grippers), request)
        if grasps.reason:
            grasps.reason = with_remains(grasps.reason, capture)[0]
        grasps.warnings[:0] = warnings
        return grasps

    def choose(self, capture: Capture, tools: Sequence[Tool], request: Request | None = None) -> Grasps:
        """The part of `predict` that real cameras and the simulator share."""
        if reason := why_no_target(capture):
            return Grasps(reason=reason)
        search = self.search(capture, tools, request)
        search.run()
        grasps = Grasps(search.best_grasps())
        grasps.reason = None if grasps else search.why_none()
        grasps.warnings = [f"grasp {rank}: {text}" for rank, each in enumerate(grasps, 1) for text in each.warnings]
        return grasps

    def search(self, capture: Capture, tools: Sequence[Tool], request: Request | None = None) -> Search:
        """A search that has not looked at anything yet."""
        scorer = self.scorer
        if isinstance(scorer, Refiner) and hasattr(scorer, "portable"):
            scorer = scorer.portable()  # Otherwise a network would check for new weights at every question.
        return Search(scorer, self.calibration, self.grid, capture, tools, request or Request())

    def tools(self, grippers: Sequence[Gripper]) -> list[Tool]:
        """Each gripper with the openings that this policy tries."""
        for gripper in grippers:
            kind, family = ("cups", "generated_cups") if gripper.is_cup else ("hands", "generated")
            require(
                getattr(self.scorer, f"knows_{kind}", True),
                f"{gripper.name} is {'a suction cup' if gripper.is_cup else 'a hand'}, but this policy has learned "
                f"nothing about {kind}. Use the shipped policy, or train one with {family} among its --gripper_types.",
            )
        return [Tool(gripper, self.grid.openings(gripper)) for gripper in grippers]

    def value_function(self, pushes: bool) -> ValueFunction:
        """Its learned values if it has some that fit, and otherwise fixed rules."""
        if self.values and (self.values.knows_pushes or not pushes):
            return self.values
        return HeuristicValues()

    def warm_up(self) -> None:
        """Make one decision on a made-up block. numba compiles on first use, and keeps the result on disk."""
        self.choose(Capture(made_up_block()), self.tools([Gripper.load("parallel_80")]))

    def probability(self, logits: np.ndarray, is_cup: bool = False) -> np.ndarray:
        if not self.calibration:
            return np.full(np.shape(logits), np.nan)
        return self.calibration.probability(self.calibration.aligned(logits, is_cup))


def why_no_target(capture: Capture) -> str | None:
    """Why the capture holds nothing to grasp, or None if it holds a target."""
    if capture.refusal:
        return capture.refusal
    if (capture.top.kind == Kind.TARGET if capture.wanted is None else capture.wanted).any():
        return None
    if capture.has_invisible_target:
        return "the camera gave no depth where the target mask is: the target may be clear, black or shiny"
    if capture.other_things is not None and capture.other_things.any() and capture.wanted is None:
        return "what is in view is too tall to be grasped, or too thin for this camera"
    return _NO_TARGET


def with_remains(why_none: str, capture: Capture) -> tuple[str, list[Box]]:
    """A reason for offering nothing, with what remains and where; and a box for each of those things or patches."""
    if capture.refusal:  # The maps are of the wrong place, so all of it counts as not seen.
        return why_none, boxes_around(np.ones_like(capture.top.kind, bool), capture.top, capture.top.height)
    remains = remains_of(capture)
    if boxes := [*remains.things, *remains.unseen]:
        return f"{why_none}; {remains}", boxes
    if why_none == _NO_TARGET and not (capture.top.kind == Kind.OBSTACLE).any():
        return "the table is empty: nothing stands on it", []
    return why_none, []
