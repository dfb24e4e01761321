"""The interface of a step strategy: all that GMOOAR's step does differently on different kinds of problem."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.method import State
from gmooar.core.optimizers import GradientAccumulator
from gmooar.core.problem import BaseProblem
from gmooar.methods.reference_vectors import ReferenceVectors
from gmooar.pareto.normalizer import Normalizer
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec
from gmooar.schema.strategies import StrategySettings


class StepContext(NamedTuple):
    """The parts of a run that a strategy is given.

    Attributes:
        problem: The problem to train on.
        network: The conditioned network.
        references: The learned reference vectors.
        spec: The run's spec, with its recipe.
        steps: The number of steps in the run.
        accumulator: Knows which of a step's batches is the current one.
    """

    problem: BaseProblem
    network: Conditioner
    references: ReferenceVectors
    spec: ResolvedSpec
    steps: int
    accumulator: GradientAccumulator


class StepStrategy(ABC):
    """The choice of which vectors a batch trains, how their losses become one, and when the reference vectors move.

    `Gmooar.step` calls the methods in the order in which they are defined here. In all of them, `batch` is one of the
    problem's training batches, and `step` is the step's index, counted from 0. A strategy owns whatever it keeps from
    step to step, and returns that from `named_state`.

    Args:
        settings: An instance of the class's `Settings`.
        context: The parts of the run.
    """

    Settings: ClassVar[type[StrategySettings]]
    shares_pass: ClassVar[bool] = False
    """Whether `draw_vectors` puts the reference vectors first when they move, so that one pass serves both levels."""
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
        """Return whether the reference vectors move at `step`, if they are free to."""

    def probe_coverage_gradient(self, batch: Any, step: int) -> Tensor:
        """Compute the reference vectors' gradient in a forward pass of their own, with the network in eval mode."""
        losses = self.problem.compute_losses(self.network, self.references.vectors, batch)
        return self.compute_coverage_gradient(losses, step)

    @abstractmethod
    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        """Choose the vectors that the batch trains, shape (vectors, objectives)."""

    @abstractmethod
    def compute_loss(self, batch: Any, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Compute the lower level's loss.

        Args:
            batch: The training batch.
            vectors: What `draw_vectors` returned.
            step: The step's index.

        Returns:
            The scalar loss, and each vector's point: its normalized losses, shape (vectors, objectives).
        """

    def to_losses(self, points: Tensor) -> Tensor:
        """Convert `points` back to losses, by undoing the strategy's `normalizer` if it has one."""
        normalizer: Normalizer | None = getattr(self, "normalizer", None)
        return points if normalizer is None else points * normalizer.range + normalizer.ideal

    def compute_coverage_gradient(self, points: Tensor, step: int) -> Tensor:
        """Compute the reference vectors' gradient from their points, which are the first rows of `points`."""
        loss = self.references.compute_coverage_loss(points, self.get_reference_point(), step)
        return self.references.compute_gradient(loss)

    def end_step(self, batch: Any, step: int) -> None:  # noqa: B027 (optional)
        """Finish a step, on its last batch and after both levels. The default does nothing."""

    def compute_weights(self, vectors: Tensor) -> Tensor:
        """Compute the objectives' weights in the loss of each of `vectors`. No gradient flows through them."""
        return vectors.detach() + self._weight_floor

    def get_reference_point(self) -> Tensor:
        """Return the hypervolume's reference point, in the units of the points."""
        return self.references.reference_point

    @abstractmethod
    def compute_rays(self, weights: Tensor) -> Rays:
        """Compute the rays or arrows that draw vectors with these objective `weights` among their solutions."""

    @property
    def scored_network(self) -> Conditioner:
        """The network whose solutions are shown and kept."""
        return self.network

    def named_state(self) -> State:
        """Return what a checkpoint holds of the strategy, by name."""
        return {}
