"""The weights' optimizer and its learning rates: the recipe's, or a caller's own."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gmooar.core.conditioner import Conditioner
from gmooar.core.muon import Muon
from gmooar.core.weights import build_parameter_groups
from gmooar.errors import InputError
from gmooar.schema.recipe import Optimiser

OptimizerFactory = Callable[[list[nn.Parameter]], Optimizer]
SchedulerFactory = Callable[[Optimizer], LRScheduler]

_MOST_OFFSET_DECAY_IN_A_RUN = 2
"""With more, a long run could not keep the large offsets that the ends of a wide range need."""


class OwnParts(NamedTuple):
    """The parts of a caller's training loop that are code, and so cannot be held in a spec.

    Attributes:
        optimiser: Builds an optimizer from a list of parameters.
        scheduler: Builds a learning rate scheduler from the optimizer.
    """

    optimiser: OptimizerFactory | None = None
    scheduler: SchedulerFactory | None = None


def build_optimizers(
    settings: Optimiser, network: Conditioner, weights: list[nn.Parameter], rate_times_steps: float
) -> tuple[Optimizer, Muon | None]:
    """Build the optimizers that a recipe asks for. The method sets their learning rates in each step.

    Args:
        settings: The recipe's `optimiser`.
        network: The network, which says which weights decay and which are hidden matrices.
        weights: The network's trainable parameters.
        rate_times_steps: The peak learning rate times the run's steps. Decay acts in proportion to it.

    Returns:
        The main optimizer, and Muon for the hidden matrices or None if it is not used.
    """
    if settings.kind == "adam" and not settings.weight_decay:
        return torch.optim.Adam(weights, betas=settings.betas, fused=True), None
    hidden = dict.fromkeys(network.list_hidden_matrices() if settings.muon_rate else [])
    muon = Muon(list(hidden), settings.weight_decay, settings.muon_momentum) if hidden else None
    offsets = dict.fromkeys(network.list_decaying_offsets() if settings.offset_decay else [])
    other_weights = [weight for weight in weights if weight not in hidden and weight not in offsets]
    groups = build_parameter_groups(other_weights, network.list_decaying_weights(), settings.weight_decay)
    if offsets:
        decay = min(settings.offset_decay, _MOST_OFFSET_DECAY_IN_A_RUN / rate_times_steps)
        groups.append({"params": list(offsets), "weight_decay": decay})
    if settings.kind == "sgd":
        return torch.optim.SGD(groups, momentum=settings.betas[0]), muon
    optimizer_class = torch.optim.Adam if settings.kind == "adam" else torch.optim.AdamW
    return optimizer_class(groups, betas=settings.betas, fused=True), muon


def clip_gradients(weights: list[nn.Parameter], max_norm: float) -> None:
    """Clip the gradients of `weights` to `max_norm`. On the CPU, torch's own takes a tenth of a small step."""
    if not weights[0].is_cpu:
        nn.utils.clip_grad_norm_(weights, max_norm, foreach=not weights[0].is_mps)
        return
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    norm = float(torch.stack(torch._foreach_norm(gradients)).norm()) if gradients else 0
    if norm > max_norm:
        torch._foreach_mul_(gradients, max_norm / (norm + 1e-6))


def build_own_optimizer(make: OptimizerFactory, weights: list[nn.Parameter]) -> Optimizer:
    """Build a caller's own optimizer.

    Args:
        make: The caller's function.
        weights: The parameters to train.

    Raises:
        InputError: If `make` does not return an optimizer of exactly these weights, or its `step` needs a closure.
    """
    optimiser = make(weights) if callable(make) else None
    groups = optimiser.param_groups if isinstance(optimiser, Optimizer) else []
    optimized = {weight for group in groups for weight in group["params"]}
    if optimiser is None or optimized != set(weights):
        example = "`lambda parameters: torch.optim.SGD(parameters, lr=0.1)`"
        raise InputError(
            "optimizer", f"a copy of the network trains, so it must be a name or a function such as {example}"
        )
    if any(argument.default is argument.empty for argument in inspect.signature(optimiser.step).parameters.values()):
        raise InputError("optimizer", "it needs a closure, and no loss stays the same from step to step here")
    return optimiser


def read_own_learning_rate(make: OptimizerFactory) -> float:
    """Return the learning rate of the optimizer that `make` builds, by building one on dummy weights."""
    dummies = [nn.Parameter(torch.zeros(2, 2)), nn.Parameter(torch.zeros(2))]
    return float(build_own_optimizer(make, dummies).param_groups[0]["lr"])


class OwnSchedule:
    """A caller's own learning rate scheduler.

    A resumed run steps a new scheduler up to where the old one was, so none of its state is stored.

    Args:
        make: The caller's function.
        optimiser: The optimizer to schedule.

    Raises:
        InputError: If `make` does not return a scheduler of that optimizer, or returns a `ReduceLROnPlateau`.
    """

    def __init__(self, make: SchedulerFactory, optimiser: Optimizer) -> None:
        scheduler: Any = make(optimiser) if callable(make) else None
        if getattr(scheduler, "optimizer", None) is not optimiser:
            example = "`lambda optimizer: StepLR(optimizer, 100)`"
            raise InputError("scheduler", f"it must be a name or a function such as {example}")
        if isinstance(scheduler, ReduceLROnPlateau):
            raise InputError(
                "scheduler", "there is no one loss whose plateau it could watch: use one that counts steps"
            )
        self._scheduler, self._step = scheduler, 0
        self._rates = [group["lr"] for group in optimiser.param_groups]

    def advance_to(self, step: int) -> list[float]:
        """Advance the scheduler to `step`, and return each parameter group's learning rate."""
        groups = self._scheduler.optimizer.param_groups
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate  # some schedulers compute the next rate from the last one that they set
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for _ in range(self._step, step):
                self._scheduler.step()
        self._step, self._rates = step, [group["lr"] for group in groups]
        return self._rates


class GradientAccumulator:
    """Gradient accumulation. The sums are kept apart from `grad`, which a caller's loss may write to or clear.

    Args:
        batches: The number of batches in one step.

    Attributes:
        batch: The index of the current batch within its step.
    """

    def __init__(self, batches: int) -> None:
        self.batches, self.batch = batches, 0
        self._sums: dict[nn.Parameter, Tensor] = {}

    @property
    def is_first_batch(self) -> bool:
        """Whether this batch begins a step."""
        return self.batch == 0

    @property
    def is_last_batch(self) -> bool:
        """Whether this batch ends a step."""
        return self.batch == self.batches - 1

    def count_batches(self, step: int) -> int:
        """Count the run's batches before the current one, which belongs to `step`."""
        return step * self.batches + self.batch

    def add(self, weights: list[nn.Parameter]) -> None:
        """Move the gradients of `weights` into the sums. After a step's last batch, set each `grad` to the mean."""
        if self.batches == 1:
            return
        for weight in weights:
            if weight.grad is not None:
                earlier = self._sums.get(weight)
                # A copy, since under CUDA graphs the next batch's pass reuses the gradient's memory.
                self._sums[weight] = weight.grad.clone() if earlier is None else earlier.add_(weight.grad)
            weight.grad = self._sums.pop(weight) / self.batches if self.is_last_batch and weight in self._sums else None
