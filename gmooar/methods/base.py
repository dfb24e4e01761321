"""What the training loop and a trained model need from a method, and what all methods share."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmooar.methods.muon import Muon
from gmooar.networks.conditioner import Conditioner, parameter_groups
from gmooar.pareto.vectors import fixed_vectors
from gmooar.problems.base import BaseProblem, Tuning
from gmooar.spec.results import Rays
from gmooar.spec.run import RunSpec

WARM_UP = 0.1
"""The share of a run over which the default preset's learning rates rise."""


class Method(ABC):
    """How a family of solutions learns: implement `build_network` and `step`.

    A checkpoint holds every attribute that is a tensor, a module, an optimiser or a generator.

    So keep whatever changes from step to step in one of those.
    """

    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        """`spec` has its defaults filled in. Training runs on the device of `reference_point`."""
        assert spec.solutions and spec.training.learning_rate
        self.problem = problem
        self.tuning = problem.tuning()
        self.spec = spec
        self.steps = steps
        self.reference_point = reference_point
        self.device = reference_point.device
        self.network = self.build_network(problem, spec).to(self.device)
        self.vectors = fixed_vectors(spec.solutions, problem.objectives).to(self.device)
        """The n solutions' reference vectors, on the simplex."""
        self.weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        self.learning_rate = spec.training.learning_rate
        self.optimiser: torch.optim.Optimizer
        self.muon = None
        if spec.preset == "paper":
            self.optimiser = torch.optim.Adam(self.weights, fused=True)
        else:
            hidden = dict.fromkeys(self.network.hidden_matrices() if self.tuning.muon_rate else [])
            self.muon = Muon(list(hidden), self.tuning.weight_decay) if hidden else None
            others = [weight for weight in self.weights if weight not in hidden]
            groups = parameter_groups(others, self.network.decaying(), self.tuning.weight_decay)
            self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    @classmethod
    def suited_to(cls, tuning: Tuning) -> "type[Method]":
        """The class to train with, where a method has several forms."""
        return cls

    @staticmethod
    @abstractmethod
    def build_network(problem: BaseProblem, spec: RunSpec) -> Conditioner:
        """Untrained."""

    @abstractmethod
    def step(self, batch: Any, step: int) -> Tensor:
        """Learns from one batch, with `step` counted from 0. Returns the loss, which the loop checks for NaN."""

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

    def notes(self) -> list[str]:
        """What a reader of the results should know about how training went."""
        return []

    def losses(self, batch: Any, vectors: Tensor) -> Tensor:
        return self.problem.losses_at(self.network, vectors, batch)

    def schedule(self, step: int) -> float:
        """The factor on the learning rates: the paper's drops, or our rise in a line and fall on a half cosine."""
        progress = step / self.steps
        if self.spec.preset == "paper":
            return 0.1 ** sum(progress >= milestone for milestone in self.tuning.paper_milestones)
        if progress < WARM_UP:
            return 0.04 + 0.96 * progress / WARM_UP
        return (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2

    def descend(self, loss: Tensor, step: int) -> Tensor:
        """One step of the weights, and of nothing else, down `loss`."""
        for weight in self.weights:
            weight.grad = None
        loss.backward(inputs=self.weights)
        self._update(step)
        return loss.detach()

    def follow(self, gradient: Tensor, step: int) -> None:
        """One step of the weights, on a gradient that holds all of them in a row."""
        parts = gradient.flatten().split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.grad = part.view_as(weight)
        self._update(step)

    def _update(self, step: int) -> None:
        for optimiser, factor in ((self.optimiser, 1), (self.muon, self.tuning.muon_rate)):
            if optimiser is not None:
                for group in optimiser.param_groups:
                    group["lr"] = factor * self.learning_rate * self.schedule(step)
                optimiser.step()

    def jacobian(self, losses: Tensor) -> Tensor:
        """Each objective's gradient, shape (vectors, objectives, weights). Two vectors must share no weight."""
        gradients = [
            torch.autograd.grad(column.sum(), self.weights, retain_graph=True, materialize_grads=True)
            for column in losses.unbind(1)
        ]
        rows = [part.flatten() for parts in gradients for part in parts]
        return torch.cat(rows).view(len(gradients), len(losses), -1).transpose(0, 1)

    def dirichlet(self, concentration: Sequence[float], step: int) -> Tensor:
        """One random vector, shape (1, objectives), which the seed and the step fix."""
        drawn = np.random.default_rng([self.spec.seed, step, 1]).dirichlet(concentration, size=1)
        return torch.tensor(drawn, dtype=torch.float32, device=self.device)


def method_class(spec: RunSpec) -> type[Method]:
    return pkgutil.resolve_name(spec.method.implementations[spec.preset])
