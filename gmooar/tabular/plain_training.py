"""A short run of a table's plain network, on its tasks alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import nn

from gmooar.core.tensor_problem import Batch, shuffled_rows
from gmooar.core.weights import matrices, parameter_groups
from gmooar.runtime.devices import CPU
from gmooar.tabular.settings import PlainTraining

if TYPE_CHECKING:
    from gmooar.tabular.problem import TabularProblem


def iterate_plain_batches(settings: PlainTraining, rows: Batch) -> Iterator[Batch]:
    """Gives batches of `rows` without end, in an order that no run's seed changes."""
    return map(rows.take, shuffled_rows(len(rows.inputs), settings.batch_size, seed=0, start=0, device=CPU))


def train_plain_network(
    settings: PlainTraining,
    problem: "TabularProblem",
    network: nn.Module,
    batches: Iterator[Batch],
    weight_decay: float,
) -> None:
    """Trains `network` in place on the problem's tasks, with AdamW and a learning rate that falls in a line."""
    groups = parameter_groups(network.parameters(), matrices(network), weight_decay)
    optimiser = torch.optim.AdamW(groups, fused=True)
    for step in range(settings.steps):
        for group in optimiser.param_groups:
            group["lr"] = settings.learning_rate * (1 - step / settings.steps)
        optimiser.zero_grad()
        problem.plain_loss(network, next(batches)).backward()
        optimiser.step()
