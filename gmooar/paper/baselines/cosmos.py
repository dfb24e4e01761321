"""COSMOS (Ruchte and Grabocka, 2021)."""

from typing import Any

from torch import Tensor

from gmooar.core.method import BuiltInMethod
from gmooar.paper.baselines.spec import CosmosSpec
from gmooar.pareto.scalarization import cosine_penalized
from gmooar.schema.results import Rays


class Cosmos(BuiltInMethod):
    def step(self, batch: Any, step: int) -> Tensor:
        options = self.spec.method
        assert isinstance(options, CosmosSpec) and options.penalty is not None
        vectors = self.vectors if options.concentration is None else self.dirichlet(options.concentration, step)
        return self.descend(cosine_penalized(self.losses(batch, vectors), vectors, options.penalty).sum(), step)

    def rays(self) -> Rays:
        return Rays(origin=[0.0] * self.problem.objectives, directions=self.vectors.tolist())
