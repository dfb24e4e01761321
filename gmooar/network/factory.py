"""Makes copies of a user's network, and calls their `model` function as rarely as possible."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from gmooar.core.weights import copy_modules
from gmooar.errors import InputError
from gmooar.network.measures import NetworkWithLosses


class NetworkFactory:
    """A source of base models that caches the result of the user's `model` function.

    That function may load gigabytes. From one random state it always makes the same network, so it is called once for
    the state at construction, and the result is copied.

    Args:
        model: The user's function that makes their network, or the network itself.
        trainable_losses: The loss modules that train. If there are any, a base model is a `NetworkWithLosses`.

    Attributes:
        original: The network that `model` made. Only copies of it train.

    Raises:
        InputError: If `model` makes no `nn.Module`.
    """

    def __init__(self, model: Callable[[], nn.Module], trainable_losses: Sequence[nn.Module]) -> None:
        self._model, self._trainable_losses = model, trainable_losses
        self._rng_state_before = torch.get_rng_state()
        with torch.random.fork_rng([]):
            self.original = self._call_model()
            self._rng_state_after = torch.get_rng_state()

    def _call_model(self) -> nn.Module:
        network = self._model if isinstance(self._model, nn.Module) else self._model()
        if not isinstance(network, nn.Module):
            raise InputError("model", f"it must make an nn.Module, and made a {type(network).__name__}")
        return network

    def _copy_with_losses(self, network: nn.Module) -> nn.Module:
        """Copy the network and the trainable losses to the CPU.

        A copy is needed because `model` may return the same layers each time. They are copied in one call, so that a
        loss still shares with the network whatever it shared before.
        """
        network, *losses = copy_modules([network, *self._trainable_losses])
        return (NetworkWithLosses(network, losses) if losses else network).cpu()

    def copy(self) -> nn.Module:
        """Return a base model that is a copy of `original`, without drawing random numbers."""
        return self._copy_with_losses(self.original)

    def build(self) -> nn.Module:
        """Return a new base model, with the weights and the effect on the random state of a real call of `model`."""
        if not torch.get_rng_state().equal(self._rng_state_before):
            return self._copy_with_losses(self._call_model())
        torch.set_rng_state(self._rng_state_after)
        return self.copy()
