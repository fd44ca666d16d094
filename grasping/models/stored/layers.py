"""Stacks of layers as data, so that torch can train them and numpy can run them. Images are (N, H, W, channels)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided


class Layer(NamedTuple):
    """An unpadded convolution or, with no `side`, a dense layer on the last axis."""

    outputs: int
    side: int = 0
    stride: int = 1


class Stack(NamedTuple):
    """Layers with a ReLU between each two."""

    inputs: int
    layers: tuple[Layer, ...]

    @property
    def outputs(self) -> int:
        return self.layers[-1].outputs


@dataclass(frozen=True, eq=False)
class NumpyStacks:
    stacks: Mapping[str, Stack]
    weights: Mapping[str, np.ndarray]  # Named and shaped as in a `torch.nn.ModuleDict` of `ModuleList`s.

    def __call__(self, name: str, values: np.ndarray) -> np.ndarray:
        for number, layer in enumerate(self.stacks[name].layers):
            if number:
                np.maximum(values, 0, out=values)
            weight, bias = (self.weights[f"{name}.{number}.{part}"] for part in ("weight", "bias"))
            if layer.side:  # A convolution is a dense layer on each window.
                values = _windows(values, layer)
                weight = weight.transpose(0, 2, 3, 1).reshape(layer.outputs, -1)
            products = values.reshape(-1, weight.shape[1]) @ weight.T
            products += bias
            values = products.reshape(*values.shape[:-1], layer.outputs)
        return values


def _windows(images: np.ndarray, layer: Layer) -> np.ndarray:
    """Every window of a convolution, flattened: (N, rows, columns, side × side × channels)."""
    count, height, width, channels = images.shape
    images, (_, side, stride) = np.ascontiguousarray(images), layer
    shape = (count, (height - side) // stride + 1, (width - side) // stride + 1)
    per_image, per_row, per_pixel, per_value = images.strides
    steps = (per_image, stride * per_row, stride * per_pixel, per_row, per_value)  # A window's row is copied at once.
    return as_strided(images, (*shape, side, side * channels), steps).reshape(*shape, side**2 * channels)
