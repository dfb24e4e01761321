"""Pareto hypernetworks (Navon et al., 2021). Each step trains on one random vector."""

from typing import Any

from torch import Tensor

from gmooar.core.method import BuiltInMethod
from gmooar.paper.baselines.epo import Epo
from gmooar.paper.baselines.settings import PhnSettings
from gmooar.pareto.scalarization import weighted_sum


class Phn(BuiltInMethod):
    """The base of the Pareto hypernetwork methods, which draw their vectors at random."""

    def draw_vectors(self, step: int) -> Tensor:
        """Draw the vector for `step` from a symmetric Dirichlet distribution, shape (1, objectives)."""
        settings = PhnSettings.model_validate(self._recipe.method)
        return self.dirichlet([settings.concentration] * self.problem.objectives, step)


class PhnLs(Phn):
    """PHN-LS: a hypernetwork that is trained by linear scalarization."""

    def step(self, batch: Any, step: int) -> Tensor:
        """Descend the sum of the losses, weighted by one random vector."""
        vector = self.draw_vectors(step)
        return self.descend(weighted_sum(self.losses(batch, vector), vector).sum(), step)


class PhnEpo(Phn, Epo):
    """PHN-EPO: a hypernetwork that takes EPO's step for one random vector."""
