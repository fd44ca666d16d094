"""Checkpoint files. They hold only tensors and plain values, and load with `torch.load(weights_only=True)`."""

import io
import logging
import warnings
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

import torch

from grasp_envs.errors import InputError, require
from grasp_envs.files import read_bytes
from grasp_envs.planning.grid import ActionGrid
from grasping.models.architectures import find_architecture
from grasping.models.calibration import ScoreCalibration
from grasping.models.devices import CPU
from grasping.models.layers import NumpyStacks
from grasping.models.model import Model
from grasping.models.torch_layers import TorchStacks
from grasping.models.values import learned
from grasping.models.values.learned import Values
from grasping.runs import checkpoint_files

FORMAT, FORMAT_VERSION = "grasping checkpoint", 1
_MAX_FILE_MB = 200
log = logging.getLogger("grasping")


class DamagedCheckpoint(InputError):
    pass


@dataclass(frozen=True, eq=False)
class Checkpoint:
    model: Model
    """With averaged weights: the ones to act with."""
    calibration: ScoreCalibration
    grid: ActionGrid
    epoch: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    """What only the learner needs: its raw weights, optimizer, counters and random state."""
    values: Values | None = None

    def to_bytes(self) -> bytes:
        content = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "architecture": self.model.architecture,
            "model_type": self.model.model_type,
            "weights": self.model.state_dict(),
            "calibration": self.calibration._asdict(),
            "action_grid": asdict(self.grid),
            "epoch": self.epoch,
            "settings": self.settings,
            "training": self.training,
        }
        if values := self.values:
            weights = {name: torch.tensor(each) for name, each in cast(NumpyStacks, values.run).weights.items()}
            content["values"] = {"weights": weights, "discount": values.discount, "knows_pushes": values.knows_pushes}
        buffer = io.BytesIO()
        torch.save(_on_cpu(content), buffer)
        return buffer.getvalue()

    @staticmethod
    def read(path: Path, model_name: str | None = None) -> "Checkpoint":
        content = _load(path)
        version, architecture = content.get("format_version"), content.get("architecture")
        require(
            version == FORMAT_VERSION,
            f"{path} has checkpoint format version {version}, but this release reads version {FORMAT_VERSION}. "
            "Upgrade grasping.",
        )
        model_class = find_architecture(architecture, model_name)
        if model_class is None:
            raise InputError(
                f"{path} has the unknown architecture '{architecture}'. Upgrade grasping or, if it is a model of your "
                "own, name its class with --model package.module:Class."
            )
        try:
            with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's random numbers.
                model = model_class(content["model_type"])
            model.load_state_dict(content["weights"])
            calibration, grid = ScoreCalibration(**content["calibration"]), ActionGrid(**content["action_grid"])
            values = _values(**content["values"]) if "values" in content else None
            checkpoint = Checkpoint(
                model.eval(), calibration, grid, content["epoch"], content["settings"], content["training"], values
            )
        except (KeyError, TypeError, RuntimeError) as error:
            raise DamagedCheckpoint(f"{path} is damaged: parts of it are missing.") from error
        if not all(weights.isfinite().all() for weights in model.parameters()):
            raise DamagedCheckpoint(f"{path} is damaged: its weights are not finite.")
        return checkpoint


def read_checkpoint(name: str, model_name: str | None = None) -> Checkpoint:
    """A file, or of a run the newest that is whole. `model_name` is the user's `--model`, if there is one."""
    *newer, oldest = checkpoint_files(name)
    for path in newer:
        try:
            return Checkpoint.read(path, model_name)
        except DamagedCheckpoint as error:
            log.warning("%s Using the one before it.", error)
    return Checkpoint.read(oldest, model_name)


def _values(weights: dict[str, torch.Tensor], discount: float, knows_pushes: bool) -> Values:
    with torch.random.fork_rng(devices=[]):
        stacks = TorchStacks(learned.STACKS)
    stacks.load_state_dict(weights)
    return Values(stacks.in_numpy(), discount, knows_pushes)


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
