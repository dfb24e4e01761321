"""Exact Pareto Optimal search (Mahapatra and Rajan, 2020)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmooar.core.method import BuiltInMethod, State
from gmooar.core.problem import BaseProblem
from gmooar.paper.baselines.gradient_mixes import solve_epo
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


class Epo(BuiltInMethod):
    """EPO, which leads each solution to the ray on which its weighted losses are equal. It takes `Method`'s arguments.

    Attributes:
        unsolved_of_all: Two counts: the linear programmes that had no solution, and all of them.
    """

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.unsolved_of_all = torch.zeros(2, dtype=torch.int64)

    def named_state(self) -> State:
        """Add the counts of linear programmes to the checkpoint."""
        return super().named_state() | {"unsolved_of_all": self.unsolved_of_all}

    def draw_vectors(self, step: int) -> Tensor:
        """Return the vectors to train on at `step`, which are all of the fixed ones."""
        return self.vectors

    def step(self, batch: Any, step: int) -> Tensor:
        """Follow the combination of the objectives' gradients that each vector's linear programme chooses."""
        vectors = self.draw_vectors(step)
        losses = self.losses(batch, vectors)
        jacobian = self.jacobian(losses)
        gram = jacobian @ jacobian.mT
        mixes, solved = solve_epo(_to_numpy(vectors), _to_numpy(losses), _to_numpy(gram))
        self.unsolved_of_all += torch.tensor([(~solved).sum(), len(solved)])
        coefficients = self.problem.objectives * torch.from_numpy(mixes).to(jacobian)[:, None]
        self.follow(coefficients @ jacobian, step)
        return losses.detach().sum()

    @property
    def keeps_last_state(self) -> bool:
        """True without data: nothing can overfit, and hypervolume would favour solutions that miss their rays."""
        return not self.problem.rows

    def rays(self) -> Rays:
        """Return rays from the origin along the vectors' reciprocals, on which the weighted losses are equal."""
        return Rays(origin=[0.0] * self.problem.objectives, directions=(1 / self.vectors.clamp(min=1e-3)).tolist())

    def notes(self) -> list[str]:
        """Report how many linear programmes had no solution, if any."""
        unsolved, programmes = self.unsolved_of_all.tolist()
        fallback = f"{unsolved:,} of EPO's {programmes:,} linear programmes had no answer, and used the weighted sum."
        return [fallback] if unsolved else []
