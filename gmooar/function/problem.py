"""The problem that is a user's differentiable function of bounded variables."""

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
from gmooar.function.latin_hypercube import sample_latin_hypercube_logits
from gmooar.function.settings import FunctionSettings
from gmooar.schema.results import Prediction, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_SURVEY_POINTS = 64
_EDGE = 3e-7  # the sigmoid at `largest_logit`, needed before there is a recipe


class _ClampedSigmoid(torch.autograd.Function):
    """A sigmoid that stays just off 0 and 1, where roots have no gradient.

    Its slope has a floor for a gradient that pulls inward, so that a saturated variable can always come back.
    """

    @staticmethod
    def forward(context: Any, logits: Tensor, settings: FunctionSettings) -> Tensor:
        context.settings = settings
        designs = logits.clamp(-settings.largest_logit, settings.largest_logit).sigmoid()
        context.save_for_backward(logits, designs)
        return designs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        logits, designs = context.saved_tensors
        gradient = gradient.nan_to_num(0, 0, 0)
        slope = designs * (1 - designs)
        inward_slope = slope.clamp(min=context.settings.inward_slope)
        outward_slope = slope * (logits.abs() < context.settings.largest_logit)
        pulls_inward = gradient * logits > 0
        return gradient * torch.where(pulls_inward, inward_slope, outward_slope), None


class FunctionProblem(OwnProblem, ChoosesDevice):
    """A function whose front is wanted. It may be concave, badly scaled, or in several pieces.

    Args:
        function: Takes float32 of shape (rows, variables) and gives (rows, objectives), by torch's operations.
        lower: Each variable's least value.
        upper: Each variable's greatest value.
        objectives: The objectives' names, in the order of the function's columns.
        maximize: The names of the objectives to maximise. The others are minimised.
        constraints: Takes what `function` takes and gives (rows, constraints). A design is feasible where every
            column is at most 0, and the model gives no other.
        title: The name that the dashboard shows.

    Raises:
        InputError: If the bounds are not finite and in order, `function` or `constraints` gives the wrong shape or no
            gradient, or no feasible design is found.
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
        for index, (low, high) in enumerate(bounds):
            if not -1e30 < low <= high < 1e30:
                raise InputError("lower", f"variable {index} needs finite bounds in order, and has {bounds[index]}")
        maximised = {maximize} if isinstance(maximize, str) else set(maximize)
        unknown = maximised - set(objectives)
        if unknown:
            raise InputError("maximize", f"there is no objective {unknown.pop()!r}")
        self._set_signature(
            [{"name": name, "maximize": name in maximised} for name in objectives],
            title,
            bounds=bounds,
            constrained=constraints is not None,
        )
        self._function, self._bounds = function, torch.tensor(bounds).T
        self._constraints = None if constraints is None else Constraints(constraints, self._bounds, _EDGE)
        self._spreads = self._measure_spreads()

    def runs_well_on(self, gpu: torch.device) -> bool:
        """Return False: the network is tiny, and the function's own constants are on the CPU."""
        return False

    def _measure_spreads(self) -> list[float]:
        """Check the function, and return each objective's interquartile range over the box or its feasible part.

        Where that range is 0, the standard deviation stands in. The worst values seen are kept in `_worst`.

        Raises:
            InputError: If the function gives the wrong shape, a value that is not finite, or no gradient.
        """
        lower, upper = self._bounds.float()
        designs = sample_latin_hypercube_logits(_SURVEY_POINTS, len(lower), seed=0).sigmoid()
        if self._constraints is not None:
            designs = self._constraints.anchors[torch.arange(_SURVEY_POINTS) % len(self._constraints.anchors)]
        variables = lower.lerp(upper, designs).requires_grad_()
        values = self._function(variables)
        if not isinstance(values, Tensor) or values.shape != (_SURVEY_POINTS, self.objectives):
            given = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
            wanted = f"a tensor of [{_SURVEY_POINTS}, {self.objectives}]"
            raise InputError("function", f"for {_SURVEY_POINTS} rows it must give {wanted}, not {given}")
        for name, column in zip(self.description.objective_names, values.unbind(1), strict=True):
            if not column.isfinite().all():
                raise InputError(("objectives", name), "it is not finite everywhere within the bounds")
            if not (column.requires_grad and torch.autograd.grad(column.sum(), variables, retain_graph=True)[0].any()):
                raise InputError(("objectives", name), "it has no gradient: compute it by torch's operations")
        self._worst = self._negate_maximized(values.detach()).amax(dim=0)
        values = values.detach().float()
        first, third = values.quantile(torch.tensor([0.25, 0.75]), dim=0)
        return torch.where(third > first, third - first, values.std(dim=0)).clamp(min=1e-20).tolist()

    def measure_loss_scales(self, build_conditioned: Callable[[], "Conditioner"]) -> list[float]:
        """Return each objective's spread over the box, which needs no network."""
        return self._spreads

    def build_network(self) -> Mlp:
        """Build an MLP with one constant input, and a logit for each variable."""
        return build_mlp(self.settings, nn.Identity(), 1, self._bounds.shape[1])

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[None]:
        """Repeat None without end, since there is no data."""
        return itertools.repeat(None)

    def _compute_candidates(
        self, network: "Conditioner", vectors: Tensor, feasible: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return each expert's variables and losses at each vector, both of shape (vectors, experts, ...).

        With `feasible`, the designs are repaired. Without, they take one differentiable step toward the feasible set,
        and their violation is penalized. A conditioner other than `Experts` counts as one expert.
        """
        logits = network(vectors.new_ones(getattr(network, "expert_count", 1), 1), vectors)
        designs = _ClampedSigmoid.apply(logits, self.settings).flatten(0, 1)
        violations: Tensor | None = None
        if self._constraints is not None and feasible:
            designs = self._constraints.repair(designs)
        elif self._constraints is not None:
            designs, violations = self._constraints.step_toward_feasible(designs)
        lower, upper = self._bounds.to(logits)
        variables = lower.lerp(upper, designs)
        losses = self._negate_maximized(self._function(variables).to(vectors.dtype))
        if violations is not None:
            # An objective need not be defined outside the feasible set.
            losses = torch.where(losses.isfinite(), losses, self._worst.to(losses))
            losses = losses + self.settings.penalty * violations[:, None] * losses.new_tensor(self._spreads)
        return variables.unflatten(0, logits.shape[:2]), losses.unflatten(0, logits.shape[:2])

    def _compute_solutions(self, network: Any, vectors: Tensor, feasible: bool = False) -> tuple[Tensor, Tensor]:
        """Return the variables and losses of each vector's best expert, both of shape (vectors, ...)."""
        variables, losses = self._compute_candidates(network, vectors, feasible)
        best = network.select_best(vectors, losses) if losses.shape[1] > 1 else (slice(None), 0)
        return variables[best], losses[best]

    def compute_expert_losses(self, network: "Conditioner", vectors: Tensor) -> Tensor:
        """Return the losses of every expert of `network` at the `vectors`, shape (vectors, experts, objectives)."""
        return self._compute_candidates(network, vectors)[1]

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: None) -> Tensor:
        """Return the losses of each vector's best expert, with the penalty for violated constraints."""
        return self._compute_solutions(network, vectors)[1]

    @torch.no_grad()
    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score each vector's best feasible design. `split` and `rows` are ignored."""
        _, losses = self._compute_solutions(network, vectors, feasible=True)
        values = self._negate_maximized(losses)  # negating again restores the user's signs
        return self._make_scores(values.double(), {})

    @torch.no_grad()
    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> list[Prediction]:
        """Return the best feasible design at `vector` under the name "x", or raise InputError if there are `inputs`."""
        if inputs is not None and len(inputs):
            raise InputError("inputs", "this problem has none: leave them out to get its decision vector")
        variables, _ = self._compute_solutions(network, vector[None], feasible=True)
        return [{"x": {"value": variables[0].tolist()}}]
