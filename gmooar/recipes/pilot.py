"""How hard to hold a table's network back.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Their
size does not tell them apart, so short pilot runs of the plain network do, on the validation split.
"""

import torch

from gmooar.machine.devices import CPU, seeded
from gmooar.networks.weights import matrices, parameter_groups
from gmooar.problems.base import BaseProblem
from gmooar.problems.table.problem import EncodedTable
from gmooar.spec.base import Spec


class Pilot(Spec):
    weight_decays: list[float]
    steps: int
    learning_rate: float
    batch_size: int

    def weight_decay(self, problem: BaseProblem) -> float:
        """The candidate with the lowest validation loss."""
        assert isinstance(problem, EncodedTable)
        batches = problem.batches(self.batch_size, seed=0, device=CPU, start=0)

        def outcome(weight_decay: float) -> float:
            with seeded(0, CPU):
                network = problem.network()
            groups = parameter_groups(network.parameters(), matrices(network), weight_decay)
            optimiser = torch.optim.AdamW(groups, fused=True)
            for step in range(self.steps):
                for group in optimiser.param_groups:
                    group["lr"] = self.learning_rate * (1 - step / self.steps)
                optimiser.zero_grad()
                problem.task_loss(network, next(batches)).backward()
                optimiser.step()
            return problem.task_loss(network, problem.held_out("validation")).item()

        return min(self.weight_decays, key=outcome)
