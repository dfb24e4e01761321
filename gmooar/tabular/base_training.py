"""A short training run of a table's base model, on its tasks alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import nn

from gmooar.core.tensor_problem import Batch, iterate_shuffled_rows
from gmooar.core.weights import build_parameter_groups, get_trainable_matrices
from gmooar.runtime.devices import CPU
from gmooar.tabular.settings import BaseModelTraining

if TYPE_CHECKING:
    from gmooar.tabular.problem import TabularProblem


def iterate_base_batches(settings: BaseModelTraining, rows: Batch) -> Iterator[Batch]:
    """Return endless batches of `rows`, of the size in `settings`, in an order that no run's seed changes."""
    return map(rows.take, iterate_shuffled_rows(len(rows.inputs), settings.batch_size, seed=0, start=0, device=CPU))


def train_base_model(
    settings: BaseModelTraining,
    problem: "TabularProblem",
    network: nn.Module,
    batches: Iterator[Batch],
    weight_decay: float,
) -> None:
    """Train a base model in place, with AdamW and a learning rate that decays linearly.

    Args:
        settings: The number of steps and the first learning rate.
        problem: The problem whose tasks give the loss.
        network: The base model.
        batches: At least `settings.steps` batches.
        weight_decay: The decay of the weight matrices.
    """
    groups = build_parameter_groups(network.parameters(), get_trainable_matrices(network), weight_decay)
    optimiser = torch.optim.AdamW(groups, fused=True)
    for step in range(settings.steps):
        for group in optimiser.param_groups:
            group["lr"] = settings.learning_rate * (1 - step / settings.steps)
        optimiser.zero_grad()
        problem.compute_base_loss(network, next(batches)).backward()
        optimiser.step()
