"""Reads the objectives that a user gives to `Problem`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gmooar.errors import InputError
from gmooar.network.calls import Call, CallBuilder
from gmooar.network.factory import NetworkFactory
from gmooar.network.loaders import Loader
from gmooar.network.measures import Measure
from gmooar.network.objective import Loss, Objective
from gmooar.runtime.devices import CPU, eval_mode, fork_seeded_rng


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
    batch = Loader(validation, ("validation",)).example
    with fork_seeded_rng(0, CPU), torch.enable_grad():
        network = NetworkFactory(model, []).copy()

        def works(call: Call) -> bool:
            try:
                network(*call.args, **call.kwargs)
            except Exception:  # the user's code, given what it was not written for
                return False
            return True

        with eval_mode(network):
            args, kwargs = CallBuilder(network, inputs, batch, works)(batch)
            losses = Measure(objectives, []).call_function(network, network(*args, **kwargs), batch)
    if not isinstance(losses, Mapping):
        cause = f"one function for all of them must return a dict of losses by name, and gave a {type(losses).__name__}"
        raise InputError("objectives", cause)
    return {name: Objective(objectives) for name in losses}
