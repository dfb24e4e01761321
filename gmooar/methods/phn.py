"""Pareto hypernetworks (Navon et al., 2021). Each step trains on one random vector."""

from typing import Any

from torch import Tensor

from gmooar.methods.base import Method
from gmooar.methods.epo import FollowsEpo
from gmooar.networks.functional import Hyper
from gmooar.pareto.scalarisers import weighted_sum
from gmooar.problems.base import BaseProblem
from gmooar.spec.run import RunSpec


class Phn(Method):
    @staticmethod
    def build_network(problem: BaseProblem, spec: RunSpec) -> Hyper:
        return Hyper(problem.network_to_copy(), problem.objectives)

    def drawn(self, step: int) -> Tensor:
        return self.dirichlet([0.2] * self.problem.objectives, step)


class PhnLs(Phn):
    def step(self, batch: Any, step: int) -> Tensor:
        vector = self.drawn(step)
        return self.descend(weighted_sum(self.losses(batch, vector), vector).sum(), step)


class PhnEpo(Phn, FollowsEpo):
    def step(self, batch: Any, step: int) -> Tensor:
        return self.epo_step(batch, self.drawn(step), step)
