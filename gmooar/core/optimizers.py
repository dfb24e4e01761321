"""The weights' optimiser and its learning rates: the recipe's, or a caller's own."""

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
from gmooar.core.weights import parameter_groups
from gmooar.errors import InputError
from gmooar.schema.recipe import Optimiser

NewOptimiser = Callable[[list[nn.Parameter]], Optimizer]
NewScheduler = Callable[[Optimizer], LRScheduler]


class OwnParts(NamedTuple):
    """Those of a caller's training loop that are code, and so in no spec."""

    optimiser: NewOptimiser | None = None
    scheduler: NewScheduler | None = None


def optimisers(chosen: Optimiser, network: Conditioner, weights: list[nn.Parameter]) -> tuple[Optimizer, Muon | None]:
    if chosen.kind == "adam" and not chosen.weight_decay:
        return torch.optim.Adam(weights, betas=chosen.betas, fused=True), None
    hidden = dict.fromkeys(network.hidden_matrices() if chosen.muon_rate else [])
    muon = Muon(list(hidden), chosen.weight_decay, chosen.muon_momentum) if hidden else None
    groups = parameter_groups([w for w in weights if w not in hidden], network.decaying(), chosen.weight_decay)
    if chosen.kind == "sgd":
        return torch.optim.SGD(groups, momentum=chosen.betas[0]), muon
    kind = torch.optim.Adam if chosen.kind == "adam" else torch.optim.AdamW
    return kind(groups, betas=chosen.betas, fused=True), muon


def own_optimiser(make: NewOptimiser, weights: list[nn.Parameter]) -> Optimizer:
    optimiser = make(weights) if callable(make) else None
    held = [w for group in optimiser.param_groups for w in group["params"]] if isinstance(optimiser, Optimizer) else []
    if optimiser is None or set(held) != set(weights):
        example = "`lambda parameters: torch.optim.SGD(parameters, lr=0.1)`"
        raise InputError(
            "optimizer", f"a copy of the network trains, so it must be a name or a function such as {example}"
        )
    if any(argument.default is argument.empty for argument in inspect.signature(optimiser.step).parameters.values()):
        raise InputError("optimizer", "it needs a closure, and no loss stays the same from step to step here")
    return optimiser


def own_learning_rate(make: NewOptimiser) -> float:
    stand_ins = [nn.Parameter(torch.zeros(2, 2)), nn.Parameter(torch.zeros(2))]
    return float(own_optimiser(make, stand_ins).param_groups[0]["lr"])


class OwnSchedule:
    """A resumed run steps a new scheduler up to where it was, so none of its state needs storing."""

    def __init__(self, make: NewScheduler, optimiser: Optimizer) -> None:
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

    def rates(self, step: int) -> list[float]:
        groups = self._scheduler.optimizer.param_groups
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate  # some schedulers go on from the rate that they left
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for _ in range(self._step, step):
                self._scheduler.step()
        self._step, self._rates = step, [group["lr"] for group in groups]
        return self._rates


class Accumulator:
    """Sums gradients apart from `grad`, which a caller's loss may write to or clear."""

    def __init__(self, batches: int) -> None:
        self.batches, self.batch = batches, 0
        """How many make a step, and which of them this is."""
        self._sums: dict[nn.Parameter, Tensor] = {}

    @property
    def at_first(self) -> bool:
        """Whether this batch begins a step."""
        return self.batch == 0

    @property
    def at_last(self) -> bool:
        """Whether this batch ends a step."""
        return self.batch == self.batches - 1

    def count_batches(self, step: int) -> int:
        """Counts the run's batches before this one, which belongs to `step`."""
        return step * self.batches + self.batch

    def add(self, weights: list[nn.Parameter]) -> None:
        """After a step's last batch, the weights have their mean gradient."""
        if self.batches == 1:
            return
        for weight in weights:
            if weight.grad is not None:
                earlier = self._sums.get(weight)
                # A copy, since under CUDA graphs the next batch's pass reuses the gradient's memory.
                self._sums[weight] = weight.grad.clone() if earlier is None else earlier.add_(weight.grad)
            weight.grad = self._sums.pop(weight) / self.batches if self.at_last and weight in self._sums else None
