"""A caller's differentiable function of bounded variables."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.networks.mlp import Mlp, MlpShape
from gmooar.pareto.latin_hypercube import spread_logits
from gmooar.problems.base import Scores
from gmooar.problems.own.base import OwnProblem
from gmooar.spec.results import Prediction, Split

if TYPE_CHECKING:
    from gmooar.conditioners.base import Conditioner


class FunctionSettings(MlpShape):
    largest_logit: float
    inward_slope: float


class _Squash(torch.autograd.Function):
    """A sigmoid that stays just off 0 and 1, where roots have no gradient, and that can always be pulled back."""

    @staticmethod
    def forward(context: Any, logits: Tensor, settings: FunctionSettings) -> Tensor:
        context.settings = settings
        shares = logits.clamp(-settings.largest_logit, settings.largest_logit).sigmoid()
        context.save_for_backward(logits, shares)
        return shares

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        logits, shares = context.saved_tensors
        gradient, slope = gradient.nan_to_num(0, 0, 0), shares * (1 - shares)
        outward = slope * (logits.abs() < context.settings.largest_logit)
        return gradient * torch.where(
            gradient * logits > 0, slope.clamp(min=context.settings.inward_slope), outward
        ), None


class FunctionProblem(OwnProblem):
    """A function whose front is wanted. It may be concave, badly scaled, or in several pieces.

    Args:
        function: Takes float32 of shape (rows, variables) and gives (rows, objectives), by torch's operations.
        lower: Each variable's least value, as `upper` is its greatest.
        objectives: Their names. They are minimised, except those also in `maximize`.
        title: For the dashboard.
    """

    Settings = FunctionSettings
    settings: FunctionSettings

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
        self._spreads = self._surveyed()

    def suits(self, gpu: torch.device) -> bool:
        return False  # it is tiny, and the function's own constants are on the CPU

    def _surveyed(self) -> list[float]:
        """Each objective's spread over the box. Raises InputError if the function is unfit."""
        lower, upper = self._bounds.float()
        variables = lower.lerp(upper, spread_logits(64, len(lower), seed=0).sigmoid()).requires_grad_()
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

    def loss_scales(self, family: Callable[[], "Conditioner"]) -> list[float]:
        return self._spreads

    def network(self) -> Mlp:
        return self.settings.built(nn.Identity(), 1, self._bounds.shape[1])

    def batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[None]:
        return itertools.repeat(None)

    def _candidates(self, network: "Conditioner", vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Each expert's variables and losses at each vector: shapes (vectors, experts, ...)."""
        logits = network(vectors.new_ones(getattr(network, "rows_a_vector", 1), 1), vectors)
        lower, upper = self._bounds.to(logits)
        variables = lower.lerp(upper, _Squash.apply(logits, self.settings))
        losses = self._minimised(self._function(variables.flatten(0, 1)).to(vectors.dtype))
        return variables, losses.unflatten(0, variables.shape[:2])

    def _solutions(self, network: Any, vectors: Tensor) -> tuple[Tensor, Tensor]:
        variables, losses = self._candidates(network, vectors)
        best = network.best(vectors, losses) if losses.shape[1] > 1 else (slice(None), 0)
        return variables[best], losses[best]

    def expert_losses_at(self, network: "Conditioner", vectors: Tensor) -> Tensor:
        return self._candidates(network, vectors)[1]

    def losses_at(self, network: "Conditioner", vectors: Tensor, batch: None) -> Tensor:
        return self._solutions(network, vectors)[1]

    @torch.no_grad()
    def scores_at(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        return self._scores(self._minimised(self.losses_at(network, vectors, None)).double(), {})

    @torch.no_grad()
    def predict_at(self, network: "Conditioner", vector: Tensor, inputs: Any) -> list[Prediction]:
        if inputs is not None and len(inputs):
            raise InputError("inputs", "this problem has none: leave them out to get its decision vector")
        return [{"x": {"value": self._solutions(network, vector[None])[0][0].tolist()}}]
