"""FiLM (Perez et al., 2018): a reference vector scales and shifts each channel of some layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar.conditioners.hooked import HookedConditioner, reshape_for_axis, scale_and_shift
from gmooar.conditioners.settings import FilmSettings
from gmooar.core.conditioner import ConditionerConfig, NetworkFactory
from gmooar.core.layers import Layer, find_tied_layers, get_output_axis, is_foldable
from gmooar.core.weights import find_owner
from gmooar.errors import InputError
from gmooar.pareto.slider import Slider

_MAX_GENERATOR_WEIGHTS = 250_000_000


class FilmConfig(FilmSettings, ConditionerConfig):
    """FiLM's settings, with the layers that it changes."""

    layers: list[Layer] = Field(min_length=1)


class Film(HookedConditioner):
    """A conditioner under which each modulated layer gives `(1 + a) x + b`, with a and b generated from the vector.

    Args:
        network: Builds a new base model.
        config: The generator's settings, and the layers to modulate.

    Raises:
        InputError: If the layers have too many channels for the generator.
    """

    Config: ClassVar[type[ConditionerConfig]] = FilmConfig

    def __init__(self, network: NetworkFactory, config: FilmConfig) -> None:
        super().__init__(network(), [None if layer.in_weights else layer.name for layer in config.layers])
        self.layers, self.input_scale, width = config.layers, config.input_scale, config.generator_width
        self.gain = min(1, (config.layers_at_full_gain or len(self.layers)) / len(self.layers))
        channels = sum(layer.channels for layer in self.layers)
        if 2 * channels * (width or config.objectives) > _MAX_GENERATOR_WEIGHTS:
            raise InputError("layers", f"they have {channels:,} channels, which is too many for FiLM: name fewer")
        output = nn.Linear(width or config.objectives, 2 * channels)  # a scale and a shift for each
        hidden = [nn.Linear(config.objectives, width), nn.SiLU()] if width else []
        self.generator = nn.Sequential(*hidden, output)
        if config.starts_as_plain:
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)
        if config.weight_ranges is not None:
            self.slider = Slider(config.weight_ranges)

    def compute_conditions(self, vectors: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Generate each layer's scale and shift, both of shape (vectors, channels)."""
        centred = self.input_scale * vectors.shape[1] ** 0.5 * (vectors - 1 / vectors.shape[1])
        dtype = next(self.generator.parameters()).dtype
        generated = self.gain * self.generator(centred.to(dtype))
        parts = generated.split([layer.channels for layer in self.layers for _ in range(2)], dim=1)
        return [
            (1 + scale, shift if layer.shifts else torch.zeros_like(shift))
            for layer, scale, shift in zip(self.layers, parts[::2], parts[1::2], strict=True)
        ]

    def compute_scale_and_shift(
        self, index: int, conditions: list[tuple[Tensor, Tensor]], inputs: tuple[Tensor, ...], output: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Reshape the layer's generated scale and shift to broadcast over its output."""
        (scale, shift), axis = conditions[index], self.layers[index].axis
        return reshape_for_axis(scale, axis, output.ndim), reshape_for_axis(shift, axis, output.ndim)

    def _fold_into_weights(self, conditions: list[tuple[Tensor, Tensor]], folds: list[bool]) -> dict[str, Tensor]:
        """Fold one vector's scales and shifts into the weights and biases of the layers that `folds` marks."""
        weights = {}
        for target, (scale, shift), fold in zip(self.layers, conditions, folds, strict=True):
            if fold:
                layer: Any = self.base_model.get_submodule(target.name)
                weight, bias = layer.weight, getattr(layer, "bias", None)
                prefix = f"{target.name}." if target.name else ""
                channel_scale = reshape_for_axis(scale, get_output_axis(layer), weight.ndim)[0]
                weights[f"{prefix}weight"] = (weight * channel_scale).to(weight.dtype)
                if bias is not None:
                    weights[f"{prefix}bias"] = (bias * scale[0] + shift[0]).to(bias.dtype)
        return weights

    def compute_replacement_weights(self, conditions: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
        """Compute the weights and biases of the layers that are modulated through their weights."""
        return self._fold_into_weights(conditions, [layer.in_weights for layer in self.layers])

    @torch.no_grad()
    def _freeze(self, vector: Tensor, folds: list[bool]) -> nn.Module:
        """Copy the base model as one solution: folded into the layers that `folds` marks, and hooked elsewhere."""
        base_model, conditions = self.copy_without_hooks(), self.compute_conditions(vector[None])
        for name, weight in self._fold_into_weights(conditions, folds).items():
            getattr(*find_owner(base_model, name)).copy_(weight)
        for target, (scale, shift), fold in zip(self.layers, conditions, folds, strict=True):
            if not fold:
                base_model.get_submodule(target.name).register_forward_hook(_FrozenHook(scale, shift, target.axis))
        return base_model

    def frozen(self, vector: Tensor) -> nn.Module:
        """Fold the scale and shift into each layer's weights. A layer for which that is not possible keeps a hook."""
        tied = find_tied_layers(self.base_model)

        def can_fold(target: Layer) -> bool:
            layer = self.base_model.get_submodule(target.name)
            takes_shift = getattr(layer, "bias", None) is not None or not target.shifts
            return target.in_weights or (is_foldable(layer) and layer not in tied and takes_shift)

        return self._freeze(vector, [can_fold(target) for target in self.layers])

    def iterate_frozen_forms(self, vector: Tensor) -> Iterator[nn.Module]:
        """Yield the folded form, and then one that keeps its hooks, in case other code reads those layers' weights."""
        yield self.frozen(vector)
        yield self._freeze(vector, [layer.in_weights for layer in self.layers])


@dataclass(frozen=True, eq=False)
class _FrozenHook:
    """A forward hook that applies one solution's scale and shift."""

    scale: Tensor
    shift: Tensor
    axis: int

    def __call__(self, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        scale, shift = (
            reshape_for_axis(term.to(output), self.axis, output.ndim)[0] for term in (self.scale, self.shift)
        )
        return scale_and_shift(output, scale, shift)
