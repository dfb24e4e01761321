"""Which of a network's weights are trained, and how."""

from collections.abc import Iterable
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def batch_norms(network: nn.Module, frozen: bool) -> list[nn.Module]:
    norms = (layer for layer in network.modules() if isinstance(layer, _BatchNorm))
    return [norm for norm in norms if (norm.affine and not norm.weight.requires_grad) == frozen]


def matrices(network: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in network.parameters() if weight.requires_grad and weight.ndim > 1]


def parameter_groups(
    weights: Iterable[nn.Parameter], decaying: Iterable[nn.Parameter], weight_decay: float
) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = [{"params": [], "weight_decay": 0}, {"params": [], "weight_decay": weight_decay}]
    chosen = set(decaying)
    for weight in weights:
        groups[weight in chosen]["params"].append(weight)
    return groups
