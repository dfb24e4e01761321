"""FiLM on a table's network, and low-rank conditioning of its pretrained encoders.

An encoder's matrix is `W + B A + sum_i r_i B_i A_i`, at the knot `r` that is nearest to the vector: a corner, or the
centre. So each held-out row has a few embeddings, which a model stores, and its figures never need the encoder again.
"""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from gmooar.conditioners.film import Film, FilmConfig
from gmooar.conditioners.lora_layer import build_lora_layers, require_few_weights
from gmooar.core.conditioner import ConditionerConfig, NewNetwork
from gmooar.core.weights import swapped
from gmooar.schema.base import Spec
from gmooar.tabular.settings import TunedEncodersSettings


class Tunable(Spec):
    """What a conditioner needs to know of encoders that it does not hold."""

    cells: int = Field(ge=0)
    """How many floats of a row come before its embeddings."""
    matrices: dict[str, dict[str, tuple[int, int]]]
    """By column and name, the outputs and inputs of each."""


class TunedConfig(TunedEncodersSettings, FilmConfig):
    """The settings, with the network's layers and the encoders' matrices."""

    tunable: Tunable

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        shapes = (shape for own in self.tunable.matrices.values() for shape in own.values())
        require_few_weights(shapes, self.encoder_rank, self.objectives)
        return self


class _Updates(nn.Module):
    def __init__(self, matrices: dict[str, tuple[int, int]], config: TunedConfig) -> None:
        super().__init__()
        self.names = list(matrices)
        every = build_lora_layers(matrices.values(), config.objectives, config.encoder_rank, config.gain)
        for factors in every:  # Adam moves every number alike, so small ones would be overwritten at once
            nn.init.normal_(factors.lora_A)
        self.factors: Any = nn.ModuleList(every)

    def merged(self, encoder: nn.Module, knot: Tensor) -> dict[str, Tensor]:
        """An update is in proportion to its matrix, so that one gain suits all layers and models."""
        mix, merged = functional.pad(knot, (0, 1), value=1), {}
        for name, factors in zip(self.names, self.factors, strict=True):
            weight = encoder.get_parameter(name)
            merged[name] = factors.merge(weight, mix * weight.square().mean().sqrt())
        return merged


class _Learning(nn.Module):
    """An encoder's pass as a module, which mixed precision can wrap."""

    def forward(self, encoder: nn.Module, weights: dict[str, Tensor], prepared: Tensor) -> Tensor:
        with swapped(encoder, weights):
            return encoder(prepared)


class Tuned(Film):
    """A row holds its cells, and then its embeddings at each knot, or at one that is to serve all vectors."""

    Config: ClassVar[type[ConditionerConfig]] = TunedConfig
    knots: Tensor

    def __init__(self, network: NewNetwork, config: TunedConfig) -> None:
        super().__init__(network, config)
        self._cells, self._columns, count = config.tunable.cells, list(config.tunable.matrices), config.objectives
        self.updates: Any = nn.ModuleList(_Updates(own, config) for own in config.tunable.matrices.values())
        self.learning = _Learning()
        self.register_buffer("knots", torch.cat([torch.full((1, count), 1 / count), torch.eye(count)]), False)

    @property
    def costliest(self) -> nn.Module:
        return self.learning

    def nearest(self, vectors: Tensor) -> Tensor:
        """Rounded, so that a vector halfway between two knots gets the same one in any precision."""
        distances = (vectors.detach()[:, None] - self.knots).square().sum(dim=2)
        return (distances * 1e5).round().argmin(dim=1)

    def knots_of(self, vectors: Tensor | None) -> list[int]:
        """Those that some vectors need, or else all."""
        return list(range(len(self.knots))) if vectors is None else self.nearest(vectors).unique().tolist()

    def updated(self, column: str, encoder: nn.Module, knot: int) -> dict[str, Tensor]:
        """The weights that stand in for the encoder's own."""
        return self.updates[self._columns.index(column)].merged(encoder, self.knots[knot])

    def alike(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """For rows that hold one embedding."""
        return super().forward(inputs, vectors)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        cells, embeddings = inputs[:, : self._cells], inputs[:, self._cells :].unflatten(1, (len(self.knots), -1))
        nearest = self.nearest(vectors)
        parts = [
            self.alike(torch.cat([cells, embeddings[:, knot]], dim=1), vectors[nearest == knot])
            for knot in self.knots_of(vectors)
        ]
        return torch.cat(parts)[nearest.argsort(stable=True).argsort()]
