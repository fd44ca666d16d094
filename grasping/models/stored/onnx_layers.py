"""Stacks of layers as an ONNX policy of format version 1 holds them. docs/formats.md describes that file."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from grasping.models.stored.layers import NumpyStacks

_OPSET = 17  # It is old enough for the runtimes that robots' computers come with.
_IR_VERSION = 8  # The one that goes with that opset.


def onnx_model(name: str, networks: Iterable[NumpyStacks]) -> ModelProto:
    """One branch for each stack of layers, from the input `NAME` to the output `NAME.out`."""
    graph = _Graph()
    for network in networks:
        for stack in network.stacks:
            graph.add_branch(stack, network)
    return helper.make_model(
        helper.make_graph(graph.nodes, name, graph.inputs, graph.outputs, graph.weights),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )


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
