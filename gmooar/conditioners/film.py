"""FiLM (Perez et al., 2018): a reference vector scales and shifts each channel of some layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar.conditioners.hooked import Hooked, along, changed
from gmooar.conditioners.settings import FilmSettings
from gmooar.core.conditioner import ConditionerConfig, NewNetwork
from gmooar.core.layers import Layer, foldable, output_axis, tied_layers
from gmooar.core.weights import owner_of
from gmooar.errors import InputError

_MOST_GENERATOR_WEIGHTS = 250_000_000


class FilmConfig(FilmSettings, ConditionerConfig):
    """FiLM's settings, with the layers that it changes."""

    layers: list[Layer] = Field(min_length=1)


class Film(Hooked):
    """The named layers give `(1 + a) x + b`, where a generator makes a and b from the vector."""

    Config: ClassVar[type[ConditionerConfig]] = FilmConfig

    def __init__(self, network: NewNetwork, config: FilmConfig) -> None:
        super().__init__(network(), [None if layer.in_weights else layer.name for layer in config.layers])
        self.layers, self.input_scale, width = config.layers, config.input_scale, config.generator_width
        self.gain = min(1, (config.layers_at_full_gain or len(self.layers)) / len(self.layers))
        terms = 2 * sum(layer.channels for layer in self.layers)
        if terms * (width or config.objectives) > _MOST_GENERATOR_WEIGHTS:
            raise InputError("layers", f"they have {terms // 2:,} channels, which is too many for FiLM: name fewer")
        output = nn.Linear(width or config.objectives, terms)
        hidden = [nn.Linear(config.objectives, width), nn.SiLU()] if width else []
        self.generator = nn.Sequential(*hidden, output)
        if config.starts_as_plain:
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)

    def conditions(self, vectors: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's scale and shift, of shape (vectors, channels)."""
        centred = self.input_scale * vectors.shape[1] ** 0.5 * (vectors - 1 / vectors.shape[1])
        terms = self.gain * self.generator(centred.to(next(self.generator.parameters()).dtype))
        parts = terms.split([layer.channels for layer in self.layers for _ in range(2)], dim=1)
        return [
            (1 + scale, shift if layer.shifts else torch.zeros_like(shift))
            for layer, scale, shift in zip(self.layers, parts[::2], parts[1::2], strict=True)
        ]

    def terms(
        self, index: int, conditions: list[tuple[Tensor, Tensor]], inputs: tuple[Tensor, ...], output: Tensor
    ) -> tuple[Tensor, Tensor]:
        (scale, shift), axis = conditions[index], self.layers[index].axis
        return along(scale, axis, output.ndim), along(shift, axis, output.ndim)

    def _folded(self, conditions: list[tuple[Tensor, Tensor]], folds: list[bool]) -> dict[str, Tensor]:
        weights = {}
        for steered, (scale, shift), fold in zip(self.layers, conditions, folds, strict=True):
            if fold:
                layer: Any = self.base_model.get_submodule(steered.name)
                weight, bias = layer.weight, getattr(layer, "bias", None)
                prefix = f"{steered.name}." if steered.name else ""
                weights[f"{prefix}weight"] = (weight * along(scale, output_axis(layer), weight.ndim)[0]).to(
                    weight.dtype
                )
                if bias is not None:
                    weights[f"{prefix}bias"] = (bias * scale[0] + shift[0]).to(bias.dtype)
        return weights

    def weights(self, conditions: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
        return self._folded(conditions, [layer.in_weights for layer in self.layers])

    @torch.no_grad()
    def _frozen(self, vector: Tensor, folds: list[bool]) -> nn.Module:
        base_model, conditions = self.unhooked(), self.conditions(vector[None])
        for name, weight in self._folded(conditions, folds).items():
            getattr(*owner_of(base_model, name)).copy_(weight)
        for steered, (scale, shift), fold in zip(self.layers, conditions, folds, strict=True):
            if not fold:
                base_model.get_submodule(steered.name).register_forward_hook(_Fixed(scale, shift, steered.axis))
        return base_model

    def frozen(self, vector: Tensor) -> nn.Module:
        """A layer with no weights of its own to fold the scale and shift into keeps a hook."""
        tied = tied_layers(self.base_model)

        def folds(steered: Layer) -> bool:
            layer = self.base_model.get_submodule(steered.name)
            takes_shift = getattr(layer, "bias", None) is not None or not steered.shifts
            return steered.in_weights or (foldable(layer) and layer not in tied and takes_shift)

        return self._frozen(vector, [folds(steered) for steered in self.layers])

    def frozen_forms(self, vector: Tensor) -> Iterator[nn.Module]:
        """Folding is wrong where other code reads a hooked layer's weight."""
        yield self.frozen(vector)
        yield self._frozen(vector, [layer.in_weights for layer in self.layers])


@dataclass(frozen=True, eq=False)
class _Fixed:
    scale: Tensor
    shift: Tensor
    axis: int

    def __call__(self, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        scale, shift = (along(term.to(output), self.axis, output.ndim)[0] for term in (self.scale, self.shift))
        return changed(output, scale, shift)
