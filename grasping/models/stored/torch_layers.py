"""Stacks of layers in torch, to train them."""

from collections.abc import Mapping

from torch import Tensor, nn

from grasping.models.stored.layers import NumpyStacks, Stack
from grasping.models.stored.values import STACKS, LearnedValues


class TorchStacks(nn.ModuleDict):
    def __init__(self, stacks: Mapping[str, Stack]) -> None:
        super().__init__({name: _TorchStack(stack) for name, stack in stacks.items()})
        self._stacks = stacks

    def in_numpy(self) -> NumpyStacks:
        """The same layers in numpy. On the CPU they share these weights."""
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


class ValueNetwork(TorchStacks):
    """The weights of `LearnedValues`, in a form that can be trained and saved."""

    def __init__(self, discount: float, knows_pushes: bool) -> None:
        super().__init__(STACKS)
        self.discount, self.knows_pushes = discount, knows_pushes

    def with_gradients(self) -> LearnedValues:
        return LearnedValues(lambda name, table: self[name](table), self.discount, self.knows_pushes)

    def portable(self) -> LearnedValues:
        """The values in numpy, to act with. They share these weights."""
        return LearnedValues(self.in_numpy(), self.discount, self.knows_pushes)
