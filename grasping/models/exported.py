"""Acting with an ONNX file that `grasping export` wrote. It needs onnxruntime, and no torch."""

import json
from pathlib import Path
from typing import NamedTuple

from grasp_envs.errors import decoding, naming, require
from grasp_envs.files import read_bytes
from grasp_envs.planning.grid import ActionGrid
from grasping.models.acting import ARCHITECTURE, NetworkScorer
from grasping.models.graph import Graph
from grasping.models.scorer import ScoreCalibration, Scorer
from grasping.models.stored.two_stage import Network, TwoStageScorer
from grasping.models.stored.values import LearnedValues
from grasping.models.values import ValueFunction

PRODUCER = "grasping"
METADATA_KEY = "grasping policy"
FORMAT_VERSIONS = {"two-stage-1": 1, ARCHITECTURE: 2}  # The architecture that each version holds.
_MAX_FILE_MB = 200  # The file is read whole, and ours have a few MB.


class Exported(NamedTuple):
    scorer: Scorer
    calibration: ScoreCalibration
    grid: ActionGrid
    values: ValueFunction | None


def read_exported(path: Path) -> Exported:
    data = read_bytes(path, _MAX_FILE_MB)
    with naming(path), decoding("an ONNX policy"):
        graph = Graph(data)
        text = graph.metadata.get(METADATA_KEY, "")
        require(text, "it is an ONNX model, but not one that `grasping export` wrote.")
        metadata = json.loads(text)
        version, model_type = metadata["format_version"], metadata["model_type"]
        require(
            version in FORMAT_VERSIONS.values(),
            f"it has ONNX policy format version {version}, but this release reads up to version "
            f"{max(FORMAT_VERSIONS.values())}. Upgrade grasping.",
        )
        scorer: Scorer
        if version == 1:
            scorer = TwoStageScorer(Network(graph.stack), model_type)
        else:
            scorer = NetworkScorer(graph, model_type, "hands" in metadata["tools"], "cups" in metadata["tools"])
        return Exported(
            scorer,
            ScoreCalibration(**metadata["calibration"]),
            ActionGrid(**metadata["action_grid"]),
            metadata["values"] and LearnedValues(graph.stack, **metadata["values"]),
        )
