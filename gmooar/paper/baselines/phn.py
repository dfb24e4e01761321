"""Pareto hypernetworks (Navon et al., 2021). Each step trains on one random vector."""

from typing import Any

from torch import Tensor

from gmooar.core.method import BuiltInMethod
from gmooar.paper.baselines.epo import Epo
from gmooar.paper.baselines.settings import PhnSettings
from gmooar.pareto.scalarization import weighted_sum


class Phn(BuiltInMethod):
    def drawn(self, step: int) -> Tensor:
        settings = PhnSettings.model_validate(self._recipe.method)
        return self.dirichlet([settings.concentration] * self.problem.objectives, step)


class PhnLs(Phn):
    def step(self, batch: Any, step: int) -> Tensor:
        vector = self.drawn(step)
        return self.descend(weighted_sum(self.losses(batch, vector), vector).sum(), step)


class PhnEpo(Phn, Epo):
    pass
