"""The interface of a step strategy: all that GMOOAR's step does differently on different kinds of problem."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.method import State
from gmooar.core.optimizers import Accumulator
from gmooar.core.problem import BaseProblem
from gmooar.methods.reference_vectors import ReferenceVectors
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec
from gmooar.schema.strategies import StrategySettings


class StepContext(NamedTuple):
    """What a strategy is given of a run."""

    problem: BaseProblem
    network: Conditioner
    references: ReferenceVectors
    spec: ResolvedSpec
    steps: int
    """The run's length."""
    accumulator: Accumulator
    """Knows which of a step's batches is being learned."""


class StepStrategy(ABC):
    """Decides which vectors a batch trains, how their losses become one, and when the reference vectors move.

    `Gmooar.step` calls the methods in the order in which they stand here. A strategy owns whatever it keeps from
    step to step, and lists that in `named_state`.

    Args:
        settings: An instance of the class's `Settings`.
        context: The run.
    """

    Settings: ClassVar[type[StrategySettings]]
    shares_pass: ClassVar[bool] = False
    """Whether the reference vectors lead `draw_vectors` when they move, so that one pass serves both levels."""
    alternates_levels: ClassVar[bool] = False
    """Whether a batch that moves the vectors leaves the weights alone."""

    def __init__(self, settings: Any, context: StepContext) -> None:
        self.settings = settings
        self.problem, self.network, self.references = context.problem, context.network, context.references
        self.steps = context.steps
        self.device = context.references.vectors.device
        self._weight_floor = torch.tensor(settings.per_objective.weight_floor, device=self.device)

    @abstractmethod
    def moves_vectors(self, step: int) -> bool:
        """Says whether the reference vectors move in this step, if they are free to."""

    def begin_step(self, batch: Any, step: int) -> None:  # noqa: B027 (optional)
        """Runs before either level, on a step's first batch."""

    def probe_coverage_gradient(self, batch: Any, step: int) -> Tensor:
        """Computes the reference vectors' gradient in a forward pass of their own, with the network in eval mode."""
        losses = self.problem.compute_losses(self.network, self.references.vectors, batch)
        return self.compute_coverage_gradient(losses, step)

    @abstractmethod
    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        """Chooses the vectors that the batch trains, shape (vectors, objectives)."""

    @abstractmethod
    def compute_loss(self, batch: Any, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Computes the lower level's loss.

        Returns:
            The scalar loss, and each vector's point: its normalized losses, shape (vectors, objectives).
        """

    def compute_coverage_gradient(self, points: Tensor, step: int) -> Tensor:
        """Computes the reference vectors' gradient from their points, which lead `points`."""
        loss = self.references.compute_coverage_loss(points, self.get_reference_point(), step)
        return self.references.compute_gradient(loss)

    def adjust_gradients(self, vectors: Tensor) -> None:  # noqa: B027 (optional)
        """Changes the weights' gradients in place, after the backward pass at `vectors`."""

    def get_rate_factor(self, step: int) -> float:
        """Gives a factor on both learning rates, beside the schedule's."""
        return 1

    def end_step(self, batch: Any, step: int) -> None:  # noqa: B027 (optional)
        """Runs after both levels, on a step's last batch."""

    def compute_weights(self, vectors: Tensor) -> Tensor:
        """Computes the objectives' weights in the loss of each vector. No gradient flows through them."""
        return vectors.detach() + self._weight_floor

    def get_reference_point(self) -> Tensor:
        """Gives the hypervolume's reference point, in the units of the points."""
        return self.references.reference_point

    @abstractmethod
    def compute_rays(self, weights: Tensor) -> Rays:
        """Computes how to draw vectors with these weights among their solutions."""

    @property
    def scored_network(self) -> Conditioner:
        """The network whose solutions are shown and kept."""
        return self.network

    def named_state(self) -> State:
        """Lists what a checkpoint holds of the strategy, by name."""
        return {}
