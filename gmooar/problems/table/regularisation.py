"""How hard to hold a table's network back.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Their
size does not tell them apart, so short pilot runs of the plain network do, on the validation split.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from gmooar.networks.conditioner import matrices, parameter_groups
from gmooar.problems.tensors import Batch

_PILOT_STEPS = 250
_PILOT_LEARNING_RATE = 0.008
PILOT_BATCH_SIZE = 128
WEIGHT_DECAY_WITHOUT_PILOT = 0.5
_CANDIDATES = (0.1, 1.0, 3.0, 7.0)


def weight_decay_by_pilot(
    build: Callable[[], nn.Module],
    loss: Callable[[nn.Module, Batch], Tensor],
    batches: Iterator[Batch],
    validation: Batch,
) -> float:
    """The candidate under which the network that `build` makes has the lowest validation loss."""

    def outcome(weight_decay: float) -> float:
        torch.manual_seed(0)
        network = build()
        optimiser = torch.optim.AdamW(
            parameter_groups(network.parameters(), matrices(network), weight_decay), fused=True
        )
        for step in range(_PILOT_STEPS):
            for group in optimiser.param_groups:
                group["lr"] = _PILOT_LEARNING_RATE * (1 - step / _PILOT_STEPS)
            optimiser.zero_grad()
            loss(network, next(batches)).backward()
            optimiser.step()
        return loss(network, validation).item()

    with torch.random.fork_rng([]):
        return min(_CANDIDATES, key=outcome)
