"""The layers whose outputs a conditioner can change. In any network, they are found by watching one pass."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic import Field
from torch import Tensor, nn

from gmooar.core.weights import frozen_modules, has_frozen_weight
from gmooar.errors import InputError
from gmooar.schema.base import Spec
from gmooar.schema.recipe import ModelRecipe

RecipeT = TypeVar("RecipeT", bound=ModelRecipe)

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_WEIGHTED = (*WEIGHTED, *_TRANSPOSED)
_NORMS = (*NORMS, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_CHANNELS_LAST = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding)


class Layer(Spec):
    name: str
    """As in the network's `named_modules()`."""
    channels: int = Field(ge=0)
    axis: int = -1
    shifts: bool = True
    """Off for a layer that has no bias, so that a solution can be folded into the layer as it is."""
    in_weights: bool = False
    """Whether the layer's weight and bias are changed, so that all code that reads them sees it, and not its output."""


def name_layers(recipe: RecipeT, list_layers: Callable[[], Sequence[Layer]]) -> RecipeT:
    """List a stored conditioner's layers one by one, where its recipe gives only a range of the problem's.

    Args:
        recipe: Its conditioner's `layers` may be a range, such as `{"start": 1}`. Otherwise nothing changes.
        list_layers: Gives all the layers of the problem's network that can be conditioned.
    """
    among = recipe.conditioner.get("layers")
    if not isinstance(among, dict):
        return recipe
    layers = [layer.model_dump(mode="json") for layer in list_layers()[among.get("start") : among.get("stop")]]
    return recipe.model_copy(update={"conditioner": recipe.conditioner | {"layers": layers}})


def _is_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is transposed. Its class is in a library that we do not import."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")


def output_axis(layer: nn.Module) -> int:
    """Of its weight."""
    return 1 if isinstance(layer, _TRANSPOSED) or _is_conv1d(layer) else 0


def _has_weight_a_channel(layer: nn.Module) -> bool:
    """Under weight norm the weight is computed, and is no parameter."""
    weight, bias = layer._parameters.get("weight"), getattr(layer, "bias", None)
    if weight is None or (bias is not None and "bias" not in layer._parameters):
        return False
    if isinstance(layer, _TRANSPOSED):
        return layer.groups == 1
    return weight.ndim == 1 or isinstance(layer, WEIGHTED) or _is_conv1d(layer)


def foldable(layer: nn.Module) -> bool:
    """Whether scaling the layer's weight scales its output channels. A subclass may do more after that."""
    usual = any(type(layer).forward is kind.forward for kind in (*_WEIGHTED, *NORMS))
    return (usual or _is_conv1d(layer)) and _has_weight_a_channel(layer)


def tied_layers(network: nn.Module) -> set[nn.Module]:
    """Those that share a weight with another."""
    owners = Counter(weight for layer in network.modules() for weight in layer.parameters(recurse=False))
    return {layer for layer in network.modules() if any(owners[w] > 1 for w in layer.parameters(recurse=False))}


def _at_output(name: str, layer: nn.Module, output: Tensor) -> Layer:
    """Stored models whose layers `name_layers` finds rely on this test for a missing bias."""
    inner = [part for part in layer.modules() if isinstance(part, (*_WEIGHTED, *_NORMS, nn.Embedding))]
    last = isinstance(inner[-1], _CHANNELS_LAST) if inner else output.ndim < 4
    axis = -1 if last else 1
    usual = any(type(layer).forward is kind.forward for kind in (*WEIGHTED, *NORMS))
    usual &= len(getattr(layer, "normalized_shape", [1])) == 1
    lacks_bias = usual and getattr(layer, "weight", None) is not None and getattr(layer, "bias", None) is None
    return Layer(name=name, channels=output.shape[axis], axis=axis, shifts=not lacks_bias)


def _in_weights(name: str, layer: Any) -> Layer:
    shifts = getattr(layer, "bias", None) is not None
    return Layer(name=name, channels=layer.weight.shape[output_axis(layer)], shifts=shifts, in_weights=True)


def _usual_layers(network: nn.Module, in_weights: bool) -> list[str]:
    layers = dict(network.named_modules())
    usual = [name for name, layer in layers.items() if isinstance(layer, (*_WEIGHTED, *_NORMS))]
    if not in_weights:
        return usual
    usual += [name for name, layer in layers.items() if _is_conv1d(layer)]
    frozen = frozen_modules(network)
    usual = [name for name in usual if layers[name] not in frozen and not has_frozen_weight(layers[name])]
    tied = tied_layers(network)  # a change to these would not be saved with the weights
    return [name for name in usual if layers[name] not in tied] or usual


def find_layers(
    network: nn.Module, run: Callable[[], Any], names: Sequence[str] | None, in_weights: bool = False
) -> list[Layer]:
    """The named layers, or else every linear, convolutional and normalising one that `run` calls.

    A layer that feeds a norm directly is left out, since the norm would undo the change. With `in_weights`, a layer is
    changed through its weights where it can be, and a frozen one only if it is named.
    """
    layers = dict(network.named_modules())
    watched = names or _usual_layers(network, in_weights)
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
        raise InputError(
            "model", "it calls no linear, convolutional or normalising layer that trains: name some in `layers`"
        )
    tied, can_fold = tied_layers(network), foldable if names else _has_weight_a_channel
    return [
        _in_weights(name, layers[name])
        if in_weights and can_fold(layers[name]) and layers[name] not in tied
        else _at_output(name, layers[name], output)
        for name, (output, _) in outputs.items()
        if name not in normalised
    ]
