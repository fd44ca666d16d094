"""The network that new runs train: how its two stages learn, and how they become the ONNX graph that acts."""

import io
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.height_map import made_up_block
from grasp_envs.planning.candidates import Candidates
from grasping.models import acting, inputs
from grasping.models.acting import NetworkScorer
from grasping.models.dense_labels import (
    BOOTSTRAP_SHARE,
    LEVER_UNIT,
    PART_GUESSES,
    SIDED_GUESSES,
    CropLabels,
    Targets,
    WindowLabels,
)
from grasping.models.graph import Graph
from grasping.models.inputs import Example
from grasping.models.layers import FirstStage, Outputs, SecondStage
from grasping.models.model import Labels, Model
from grasping.models.scorer import HELD, Forecast, ModelType, Refinement

if TYPE_CHECKING:
    from onnx import ModelProto

# The weights of the side tasks in the second stage's loss. Guessing at what a grasp would meet teaches the crops'
# layers much faster than one chance a grasp does.
_ENDINGS_WEIGHT = 0.1
_MISFIT_WEIGHT = 0.1
_PARTS_WEIGHT = 1.2
_LOAD_WEIGHT = 1.2
_LEVER_WEIGHT = 0.6  # Where the weight is counts once more, since it is the hardest to see and decides most slips.
_WINDOW_LABELS = 400  # The first stage's loss is a sum over this many, so that every label counts alike.
_LEAST_MUON_SIDE = 16  # Narrower matrices read the plain numbers, or give the answers.
_OPSET = 17  # It is old enough for the runtimes that robots' computers come with.


class Network(Model):
    architecture = acting.ARCHITECTURE

    def __init__(self, model_type: ModelType = "adagrasp") -> None:
        super().__init__(model_type)
        self.first, self.second = FirstStage(), SecondStage()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.has_met = nn.Buffer(torch.zeros(2, dtype=torch.bool))  # Hands, and cups.
        self._portable = _Cache()

    # What it knows. Before any training it refuses nothing.

    def meet(self, hands: bool, cups: bool) -> None:
        self.has_met.logical_or_(torch.tensor([hands, cups], device=self.has_met.device))

    @property
    def knows_hands(self) -> bool:  # type: ignore[override]
        return bool(self.has_met[0] or not self.has_met.any())

    @property
    def knows_cups(self) -> bool:  # type: ignore[override]
        return bool(self.has_met[1] or not self.has_met.any())

    # Acting, which its graph does.

    def score(self, candidates: Candidates) -> np.ndarray:
        return self.portable().score(candidates)

    def refine(self, candidates: Candidates) -> Refinement:
        return self.portable().refine(candidates)

    def forecast(self, candidates: Candidates) -> Forecast:
        return self.portable().forecast(candidates)

    def portable(self) -> NetworkScorer:
        """It has the weights as they are now."""
        cache, weights = self._portable, self.state_dict().values()
        state = [float(each.numpy(force=True).sum()) for each in weights]  # Torch's threads would wait for busy cores.
        if cache.scorer is None or cache.state != state:
            graph = Graph(self.to_onnx().SerializeToString())
            cache.scorer, cache.state = NetworkScorer(graph, self.model_type, self.knows_hands, self.knows_cups), state
        return cache.scorer

    def to_onnx(self) -> "ModelProto":
        import onnx  # It takes a while to import.

        model, weights = onnx.load_from_string(self.graph), self.state_dict()
        for each in [each for each in model.graph.input if each.name in weights]:
            model.graph.input.remove(each)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights[each.name].cpu().numpy(), each.name))
        return model

    @cached_property
    def graph(self) -> bytes:
        """An ONNX file whose weights are still inputs. Exporting takes a second, so a checkpoint carries this."""
        position, opening = np.array([[0, 0, 0.002], [0, 0.008, 0.002]]), Gripper.load("parallel_80").opening(0.08)
        hand = Candidates(made_up_block(), [opening], np.zeros(2, int), position, np.zeros(2))
        cup = Candidates(made_up_block(), [Gripper.load("suction_30").opening(0.03)], hand.opening, position, hand.yaw)
        batch = inputs.batch_of([inputs.crops_of(each, self.model_type) for each in (hand, cup)])
        names, file = acting.WINDOW_INPUTS + acting.CROP_INPUTS, io.BytesIO()
        free_axes = {"window.images": [0, 1, 2], "crops.slots": [0, 1], "crops.shares": [0, 1]}
        with warnings.catch_warnings(action="ignore"):  # The newer exporter needs another library, and is slower.
            torch.onnx.export(
                _BothStages(self.first, self.second),
                tuple(self._tensors([*inputs.window_of(hand, self.model_type), *batch])),
                file,  # type: ignore[arg-type]
                input_names=names,
                output_names=acting.OUTPUTS,
                dynamic_axes={name: [0] for name in names + acting.OUTPUTS} | free_axes,
                opset_version=_OPSET,
                export_params=False,
                do_constant_folding=False,
                dynamo=False,
            )
        return file.getvalue()

    # Learning from the teacher's labels.

    def dense_loss(
        self, windows: Sequence[WindowLabels], crops: Sequence[CropLabels], rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """What a gradient step lowers, and the part of it that is about whether the second stage's grasps hold."""
        loss, held_loss, _ = self._second_loss(crops, rng)
        for window, held in windows:
            errors = binary_cross_entropy_with_logits(self._first(window), self.tensor(held), reduction="sum")
            loss = loss + errors / _WINDOW_LABELS
        return loss, held_loss

    def _second_loss(
        self, labels: Sequence[CropLabels], rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The whole loss, its main part, and the logits (N, HEIGHTS)."""
        batch, targets = inputs.batch_of([each.crops for each in labels]), _joined_targets(labels)
        if rng is not None and rng.random() < 0.5:
            batch, targets = inputs.mirrored(batch), _mirrored(targets)
        outputs, (endings, misfit, parts, load, heads) = self._second(batch), map(self.tensor, targets)

        held = endings[..., HELD, None]
        weights = held.isfinite() * heads[:, None] / BOOTSTRAP_SHARE / held.isfinite().sum().clip(1) / heads.shape[1]
        held_loss = binary_cross_entropy_with_logits(
            outputs.held, held.nan_to_num().expand_as(weights), weights, reduction="sum"
        )
        others = endings[..., HELD + 1 :]
        errors = binary_cross_entropy_with_logits(outputs.endings, others.nan_to_num(), reduction="none")
        loss = held_loss + _ENDINGS_WEIGHT * (errors * others.isfinite()).sum() / held.isfinite().sum().clip(1)
        loss = loss + _MISFIT_WEIGHT * _guessing_loss(outputs.misfit, misfit, 0.3) * 2
        loss = loss + _PARTS_WEIGHT * _guessing_loss(outputs.part_guesses, parts, 0.5)
        loss = loss + _LOAD_WEIGHT * _guessing_loss(outputs.load_guesses, load, 0.5)
        loss = loss + _LEVER_WEIGHT * _guessing_loss(outputs.load_guesses[:, :2], load[:, :2], 0.5)
        return loss, held_loss, outputs.held.mean(dim=2)

    # Learning from attempts, which need not come from a simulator.

    def examples(self, candidates: Candidates) -> list[Example]:
        return inputs.examples_of(candidates, self.model_type)

    def forward(self, examples: Sequence[Example], rng: np.random.Generator | None = None) -> Tensor:
        held = self._second(inputs.batch_of([each.crops for each in examples])).held.mean(dim=2)
        return held[range(len(examples)), [each.level for each in examples]]

    def outputs(self, examples: Sequence[Example]) -> Tensor:
        coarse = self._first(inputs.joined_windows([each.window for each in examples]))
        fine = self._second(inputs.batch_of([each.crops for each in examples]))
        return torch.column_stack([coarse, fine.held.flatten(1), fine.endings.flatten(1), fine.misfit])

    def loss(
        self, examples: Sequence[Example], labels: Sequence[Labels], rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        are_cups = [each.crops.is_cup for each in examples]
        self.meet(hands=not all(are_cups), cups=any(are_cups))
        as_dense = []
        for example, each in zip(examples, labels, strict=True):
            targets = Targets.unknown(example.crops, each.draw)
            targets.endings[0, example.level], targets.load[0, :3] = each.endings, np.divide(each.lever, LEVER_UNIT)
            as_dense.append(CropLabels(example.crops, targets))
        loss, _, logits = self._second_loss(as_dense, rng)
        coarse = self._first(inputs.joined_windows([each.window for each in examples]))
        loss = loss + binary_cross_entropy_with_logits(coarse, self.tensor([each.held for each in labels]))
        return loss, logits[range(len(examples)), [each.level for each in examples]]

    def decays(self, parameter_name: str) -> bool:
        """Biases and the scales of normalisations do not."""
        return self.get_parameter(parameter_name).ndim > 1

    def takes_muon(self, parameter_name: str) -> bool:
        weights, is_output = self.get_parameter(parameter_name), "guesses" in parameter_name
        return weights.ndim in (2, 4) and min(weights.flatten(1).shape) >= _LEAST_MUON_SIDE and not is_output

    def _first(self, window: inputs.Window) -> Tensor:
        return self.first(*self._tensors(window)).float()

    def _second(self, batch: inputs.Batch) -> Outputs:
        return Outputs(*(each.float() for each in self.second(*self._tensors(batch))))

    def _tensors(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        return [torch.from_numpy(each).to(self.has_met.device) for each in arrays]


class _BothStages(nn.Module):
    """What is exported. Its weights have the same names as a `Network`'s."""

    def __init__(self, first: FirstStage, second: SecondStage) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        count = len(acting.WINDOW_INPUTS)
        fine = self.second(*tensors[count:])
        return self.first(*tensors[:count]), fine.held, fine.endings, fine.misfit


class _Cache:
    """The scorer of a network's weights, and their sums by which a change shows. A copy starts empty."""

    scorer: NetworkScorer | None = None
    state: list[float] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, ()


def _joined_targets(labels: Sequence[CropLabels]) -> Targets:
    """Their parts are in the order of a `Batch`'s: (P, PART_GUESSES)."""
    in_order = sorted(labels, key=lambda each: each.crops.is_cup)
    parts = np.concatenate([each.targets.parts.reshape(-1, PART_GUESSES) for each in in_order])
    columns = zip(*(each.targets._replace(parts=np.zeros(0)) for each in labels), strict=True)
    return Targets(*map(np.concatenate, columns))._replace(parts=parts)


def _mirrored(targets: Targets) -> Targets:
    """It changes the arrays that it is given."""
    for sided in (targets.misfit[:, 1], targets.parts[:, :SIDED_GUESSES], targets.load[:, 1]):
        sided *= -1
    return targets


def _guessing_loss(guesses: Tensor, targets: Tensor, usual_error: float) -> Tensor:
    """Targets that are not known count for nothing."""
    return (huber_loss(guesses, targets.nan_to_num(), reduction="none", delta=usual_error) * targets.isfinite()).mean()
