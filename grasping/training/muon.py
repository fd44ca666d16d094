"""Muon, by Jordan et al. (2024): momentum whose step is made about equally long in every direction of a weight matrix.

The network learns as much from its labels with it as with half as many steps again of Adam. torch has one too, but that
takes no convolutions, and works in bfloat16, which most laptops only emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ROUNDS = 3  # More would make the step more even, but gain nothing here.
_POLYNOMIAL = (
    3.4445,
    -4.775,
    2.0315,
)  # Each round maps every singular value s to a s + b s³ + c s⁵, which is nearer to 1.
_STEP_SIZE = 0.4  # Each weight moves by about this many learning rates.


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__([{"params": list(weights)}], {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weights in (each for each in group["params"] if each.grad is not None):
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            momentum.lerp_(weights.grad, 1 - _MOMENTUM)
            step = _evened(weights.grad.lerp(momentum, _MOMENTUM).flatten(1))
            weights.add_(step.reshape(weights.shape), alpha=-group["lr"] * _STEP_SIZE * max(step.shape) ** 0.5)


def _evened(matrix: Tensor) -> Tensor:
    """The same singular vectors with singular values near 1, by the iteration of Newton and Schulz."""
    if matrix.shape[0] > matrix.shape[1]:
        return _evened(matrix.T).T
    (a, b, c), matrix = _POLYNOMIAL, matrix / (matrix.norm() + 1e-7)
    for _ in range(_ROUNDS):
        square = matrix @ matrix.T
        matrix = a * matrix + (b * square + c * square @ square) @ matrix
    return matrix
