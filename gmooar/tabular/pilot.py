"""How hard to hold a table's network back.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Their
size does not tell them apart, so short pilot runs of the plain network do.
"""

import math

from gmooar.core.problem import BaseProblem
from gmooar.runtime.devices import CPU, seeded
from gmooar.tabular.plain_training import PlainTraining
from gmooar.tabular.problem import EncodedTable


class Pilot(PlainTraining):
    weight_decays: list[float]
    judged_share: float
    """Of the training rows, held back to judge on."""

    def weight_decay(self, problem: BaseProblem) -> float:
        """The candidate with the lowest loss on rows that it did not learn from."""
        assert isinstance(problem, EncodedTable)
        held_back = math.ceil(self.judged_share * len(problem.train.inputs))
        learned, judged = problem.train.take(slice(held_back, None)), problem.train.take(slice(held_back))
        batches = self.batches(learned)

        def outcome(weight_decay: float) -> float:
            with seeded(0, CPU):
                network = problem.build_network()
            self.train(problem, network, batches, weight_decay)
            return problem.plain_loss(network, judged).item()

        return min(self.weight_decays, key=outcome)
