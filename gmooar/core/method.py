"""What the training loop and a trained model need from a method, and what all methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner, build_conditioner
from gmooar.core.optimizers import Accumulator, OwnParts, OwnSchedule, optimisers, own_optimiser
from gmooar.core.problem import BaseProblem
from gmooar.core.weights import get_trainable_weights, laid_out_as
from gmooar.pareto.simplex import fixed_vectors
from gmooar.schema.algorithms import Algorithm
from gmooar.schema.recipe import Recipe
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec

State = dict[str, Tensor | nn.Module | torch.optim.Optimizer | torch.Generator]


class Method(ABC):
    """How a family of solutions learns: implement `build_network` and `step`.

    Keep whatever changes from step to step in a tensor, a module, an optimiser or a generator: see `named_state`.
    """

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        """`spec` has its defaults filled in. Training runs on the device of `reference_point`."""
        assert spec.solutions and spec.training.learning_rate and isinstance(spec.recipe, Recipe)
        self._recipe = spec.recipe
        self.problem = problem
        self.spec = spec
        self.steps = steps
        self.reference_point = reference_point
        self.device = reference_point.device
        self.network = self.build_network(problem, spec).to(self.device)
        self.vectors = fixed_vectors(spec.solutions, problem.objectives).to(self.device)
        """The n solutions' reference vectors, on the simplex."""
        self.weights = get_trainable_weights(self.network)
        self.learning_rate = spec.training.learning_rate
        self.optimizer, self.muon = optimisers(self._recipe.optimiser, self.network, self.weights)
        self._accumulator = Accumulator(spec.training.gradient_accumulation_steps or 1)
        self._own_rates: Callable[[int], list[float]] | None = None
        self._own_schedule = False

    @staticmethod
    @abstractmethod
    def build_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
        """Untrained."""

    @abstractmethod
    def step(self, batch: Any, step: int) -> Tensor:
        """Learns from one batch, with `step` counted from 0. Returns the loss, which the loop checks for NaN."""

    def named_state(self) -> State:
        """What a checkpoint holds, by name: unless you name it, every attribute that is of such a type."""
        kinds = Tensor, nn.Module, torch.optim.Optimizer, torch.Generator
        return {name: value for name, value in vars(self).items() if isinstance(value, kinds)}

    @property
    def scored_network(self) -> Conditioner:
        """The network whose solutions are shown and kept."""
        return self.network

    @property
    def keeps_last_state(self) -> bool:
        """If not, the state with the best validation hypervolume is kept."""
        return False

    def rays(self) -> Rays | None:
        """How to draw the vectors among the solutions, if they have a meaning there."""
        return None

    def describe_algorithm(self) -> Algorithm | None:
        """Says what ran, if this method stands in for the one that the spec names."""
        return None

    def notes(self) -> list[str]:
        """What a reader of the results should know about how training went."""
        return []

    def losses(self, batch: Any, vectors: Tensor) -> Tensor:
        return self.problem.compute_losses(self.network, vectors, batch)

    def schedule(self, step: int) -> float:
        """The factor on the learning rates."""
        return self._recipe.schedule.at(step / self.steps) * self._get_rate_factor(step)

    def _get_rate_factor(self, step: int) -> float:
        """What the method asks for, whatever the schedule."""
        return 1

    def descend(self, loss: Tensor, step: int) -> Tensor:
        """One step of the weights, and of nothing else, down `loss`."""
        self._backward(loss)
        self._update_weights(step)
        return loss.detach()

    def _backward(self, loss: Tensor) -> None:
        self.problem.processes.backward(loss, self.weights)

    def follow(self, gradient: Tensor, step: int) -> None:
        """One step of the weights, on a gradient that holds all of them in a row."""
        parts = gradient.flatten().split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.grad = laid_out_as(weight, part.view(weight.shape))
        self._update_weights(step)

    def _update_weights(self, step: int) -> None:
        self._accumulator.add(self.weights)
        if not self._accumulator.at_last:
            return
        if longest := self._recipe.optimiser.max_grad_norm:
            nn.utils.clip_grad_norm_(self.weights, longest, foreach=self.device.type != "mps")
        factor = self._get_rate_factor(step) if self._own_schedule else self.schedule(step)
        rates = self._own_rates(step) if self._own_rates else [self.learning_rate] * len(self.optimizer.param_groups)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * factor
        self.optimizer.step()
        if self.muon is not None:
            self.muon.param_groups[0]["lr"] = self._recipe.optimiser.muon_rate * rates[0] * factor
            self.muon.step()

    def jacobian(self, losses: Tensor) -> Tensor:
        """Each objective's gradient, shape (vectors, objectives, weights). Two vectors must share no weight."""
        gradients = [
            torch.autograd.grad(column.sum(), self.weights, retain_graph=True, materialize_grads=True)
            for column in losses.unbind(1)
        ]
        rows = [part.flatten() for parts in gradients for part in parts]
        (whole,) = self.problem.processes.average([flat := torch.cat(rows)], [flat])
        assert whole is not None
        return whole.view(len(gradients), len(losses), -1).transpose(0, 1)

    def dirichlet(self, concentration: Sequence[float], step: int) -> Tensor:
        """One random vector, shape (1, objectives), which the seed and the step fix."""
        drawn = np.random.default_rng([self.spec.seed, step, 1]).dirichlet(concentration, size=1)
        return torch.tensor(drawn, dtype=torch.float32, device=self.device)


class BuiltInMethod(Method):
    """Its conditioner is the recipe's, and its state has names of its own, which no renaming in the code changes."""

    @staticmethod
    def build_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
        return build_conditioner(problem.build_network, spec.recipe.conditioner)

    def named_state(self) -> State:
        state: State = {"network": self.network, "vectors": self.vectors, "optimizer": self.optimizer}
        return state | {"reference_point": self.reference_point} | ({"muon": self.muon} if self.muon else {})


def adopt(method: Method, own: OwnParts) -> None:
    """A caller's optimiser keeps the ratios between its groups' rates."""
    if own == OwnParts():
        return
    if own.optimiser is not None:
        method.optimizer, method.muon = own_optimiser(own.optimiser, method.weights), None
    groups = method.optimizer.param_groups
    rates = [method.learning_rate * group["lr"] / groups[0]["lr"] for group in groups]
    for group, rate in zip(groups, rates, strict=True):
        group["lr"] = rate
    method._own_schedule = own.scheduler is not None
    method._own_rates = (
        (lambda _: rates) if own.scheduler is None else OwnSchedule(own.scheduler, method.optimizer).rates
    )


def learn(method: Method, batches: Iterator[Any], step: int) -> Tensor:
    """One step, on as many batches as make one."""
    losses = []
    for index in range(method._accumulator.batches):
        method._accumulator.batch = index
        losses.append(method.step(next(batches), step))
    return sum(losses[1:], losses[0])
