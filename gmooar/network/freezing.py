"""Turns one solution into a module of the user's own class, and checks it against what the model predicts."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner
from gmooar.core.output_checks import describe_difference
from gmooar.core.weights import has_adapters, weights_lock
from gmooar.errors import InputError, NotInStateDictWarning
from gmooar.network.batches import named_tensors
from gmooar.network.calls import Call
from gmooar.network.measures import unwrap_network
from gmooar.network.problem import Problem
from gmooar.runtime.devices import CPU, fork_seeded_rng

_USE_LOW_RANK = 'Fit with `conditioning="low-rank"`, which changes weights alone, or ship it by `export`.'


def compute_outputs(problem: Problem, network: Callable[..., Any], call: Call, seed: int = 0) -> dict[str, Tensor]:
    """Run a network reproducibly, and return its output tensors by name.

    Args:
        problem: Knows whether the forward pass needs gradients.
        network: The module or function to call.
        call: Its arguments, which are cloned in case it changes them in place.
        seed: Fixes torch's random numbers.
    """
    with weights_lock, fork_seeded_rng(seed, CPU):
        return dict(named_tensors(problem.call_network(network, call.clone())))


def freeze_with_losses(problem: Problem, conditioned: Conditioner, vector: Tensor) -> nn.Module:
    """Freeze one solution, and check it on the first validation batch.

    Args:
        problem: The user's problem.
        conditioned: The trained conditioned network.
        vector: The solution's preference, shape (objectives,).

    Returns:
        The base model in eval mode, which is a `NetworkWithLosses` if any loss trained.

    Raises:
        InputError: If its outputs would differ from those of `conditioned`, or hold no tensor to compare.
    """
    call = next(problem.iterate_validation_calls())
    expected = compute_outputs(problem, partial(conditioned.at, vector), call)
    if not expected:
        raise InputError("freeze", "it cannot be checked: have `forward` give tensors, alone or in a tuple or a dict")
    with weights_lock:
        for base_model in conditioned.iterate_frozen_forms(vector):
            fault = describe_difference(compute_outputs(problem, base_model.eval(), call), expected)
            if fault is None:
                return base_model
    raise InputError(
        "freeze",
        f"the module would differ from `predict`: on the first validation batch {fault}. A network does that if it "
        "keeps state between calls, or draws random numbers other than torch's. `save` keeps the model as it is",
    )


def _find_hooked_modules(network: nn.Module, fresh: nn.Module) -> list[str]:
    """Name the modules that have more forward hooks in `network` than in a new instance."""
    fresh_hooks = {name: len(layer._forward_hooks) for name, layer in fresh.named_modules()}
    return [name for name, layer in network.named_modules() if len(layer._forward_hooks) > fresh_hooks.get(name, 0)]


def _changes_frozen_weights(network: nn.Module, conditioned: Conditioner) -> bool:
    """Return whether a weight that needs no gradient differs between the solution `network` and the base model."""
    with weights_lock:
        before = dict(unwrap_network(conditioned.base_model).named_parameters())
    return any(
        not weight.requires_grad and not weight.equal(before.get(name, weight))
        for name, weight in network.named_parameters()
    )


def describe_state_dict_problem(problem: Problem, conditioned: Conditioner, network: nn.Module) -> str | None:
    """Check that saving a frozen network's weights would keep the whole solution.

    The `state_dict` is loaded into a new instance, made from other random numbers than the one that trained.

    Args:
        problem: The user's problem.
        conditioned: The conditioned network that `network` was frozen from.
        network: The frozen network, without its losses.

    Returns:
        A warning on what would be lost and how to avoid that, or None if nothing would.
    """
    with fork_seeded_rng(2**31, CPU):
        fresh = unwrap_network(problem.build_network()).eval()
    hooked = _find_hooked_modules(network, fresh)
    if hooked:
        where = repr(hooked[0])
        if len(hooked) > 1:
            where += f" and {len(hooked) - 1} more"
        return (
            f"The preference acts through a forward hook on {where}, which `state_dict` does not hold: loaded into a "
            f"new instance, it gives another model. {_USE_LOW_RANK}"
        )
    call = next(problem.iterate_validation_calls())
    try:
        fresh.load_state_dict(network.state_dict())
        fault = describe_difference(compute_outputs(problem, fresh, call), compute_outputs(problem, network, call))
    except RuntimeError as error:
        fault = f"it is refused ({str(error)[:200]})"
    if fault:
        return (
            f"The `state_dict` does not hold the whole module: in a new instance {fault}. Make each tensor that "
            "`__init__` draws at random a parameter or a persistent buffer, or ship it by `export`."
        )
    if has_adapters(network) and _changes_frozen_weights(network, conditioned):
        return (
            "The preference changes base weights, which `state_dict` holds and PEFT's `save_pretrained` does not. "
            'Call `merge_and_unload` first, or fit with `conditioning="low-rank"`, which changes the adapters alone.'
        )
    return None


def freeze(problem: Problem, conditioned: Conditioner, vector: Tensor) -> nn.Module:
    """Return one solution as the user's network, and warn if its `state_dict` would not hold all of it.

    Args:
        problem: The user's problem.
        conditioned: The trained conditioned network.
        vector: The solution's preference, shape (objectives,).

    Raises:
        InputError: If the network would differ from `conditioned` on the first validation batch.
    """
    network = unwrap_network(freeze_with_losses(problem, conditioned, vector))
    warning = describe_state_dict_problem(problem, conditioned, network)
    if warning:
        warnings.warn(warning, NotInStateDictWarning, stacklevel=3)
    return network
