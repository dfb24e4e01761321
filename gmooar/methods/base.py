"""What the training loop and a trained model need from a method."""

import pkgutil
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from gmooar.problems.base import BaseProblem, Batch
from gmooar.spec.results import Rays
from gmooar.spec.run import RunSpec


class Method(ABC):
    vectors: Tensor
    """The n solutions' reference vectors, on the simplex."""

    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        """`spec` has its defaults filled in. Training runs on the device of `reference_point`."""
        self.problem = problem
        self.spec = spec
        self.steps = steps
        self.reference_point = reference_point
        self.device = reference_point.device
        self.generator = torch.Generator(self.device).manual_seed(spec.seed)
        self.network = self.build_network(problem, spec).to(self.device)

    @staticmethod
    @abstractmethod
    def build_network(problem: BaseProblem, spec: RunSpec) -> nn.Module:
        """An untrained module that maps (inputs, vectors) to outputs of shape (vectors, rows, outputs)."""

    @abstractmethod
    def step(self, batch: Batch, step: int) -> Tensor:
        """Learns from one batch, with `step` counted from 0. Returns the loss, which the loop checks for NaN."""

    @property
    def scored_network(self) -> nn.Module:
        """The network whose solutions are shown and kept."""
        return self.network

    def rays(self) -> Rays | None:
        """How to draw the vectors among the solutions, if they have a meaning there."""
        return None

    def losses(self, batch: Batch, vectors: Tensor) -> Tensor:
        return self.problem.losses(self.network(batch.inputs, vectors), batch.targets)


def method_class(spec: RunSpec) -> type[Method]:
    return pkgutil.resolve_name(spec.method.implementations[spec.preset])
