"""Turns one solution into a module of the user's own class, and checks it against what the model predicts."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner
from gmooar.core.output_checks import describe_difference
from gmooar.core.weights import has_adapters, weights_lock
from gmooar.errors import InputError, NotInStateDictWarning, warn_caller
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.batches import named_tensors
from gmooar.network.calls import Call
from gmooar.network.measures import unwrap_network
from gmooar.runtime.devices import CPU, fork_seeded_rng

_USE_LOW_RANK = 'Fit with `conditioning="low-rank"`, which changes weights alone, or ship it by `export`.'


def compute_outputs(
    problem: NetworkProblem, network: Callable[..., Any], call: Call, seed: int = 0
) -> dict[str, Tensor]:
    """Run a network reproducibly, and return its output tensors by name.

    Args:
        problem: Knows whether the forward pass needs gradients.
        network: The module or function to call.
        call: Its arguments, which are cloned in case it changes them in place.
        seed: Fixes torch's random numbers.
    """
    with weights_lock, fork_seeded_rng(seed, CPU):
        return dict(named_tensors(problem.call_network(network, call.clone())))


class Frozen(NamedTuple):
    """One solution that has passed its check.

    Attributes:
        base_model: The base model in eval mode, which is a `NetworkWithLosses` if any loss trained.
        form: Its index among the conditioner's frozen forms.
    """

    base_model: nn.Module
    form: int


def freeze_with_losses(problem: NetworkProblem, conditioned: Conditioner, vector: Tensor) -> Frozen:
    """Freeze one solution, and check it on the first validation batch if one is known.

    Args:
        problem: The user's problem.
        conditioned: The trained conditioned network.
        vector: The solution's preference, shape (objectives,).

    Raises:
        InputError: If its outputs would differ from those of `conditioned`, or hold no tensor to compare.
    """
    call = problem.example_call
    if call is None:
        with weights_lock:
            return Frozen(conditioned.frozen(vector).eval(), form=0)
    expected = compute_outputs(problem, partial(conditioned.at, vector), call)
    if not expected:
        raise InputError("freeze", "it cannot be checked: have `forward` give tensors, alone or in a tuple or a dict")
    with weights_lock:
        for form, base_model in enumerate(conditioned.iterate_frozen_forms(vector)):
            fault = describe_difference(compute_outputs(problem, base_model.eval(), call), expected)
            if fault is None:
                return Frozen(base_model, form)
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


def describe_state_dict_problem(problem: NetworkProblem, conditioned: Conditioner, network: nn.Module) -> str | None:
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
    call, fault = problem.example_call, None
    try:
        fresh.load_state_dict(network.state_dict())
        if call is not None:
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


def unwrap_checked(problem: NetworkProblem, conditioned: Conditioner, base_model: nn.Module) -> nn.Module:
    """Return the user's network from a frozen solution, and warn if its `state_dict` would not hold all of it.

    Args:
        problem: The user's problem.
        conditioned: The trained conditioned network.
        base_model: The solution, as `freeze_with_losses` gave it or after further training.
    """
    network = unwrap_network(base_model)
    warning = describe_state_dict_problem(problem, conditioned, network)
    if warning:
        warn_caller(warning, NotInStateDictWarning)
    return network
