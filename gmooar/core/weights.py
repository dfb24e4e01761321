"""Which of a network's weights are trained, and how, and how others stand in for them."""

import copy
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

T = TypeVar("T")

weights_lock = threading.RLock()
"""Held by whoever runs or copies a network whose weights may be swapped, since threads share it.

It is one for the process, and not one for each model, because its holders also use what models share: torch's global
random numbers, torch's gradient checkpointing while that is replaced, and the modules and loaders of a user's problem.
"""


def names_of(network: nn.Module) -> dict[nn.Parameter, list[str]]:
    """A tied weight has several."""
    names: dict[nn.Parameter, list[str]] = defaultdict(list)
    for name, weight in network.named_parameters(remove_duplicate=False):
        names[weight].append(name)
    return names


def owner_of(network: nn.Module, weight: str) -> tuple[nn.Module, str]:
    """The layer that holds a weight, and its name there."""
    *path, attribute = weight.split(".")
    layer: Any = network
    for name in path:  # several times as fast as `get_submodule`, and done for each weight in each step
        layer = layer._modules[name]
    return layer, attribute


@contextmanager
def swapped(network: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Inside, these are the network's parameters of those names, for `forward` and `parameters()` alike."""
    places: list[tuple[dict[str, Any], str]] = [
        (layer._parameters, key) for layer, key in (owner_of(network, name) for name in weights)
    ]
    before = [held.get(key) for held, key in places]
    try:
        for (held, key), weight in zip(places, weights.values(), strict=True):
            held[key] = weight
        yield
    finally:
        for (held, key), own in zip(places, before, strict=True):
            if own is None:
                held.pop(key, None)
            else:
                held[key] = own


def copied(modules: T) -> T:
    """A deep copy of a module or a list of them. Weight norm and pruning leave attributes that `deepcopy` refuses."""
    every = nn.ModuleList(modules if isinstance(modules, list) else [modules]).modules()  # type: ignore[list-item]
    with weights_lock:
        computed = (t for layer in every for t in vars(layer).values() if isinstance(t, Tensor) and not t.is_leaf)
        return copy.deepcopy(modules, {id(tensor): tensor.detach().clone() for tensor in computed})


def laid_out_as(weight: Tensor, values: Tensor) -> Tensor:
    """A fused optimiser walks its tensors in memory order, and does not check that the orders agree."""
    return values if values.stride() == weight.stride() else torch.empty_like(weight, dtype=values.dtype).copy_(values)


def has_adapters(network: nn.Module) -> bool:
    """PEFT saves only the weights that it trains, so a change to any other would be lost."""
    return any("peft_config" in vars(layer) for layer in network.modules())


def has_frozen_weight(layer: nn.Module) -> bool:
    return not all(weight.requires_grad for weight in layer.parameters())


def frozen_modules(network: nn.Module) -> set[nn.Module]:
    """Finds the modules whose parameters are all frozen, and the layers inside them that have none."""
    weights = list(network.parameters())
    if weights and not any(weight.requires_grad for weight in weights):
        return set(network.modules())
    return {module for child in network.children() for module in frozen_modules(child)}


def steerable(network: nn.Module, within: Iterable[str] | None = None) -> list[str]:
    """Names the weights that a preference may change: those that train.

    Args:
        network: A plain network.
        within: The only modules to change, by name. A frozen one gives its own parameters and, unless adapters stand
            for them, the matrices of the layers inside it.
    """
    named, adapted = set(within or []), has_adapters(network)
    prefixes = tuple(f"{module}." if module else "" for module in named or [""])

    def may_change(weight: nn.Parameter, name: str) -> bool:
        if not name.startswith(prefixes):
            return False
        module, _, attribute = name.rpartition(".")
        if weight.requires_grad or module in named:
            return True
        return bool(named) and not adapted and weight.ndim > 1 and "weight" in attribute

    return [
        names[0]
        for weight, names in names_of(network).items()
        if weight.is_floating_point() and weight.numel() and any(may_change(weight, name) for name in names)
    ]


@torch.no_grad()
def self_updated(network: nn.Module, run: Callable[[], object]) -> set[str]:
    """The weights that a training pass writes to, as a codebook's moving average does. It spoils the network.

    Such a write would be lost in a weight that only stands in for the real one.
    """
    for weight in network.train().parameters():
        if weight.is_floating_point():
            weight.add_(torch.rand_like(weight), alpha=0.01)  # or an average of equal weights would not move
    before = {name: weight.clone() for name, weight in network.named_parameters()}
    with suppress(RuntimeError, ValueError):  # as from batch norm, on a batch of one row
        run()
    return {name for name, weight in network.named_parameters() if not weight.equal(before.get(name, weight))}


def without_nested_tensors(network: nn.Module) -> None:
    """Hooks cannot work on those."""
    for layer in network.modules():
        if isinstance(layer, nn.TransformerEncoder):
            layer.use_nested_tensor = False


def frozen_norms(network: nn.Module) -> list[nn.Module]:
    """Finds the batch and instance norms whose running statistics must stay as they are."""
    frozen = frozen_modules(network)
    norms = (layer for layer in network.modules() if isinstance(layer, _NormBase))
    return [norm for norm in norms if norm in frozen or (norm.affine and not norm.weight.requires_grad)]


def live_batch_norms(network: nn.Module) -> list[nn.Module]:
    frozen = set(frozen_norms(network))
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm) and layer not in frozen]


def get_trainable_weights(network: nn.Module) -> list[nn.Parameter]:
    """Lists the parameters that require a gradient, in the network's order."""
    return [weight for weight in network.parameters() if weight.requires_grad]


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
