"""Checkpoint files, and the architectures that they may name.

A checkpoint holds only tensors and plain values, and loads with `torch.load(weights_only=True)`. A file never makes us
import code: only the user's own `--model` does.
"""

import io
import json
import logging
import os
import pkgutil
import re
import sys
import warnings
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

import torch

from grasp_envs.errors import InputError, require
from grasp_envs.files import read_bytes
from grasp_envs.planning.grid import ActionGrid
from grasping.models.devices import CPU
from grasping.models.model import Model
from grasping.models.network import Network
from grasping.models.scorer import ScoreCalibration
from grasping.models.stored import torch_layers
from grasping.models.stored.cross_convolution import CrossConvolution
from grasping.models.stored.two_stage_model import TwoStage
from grasping.models.values import ValueFunction
from grasping.runs import checkpoint_files

FORMAT = "grasping checkpoint"
FORMAT_VERSION = 1
_MAX_FILE_MB = 200  # The file is read whole, and ours have a few MB.

# What a checkpoint may name without `--model`.
_BUILT_IN: tuple[type[Model], ...] = (CrossConvolution, TwoStage, Network)
DEFAULT_MODEL: type[Model] = Network  # What a new run trains.
ValueNetwork = torch_layers.ValueNetwork  # What it trains for pushing and digging.

log = logging.getLogger("grasping")


class DamagedCheckpoint(InputError):
    pass


@dataclass(frozen=True, eq=False)
class Checkpoint:
    model: Model  # It has the averaged weights, which are the ones to act with.
    calibration: ScoreCalibration
    grid: ActionGrid
    epoch: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    # What only the learner needs: its raw weights, optimizer, counters and random state.
    training: dict[str, Any] = field(default_factory=dict)
    values: ValueNetwork | None = None

    @property
    def value_function(self) -> ValueFunction | None:
        return None if self.values is None else self.values.portable()

    def to_bytes(self) -> bytes:
        content = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "architecture": self.model.architecture,
            "model_type": self.model.model_type,
            "weights": self.model.state_dict(),
            "calibration": self.calibration.as_stored(),
            "action_grid": asdict(self.grid),
            "epoch": self.epoch,
            "settings": self.settings,
            "training": self.training,
        }
        if isinstance(self.model, Network):
            content["graph"] = torch.frombuffer(bytearray(self.model.graph), dtype=torch.uint8)
        if (values := self.values) is not None:
            settings = {"discount": values.discount, "knows_pushes": values.knows_pushes}
            content["values"] = {"weights": values.state_dict(), **settings}
        buffer = io.BytesIO()
        torch.save(_on_cpu(content), buffer)
        return buffer.getvalue()

    def to_onnx(self) -> bytes:
        """The ONNX policy that `exported.read_exported` opens."""
        from grasping.models import exported  # These two import ONNX's libraries, which training does without.
        from grasping.models.stored.onnx_layers import onnx_model

        model, values = self.model, self.values
        stacks = [] if values is None else [values.in_numpy()]
        tools = {}
        if type(model) is Network:
            graph = model.to_onnx()
            graph.graph.MergeFrom(onnx_model(model.architecture, stacks).graph)
            tools["tools"] = [
                name for name, knows in (("hands", model.knows_hands), ("cups", model.knows_cups)) if knows
            ]
        elif type(model) is TwoStage:
            graph = onnx_model(model.architecture, [model.stacks.in_numpy(), *stacks])
        else:
            raise InputError(
                f"only the architectures {' and '.join(exported.FORMAT_VERSIONS)} can be exported, and this is "
                f"{model.architecture}. Train one on its attempts with --learn_only --load_replay_buffer."
            )
        metadata = {
            "format_version": exported.FORMAT_VERSIONS[model.architecture],
            "architecture": model.architecture,
            "model_type": model.model_type,
            "calibration": self.calibration.as_stored(),
            "action_grid": asdict(self.grid),
            "values": values and {"discount": values.discount, "knows_pushes": values.knows_pushes},
            **tools,
        }
        graph.producer_name = exported.PRODUCER
        graph.metadata_props.add(key=exported.METADATA_KEY, value=json.dumps(metadata))
        return bytes(graph.SerializeToString())

    @staticmethod
    def read(path: Path, model_name: str | None = None) -> "Checkpoint":
        content = _load(path)
        version, architecture = content.get("format_version"), content.get("architecture")
        require(
            version == FORMAT_VERSION,
            f"{path} has checkpoint format version {version}, but this release reads version {FORMAT_VERSION}. "
            "Upgrade grasping.",
        )
        known = (import_model(model_name), *_BUILT_IN) if model_name else _BUILT_IN
        model_class = next((each for each in known if each.architecture == architecture), None)
        if model_class is None:
            raise InputError(
                f"{path} has the unknown architecture '{architecture}'. Upgrade grasping or, if it is a model of your "
                "own, name its class with --model package.module:Class."
            )
        try:
            with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's random numbers.
                model = model_class(content["model_type"])
                values = _value_network(**content["values"]) if "values" in content else None
            model.load_state_dict(content["weights"])
            if isinstance(model, Network):
                model.graph = content["graph"].numpy().tobytes()
            calibration, grid = ScoreCalibration(**content["calibration"]), ActionGrid(**content["action_grid"])
            checkpoint = Checkpoint(
                model.eval(), calibration, grid, content["epoch"], content["settings"], content["training"], values
            )
        except (KeyError, TypeError, RuntimeError) as error:
            raise DamagedCheckpoint(f"{path} is damaged: parts of it are missing.") from error
        if not all(weights.isfinite().all() for weights in model.parameters()):
            raise DamagedCheckpoint(f"{path} is damaged: its weights are not finite.")
        return checkpoint


def read_checkpoint(name: str, model_name: str | None = None) -> Checkpoint:
    """Read a file, or a run's newest checkpoint that is whole. `model_name` is the user's `--model`, if any."""
    *newer, oldest = checkpoint_files(name)
    for path in newer:
        try:
            return Checkpoint.read(path, model_name)
        except DamagedCheckpoint as error:
            log.warning("%s Using the one before it.", error)
    return Checkpoint.read(oldest, model_name)


def import_model(name: str) -> type[Model]:
    """The class that `package.module:Class` names. The module may lie in the current folder."""
    require(re.fullmatch(r"\w+(\.\w+)*:\w+", name), f"--model must be package.module:Class, not '{name}'.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        model_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"--model {name} cannot be imported: {error}.") from error
    is_model = isinstance(model_class, type) and issubclass(model_class, Model)
    require(is_model, f"--model {name} is not a Model: it must inherit from grasping.models.model.Model.")
    missing = [
        member
        for member in ("architecture", "examples", "forward")
        if getattr(model_class, member, None) is getattr(Model, member, None)
    ]
    require(not missing, f"--model {name} is not a whole Model: it lacks {', '.join(missing)}.")
    return cast(type[Model], model_class)


def _value_network(weights: dict[str, torch.Tensor], discount: float, knows_pushes: bool) -> ValueNetwork:
    network = ValueNetwork(discount, knows_pushes)
    network.load_state_dict(weights)
    return network


def _load(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size == 0:
        raise DamagedCheckpoint(f"{path} is damaged: it is empty.")
    data = io.BytesIO(read_bytes(path, _MAX_FILE_MB))
    try:
        if zipfile.is_zipfile(data) and (member := zipfile.ZipFile(data).testzip()):  # torch checks no checksums.
            raise zipfile.BadZipFile(member)
        data.seek(0)
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(data, map_location=CPU, weights_only=True)
    except Exception as error:  # A cut or foreign file fails anywhere in zip, pickle or torch.
        raise DamagedCheckpoint(f"{path} is damaged, cut short, or not a checkpoint.") from error
    require(
        isinstance(content, dict) and content.get("format") == FORMAT,
        f"{path} holds weights that belong to another network. If it is AdaGrasp's, its replay buffer can be loaded "
        "instead: pass its run folder to --load_replay_buffer.",
    )
    return dict(content)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.cpu() if isinstance(value, torch.Tensor) else value
