"""What a trained network needs of its problem in order to predict, freeze and export, however it was trained."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gmooar.core.user_problem import OwnProblem
from gmooar.core.weights import weights_lock
from gmooar.errors import InputError
from gmooar.network.batches import detach_tensors, get_batch_size, move_to_device, named_tensors
from gmooar.network.calls import Call, CallBuilder
from gmooar.network.settings import NetworkSettings
from gmooar.runtime.devices import fork_seeded_rng

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_SHOWN_ROWS = 8


class NetworkProblem(OwnProblem):
    """A problem around a user's module, which either `fit` or the user's own loop trains."""

    Settings = NetworkSettings
    settings = NetworkSettings()

    @property
    @abstractmethod
    def call_builder(self) -> CallBuilder:
        """The function that turns a batch into the network's arguments."""

    @property
    @abstractmethod
    def needs_gradients(self) -> bool:
        """Whether even scoring needs gradients, as where the network or a loss differentiates by the input."""

    @property
    def can_score(self) -> bool:
        """Whether it has the means to measure a solution's losses."""
        return True

    @abstractmethod
    def iterate_validation_calls(self) -> Iterator[Call]:
        """Iterate over the network's arguments for each validation batch that is known, on the CPU."""

    @property
    def example_call(self) -> Call | None:
        """The network's arguments for the first validation batch, or None if no batch is known."""
        return next(self.iterate_validation_calls(), None)

    def require_example(self, subject: str) -> Call:
        """Return `example_call`, or raise InputError about `subject` if there is none."""
        example = self.example_call
        if example is None:
            raise InputError(subject, "no input of the network is known: give `example=` to `to_model` or `load`")
        return example

    def call_network(self, network: Callable[..., Any], call: Call) -> Any:
        """Return the detached output of `network` for `call`, with gradients on only if the user's code needs them."""
        gradients = self.needs_gradients
        with torch.set_grad_enabled(gradients):
            output = network(*call.args, **call.kwargs)
        return detach_tensors(output) if gradients else output

    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Any:
        """Run one solution on a user's inputs.

        Args:
            network: The conditioned network.
            vector: The solution's preference, shape (objectives,).
            inputs: The network's input, or a list of JSON rows, or None for the first validation rows.

        Returns:
            The network's own output if it was given its input, and otherwise each row's outputs as JSON.
        """
        is_json = isinstance(inputs, list) and all(isinstance(row, Mapping) for row in inputs)
        if inputs is not None and not is_json:
            call = self.call_builder.from_inputs(inputs, self.example_call or Call((), {}))
            return self.call_network(partial(network.at, vector), move_to_device(call, vector.device))
        rows = self.compute_row_outputs(network, vector, inputs)
        return [{name: {"value": values.tolist()} for name, values in row.items()} for row in rows]

    def compute_row_outputs(self, network: "Conditioner", vector: Tensor, rows: Any = None) -> list[dict[str, Tensor]]:
        """Run one solution, and split its outputs by row.

        Args:
            network: The conditioned network.
            vector: The solution's preference, shape (objectives,).
            rows: JSON rows. Without any, the first few validation rows are used.

        Returns:
            For each row, its part of each output tensor that has the rows on its first axis, by name.

        Raises:
            InputError: If the network cannot take the rows.
        """
        example = self.require_example("inputs")
        call = self.call_builder.from_rows(rows, example) if rows else example
        try:
            with weights_lock, fork_seeded_rng(0, vector.device):
                output = self.call_network(partial(network.at, vector), call)
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            raise InputError("inputs", f"the network cannot take them: {error}") from None
        count = len(rows) if rows else get_batch_size(call)
        columns = {name: tensor for name, tensor in named_tensors(output) if tensor.ndim and len(tensor) == count}
        shown = range(count if rows else min(count, _SHOWN_ROWS))
        return [{name: values[row] for name, values in columns.items()} for row in shown]
