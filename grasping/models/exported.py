"""Acting with an ONNX file that `grasping export` wrote. It needs onnxruntime, and no torch."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from grasp_envs.errors import decoding, naming, require
from grasp_envs.files import read_bytes
from grasp_envs.planning.grid import ActionGrid
from grasping.models.scorer import ScoreCalibration, Scorer
from grasping.models.stored.two_stage import Network, TwoStageScorer
from grasping.models.stored.two_stage_inputs import WIDE
from grasping.models.stored.values import LearnedValues
from grasping.models.values import ValueFunction

PRODUCER = "grasping"
METADATA_KEY = "grasping policy"
FORMAT_VERSION = 1
_MAX_FILE_MB = 200  # The file is read whole, and ours have under 1 MB.


class Exported(NamedTuple):
    scorer: Scorer
    calibration: ScoreCalibration
    grid: ActionGrid
    values: ValueFunction | None


def read_exported(path: Path) -> Exported:
    data, options = read_bytes(path, _MAX_FILE_MB), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # Its batches are small, and faults are raised.
    with naming(path), decoding("an ONNX policy"):
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
        text = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        require(text, "it is an ONNX model, but not one that `grasping export` wrote.")
        metadata, run = json.loads(text), _Branches(session)
        require(
            metadata["format_version"] == FORMAT_VERSION,
            f"it has ONNX policy format version {metadata['format_version']}, but this release reads version "
            f"{FORMAT_VERSION}. Upgrade grasping.",
        )
        return Exported(
            TwoStageScorer(Network(run), metadata["model_type"]),
            ScoreCalibration(**metadata["calibration"]),
            ActionGrid(**metadata["action_grid"]),
            metadata["values"] and LearnedValues(run, **metadata["values"]),
        )


class _Branches:
    """Runs one stack of layers. ONNX wants all of a file's inputs, so the others get empty batches."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._empty = {
            each.name: np.zeros((0, *[WIDE] * (len(each.shape) - 2), each.shape[-1]), np.float32)
            for each in session.get_inputs()
        }

    def __call__(self, name: str, values: np.ndarray) -> np.ndarray:
        is_image = self._empty[name].ndim > 2
        given = values if is_image else values.reshape(-1, values.shape[-1])
        (result,) = self._session.run([f"{name}.out"], self._empty | {name: given.astype(np.float32, copy=False)})
        return np.asarray(result if is_image else result.reshape(*values.shape[:-1], result.shape[-1]))
