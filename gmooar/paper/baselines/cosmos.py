"""COSMOS (Ruchte and Grabocka, 2021)."""

from typing import Any

from torch import Tensor

from gmooar.core.method import BuiltInMethod
from gmooar.paper.baselines.spec import CosmosSpec
from gmooar.pareto.scalarization import cosine_penalized
from gmooar.schema.results import Rays


class Cosmos(BuiltInMethod):
    """COSMOS, which minimises a weighted sum with a penalty on the angle between the losses and the vector."""

    def step(self, batch: Any, step: int) -> Tensor:
        """Train on one vector from the Dirichlet distribution, or on all fixed vectors if it has no concentration."""
        options = self.spec.method
        assert isinstance(options, CosmosSpec) and options.penalty is not None
        vectors = self.vectors if options.concentration is None else self.dirichlet(options.concentration, step)
        return self.descend(cosine_penalized(self.losses(batch, vectors), vectors, options.penalty).sum(), step)

    def rays(self) -> Rays:
        """Return rays from the origin along the vectors."""
        return Rays(origin=[0.0] * self.problem.objectives, directions=self.vectors.tolist())
