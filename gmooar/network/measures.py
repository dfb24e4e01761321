"""Calls a user's losses and metrics, some of which take the network as an argument, or have weights of their own."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class NetworkWithLosses(nn.Module):
    """A network together with its trainable losses, so that one conditioner, optimiser and file holds them all.

    Args:
        network: The user's network.
        losses: The loss modules whose parameters train.
    """

    def __init__(self, network: nn.Module, losses: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network, self.losses = network, nn.ModuleList(losses)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the network, and none of the losses."""
        return self.network(*args, **kwargs)


def unwrap_network(base_model: nn.Module) -> nn.Module:
    """Return the user's network from `base_model`, which is either that network or a `NetworkWithLosses`."""
    return base_model.network if isinstance(base_model, NetworkWithLosses) else base_model


def get_owning_module(function: Callable[..., Any]) -> nn.Module | None:
    """Return the module that `function` is, or is a bound method of, or None if it is neither."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, nn.Module) else None


def is_trainable(module: nn.Module) -> bool:
    """Return whether the loss `module` should train. One in eval mode is a fixed judge, such as a perceptual loss."""
    return module.training and any(weight.requires_grad for weight in module.parameters())


class _RetainGraph(TorchFunctionMode):
    """A mode that adds `retain_graph=True` to every backward pass.

    An adversarial attack's `backward()` would otherwise free the graph that computes the solution's weights, which the
    training step still needs.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            kwargs = kwargs | {"retain_graph": True}
        return func(*args, **kwargs)


@contextmanager
def _preserve_modes(network: nn.Module) -> Iterator[None]:
    """Make `network.train()` restore the layers' present modes, and restore them on exit.

    An adversarial attack calls `eval()` and then `train()`. While the network is scored, that must not turn on dropout
    or batch norm's updates.
    """
    modes = {layer: layer.training for layer in network.modules()}

    def train(mode: bool = True) -> nn.Module:
        for layer, was_training in modes.items():
            layer.training = mode and was_training
        return network

    vars(network)["train"] = train
    try:
        yield
    finally:
        del vars(network)["train"]
        train()


def _find_network_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    """Return the parameter that takes the network: the last, if `function` requires exactly three."""
    with suppress(ValueError, TypeError):  # some built-in functions have no signature
        signature = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
        named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [parameter for parameter in named if parameter.default is parameter.empty]
        return required[2] if len(required) == 3 else None
    return None


class Measure:
    """A user's loss or metric, which is always called as `measure(base_model, output, batch)`.

    If the function belongs to a trainable loss, the copy of that loss in `base_model` is called in its place.

    Args:
        function: Takes `(output, batch)` or `(output, batch, network)`.
        trainable_losses: The user's modules of which a `NetworkWithLosses` holds copies, in the same order.

    Attributes:
        loss_index: The index in `trainable_losses` of the module that `function` belongs to, if any.
    """

    def __init__(self, function: Callable[..., Any], trainable_losses: Sequence[nn.Module]) -> None:
        self._function, self._network_parameter = function, _find_network_parameter(function)
        owner = get_owning_module(function)
        self.loss_index = next((index for index, module in enumerate(trainable_losses) if module is owner), None)

    @property
    def takes_network(self) -> bool:
        """Whether the function takes the network as its third argument."""
        return self._network_parameter is not None

    @property
    def fixed_parameters(self) -> list[nn.Parameter]:
        """The parameters of the function's module if that does not train, as a judge in eval mode does not."""
        module = get_owning_module(self._function)
        return list(module.parameters()) if module is not None and self.loss_index is None else []

    def __call__(self, base_model: nn.Module, output: Any, batch: Any) -> Any:
        """Compute the measure of `base_model`'s `output` on `batch`."""
        function = self._function
        if self.loss_index is not None:
            assert isinstance(base_model, NetworkWithLosses)
            module = base_model.losses[self.loss_index]
            function = module if isinstance(function, nn.Module) else getattr(module, function.__name__)
        if self._network_parameter is None:
            return function(output, batch)
        network = unwrap_network(base_model)
        # A compiled pass cannot be differentiated twice.
        with torch.enable_grad(), _preserve_modes(network), _RetainGraph(), torch.compiler.set_stance("force_eager"):
            if self._network_parameter.kind is self._network_parameter.KEYWORD_ONLY:
                return function(output, batch, **{self._network_parameter.name: network})
            return function(output, batch, network)
