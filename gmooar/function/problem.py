"""A caller's differentiable function of bounded variables."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import ChoosesDevice
from gmooar.core.mlp import Mlp, build_mlp
from gmooar.core.problem import Scores
from gmooar.core.user_problem import OwnProblem
from gmooar.errors import InputError
from gmooar.function.constraints import Constraints
from gmooar.function.latin_hypercube import spread_logits
from gmooar.function.settings import FunctionSettings
from gmooar.schema.results import Prediction, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_SURVEYED = 64
_EDGE = 3e-7  # the sigmoid at `largest_logit`, needed before there is a recipe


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


class FunctionProblem(OwnProblem, ChoosesDevice):
    """A function whose front is wanted. It may be concave, badly scaled, or in several pieces.

    Args:
        function: Takes float32 of shape (rows, variables) and gives (rows, objectives), by torch's operations.
        lower: Each variable's least value, as `upper` is its greatest.
        objectives: Their names. They are minimised, except those also in `maximize`.
        constraints: Takes what `function` takes and gives (rows, constraints). A design is feasible where every
            column is at most 0, and the model gives no other.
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
        constraints: Callable[[Tensor], Tensor] | None = None,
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
            [{"name": name, "maximize": name in maximised} for name in objectives],
            title,
            bounds=bounds,
            constrained=constraints is not None,
        )
        self._function, self._bounds = function, torch.tensor(bounds).T
        self._constraints = None if constraints is None else Constraints(constraints, self._bounds, _EDGE)
        self._spreads = self._surveyed()

    def runs_well_on(self, gpu: torch.device) -> bool:
        return False  # it is tiny, and the function's own constants are on the CPU

    def _surveyed(self) -> list[float]:
        """Each objective's spread over the box, or its feasible part. Raises InputError if the function is unfit."""
        lower, upper = self._bounds.float()
        shares = spread_logits(_SURVEYED, len(lower), seed=0).sigmoid()
        if self._constraints is not None:
            shares = self._constraints.anchors[torch.arange(_SURVEYED) % len(self._constraints.anchors)]
        values = self._function(variables := lower.lerp(upper, shares).requires_grad_())
        if not isinstance(values, Tensor) or values.shape != (_SURVEYED, self.objectives):
            given = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
            wanted = f"a tensor of [{_SURVEYED}, {self.objectives}]"
            raise InputError("function", f"for {_SURVEYED} rows it must give {wanted}, not {given}")
        for name, column in zip(self.description.objective_names, values.unbind(1), strict=True):
            if not column.isfinite().all():
                raise InputError(("objectives", name), "it is not finite everywhere within the bounds")
            if not (column.requires_grad and torch.autograd.grad(column.sum(), variables, retain_graph=True)[0].any()):
                raise InputError(("objectives", name), "it has no gradient: compute it by torch's operations")
        self._worst = self._minimised(values.detach()).amax(dim=0)
        first, third = values.detach().float().quantile(torch.tensor([0.25, 0.75]), dim=0)
        return torch.where(third > first, third - first, values.detach().float().std(dim=0)).clamp(min=1e-20).tolist()

    def measure_loss_scales(self, family: Callable[[], "Conditioner"]) -> list[float]:
        return self._spreads

    def build_network(self) -> Mlp:
        return build_mlp(self.settings, nn.Identity(), 1, self._bounds.shape[1])

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[None]:
        return itertools.repeat(None)

    def _candidates(self, network: "Conditioner", vectors: Tensor, feasible: bool = False) -> tuple[Tensor, Tensor]:
        """Each expert's variables and losses at each vector: shapes (vectors, experts, ...)."""
        logits = network(vectors.new_ones(getattr(network, "rows_a_vector", 1), 1), vectors)
        shares, outside = _Squash.apply(logits, self.settings).flatten(0, 1), None
        if self._constraints is not None and feasible:
            shares = self._constraints.repaired(shares)
        elif self._constraints is not None:
            shares, outside = self._constraints.drawn_in(shares)
        lower, upper = self._bounds.to(logits)
        variables = lower.lerp(upper, shares)
        losses = self._minimised(self._function(variables).to(vectors.dtype))
        if outside is not None:  # an objective need not be defined there
            spreads = losses.new_tensor(self._spreads)
            losses = (
                torch.where(losses.isfinite(), losses, self._worst.to(losses))
                + self.settings.penalty * outside[:, None] * spreads
            )
        return variables.unflatten(0, logits.shape[:2]), losses.unflatten(0, logits.shape[:2])

    def _solutions(self, network: Any, vectors: Tensor, feasible: bool = False) -> tuple[Tensor, Tensor]:
        variables, losses = self._candidates(network, vectors, feasible)
        best = network.best(vectors, losses) if losses.shape[1] > 1 else (slice(None), 0)
        return variables[best], losses[best]

    def compute_expert_losses(self, network: "Conditioner", vectors: Tensor) -> Tensor:
        return self._candidates(network, vectors)[1]

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: None) -> Tensor:
        return self._solutions(network, vectors)[1]

    @torch.no_grad()
    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        return self._scores(self._minimised(self._solutions(network, vectors, feasible=True)[1]).double(), {})

    @torch.no_grad()
    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> list[Prediction]:
        if inputs is not None and len(inputs):
            raise InputError("inputs", "this problem has none: leave them out to get its decision vector")
        return [{"x": {"value": self._solutions(network, vector[None], feasible=True)[0][0].tolist()}}]
