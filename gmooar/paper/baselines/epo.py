"""Exact Pareto Optimal search (Mahapatra and Rajan, 2020)."""

from typing import Any

import torch
from torch import Tensor

from gmooar.core.method import BuiltInMethod, State
from gmooar.core.problem import BaseProblem
from gmooar.paper.baselines.gradient_mixes import epo_mix
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec


class Epo(BuiltInMethod):
    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.unsolved_of_all = torch.zeros(2, dtype=torch.int64)

    def named_state(self) -> State:
        return super().named_state() | {"unsolved_of_all": self.unsolved_of_all}

    def drawn(self, step: int) -> Tensor:
        """The vectors that a step trains on."""
        return self.vectors

    def step(self, batch: Any, step: int) -> Tensor:
        vectors = self.drawn(step)
        losses = self.losses(batch, vectors)
        jacobian = self.jacobian(losses)
        gram = jacobian @ jacobian.mT
        mixes, solved = epo_mix(*(tensor.detach().cpu().double().numpy() for tensor in (vectors, losses, gram)))
        self.unsolved_of_all += torch.tensor([(~solved).sum(), len(solved)])
        self.follow(self.problem.objectives * torch.from_numpy(mixes).to(jacobian)[:, None] @ jacobian, step)
        return losses.detach().sum()

    @property
    def keeps_last_state(self) -> bool:
        """With no data there is nothing to overfit, and hypervolume would favour solutions that miss their rays."""
        return not self.problem.rows

    def rays(self) -> Rays:
        return Rays(origin=[0.0] * self.problem.objectives, directions=(1 / self.vectors.clamp(min=1e-3)).tolist())

    def notes(self) -> list[str]:
        unsolved, programmes = self.unsolved_of_all.tolist()
        fallback = f"{unsolved:,} of EPO's {programmes:,} linear programmes had no answer, and used the weighted sum."
        return [fallback] if unsolved else []
