"""Writing a checkpoint as an ONNX file. `exported` reads it, and docs/formats.md describes it."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from grasp_envs.errors import InputError
from grasping.models.checkpoint import Checkpoint
from grasping.models.exported import FORMAT_VERSION, METADATA_KEY, PRODUCER
from grasping.models.layers import NumpyStacks
from grasping.models.two_stage.model import TwoStage

_OPSET, _IR_VERSION = 17, 8
"""Old enough for the runtimes that robots' computers come with."""


def to_onnx(stored: Checkpoint) -> bytes:
    """One branch for each stack of layers, from the input `NAME` to the output `NAME.out`."""
    model, values = stored.model, stored.values
    if type(model) is not TwoStage:
        raise InputError(
            f"only the architecture {TwoStage.architecture} can be exported, and this is {model.architecture}. Train "
            "one on its attempts with --learn_only --load_replay_buffer."
        )
    graph = _Graph()
    for stacks in (model.stacks.in_numpy(), values and values.run):
        if isinstance(stacks, NumpyStacks):
            for name in stacks.stacks:
                graph.add_branch(name, stacks)
    proto = helper.make_model(
        helper.make_graph(graph.nodes, model.architecture, graph.inputs, graph.outputs, graph.weights),
        producer_name=PRODUCER,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    metadata = {
        "format_version": FORMAT_VERSION,
        "architecture": model.architecture,
        "model_type": model.model_type,
        "calibration": stored.calibration._asdict(),
        "action_grid": asdict(stored.grid),
        "values": values and {"discount": values.discount, "knows_pushes": values.knows_pushes},
    }
    helper.set_model_props(proto, {METADATA_KEY: json.dumps(metadata)})
    return bytes(proto.SerializeToString())


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.weights: list[TensorProto] = []

    def add_branch(self, name: str, stacks: NumpyStacks) -> None:
        """It takes rows (N, inputs) or, if it is convolutional, images (N, H, W, inputs)."""
        stack = stacks.stacks[name]
        is_image = bool(stack.layers[0].side)
        sides = [None] * (3 if is_image else 1)
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [*sides, stack.inputs]))
        self.outputs.append(helper.make_tensor_value_info(f"{name}.out", TensorProto.FLOAT, [*sides, stack.outputs]))
        value = self._node("Transpose", [name], perm=[0, 3, 1, 2]) if is_image else name
        for number, layer in enumerate(stack.layers):
            parts = [f"{name}.{number}.{part}" for part in ("weight", "bias")]
            self.weights += [numpy_helper.from_array(np.array(stacks.weights[part]), part) for part in parts]
            inputs = [self._node("Relu", [value]) if number else value, *parts]
            if is_image:
                value = self._node("Conv", inputs, strides=[layer.stride] * 2)
            else:
                value = self._node("Gemm", inputs, transB=1)
        if is_image:
            self._node("Transpose", [value], perm=[0, 2, 3, 1])
        self.nodes[-1].output[0] = f"{name}.out"

    def _node(self, kind: str, inputs: list[str], **attributes: Any) -> str:
        output = f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output
