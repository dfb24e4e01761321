"""Several small networks side by side, because one smooth network cannot jump between the pieces of a front."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.networks.film import Film, Site
from gmooar.pareto.normaliser import Normaliser

_WIDTH = 32


class _Layer(nn.Module):
    """A linear layer for each expert. Rows take the experts in turn."""

    def __init__(self, experts: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(experts, inputs, outputs).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.empty(experts, 1, outputs).uniform_(-1, 1) / inputs**0.5)

    def forward(self, rows: Tensor) -> Tensor:
        by_expert = rows.unflatten(0, (-1, len(self.weight))).transpose(0, 1)
        return torch.baddbmm(self.bias, by_expert, self.weight).transpose(0, 1).flatten(0, 1)


class _Stack(nn.Module):
    def __init__(self, starts: Tensor) -> None:
        super().__init__()
        experts, variables = starts.shape
        self.first, self.second = _Layer(experts, 1, _WIDTH), _Layer(experts, _WIDTH, _WIDTH)
        self.head = _Layer(experts, _WIDTH, variables)
        self.head.bias.data = starts[:, None].clone()

    def forward(self, ones: Tensor) -> Tensor:
        features = functional.silu(self.second(functional.silu(self.first(ones))))
        # Features free to grow would carry every variable to a bound together, within a few steps.
        return self.head(functional.layer_norm(features, [_WIDTH]) / _WIDTH**0.5)


class Experts(Film):
    """Gives each expert's logits as a row. It keeps the normaliser by which their solutions are ranked."""

    def __init__(self, starts: Tensor, smallest_range: list[float]) -> None:
        """`starts` has each expert's first logits."""
        objectives = len(smallest_range)
        super().__init__(
            _Stack(starts), {"first": Site(_WIDTH), "second": Site(_WIDTH)}, objectives, 64, identity=False
        )
        self.count = len(starts)
        self.normaliser = Normaliser(smallest_range, [False] * objectives)

    @torch.no_grad()
    def restart(self, experts: Tensor, generator: torch.Generator) -> None:
        """Sends some experts to random places in the box."""
        head = self.plain.get_submodule("head")
        assert isinstance(head, _Layer)
        head.weight[experts] = 0
        head.bias[experts] = torch.rand(head.bias[experts].shape, generator=generator, device=experts.device).logit(
            0.01
        )
