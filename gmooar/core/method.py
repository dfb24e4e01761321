"""What the training loop and a trained model need from a method, and what all methods share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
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
    """How a conditioned network learns a front. A subclass implements `build_network` and `step`.

    Keep whatever changes from step to step in a tensor, a module, an optimizer or a generator: see `named_state`.

    Args:
        problem: What to train on.
        spec: The run's, with its defaults filled in.
        steps: The run's length.
        reference_point: For hypervolume. Training runs on its device.
    """

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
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
        self._group_rates = [self.learning_rate] * len(self.optimizer.param_groups)
        self._own_schedule: OwnSchedule | None = None

    @staticmethod
    @abstractmethod
    def build_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
        """Builds the untrained network."""

    @abstractmethod
    def step(self, batch: Any, step: int) -> Tensor:
        """Learns from one batch, with `step` counted from 0. Returns the loss, which the loop checks for NaN."""

    def named_state(self) -> State:
        """Lists what a checkpoint holds, by name. Unless overridden, that is every attribute of a storable type."""
        kinds = Tensor, nn.Module, torch.optim.Optimizer, torch.Generator
        return {name: value for name, value in vars(self).items() if isinstance(value, kinds)}

    @property
    def scored_network(self) -> Conditioner:
        """The network whose solutions are shown and kept."""
        return self.network

    @property
    def keeps_last_state(self) -> bool:
        """Whether the model is the last state. If not, the state with the best validation hypervolume is kept."""
        return False

    def rays(self) -> Rays | None:
        """Computes how to draw the vectors among the solutions, if they have a meaning there."""
        return None

    def describe_algorithm(self) -> Algorithm | None:
        """Says what ran, if this method stands in for the one that the spec names."""
        return None

    def notes(self) -> list[str]:
        """Lists what a reader of the results should know about how training went."""
        return []

    def losses(self, batch: Any, vectors: Tensor) -> Tensor:
        """Computes each vector's differentiable losses on a batch, shape (vectors, objectives)."""
        return self.problem.compute_losses(self.network, vectors, batch)

    def schedule(self, step: int) -> float:
        """Computes the factor on the learning rates in this step."""
        return self._recipe.schedule.at(step / self.steps) * self._get_rate_factor(step)

    def _get_rate_factor(self, step: int) -> float:
        """Gives the method's own factor on the learning rates, whatever the schedule."""
        return 1

    def descend(self, loss: Tensor, step: int) -> Tensor:
        """Takes one step of the weights, and of nothing else, down `loss`. Returns the loss, detached."""
        self._backward(loss)
        self._update_weights(step)
        return loss.detach()

    def _backward(self, loss: Tensor) -> None:
        self.problem.processes.backward(loss, self.weights)

    def follow(self, gradient: Tensor, step: int) -> None:
        """Takes one step of the weights, on a flat gradient that lists them in the order of `weights`."""
        parts = gradient.flatten().split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.grad = laid_out_as(weight, part.view(weight.shape))
        self._update_weights(step)

    def _update_weights(self, step: int) -> None:
        self._accumulator.add(self.weights)
        if not self._accumulator.at_last:
            return
        max_grad_norm = self._recipe.optimiser.max_grad_norm
        if max_grad_norm:
            nn.utils.clip_grad_norm_(self.weights, max_grad_norm, foreach=self.device.type != "mps")
        if self._own_schedule is None:
            rates, factor = self._group_rates, self.schedule(step)
        else:
            rates, factor = self._own_schedule.rates(step), self._get_rate_factor(step)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * factor
        self.optimizer.step()
        if self.muon is not None:
            self.muon.param_groups[0]["lr"] = self._recipe.optimiser.muon_rate * rates[0] * factor
            self.muon.step()

    def jacobian(self, losses: Tensor) -> Tensor:
        """Computes each objective's gradient, shape (vectors, objectives, weights). Vectors must share no weight."""
        gradients = [
            torch.autograd.grad(column.sum(), self.weights, retain_graph=True, materialize_grads=True)
            for column in losses.unbind(1)
        ]
        flat = torch.cat([part.flatten() for parts in gradients for part in parts])
        (whole,) = self.problem.processes.average([flat], [flat])
        assert whole is not None
        return whole.view(len(gradients), len(losses), -1).transpose(0, 1)

    def dirichlet(self, concentration: Sequence[float], step: int) -> Tensor:
        """Draws one random vector, shape (1, objectives), which the seed and the step fix."""
        drawn = np.random.default_rng([self.spec.seed, step, 1]).dirichlet(concentration, size=1)
        return torch.tensor(drawn, dtype=torch.float32, device=self.device)

    def use_own_optimizer(self, own: OwnParts) -> None:
        """Puts a caller's optimizer and scheduler, where given, in place of the recipe's.

        The first parameter group gets the run's learning rate, and the others keep their ratios to it.

        Raises:
            InputError: If either cannot train this network.
        """
        if own == OwnParts():
            return
        if own.optimiser is not None:
            self.optimizer, self.muon = own_optimiser(own.optimiser, self.weights), None
        groups = self.optimizer.param_groups
        self._group_rates = [self.learning_rate * group["lr"] / groups[0]["lr"] for group in groups]
        for group, rate in zip(groups, self._group_rates, strict=True):
            group["lr"] = rate
        if own.scheduler is not None:
            self._own_schedule = OwnSchedule(own.scheduler, self.optimizer)

    def step_on_batches(self, batches: Iterator[Any], step: int) -> Tensor:
        """Calls `step` on as many of `batches` as one step accumulates. Returns the sum of their losses."""
        losses = []
        for index in range(self._accumulator.batches):
            self._accumulator.batch = index
            losses.append(self.step(next(batches), step))
        return sum(losses[1:], losses[0])


class BuiltInMethod(Method):
    """A method whose conditioner is the recipe's, and whose checkpoint does not depend on its attributes' names."""

    @staticmethod
    def build_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
        return build_conditioner(problem.build_network, spec.recipe.conditioner)

    def named_state(self) -> State:
        state: State = {"network": self.network, "vectors": self.vectors, "optimizer": self.optimizer}
        state["reference_point"] = self.reference_point
        if self.muon is not None:
            state["muon"] = self.muon
        return state
