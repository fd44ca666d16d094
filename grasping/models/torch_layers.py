"""Stacks of layers in torch, to train them."""

from collections.abc import Mapping

from torch import Tensor, nn

from grasping.models.layers import NumpyStacks, Stack


class TorchStacks(nn.ModuleDict):
    def __init__(self, stacks: Mapping[str, Stack]) -> None:
        super().__init__({name: _TorchStack(stack) for name, stack in stacks.items()})
        self._stacks = stacks

    def in_numpy(self) -> NumpyStacks:
        """On the CPU they share these weights."""
        return NumpyStacks(self._stacks, {name: each.detach().cpu().numpy() for name, each in self.named_parameters()})


class _TorchStack(nn.ModuleList):
    def __init__(self, stack: Stack) -> None:
        super().__init__()
        width = stack.inputs
        for outputs, side, stride in stack.layers:
            layer = nn.Conv2d(width, outputs, side, stride) if side else nn.Linear(width, outputs)
            nn.init.kaiming_normal_(layer.weight, a=0.5)
            self.append(layer)
            width = outputs

    def forward(self, values: Tensor) -> Tensor:
        for number, layer in enumerate(self):
            values = values.relu() if number else values
            is_image = isinstance(layer, nn.Conv2d)
            values = layer(values.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) if is_image else layer(values)
        return values
