"""A caller's differentiable function of bounded variables."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from scipy.stats import qmc
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.networks.conditioner import Conditioner
from gmooar.networks.experts import Experts
from gmooar.networks.mlp import Mlp
from gmooar.pareto.scalarisers import smooth_tchebycheff
from gmooar.problems.base import Effort, Scores, Tuning
from gmooar.problems.own.base import OwnProblem
from gmooar.spec.results import Prediction, Split

_EXPERTS = 16
_LARGEST_LOGIT = 15
_INWARD_SLOPE = 1e-3


class _Squash(torch.autograd.Function):
    """A sigmoid that stays just off 0 and 1, where roots have no gradient, and that can always be pulled back."""

    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        shares = logits.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).sigmoid()
        context.save_for_backward(logits, shares)
        return shares

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        logits, shares = context.saved_tensors
        gradient, slope = gradient.nan_to_num(0, 0, 0), shares * (1 - shares)
        outward = slope * (logits.abs() < _LARGEST_LOGIT)
        return gradient * torch.where(gradient * logits > 0, slope.clamp(min=_INWARD_SLOPE), outward)


class FunctionProblem(OwnProblem):
    """A function whose front is wanted. It may be concave, badly scaled, or in several pieces.

    Args:
        function: Takes float32 of shape (rows, variables) and gives (rows, objectives), by torch's operations.
        lower: Each variable's least value, as `upper` is its greatest.
        objectives: Their names. They are minimised, except those also in `maximize`.
        title: For the dashboard.
    """

    effort = Effort(precision=None)

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        lower: Sequence[float],
        upper: Sequence[float],
        objectives: Sequence[str],
        *,
        maximize: Collection[str] = (),
        title: str | None = None,
    ) -> None:
        if len(lower) != len(upper) or not len(lower):
            raise InputError(
                "upper", f"needs a bound for each variable, and has {len(upper)} to `lower`'s {len(lower)}"
            )
        bounds = [(float(low), float(high)) for low, high in zip(lower, upper, strict=True)]
        if wrong := [index for index, (low, high) in enumerate(bounds) if not -1e30 < low <= high < 1e30]:
            raise InputError("lower", f"variable {wrong[0]} needs finite bounds in order, and has {bounds[wrong[0]]}")
        maximised = {maximize} if isinstance(maximize, str) else set(maximize)
        if unknown := maximised - set(objectives):
            raise InputError("maximize", f"there is no objective {unknown.pop()!r}")
        self._set_signature(
            [{"name": name, "maximize": name in maximised} for name in objectives], title, bounds=bounds
        )
        self._function, self._bounds = function, torch.tensor(bounds).T
        self._smallest_range = self._surveyed()

    def suits(self, gpu: torch.device) -> bool:
        return False  # it is tiny, and the function's own constants are on the CPU

    def _spread_out(self, count: int, seed: int) -> Tensor:
        """Logits of a Latin hypercube in the box."""
        return torch.tensor(qmc.LatinHypercube(self._bounds.shape[1], rng=seed).random(count)).float().logit(0.01)

    def _surveyed(self) -> list[float]:
        """Each objective's spread over the box. Raises InputError if the function is unfit."""
        variables = self._variables(self._spread_out(64, seed=0)).requires_grad_()
        values = self._function(variables)
        if not isinstance(values, Tensor) or values.shape != (64, self.objectives):
            given = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise InputError("function", f"for 64 rows it must give a tensor of [64, {self.objectives}], not {given}")
        for name, column in zip(self.description.objective_names, values.unbind(1), strict=True):
            if not column.isfinite().all():
                raise InputError(("objectives", name), "it is not finite everywhere within the bounds")
            if not (column.requires_grad and torch.autograd.grad(column.sum(), variables, retain_graph=True)[0].any()):
                raise InputError(("objectives", name), "it has no gradient: compute it by torch's operations")
        first, third = values.detach().float().quantile(torch.tensor([0.25, 0.75]), dim=0)
        return torch.where(third > first, third - first, values.detach().float().std(dim=0)).clamp(min=1e-20).tolist()

    def tuning(self) -> Tuning:
        return Tuning(
            scalariser="tchebycheff",
            weight_floor=[0.0] * self.objectives,
            smallest_range=self._smallest_range,
            reaches_zero=[False] * self.objectives,
            random_vectors=16,
            vectors_on="experts",
        )

    def network(self) -> Mlp:
        return Mlp(nn.Identity(), [1, 64, 64, self._bounds.shape[1]], nn.SiLU)

    def film(self) -> Experts:
        return Experts(self._spread_out(_EXPERTS, int(torch.randint(2**31, ()))), self._smallest_range)

    def batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[None]:
        return itertools.repeat(None)

    def _variables(self, logits: Tensor) -> Tensor:
        lower, upper = self._bounds.to(logits)
        return lower.lerp(upper, _Squash.apply(logits))

    def candidates(self, network: Conditioner, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Each expert's variables and losses at each vector: shapes (vectors, experts, ...)."""
        ones = vectors.new_ones(network.count if isinstance(network, Experts) else 1, 1)
        variables = self._variables(network(ones, vectors))
        losses = self._minimised(self._function(variables.flatten(0, 1)).to(vectors.dtype))
        return variables, losses.unflatten(0, variables.shape[:2])

    def best(self, network: Conditioner, vectors: Tensor, losses: Tensor) -> tuple[Tensor, Tensor]:
        """The index into `candidates` of the expert that answers each vector."""
        points = network.normaliser(losses.detach()) if isinstance(network, Experts) else losses.detach()
        ranks = smooth_tchebycheff(points.mT, vectors.detach()[..., None], smoothing=1e-3)
        return torch.arange(len(vectors), device=vectors.device), ranks.argmin(dim=1)

    def losses_at(self, network: Conditioner, vectors: Tensor, batch: None) -> Tensor:
        _, losses = self.candidates(network, vectors)
        return losses[self.best(network, vectors, losses)]

    @torch.no_grad()
    def scores_at(self, network: Conditioner, vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        return self._scores(self._minimised(self.losses_at(network, vectors, None)).double(), {})

    @torch.no_grad()
    def predict_at(self, network: Conditioner, vector: Tensor, inputs: Any) -> list[Prediction]:
        if inputs is not None and len(inputs):
            raise InputError("inputs", "this problem has none: leave them out to get its decision vector")
        variables, losses = self.candidates(network, vector[None])
        return [{"x": {"value": variables[self.best(network, vector[None], losses)][0].tolist()}}]
