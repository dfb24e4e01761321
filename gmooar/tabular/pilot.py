"""Chooses the weight decay for a small table by short pilot runs of the base model.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Size does
not tell the two apart, but the loss on held-back rows does.
"""

import math

from gmooar.core.problem import BaseProblem
from gmooar.runtime.devices import CPU, fork_seeded_rng
from gmooar.tabular.base_training import iterate_base_batches, train_base_model
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.settings import PilotSettings


def choose_weight_decay(problem: BaseProblem, settings: PilotSettings) -> float:
    """Return the candidate weight decay with the lowest loss on training rows that were held back.

    Args:
        problem: A table problem that holds its training rows.
        settings: The candidates, the share of rows to hold back, and how each pilot run trains.
    """
    assert isinstance(problem, TabularProblem)
    held_back_count = math.ceil(settings.judged_share * len(problem.train.inputs))
    training_rows = problem.train.take(slice(held_back_count, None))
    held_back_rows = problem.train.take(slice(held_back_count))
    batches = iterate_base_batches(settings, training_rows)

    def measure_held_back_loss(weight_decay: float) -> float:
        with fork_seeded_rng(0, CPU):
            network = problem.build_network()
        train_base_model(settings, problem, network, batches, weight_decay)
        return problem.compute_base_loss(network, held_back_rows).item()

    return min(settings.weight_decays, key=measure_held_back_loss)
