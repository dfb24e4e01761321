"""Muon (Jordan et al., 2024). Torch's own takes no convolutions, and computes in bfloat16, which many CPUs lack."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values brought near 1, by the Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """An optimizer that steps along each matrix's orthogonalized momentum, so that all directions learn equally fast.

    The learning rate starts at 0: set it in `param_groups` before each step.

    Args:
        matrices: The weights to train. The axes after the first are flattened into one.
        weight_decay: The decoupled weight decay.
        momentum: The coefficient of the Nesterov momentum.
    """

    def __init__(self, matrices: Iterable[nn.Parameter], weight_decay: float, momentum: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update each matrix that has a gradient. `closure` is ignored."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - group["momentum"])
                nesterov = weight.grad.lerp(momentum, group["momentum"])
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(orthogonalize(nesterov.flatten(1)).reshape(weight.shape), alpha=group["lr"])
