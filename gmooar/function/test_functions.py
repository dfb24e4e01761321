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


def compute_cumulative_products(factors: Tensor) -> Tensor:
    """Return the cumulative products along each row of `factors`, shape (rows, factors).

    The backward pass of `cumprod` looks for zeros, which makes a GPU wait. So off the CPU this is a parallel scan, in
    which each pass doubles the number of factors that a product covers.
    """
    if factors.is_cpu:
        return factors.cumprod(dim=1)
    for doublings in range((factors.shape[1] - 1).bit_length()):
        offset = 2**doublings
        factors = torch.cat([factors[:, :offset], factors[:, offset:] * factors[:, :-offset]], dim=1)
    return factors


def _compute_front_shape(factors: Tensor, complements: Tensor) -> Tensor:
    """Return the products that the DTLZ fronts are made of, such as of cosines and sines, shape (rows, objectives).

    `f_1 = prod(factors)`. Each later objective swaps one factor for its complement, and drops the factors after it.
    """
    one = torch.ones_like(factors[:, :1])
    return (compute_cumulative_products(torch.cat([one, factors], dim=1)) * torch.cat([complements, one], dim=1)).flip(
        1
    )


def _compute_radius(x: Tensor, objectives: int) -> Tensor:
    """Return `1 + g`, shape (rows, 1), where the distance function `g` is 0 on the front."""
    return 1 + (x[:, objectives - 1 :] - 0.5).square().sum(dim=1, keepdim=True)


def dtlz2(x: Tensor, objectives: int) -> Tensor:
    """Evaluate DTLZ2, whose front is the positive part of the unit sphere.

    Args:
        x: Decision vectors in [0, 1], shape (rows, variables). The first `objectives - 1` variables give the position
            along the front, and the rest the distance from it.
        objectives: The number of objectives.

    Returns:
        The objective values, shape (rows, objectives).
    """
    angles = x[:, : objectives - 1] * (torch.pi / 2)
    return _compute_radius(x, objectives) * _compute_front_shape(angles.cos(), angles.sin())


def scaled_dtlz2(x: Tensor, objectives: int) -> Tensor:
    """Evaluate `0.7 * dtlz2(x, objectives) + 0.3`, whose ideal point is not the origin."""
    return 0.7 * dtlz2(x, objectives) + 0.3


def maf1(x: Tensor, objectives: int) -> Tensor:
    """Evaluate MaF1, whose front is an inverted simplex. `x`, `objectives` and the result are as in `dtlz2`."""
    position = x[:, : objectives - 1]
    return _compute_radius(x, objectives) * (1 - _compute_front_shape(position, 1 - position))


FUNCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {"dtlz2": dtlz2, "scaled-dtlz2": scaled_dtlz2, "maf1": maf1}

_NO_DATA = Batch(torch.ones(1, 1), torch.empty(1, 0))


class SyntheticProblem(TensorProblem):
    """A test function as a problem. An MLP maps a constant input to the logits of a decision vector.

    Args:
        spec: Names the function and its number of objectives.
    """

    Settings = MlpShape
    settings: MlpShape

    def __init__(self, spec: SyntheticSpec) -> None:
        self.description = spec.describe()
        self._function = FUNCTIONS[spec.kind]
        self._variables = max(30, spec.objectives + 9)

    @classmethod
    def from_spec(cls, spec: SyntheticSpec, table: object) -> Self:
        """Build the problem from `spec` alone, since it has no table."""
        return cls(spec)

    def build_network(self) -> Mlp:
        """Build an MLP with one input, and an output for each variable."""
        return build_mlp(self.settings, nn.Identity(), 1, self._variables)

    def compute_reference_point(self) -> list[float]:
        """Return 2 for every objective."""
        return [2.0] * self.objectives

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        """Repeat the one constant input without end."""
        return itertools.repeat(_NO_DATA.to(device))

    def held_out(self, split: Split) -> Batch:
        """Return the constant input, for any split."""
        return _NO_DATA

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Evaluate the function on the sigmoid of the outputs. There are no targets."""
        return self._function(outputs[:, 0].sigmoid(), self.objectives)

    def scores(self, outputs: Tensor, targets: Tensor) -> Scores:
        """Return the function's values as scores, with no metrics."""
        objectives = self.losses(outputs, targets)
        return Scores(objectives, {}, torch.zeros_like(objectives[:, 0], dtype=torch.bool))

    def encode(self, inputs: Any) -> Tensor:
        """Return the constant input, or raise InputError if the user passed any `inputs`."""
        if inputs:
            raise InputError("inputs", "this problem has none: leave them out to get its decision vector")
        return _NO_DATA.inputs

    def decode(self, outputs: Tensor) -> list[Prediction]:
        """Return the decision vector, under the name "x"."""
        return [{"x": {"value": row}} for row in outputs.sigmoid().tolist()]
