"""Calls a caller's losses and metrics, some of which take the network, or have weights of their own."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class WithLosses(nn.Module):
    """A network together with the losses that learn, so that one conditioner, optimiser and file holds them all."""

    def __init__(self, network: nn.Module, losses: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network, self.losses = network, nn.ModuleList(losses)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)


def network_in(plain: nn.Module) -> nn.Module:
    return plain.network if isinstance(plain, WithLosses) else plain


def module_of(function: Callable[..., Any]) -> nn.Module | None:
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, nn.Module) else None


def learns(module: nn.Module) -> bool:
    """One in eval mode is a fixed judge, such as a perceptual loss."""
    return module.training and any(weight.requires_grad for weight in module.parameters())


class _KeepingGraph(TorchFunctionMode):
    """An attack's `backward()` would free the graph that makes the weights, which the step still needs."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        goes_back = func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
        return func(*args, **(kwargs or {}) | ({"retain_graph": True} if goes_back else {}))


@contextmanager
def _modes_kept(network: nn.Module) -> Iterator[None]:
    """An attack's `eval()` is undone by `train()`, which must not start dropout and statistics while it is scored."""
    modes = {layer: layer.training for layer in network.modules()}

    def train(mode: bool = True) -> nn.Module:
        for layer, was in modes.items():
            layer.training = mode and was
        return network

    vars(network)["train"] = train
    try:
        yield
    finally:
        del vars(network)["train"]
        train()


def _third_argument(function: Callable[..., Any]) -> inspect.Parameter | None:
    with suppress(ValueError, TypeError):  # some built-in functions have no signature
        arguments = inspect.signature(function.forward if isinstance(function, nn.Module) else function).parameters
        named = (a for a in arguments.values() if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD))
        required = [argument for argument in named if argument.default is argument.empty]
        return required[2] if len(required) == 3 else None
    return None


class Measure:
    def __init__(self, function: Callable[..., Any], learning: Sequence[nn.Module]) -> None:
        """`learning` has the modules of which a `WithLosses` holds copies, in its order."""
        self._function, self._third = function, _third_argument(function)
        self.place = next((k for k, module in enumerate(learning) if module is module_of(function)), None)

    @property
    def takes_network(self) -> bool:
        return self._third is not None

    @property
    def fixed_parameters(self) -> list[nn.Parameter]:
        """Those of a module that does not learn, such as a judge in eval mode."""
        module = module_of(self._function)
        return list(module.parameters()) if module is not None and self.place is None else []

    def __call__(self, plain: nn.Module, output: Any, batch: Any) -> Any:
        function = self._function
        if self.place is not None:
            assert isinstance(plain, WithLosses)
            module = plain.losses[self.place]
            function = module if isinstance(function, nn.Module) else getattr(module, function.__name__)
        if self._third is None:
            return function(output, batch)
        network = network_in(plain)
        # A compiled pass cannot be differentiated twice.
        with torch.enable_grad(), _modes_kept(network), _KeepingGraph(), torch.compiler.set_stance("force_eager"):
            if self._third.kind is self._third.KEYWORD_ONLY:
                return function(output, batch, **{self._third.name: network})
            return function(output, batch, network)
