"""The base class of methods: what the training loop needs from one, and what they all share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner, build_conditioner
from gmooar.core.optimizers import (
    GradientAccumulator,
    OwnParts,
    OwnSchedule,
    build_optimizers,
    build_own_optimizer,
    clip_gradients,
)
from gmooar.core.problem import BaseProblem
from gmooar.core.weights import get_trainable_weights, match_layout
from gmooar.pareto.simplex import build_fixed_vectors
from gmooar.schema.algorithms import Algorithm
from gmooar.schema.recipe import Recipe
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec

State = dict[str, Tensor | nn.Module | torch.optim.Optimizer | torch.Generator]


class BatchLosses(NamedTuple):
    """What a training batch gave.

    Attributes:
        vectors: The vectors that it trained, shape (vectors, objectives).
        losses: Their detached losses, in the same shape. Lower is better.
    """

    vectors: Tensor
    losses: Tensor


class Method(ABC):
    """The base class of training methods. A subclass implements `build_network` and `step`.

    Keep whatever changes from step to step in a tensor, a module, an optimizer or a generator, so that a checkpoint
    holds it: see `named_state`.

    Args:
        problem: The problem to train on.
        spec: The run's spec, with its defaults filled in. `spec.method` holds the method's own options.
        steps: The number of steps in the run.
        reference_point: The corner from which hypervolume is measured, shape (objectives,). Training uses its device.

    Attributes:
        device: The device to train on.
        network: What `build_network` returned, on that device.
        vectors: The solutions' reference vectors, on the simplex, shape (solutions, objectives).
        weights: The network's trainable parameters.
        learning_rate: The weights' learning rate, before the schedule.
        optimizer: The weights' optimizer.
        muon: A second optimizer for the hidden matrices, or None if the recipe uses none.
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
        self.vectors = build_fixed_vectors(spec.solutions, problem.objectives).to(self.device)
        self.weights = get_trainable_weights(self.network)
        self.learning_rate = spec.training.learning_rate
        self.optimizer, self.muon = build_optimizers(
            self._recipe.optimiser, self.network, self.weights, self.learning_rate * steps
        )
        self._accumulator = GradientAccumulator(spec.training.gradient_accumulation_steps or 1)
        self._group_rates = [self.learning_rate] * len(self.optimizer.param_groups)
        self._own_schedule: OwnSchedule | None = None
        self._last_batch: BatchLosses | None = None

    @staticmethod
    @abstractmethod
    def build_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
        """Build the untrained conditioned network, for training and again whenever a model is built or loaded.

        Args:
            problem: The problem to train on. A plug-in's method may return `problem.film()`.
            spec: The run's spec, with its defaults filled in.
        """

    @abstractmethod
    def step(self, batch: Any, step: int) -> Tensor:
        """Train on one batch.

        Args:
            batch: One of the problem's training batches.
            step: The step's index, counted from 0.

        Returns:
            The loss, which the training loop checks for NaN and infinity.
        """

    def named_state(self) -> State:
        """Return what a checkpoint holds, by name.

        The default is every attribute that is a tensor, a module, an optimizer or a generator.
        """
        kinds = Tensor, nn.Module, torch.optim.Optimizer, torch.Generator
        return {name: value for name, value in vars(self).items() if isinstance(value, kinds)}

    @property
    def scored_network(self) -> Conditioner:
        """The network whose solutions are shown and kept."""
        return self.network

    @property
    def keeps_last_state(self) -> bool:
        """Whether the model is the last state, whatever validation says. If not, the best validated state is kept."""
        return False

    def measure_gain(self, objectives: Tensor, earlier: Tensor) -> float | None:
        """Measure how much better the present solutions are than an earlier state's, to choose the one that is kept.

        Args:
            objectives: The present solutions' objectives, shape (solutions, objectives).
            earlier: Those of the best state so far, in the same shape.

        Returns:
            The gain as a share, which is negative for a loss, or None to have hypervolume decide.
        """
        return None

    def finish_network(self, network: Conditioner, problem: BaseProblem, steps: int) -> None:  # noqa: B027 (optional)
        """Complete the network that a model will get, in place. The default does nothing.

        Args:
            network: A copy of the kept state, on the training device.
            problem: The whole problem, which no other process shares.
            steps: The number of steps that the state was trained for.
        """

    def rays(self) -> Rays | None:
        """Compute the rays or arrows that draw the vectors among the solutions, or return None if there are none."""
        return None

    def describe_algorithm(self) -> Algorithm | None:
        """Describe the algorithm that ran if it replaces the method that the spec names, or else return None."""
        return None

    def explain_flat_front(self) -> str | None:
        """Return the note on a front that is nearly a point, or None to have further training find the cause."""
        return None

    def notes(self) -> list[str]:
        """Return the notes on training that the model's summary should keep."""
        return []

    def describe_last_batch(self) -> BatchLosses | None:
        """Return the losses of the last batch, for `on_step`. By default, they are what `losses` last computed."""
        return self._last_batch

    def losses(self, batch: Any, vectors: Tensor) -> Tensor:
        """Compute each vector's differentiable losses on a batch.

        Args:
            batch: One of the problem's training batches.
            vectors: Reference vectors, shape (vectors, objectives).

        Returns:
            The losses, shape (vectors, objectives).
        """
        losses = self.problem.compute_losses(self.network, vectors, batch)
        self._last_batch = BatchLosses(vectors.detach(), losses.detach())
        return losses

    def schedule(self, step: int) -> float:
        """Compute the factor by which the learning rates are multiplied at `step`."""
        return self._recipe.schedule.compute_factor(step / self.steps) * self._get_rate_factor(step)

    def _get_rate_factor(self, step: int) -> float:
        """Return the method's own factor on the learning rates, which applies under any schedule."""
        return 1

    def descend(self, loss: Tensor, step: int) -> Tensor:
        """Backpropagate a loss and update the weights. The reference vectors do not move.

        Args:
            loss: The scalar to minimize.
            step: The step's index, which sets the learning rate.

        Returns:
            The loss, detached.
        """
        self._backward(loss)
        self._update_weights(step)
        return loss.detach()

    def _backward(self, loss: Tensor) -> None:
        self.problem.processes.backward(loss, self.weights)

    def follow(self, gradient: Tensor, step: int) -> None:
        """Update the weights with a gradient that the method computed itself.

        Args:
            gradient: The gradients of all `weights`, flattened and concatenated in their order.
            step: The step's index, which sets the learning rate.
        """
        parts = gradient.flatten().split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.grad = match_layout(weight, part.view(weight.shape))
        self._update_weights(step)

    def _update_weights(self, step: int) -> None:
        self._accumulator.add(self.weights)
        if not self._accumulator.is_last_batch:
            return
        max_grad_norm = self._recipe.optimiser.max_grad_norm
        if max_grad_norm:
            clip_gradients(self.weights, max_grad_norm)
        if self._own_schedule is None:
            rates, factor = self._group_rates, self.schedule(step)
        else:
            rates, factor = self._own_schedule.advance_to(step), self._get_rate_factor(step)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * factor
        self.optimizer.step()
        if self.muon is not None:
            self.muon.param_groups[0]["lr"] = self._recipe.optimiser.muon_rate * rates[0] * factor
            self.muon.step()

    def jacobian(self, losses: Tensor) -> Tensor:
        """Compute each objective's gradient with respect to the weights.

        Args:
            losses: Differentiable losses, shape (vectors, objectives). Vectors must share no weight: the flattened
                `weights` must be one equal block for each vector, in order, as in an ensemble.

        Returns:
            The gradients, shape (vectors, objectives, weights of one vector).
        """
        gradients = [
            torch.autograd.grad(column.sum(), self.weights, retain_graph=True, materialize_grads=True)
            for column in losses.unbind(1)
        ]
        flat = torch.cat([part.flatten() for parts in gradients for part in parts])
        (averaged,) = self.problem.processes.average([flat], [flat])
        assert averaged is not None
        return averaged.view(len(gradients), len(losses), -1).transpose(0, 1)

    def dirichlet(self, concentration: Sequence[float], step: int) -> Tensor:
        """Draw one vector from a Dirichlet distribution.

        Args:
            concentration: The distribution's parameter for each objective.
            step: The step's index. With the run's seed it fixes the draw, so a resumed run draws the same vector.

        Returns:
            The vector, shape (1, objectives).
        """
        drawn = np.random.default_rng([self.spec.seed, step, 1]).dirichlet(concentration, size=1)
        return torch.tensor(drawn, dtype=torch.float32, device=self.device)

    def use_own_optimizer(self, own: OwnParts) -> None:
        """Replace the recipe's optimizer and scheduler with a caller's own.

        The first parameter group gets the run's learning rate, and the others keep their ratios to it.

        Args:
            own: The caller's functions. Where one is None, the recipe's choice stays.

        Raises:
            InputError: If the optimizer or the scheduler cannot train this network.
        """
        if own == OwnParts():
            return
        if own.optimiser is not None:
            self.optimizer, self.muon = build_own_optimizer(own.optimiser, self.weights), None
        groups = self.optimizer.param_groups
        self._group_rates = [self.learning_rate * group["lr"] / groups[0]["lr"] for group in groups]
        for group, rate in zip(groups, self._group_rates, strict=True):
            group["lr"] = rate
        if own.scheduler is not None:
            self._own_schedule = OwnSchedule(own.scheduler, self.optimizer)

    def step_on_batches(self, batches: Iterator[Any], step: int) -> Tensor:
        """Take one step, by calling `step` on each of the batches whose gradients it accumulates.

        Args:
            batches: The stream of training batches.
            step: The step's index.

        Returns:
            The sum of the batches' losses.
        """
        losses = []
        for index in range(self._accumulator.batches):
            self._accumulator.batch = index
            losses.append(self.step(next(batches), step))
        return sum(losses[1:], losses[0])


class BuiltInMethod(Method):
    """A method whose conditioner is the recipe's, and whose checkpoint does not depend on its attributes' names."""

    @staticmethod
    def build_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
        """Build the conditioner that the recipe describes."""
        return build_conditioner(problem.build_network, spec.recipe.conditioner)

    def named_state(self) -> State:
        """Return the network, the vectors, the optimizers and the reference point, under fixed names."""
        state: State = {"network": self.network, "vectors": self.vectors, "optimizer": self.optimizer}
        state["reference_point"] = self.reference_point
        if self.muon is not None:
            state["muon"] = self.muon
        return state
