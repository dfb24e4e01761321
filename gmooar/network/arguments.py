"""Reads the objectives that a user gives to `Problem`, and refuses a network that `fit` would train wrongly."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gmooar.errors import InputError
from gmooar.network.batches import move_to_device
from gmooar.network.calls import Call, CallBuilder
from gmooar.network.factory import NetworkFactory
from gmooar.network.loaders import Loader
from gmooar.network.measures import Measure
from gmooar.network.objective import Loss, Objective
from gmooar.runtime.devices import CPU, eval_mode, find_gpu, fork_seeded_rng


def read_objectives(
    objectives: Mapping[str, Loss | Objective] | Loss,
    model: Callable[[], nn.Module],
    validation: Any,
    inputs: Callable[[Any], Any] | None,
) -> dict[str, Objective]:
    """Return a problem's objectives by name.

    Args:
        objectives: By name, each loss or `Objective`. Or else one function that returns all the losses in a dict, which
            is then called once to learn their names.
        model: Makes the network.
        validation: The validation batches.
        inputs: The user's function that picks the network's input from a batch, if any.

    Raises:
        InputError: If `objectives` is neither of those.
    """
    if isinstance(objectives, Mapping):
        return {name: each if isinstance(each, Objective) else Objective(each) for name, each in objectives.items()}
    if not callable(objectives):
        raise InputError(
            "objectives", "they must be a dict of losses by name, or one function that returns such a dict"
        )
    batch, gpu = Loader(validation, ("validation",)).example, find_gpu()
    with fork_seeded_rng(0, CPU):
        network = NetworkFactory(model, []).copy()
    refuse_lightning(network)
    try:
        losses = _call_once(objectives, network, inputs, batch, CPU)
    except RuntimeError:  # the function may hold tensors on the GPU
        if gpu is None:
            raise
        losses = _call_once(objectives, network, inputs, batch, gpu)
    if not isinstance(losses, Mapping):
        cause = f"one function for all of them must return a dict of losses by name, and gave a {type(losses).__name__}"
        raise InputError("objectives", cause)
    return {name: Objective(objectives) for name in losses}


def _call_once(
    function: Loss, network: nn.Module, inputs: Callable[[Any], Any] | None, batch: Any, device: torch.device
) -> object:
    """Run a throwaway `network` on a `batch`, and return what the user's `function` gives for its output."""
    network, batch = network.to(device), move_to_device(batch, device)

    def works(call: Call) -> bool:
        try:
            network(*call.args, **call.kwargs)
        except Exception:  # the user's code, given what it was not written for
            return False
        return True

    with fork_seeded_rng(0, device), torch.enable_grad(), eval_mode(network):
        args, kwargs = CallBuilder(network, inputs, batch, works)(batch)
        return Measure(function, []).call_function(network, network(*args, **kwargs), batch)


def refuse_lightning(network: nn.Module) -> None:
    """Raise InputError if `network` is a `LightningModule`, of either of Lightning's packages."""
    if any(base.__name__ == "LightningModule" for base in type(network).__mro__):
        raise InputError(
            "model",
            "it is a LightningModule, and `fit` would ignore its `training_step`. To keep Lightning's loop, add "
            "`gmooar.integrations.lightning.ConditionedMixin` to its base classes. To use `fit`, pass the plain "
            "nn.Module inside it",
        )
