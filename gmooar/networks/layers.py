"""The layers whose outputs a conditioner can change. In any network, they are found by watching one pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.spec.base import Spec

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_WEIGHTED = (*WEIGHTED, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_NORMS = (*NORMS, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_CHANNELS_LAST = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding)


class Layer(Spec):
    name: str
    """As in the network's `named_modules()`."""
    channels: int = Field(ge=0)
    axis: int = -1
    shifts: bool = True
    """Off for a layer that has no bias, so that a solution can be folded into the layer as it is."""


def foldable(layer: nn.Module) -> bool:
    """Whether scaling the layer's weight scales its output channels. A subclass may do more after that."""
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm) and len(layer.normalized_shape) > 1:
        return False
    return any(type(layer).forward is kind.forward for kind in (*WEIGHTED, *NORMS))


def _described(name: str, layer: nn.Module, output: Tensor) -> Layer:
    inner = [part for part in layer.modules() if isinstance(part, (*_WEIGHTED, *_NORMS, nn.Embedding))]
    last = isinstance(inner[-1], _CHANNELS_LAST) if inner else output.ndim < 4
    axis = -1 if last else 1
    lacks_bias = foldable(layer) and getattr(layer, "weight", None) is not None and getattr(layer, "bias", None) is None
    return Layer(name=name, channels=output.shape[axis], axis=axis, shifts=not lacks_bias)


@torch.no_grad()
def find_layers(network: nn.Module, run: Callable[[], Any], names: Sequence[str] | None) -> list[Layer]:
    """The named layers, or else every linear, convolutional and normalising one that `run` calls.

    A layer that feeds a norm directly is left out, since the norm would undo the change.
    """
    layers = dict(network.named_modules())
    if unknown := [name for name in names or [] if name not in layers]:
        raise InputError("layers", f"the network has no {unknown[0]!r}; see its `named_modules()`")
    watched = names or [name for name, layer in layers.items() if isinstance(layer, (*_WEIGHTED, *_NORMS))]
    outputs: dict[str, tuple[Tensor, int]] = {}
    normalised: set[str] = set()

    def note(name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if not isinstance(output, Tensor):
            raise InputError("layers", f"{name!r} gives a {type(output).__name__}: name a layer that gives a tensor")
        if not names and isinstance(layer, _NORMS) and inputs:
            # The version tells a tensor from what an in-place activation or residual has since made of it.
            normalised.update(n for n, (t, version) in outputs.items() if t is inputs[0] and t._version == version)
        outputs[name] = output, output._version

    hooks = [layers[name].register_forward_hook(partial(note, name)) for name in watched]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    if idle := [name for name in names or [] if name not in outputs]:
        raise InputError("layers", f"{idle[0]!r} is never called in `forward`")
    if not outputs:
        raise InputError("model", "it calls no linear, convolutional or normalising layer: name some in `layers`")
    return [_described(name, layers[name], output) for name, (output, _) in outputs.items() if name not in normalised]
