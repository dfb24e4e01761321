"""The layers that a conditioner can modulate, and how they are found in any network by watching a forward pass."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic import Field
from torch import Tensor, nn

from gmooar.core.weights import find_frozen_modules, has_frozen_weight
from gmooar.errors import InputError
from gmooar.schema.base import Spec
from gmooar.schema.recipe import ModelRecipe

RecipeT = TypeVar("RecipeT", bound=ModelRecipe)

_FOLDABLE_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_WEIGHTED = (*WEIGHTED, *_TRANSPOSED)
_NORMS = (*_FOLDABLE_NORMS, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_CHANNELS_LAST = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding)


class Layer(Spec):
    """A layer whose channels a conditioner modulates.

    Attributes:
        name: The layer's name in the network's `named_modules()`.
        channels: The number of output channels.
        axis: The axis of the output that holds the channels.
        shifts: Whether the channels are shifted as well as scaled. It is False for a layer without a bias, so that a
            solution can be folded into the layer's existing parameters.
        in_weights: Whether the layer's weight and bias are modulated instead of its output, so that all code that reads
            them sees the change.
    """

    name: str
    channels: int = Field(ge=0)
    axis: int = -1
    shifts: bool = True
    in_weights: bool = False


def expand_layer_range(recipe: RecipeT, list_layers: Callable[[], Sequence[Layer]]) -> RecipeT:
    """Replace a range of layers in a stored recipe with the list of those layers.

    Args:
        recipe: A recipe whose conditioner's `layers` may be a range, such as `{"start": 1}`.
        list_layers: Returns all the layers of the problem's network that can be conditioned.

    Returns:
        A copy of the recipe with the layers listed, or the recipe itself if it has no range.
    """
    layer_range = recipe.conditioner.get("layers")
    if not isinstance(layer_range, dict):
        return recipe
    in_range = list_layers()[layer_range.get("start") : layer_range.get("stop")]
    layers = [layer.model_dump(mode="json") for layer in in_range]
    return recipe.model_copy(update={"conditioner": recipe.conditioner | {"layers": layers}})


def _is_conv1d(layer: nn.Module) -> bool:
    """Return whether this is GPT-2's linear layer, whose weight is transposed, without importing transformers."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")


def get_output_axis(layer: nn.Module) -> int:
    """Return the axis of `layer`'s weight that indexes its output channels."""
    return 1 if isinstance(layer, _TRANSPOSED) or _is_conv1d(layer) else 0


def _has_per_channel_weight(layer: nn.Module) -> bool:
    """Return whether the weight is a parameter with a slice for each channel. Under weight norm it is no parameter."""
    weight, bias = layer._parameters.get("weight"), getattr(layer, "bias", None)
    if weight is None or (bias is not None and "bias" not in layer._parameters):
        return False
    if isinstance(layer, _TRANSPOSED):
        return layer.groups == 1
    return weight.ndim == 1 or isinstance(layer, WEIGHTED) or _is_conv1d(layer)


def is_foldable(layer: nn.Module) -> bool:
    """Return whether scaling `layer`'s weight scales its output channels, which an overridden `forward` may break."""
    has_standard_forward = any(type(layer).forward is kind.forward for kind in (*_WEIGHTED, *_FOLDABLE_NORMS))
    return (has_standard_forward or _is_conv1d(layer)) and _has_per_channel_weight(layer)


def find_tied_layers(network: nn.Module) -> set[nn.Module]:
    """Find the layers of `network` that share a weight with another layer."""
    owners = Counter(weight for layer in network.modules() for weight in layer.parameters(recurse=False))
    return {layer for layer in network.modules() if any(owners[w] > 1 for w in layer.parameters(recurse=False))}


def _describe_output_layer(name: str, layer: nn.Module, output: Tensor) -> Layer:
    """Describe a layer that is modulated at its output."""
    inner = [part for part in layer.modules() if isinstance(part, (*_WEIGHTED, *_NORMS, nn.Embedding))]
    is_channels_last = isinstance(inner[-1], _CHANNELS_LAST) if inner else output.ndim < 4
    axis = -1 if is_channels_last else 1
    # Stored models whose layers `expand_layer_range` lists rely on exactly this test for a missing bias.
    is_standard = any(type(layer).forward is kind.forward for kind in (*WEIGHTED, *_FOLDABLE_NORMS))
    is_standard &= len(getattr(layer, "normalized_shape", [1])) == 1
    lacks_bias = is_standard and getattr(layer, "weight", None) is not None and getattr(layer, "bias", None) is None
    return Layer(name=name, channels=output.shape[axis], axis=axis, shifts=not lacks_bias)


def _describe_weight_layer(name: str, layer: Any) -> Layer:
    """Describe a layer that is modulated through its weight and bias."""
    shifts = getattr(layer, "bias", None) is not None
    return Layer(name=name, channels=layer.weight.shape[get_output_axis(layer)], shifts=shifts, in_weights=True)


def _list_default_layers(network: nn.Module, in_weights: bool) -> list[str]:
    layers = dict(network.named_modules())
    names = [name for name, layer in layers.items() if isinstance(layer, (*_WEIGHTED, *_NORMS))]
    if not in_weights:
        return names
    names += [name for name, layer in layers.items() if _is_conv1d(layer)]
    frozen = find_frozen_modules(network)
    names = [name for name in names if layers[name] not in frozen and not has_frozen_weight(layers[name])]
    tied = find_tied_layers(network)  # a change to these would not be saved with the weights
    return [name for name in names if layers[name] not in tied] or names


def find_layers(
    network: nn.Module, run: Callable[[], Any], names: Sequence[str] | None, in_weights: bool = False
) -> list[Layer]:
    """Find the layers to modulate, by watching one forward pass.

    Args:
        network: The base model.
        run: Runs one forward pass of `network`.
        names: The layers to take. The default is every linear, convolutional and normalization layer that `run` calls,
            except one that feeds a norm directly, since the norm would undo the change.
        in_weights: Whether to modulate a layer through its weights where that is possible. A frozen layer is then taken
            only if it is named.

    Returns:
        The layers, in the order of their first calls.

    Raises:
        InputError: If a layer returns no tensor, a named layer is never called, or no layer is found.
    """
    layers = dict(network.named_modules())
    watched = names or _list_default_layers(network, in_weights)
    outputs: dict[str, tuple[Tensor, int]] = {}
    feeding_a_norm: set[str] = set()

    def record_output(name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if not isinstance(output, Tensor):
            raise InputError("layers", f"{name!r} gives a {type(output).__name__}: name a layer that gives a tensor")
        if not names and isinstance(layer, _NORMS) and inputs:
            for earlier_name, (earlier_output, version) in outputs.items():
                # An in-place activation or residual keeps the tensor object, but raises its version.
                if earlier_output is inputs[0] and earlier_output._version == version:
                    feeding_a_norm.add(earlier_name)
        outputs[name] = output, output._version

    hooks = [layers[name].register_forward_hook(partial(record_output, name)) for name in watched]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    for name in names or []:
        if name not in outputs:
            raise InputError("layers", f"{name!r} is never called in `forward`")
    if not outputs:
        raise InputError(
            "model", "it calls no linear, convolutional or normalising layer that trains: name some in `layers`"
        )
    tied = find_tied_layers(network)
    can_fold = is_foldable if names else _has_per_channel_weight
    found = []
    for name, (output, _) in outputs.items():
        if name in feeding_a_norm:
            continue
        layer = layers[name]
        if in_weights and can_fold(layer) and layer not in tied:
            found.append(_describe_weight_layer(name, layer))
        else:
            found.append(_describe_output_layer(name, layer, output))
    return found
