"""The base class of every scorer that learns, and the labels that it learns from. docs/code.md shows an example."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from grasp_envs.attempt import Attempt, GraspedObject, content_hash
from grasp_envs.errors import require
from grasp_envs.geometry.transforms import approach_rotation
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import made_up_block
from grasp_envs.planning.candidates import STRIDE, Candidates
from grasping.models.scorer import (
    COLLIDED,
    DISTURBED_IF_HELD,
    DISTURBED_IF_NOT,
    ENDINGS,
    HELD,
    SLIPPED,
    ModelType,
    Scorer,
)

_DISTURBED = 0.02  # [m] Another object that ends this far from where it was has not just settled, but been disturbed.
_SCORED_AT_ONCE = 1024  # Candidates in one batch of the default `score`, which bounds its memory.


class Labels(NamedTuple):
    """All that a model may be trained to predict about an attempt. NaN stands for what a real robot cannot record."""

    outcome: Outcome
    disturbed: float  # 1 if another object was moved, and otherwise 0.
    lever: tuple[float, ...]  # [m] From the grasp point to the object's centre of mass, in the grasp's frame.
    mass: float  # [kg]
    raised: float  # [m] How far the object rose while the hand touched it.
    turned: float  # [rad] How far it turned meanwhile.
    draw: int  # 64 random bits that all attempts on one view of a scene share, for bootstrapping.
    episode: int = 0

    @property
    def held(self) -> bool:
        return self.outcome == Outcome.SUCCESS

    @property
    def endings(self) -> np.ndarray:
        """1 or 0 in each of the `ENDINGS` columns, or NaN where the attempt says nothing about it."""
        endings = np.full(ENDINGS, np.nan, np.float32)
        endings[HELD], endings[DISTURBED_IF_HELD if self.held else DISTURBED_IF_NOT] = self.held, self.disturbed
        if self.outcome not in (Outcome.SUCCESS, Outcome.FAILED):
            endings[SLIPPED], endings[COLLIDED] = self.outcome == Outcome.SLIPPED, self.outcome == Outcome.COLLISION
        return endings

    @staticmethod
    def of(attempt: Attempt) -> "Labels":
        grasped = GraspedObject.from_labels(attempt.labels)
        lever = (grasped.centre - attempt.position) @ approach_rotation(attempt.approach, attempt.yaw)
        return Labels(
            outcome=attempt.outcome,
            disturbed=math.nan if attempt.moved is None else float(np.any(attempt.moved > _DISTURBED)),
            lever=tuple(lever.tolist()),
            mass=grasped.mass,
            raised=grasped.raised,
            turned=grasped.turned,
            draw=int(content_hash(f"{attempt.episode} {attempt.step}".encode()), 16),
            episode=attempt.episode,
        )


class Model(torch.nn.Module):
    """It takes arrays and gives logits. A subclass names its `architecture`, and writes `examples` and `forward`."""

    architecture: str  # The name that its checkpoints carry.
    # A policy refuses to use a model with a kind of tool that it does not know.
    knows_hands = True
    knows_cups = True

    def __init__(self, model_type: ModelType = "adagrasp") -> None:
        super().__init__()
        self.model_type = model_type

    def examples(self, candidates: Candidates) -> Sequence[Any] | np.ndarray:
        """The network's input for each of N candidates: an array of N rows, or a list of anything that pickles.

        Nothing here is learned, so the learner makes an attempt's example once and keeps it.
        """
        raise NotImplementedError

    def forward(self, examples: Any, rng: np.random.Generator | None = None) -> Tensor:
        """The logits (N,) that these examples hold their object. With an `rng`, it may augment them."""
        raise NotImplementedError

    def tensor(self, values: ArrayLike) -> Tensor:
        """An array, or a list of equal arrays, as a float tensor on the model's device."""
        return torch.from_numpy(np.asarray(values)).to(next(self.parameters()))

    # The rest has defaults, which a subclass may override.

    @torch.no_grad()
    def score(self, candidates: Candidates) -> np.ndarray:
        """The logits to act by. A fully convolutional network can get them faster than one example at a time."""
        batches = np.array_split(np.arange(len(candidates)), math.ceil(len(candidates) / _SCORED_AT_ONCE))
        return torch.cat([self.forward(self.examples(candidates.only(batch))) for batch in batches]).cpu().numpy()

    def loss(
        self, examples: Sequence[Any], labels: Sequence[Labels], rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """What a gradient step lowers, and the logits."""
        logits = self.forward(examples, rng).float()
        return binary_cross_entropy_with_logits(logits, self.tensor([each.held for each in labels])), logits

    def outputs(self, examples: Sequence[Any]) -> Tensor:
        """The network's raw outputs, (N, ...). Fine-tuning keeps these as they were on other scenes."""
        return self.forward(examples)

    def portable(self) -> Scorer | None:
        """A copy that pickles and needs no torch, for workers to act with. With none, the learner acts for them."""
        return None

    def penalties(self, examples: Sequence[Any]) -> np.ndarray:
        """What `score` takes off the logits that `forward` gives, (N,)."""
        return np.zeros(len(examples), np.float32)

    def meet(self, hands: bool, cups: bool) -> None:
        """Training calls this with the kinds of tool that the model is about to learn of."""

    def decays(self, parameter_name: str) -> bool:
        """Whether weight decay applies to this parameter."""
        return True

    def takes_muon(self, parameter_name: str) -> bool:
        """Whether Muon steps this parameter, in place of Adam. It suits the weight matrices of hidden layers."""
        return False


@torch.no_grad()
def check_model(model: Model) -> None:
    """Try a user's model on three made-up grasps, so that a wrong shape is named before a run starts."""
    name, count = type(model).__name__, 3
    position = np.array([[x, 0.0, 0.002] for x in (-STRIDE, 0.0, STRIDE)])
    opening = Gripper.load("parallel_80").opening(0.08)
    examples = model.eval().examples(
        Candidates(made_up_block(), [opening], np.zeros(count, int), position, np.zeros(count))
    )
    require(
        len(examples) == count, f"{name}.examples gave {len(examples)} examples for {count} candidates, not one each."
    )
    logits = model.forward(list(examples))
    require(isinstance(logits, Tensor), f"{name}.forward must give a tensor, not {type(logits).__name__}.")
    shape = tuple(logits.shape)
    require(shape == (count,), f"{name}.forward gave the shape {shape} for {count} examples. It must be ({count},).")
    require(
        logits.isfinite().all(),
        f"{name}.forward gave NaN or infinite logits. `hands` is infinite where there is no hand, so clip it.",
    )
