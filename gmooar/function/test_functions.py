"""The paper's test functions (its Appendix B.1). The network's output is the decision vector itself."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from gmooar.core.mlp import Mlp, build_mlp
from gmooar.core.problem import Scores
from gmooar.core.tensor_problem import Batch, TensorProblem
from gmooar.errors import InputError
from gmooar.function.spec import SyntheticSpec
from gmooar.schema.mlp import MlpShape
from gmooar.schema.results import Prediction, Split


def running_products(factors: Tensor) -> Tensor:
    """Along each row. The backward of `cumprod` looks for zeros, which makes a GPU wait, so there we double a reach."""
    if factors.is_cpu:
        return factors.cumprod(dim=1)
    for doublings in range((factors.shape[1] - 1).bit_length()):
        reach = 2**doublings
        factors = torch.cat([factors[:, :reach], factors[:, reach:] * factors[:, :-reach]], dim=1)
    return factors


def _shape(kept: Tensor, turned: Tensor) -> Tensor:
    """`f_1 = prod(kept)`, and each later objective swaps one factor for its `turned` and drops those after it."""
    one = torch.ones_like(kept[:, :1])
    return (running_products(torch.cat([one, kept], dim=1)) * torch.cat([turned, one], dim=1)).flip(1)


def _radius(x: Tensor, objectives: int) -> Tensor:
    return 1 + (x[:, objectives - 1 :] - 0.5).square().sum(dim=1, keepdim=True)


def dtlz2(x: Tensor, objectives: int) -> Tensor:
    angles = x[:, : objectives - 1] * (torch.pi / 2)
    return _radius(x, objectives) * _shape(angles.cos(), angles.sin())


def scaled_dtlz2(x: Tensor, objectives: int) -> Tensor:
    return 0.7 * dtlz2(x, objectives) + 0.3


def maf1(x: Tensor, objectives: int) -> Tensor:
    position = x[:, : objectives - 1]
    return _radius(x, objectives) * (1 - _shape(position, 1 - position))


FUNCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {"dtlz2": dtlz2, "scaled-dtlz2": scaled_dtlz2, "maf1": maf1}

_NO_DATA = Batch(torch.ones(1, 1), torch.empty(1, 0))


class SyntheticProblem(TensorProblem):
    Settings = MlpShape
    settings: MlpShape

    def __init__(self, spec: SyntheticSpec) -> None:
        self.description = spec.describe()
        self._function = FUNCTIONS[spec.kind]
        self._variables = max(30, spec.objectives + 9)

    @classmethod
    def from_spec(cls, spec: SyntheticSpec, table: object) -> Self:
        return cls(spec)

    def build_network(self) -> Mlp:
        return build_mlp(self.settings, nn.Identity(), 1, self._variables)

    def compute_reference_point(self) -> list[float]:
        return [2.0] * self.objectives

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        return itertools.repeat(_NO_DATA.to(device))

    def held_out(self, split: Split) -> Batch:
        return _NO_DATA

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._function(outputs[:, 0].sigmoid(), self.objectives)

    def scores(self, outputs: Tensor, targets: Tensor) -> Scores:
        objectives = self.losses(outputs, targets)
        return Scores(objectives, {}, torch.zeros_like(objectives[:, 0], dtype=torch.bool))

    def encode(self, inputs: Any) -> Tensor:
        if inputs:
            raise InputError("inputs", "this problem has none: leave them out to get its decision vector")
        return _NO_DATA.inputs

    def decode(self, outputs: Tensor) -> list[Prediction]:
        return [{"x": {"value": row}} for row in outputs.sigmoid().tolist()]
