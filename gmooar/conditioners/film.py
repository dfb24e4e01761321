"""FiLM (Perez et al., 2018): a reference vector scales and shifts each channel of some layers."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar.conditioners.base import ConditionerConfig, NewNetwork
from gmooar.conditioners.hooked import Hooked, along
from gmooar.errors import InputError
from gmooar.networks.layers import Layer, foldable

_MOST_GENERATOR_WEIGHTS = 250_000_000


class FilmConfig(ConditionerConfig):
    layers: list[Layer] = Field(min_length=1)
    generator_width: int = Field(ge=0, le=1024)
    """Its hidden units. With 0 it is linear."""
    input_scale: float
    """The generator reads the vector's offset from the even one, times this and the root of the objectives."""
    starts_as_plain: bool
    layers_at_full_gain: float | None = Field(None, gt=0)
    """With more layers than this, a and b shrink in proportion, since their effects compound through depth."""


class Film(Hooked):
    """The named layers give `(1 + a) x + b`, where a generator makes a and b from the vector."""

    Config: ClassVar[type[ConditionerConfig]] = FilmConfig

    def __init__(self, network: NewNetwork, config: FilmConfig) -> None:
        super().__init__(network(), [layer.name for layer in config.layers])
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
        terms = self.gain * self.generator(centred)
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

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        """Where a layer has weights to fold the scale and shift into, the result is built exactly as `plain` is."""
        plain = self.unhooked()
        for steered, (scale, shift) in zip(self.layers, self.conditions(vector[None]), strict=True):
            layer = plain.get_submodule(steered.name)
            weight, bias = getattr(layer, "weight", None), getattr(layer, "bias", None)
            if isinstance(weight, nn.Parameter) and foldable(layer) and (bias is not None or not steered.shifts):
                # New parameters, since the old ones may be tied to another layer's.
                layer.weight = nn.Parameter(weight * along(scale, 0, weight.ndim)[0], weight.requires_grad)
                if bias is not None:
                    layer.bias = nn.Parameter(bias * scale[0] + shift[0], bias.requires_grad)
            else:
                layer.register_forward_hook(_Fixed(scale, shift, steered.axis))
        return plain


@dataclass(frozen=True, eq=False)
class _Fixed:
    scale: Tensor
    shift: Tensor
    axis: int

    def __call__(self, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        scale, shift = (along(term.to(output), self.axis, output.ndim)[0] for term in (self.scale, self.shift))
        return output * scale + shift
