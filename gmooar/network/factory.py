"""Makes copies of a caller's network, calling their function as rarely as can be."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from gmooar.core.weights import copied
from gmooar.errors import InputError
from gmooar.network.measures import WithLosses


class Factory:
    """It may load gigabytes. From one random state it makes one network, so that is made once."""

    def __init__(self, model: Callable[[], nn.Module], learning: Sequence[nn.Module]) -> None:
        self._model, self._learning = model, learning
        self._before = torch.get_rng_state()
        with torch.random.fork_rng([]):
            self.original = self._made()
            self._after = torch.get_rng_state()

    def _made(self) -> nn.Module:
        network = self._model if isinstance(self._model, nn.Module) else self._model()
        if not isinstance(network, nn.Module):
            raise InputError("model", f"it must make an nn.Module, and made a {type(network).__name__}")
        return network

    def _copy_of(self, network: nn.Module) -> nn.Module:
        """A factory may hand out the same layers each time. Copied together, a loss keeps what it shares with them."""
        network, *losses = copied([network, *self._learning])
        return (WithLosses(network, losses) if losses else network).cpu()

    def copy(self) -> nn.Module:
        return self._copy_of(self.original)

    def new(self) -> nn.Module:
        """As if the function were called."""
        if not torch.get_rng_state().equal(self._before):
            return self._copy_of(self._made())
        torch.set_rng_state(self._after)
        return self.copy()
