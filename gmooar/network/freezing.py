"""One solution of a caller's network as a module of their own class, checked against what the model predicts."""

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
from gmooar.network.measures import network_in
from gmooar.network.problem import Problem
from gmooar.runtime.devices import CPU, seeded

_LOW_RANK = 'Fit with `conditioning="low-rank"`, which changes weights alone, or ship it by `export`.'


def outputs_of(problem: Problem, network: Callable[..., Any], call: Call, seed: int = 0) -> dict[str, Tensor]:
    """The network gets copies of its inputs, and fixed random numbers."""
    with weights_lock, seeded(seed, CPU):
        return dict(named_tensors(problem.called(network, call.cloned())))


def frozen(problem: Problem, family: Conditioner, vector: Tensor) -> nn.Module:
    """With the losses that learn, if there are any. Raises InputError if it would differ from the family."""
    call = next(problem.example_calls())
    wanted = outputs_of(problem, partial(family.at, vector), call)
    if not wanted:
        raise InputError("freeze", "it cannot be checked: have `forward` give tensors, alone or in a tuple or a dict")
    with weights_lock:
        for plain in family.frozen_forms(vector):
            if (fault := describe_difference(outputs_of(problem, plain.eval(), call), wanted)) is None:
                return plain
    raise InputError(
        "freeze",
        f"the module would differ from `predict`: on the first validation batch {fault}. A network does that if it "
        "keeps state between calls, or draws random numbers other than torch's. `save` keeps the model as it is",
    )


def _hooked(network: nn.Module, fresh: nn.Module) -> list[str]:
    own = {name: len(layer._forward_hooks) for name, layer in fresh.named_modules()}
    return [name for name, layer in network.named_modules() if len(layer._forward_hooks) > own.get(name, 0)]


def _changes_what_is_frozen(network: nn.Module, family: Conditioner) -> bool:
    with weights_lock:
        before = dict(network_in(family.base_model).named_parameters())
    return any(not w.requires_grad and not w.equal(before.get(name, w)) for name, w in network.named_parameters())


def what_saving_loses(problem: Problem, family: Conditioner, network: nn.Module) -> str | None:
    """Loads the `state_dict` into a new instance, made from other random numbers than the one that trained."""
    with seeded(2**31, CPU):
        fresh = network_in(problem.build_network()).eval()
    if hooked := _hooked(network, fresh):
        where = repr(hooked[0]) + (f" and {len(hooked) - 1} more" if hooked[1:] else "")
        return (
            f"The preference acts through a forward hook on {where}, which `state_dict` does not hold: loaded into a "
            f"new instance, it gives another model. {_LOW_RANK}"
        )
    call = next(problem.example_calls())
    try:
        fresh.load_state_dict(network.state_dict())
        fault = describe_difference(outputs_of(problem, fresh, call), outputs_of(problem, network, call))
    except RuntimeError as error:
        fault = f"it is refused ({str(error)[:200]})"
    if fault:
        return (
            f"The `state_dict` does not hold the whole module: in a new instance {fault}. Make each tensor that "
            "`__init__` draws at random a parameter or a persistent buffer, or ship it by `export`."
        )
    if has_adapters(network) and _changes_what_is_frozen(network, family):
        return (
            "The preference changes base weights, which `state_dict` holds and PEFT's `save_pretrained` does not. "
            'Call `merge_and_unload` first, or fit with `conditioning="low-rank"`, which changes the adapters alone.'
        )
    return None


def freeze(problem: Problem, family: Conditioner, vector: Tensor) -> nn.Module:
    network = network_in(frozen(problem, family, vector))
    if lost := what_saving_loses(problem, family, network):
        warnings.warn(lost, NotInStateDictWarning, stacklevel=3)
    return network
