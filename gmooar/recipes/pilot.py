"""How hard to hold a table's network back.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Their
size does not tell them apart, so short pilot runs of the plain network do.
"""

import math

import torch

from gmooar.machine.devices import CPU, seeded
from gmooar.networks.weights import matrices, parameter_groups
from gmooar.problems.base import BaseProblem
from gmooar.problems.table.problem import EncodedTable
from gmooar.problems.tensors import shuffled_rows
from gmooar.spec.base import Spec


class Pilot(Spec):
    weight_decays: list[float]
    steps: int
    learning_rate: float
    batch_size: int
    judged_share: float | None = None
    """Of the training rows, held back to judge on. Without it, the validation split judges."""

    def weight_decay(self, problem: BaseProblem) -> float:
        """The candidate with the lowest loss on rows that it did not learn from."""
        assert isinstance(problem, EncodedTable)
        learned, judged = problem.train, problem.held_out("validation")
        if self.judged_share:
            held_back = math.ceil(self.judged_share * len(learned.inputs))
            learned, judged = learned.take(slice(held_back, None)), learned.take(slice(held_back))
        batches = map(learned.take, shuffled_rows(len(learned.inputs), self.batch_size, seed=0, start=0, device=CPU))

        def outcome(weight_decay: float) -> float:
            with seeded(0, CPU):
                network = problem.network()
            groups = parameter_groups(network.parameters(), matrices(network), weight_decay)
            optimiser = torch.optim.AdamW(groups, fused=True)
            for step in range(self.steps):
                for group in optimiser.param_groups:
                    group["lr"] = self.learning_rate * (1 - step / self.steps)
                optimiser.zero_grad()
                problem.plain_loss(network, next(batches)).backward()
                optimiser.step()
            return problem.plain_loss(network, judged).item()

        return min(self.weight_decays, key=outcome)
