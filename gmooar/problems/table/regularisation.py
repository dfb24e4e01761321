"""How hard to hold a table's network back.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Their
size does not tell them apart, so short pilot runs of the plain network do, on the validation split.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gmooar.networks.decay import parameter_groups
from gmooar.problems.base import Batch

_PILOT_STEPS = 250
_PILOT_LEARNING_RATE = 0.008
PILOT_BATCH_SIZE = 128
ROWS_WITHOUT_PILOT = 10_000


class Regularisation(NamedTuple):
    weight_decay: float
    dropout: float


FOR_LARGE_TABLES = Regularisation(0.5, 0)
_CANDIDATES = (Regularisation(0.1, 0), Regularisation(2, 0.1), Regularisation(6, 0.3), Regularisation(15, 0.3))


def by_pilot(
    build: Callable[[float], nn.Module],
    loss: Callable[[nn.Module, Batch], Tensor],
    batches: Iterator[Batch],
    validation: Batch,
) -> Regularisation:
    """The candidate under which the network that `build` makes from a dropout rate has the lowest validation loss."""

    def outcome(candidate: Regularisation) -> float:
        torch.manual_seed(0)
        network = build(candidate.dropout)
        optimiser = torch.optim.AdamW(parameter_groups(network, candidate.weight_decay), fused=True)
        for step in range(_PILOT_STEPS):
            for group in optimiser.param_groups:
                group["lr"] = _PILOT_LEARNING_RATE * (1 - step / _PILOT_STEPS)
            optimiser.zero_grad()
            loss(network, next(batches)).backward()
            optimiser.step()
        return loss(network.eval(), validation).item()

    with torch.random.fork_rng([]):
        return min(_CANDIDATES, key=outcome)
