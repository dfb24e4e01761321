"""How hard to hold a table's network back.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Their
size does not tell them apart, so short pilot runs of the plain network do.
"""

import math

from gmooar.core.problem import BaseProblem
from gmooar.runtime.devices import CPU, seeded
from gmooar.tabular.plain_training import iterate_plain_batches, train_plain_network
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.settings import PilotSettings


def choose_weight_decay(problem: BaseProblem, settings: PilotSettings) -> float:
    """Gives the candidate weight decay with the lowest loss on rows that it did not learn from."""
    assert isinstance(problem, TabularProblem)
    held_back = math.ceil(settings.judged_share * len(problem.train.inputs))
    learned, judged = problem.train.take(slice(held_back, None)), problem.train.take(slice(held_back))
    batches = iterate_plain_batches(settings, learned)

    def measure_held_back_loss(weight_decay: float) -> float:
        with seeded(0, CPU):
            network = problem.build_network()
        train_plain_network(settings, problem, network, batches, weight_decay)
        return problem.plain_loss(network, judged).item()

    return min(settings.weight_decays, key=measure_held_back_loss)
