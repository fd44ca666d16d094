"""What each of the network's inputs is worth. Every variant learns from the same labels, for the same number of steps.

A variant is blind to some inputs, because the weights that read them are held at zero. So it is an ordinary checkpoint.
The one without the hand's shape is `--model_type scene_only`, which gets its own inputs for the same labelled grasps.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from loky import cpu_count
from torch import Tensor

from benchmarks.quality import Rows
from benchmarks.size import Size
from benchmarks.tote import in_mixed_totes
from grasp_envs.workers.pool import Pool
from grasping import Policy
from grasping.models.checkpoint import Checkpoint, read_checkpoint
from grasping.models.inputs import CLEARANCE_NUMBERS, SEGMENT_NUMBERS
from grasping.models.network import Network
from grasping.models.scorer import ModelType, ScoreCalibration
from grasping.simulators import load_sampler
from grasping.training.label_buffer import LabelBuffer
from grasping.training.labelling import LabellingJob
from grasping.training.optimizer import Optimizer
from grasping.training.settings import Settings
from grasping.training.teacher_fitting import TeacherFit

_SCENES = 200  # About as many as ten minutes of training label.
_STEPS = 1800  # Each label is then learned from about three times, as in training.
_WINDOWS, _GRASPS = 4, 256  # In a batch.
_WARM_UP_STEPS = 40
_DECAY = 0.15
_LABEL_MB = 4000  # It holds all the scenes.


def _scene_network(net: Network) -> list[Tensor]:
    """All that the convolutions see of the scene. A crop's last channel is the tool's underside."""
    near = [crop.convolutions[0].weight[:, :-1] for crop in (net.second.finger, net.second.cup)]
    return [net.first.scene[0].weight, net.second.wide.convolutions[0].weight, *near]


def _clearances(net: Network) -> list[Tensor]:
    return [net.second.numbers[0].weight[:, CLEARANCE_NUMBERS]]


def _segments(net: Network) -> list[Tensor]:
    return [net.second.wide.convolutions[0].weight[:, -2:], net.second.numbers[0].weight[:, SEGMENT_NUMBERS]]


# Each variant's model type, and the weights that it holds at zero.
VARIANTS: dict[str, tuple[ModelType, Callable[[Network], Sequence[Tensor]]]] = {
    "whole": ("adagrasp", lambda _: []),
    "without_scene_network": ("adagrasp", _scene_network),
    "without_hand_shape": ("scene_only", lambda _: []),
    "without_clearances": ("adagrasp", _clearances),
    "without_segments": ("adagrasp", _segments),
}


def ablations(folder: Path, size: Size) -> Rows:
    """Each plays the mixed tote. The shipped policy chooses the grasps that get labels, and its teacher gives them."""
    labels: dict[ModelType, LabelBuffer] = {}
    for name, (model_type, blind) in VARIANTS.items():
        if not (folder / f"{name}.pth").exists():
            labels[model_type] = labels.get(model_type) or make_labels("shipped", model_type, size.of(_SCENES))
            learned = learn(labels[model_type], model_type, blind, size.of(_STEPS))
            (folder / f"{name}.pth").write_bytes(learned.to_bytes())
    return in_mixed_totes(folder, size, {name: ("--load_checkpoint", f"{name}.pth") for name in VARIANTS})


def make_labels(source: str, model_type: ModelType, scenes: int) -> LabelBuffer:
    stored, settings, buffer = read_checkpoint(source), Settings(model_type=model_type), LabelBuffer(_LABEL_MB)
    policy = Policy(stored.model.portable(), stored.calibration, stored.grid)
    teacher = TeacherFit(stored.training["teachers"]).teacher()
    sampler = load_sampler(settings, settings.scene_settings(), "train")
    with Pool(cpu_count()) as pool:
        for job in [pool.submit(LabellingJob(sampler, settings, policy, teacher, seed)) for seed in range(scenes)]:
            buffer.add(job.result())
    return buffer


def learn(
    labels: LabelBuffer, model_type: ModelType, blind: Callable[[Network], Sequence[Tensor]], steps: int
) -> Checkpoint:
    torch.manual_seed(0)
    net, rng, settings = Network(model_type), np.random.default_rng(0), Settings()
    optimizer = Optimizer(net, is_loaded=False)
    for step in range(steps):
        loss, _ = optimizer.trained.dense_loss(*labels.sample(_WINDOWS, _GRASPS, rng), rng)
        optimizer.step(loss, settings.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps), _DECAY)
        with torch.no_grad():
            for weights in (*blind(net), *blind(optimizer.trained)):
                weights.zero_()
    return Checkpoint(net.eval(), ScoreCalibration(), settings.grid)
