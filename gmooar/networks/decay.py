"""Which weights decay."""

from typing import Any

from torch import nn


def parameter_groups(network: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """Optimiser groups in which only the plain network's matrices decay.

    Decay on a conditioner's generator would pull every solution towards the same one.
    """
    decaying: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            (decaying if weight.ndim > 1 and not name.startswith("generator.") else others).append(weight)
    return [{"params": decaying, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0}]
