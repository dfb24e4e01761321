"""A short run of a table's plain network, on its tasks alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import nn

from gmooar.core.tensor_problem import Batch, shuffled_rows
from gmooar.core.weights import matrices, parameter_groups
from gmooar.runtime.devices import CPU
from gmooar.schema.base import Spec

if TYPE_CHECKING:
    from gmooar.core.problem import BaseProblem


class PlainTraining(Spec):
    steps: int
    learning_rate: float
    batch_size: int

    def batches(self, rows: Batch) -> Iterator[Batch]:
        return map(rows.take, shuffled_rows(len(rows.inputs), self.batch_size, seed=0, start=0, device=CPU))

    def train(self, problem: "BaseProblem", network: nn.Module, batches: Iterator[Batch], weight_decay: float) -> None:
        groups = parameter_groups(network.parameters(), matrices(network), weight_decay)
        optimiser = torch.optim.AdamW(groups, fused=True)
        for step in range(self.steps):
            for group in optimiser.param_groups:
                group["lr"] = self.learning_rate * (1 - step / self.steps)
            optimiser.zero_grad()
            problem.plain_loss(network, next(batches)).backward()
            optimiser.step()
