"""Finds a network's trainable, frozen and tied weights, and temporarily swaps weights for other tensors."""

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


def get_weight_names(network: nn.Module) -> dict[nn.Parameter, list[str]]:
    """Map each parameter of `network` to its names. A tied weight has several."""
    names: dict[nn.Parameter, list[str]] = defaultdict(list)
    for name, weight in network.named_parameters(remove_duplicate=False):
        names[weight].append(name)
    return names


def find_owner(network: nn.Module, weight: str) -> tuple[nn.Module, str]:
    """Return the layer of `network` that holds the parameter named `weight`, and the parameter's name in that layer."""
    *path, attribute = weight.split(".")
    layer: Any = network
    for name in path:  # several times as fast as `get_submodule`, and done for each weight in each step
        layer = layer._modules[name]
    return layer, attribute


@contextmanager
def swap_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Replace some parameters for the length of a context, for `forward` and `parameters()` alike.

    Args:
        network: The network to change in place.
        weights: The tensors to use, by the names of the parameters that they replace.
    """
    owners = [find_owner(network, name) for name in weights]
    places: list[tuple[dict[str, Any], str]] = [(layer._parameters, key) for layer, key in owners]
    originals = [parameters.get(key) for parameters, key in places]
    try:
        for (parameters, key), weight in zip(places, weights.values(), strict=True):
            parameters[key] = weight
        yield
    finally:
        for (parameters, key), original in zip(places, originals, strict=True):
            if original is None:
                parameters.pop(key, None)
            else:
                parameters[key] = original


def copy_modules(modules: T) -> T:
    """Return a deep copy of `modules`, which is one module or a list of them.

    Weight norm and pruning leave non-leaf tensors as attributes. `deepcopy` refuses those, so they are copied detached.
    """
    layers = nn.ModuleList(modules if isinstance(modules, list) else [modules]).modules()  # type: ignore[list-item]
    with weights_lock:
        attributes = [value for layer in layers for value in vars(layer).values()]
        computed = [value for value in attributes if isinstance(value, Tensor) and not value.is_leaf]
        return copy.deepcopy(modules, {id(tensor): tensor.detach().clone() for tensor in computed})


def match_layout(weight: Tensor, values: Tensor) -> Tensor:
    """Return `values` in the memory layout of `weight`, copied only if the strides differ.

    A fused optimizer walks its tensors in memory order, and does not check that the orders agree.
    """
    return values if values.stride() == weight.stride() else torch.empty_like(weight, dtype=values.dtype).copy_(values)


def has_adapters(network: nn.Module) -> bool:
    """Return whether `network` holds a PEFT model. PEFT saves only what it trains, so any other change is lost."""
    return any("peft_config" in vars(layer) for layer in network.modules())


def has_frozen_weight(layer: nn.Module) -> bool:
    """Return whether any parameter of `layer` or its submodules requires no gradient."""
    return not all(weight.requires_grad for weight in layer.parameters())


def find_frozen_modules(network: nn.Module) -> set[nn.Module]:
    """Find the modules of `network` whose parameters are all frozen, and the layers inside them that have none."""
    weights = list(network.parameters())
    if weights and not any(weight.requires_grad for weight in weights):
        return set(network.modules())
    return {module for child in network.children() for module in find_frozen_modules(child)}


def find_target_weights(network: nn.Module, within: Iterable[str] | None = None) -> list[str]:
    """Find the names of the weights that a preference may change, which by default are those that train.

    Args:
        network: The base model.
        within: The names of the only modules to change. A frozen one contributes its own parameters and, unless the
            network has PEFT adapters, the matrices of the layers inside it.

    Returns:
        One name for each weight, even if it is tied.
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
        for weight, names in get_weight_names(network).items()
        if weight.is_floating_point() and weight.numel() and any(may_change(weight, name) for name in names)
    ]


@torch.no_grad()
def find_self_updating_weights(network: nn.Module, run: Callable[[], object]) -> set[str]:
    """Find the names of the weights that a training pass writes to, as a codebook's moving average does.

    Such a write would be lost if it went to a temporary replacement of the weight.

    Args:
        network: A throwaway copy of the network, since its weights are perturbed.
        run: Runs one forward pass of `network`.
    """
    for weight in network.train().parameters():
        if weight.is_floating_point():
            weight.add_(torch.rand_like(weight), alpha=0.01)  # or an average of equal weights would not move
    before = {name: weight.clone() for name, weight in network.named_parameters()}
    with suppress(RuntimeError, ValueError):  # as from batch norm, on a batch of one row
        run()
    return {name for name, weight in network.named_parameters() if not weight.equal(before.get(name, weight))}


def disable_nested_tensors(network: nn.Module) -> None:
    """Turn off nested tensors in the transformer encoders of `network`, since hooks cannot work on them."""
    for layer in network.modules():
        if isinstance(layer, nn.TransformerEncoder):
            layer.use_nested_tensor = False


def find_frozen_norms(network: nn.Module) -> list[nn.Module]:
    """Find the batch and instance norms of `network` whose running statistics must stay as they are."""
    frozen = find_frozen_modules(network)
    norms = (layer for layer in network.modules() if isinstance(layer, _NormBase))
    return [norm for norm in norms if norm in frozen or (norm.affine and not norm.weight.requires_grad)]


def find_unfrozen_batch_norms(network: nn.Module) -> list[nn.Module]:
    """Find the batch norms of `network` that are not frozen."""
    frozen = set(find_frozen_norms(network))
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm) and layer not in frozen]


def get_trainable_weights(network: nn.Module) -> list[nn.Parameter]:
    """Return the parameters of `network` that require a gradient, in the network's order."""
    return [weight for weight in network.parameters() if weight.requires_grad]


def get_trainable_matrices(network: nn.Module) -> list[nn.Parameter]:
    """Return the trainable parameters of `network` that have two or more axes."""
    return [weight for weight in network.parameters() if weight.requires_grad and weight.ndim > 1]


def build_parameter_groups(
    weights: Iterable[nn.Parameter], decaying: Iterable[nn.Parameter], weight_decay: float
) -> list[dict[str, Any]]:
    """Split weights into an optimizer's two parameter groups: one without weight decay, and then one with it.

    Args:
        weights: All the weights to train.
        decaying: The weights that get weight decay.
        weight_decay: The weight decay of the second group.
    """
    decays = set(decaying)
    with_decay, without_decay = [], []
    for weight in weights:
        if weight in decays:
            with_decay.append(weight)
        else:
            without_decay.append(weight)
    return [{"params": without_decay, "weight_decay": 0}, {"params": with_decay, "weight_decay": weight_decay}]
