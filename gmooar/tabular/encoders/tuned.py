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
from gmooar.core.conditioner import ConditionerConfig, NetworkFactory
from gmooar.core.weights import swap_weights
from gmooar.schema.base import Spec
from gmooar.tabular.settings import TunedEncodersSettings


class Tunable(Spec):
    """The shapes that the conditioner needs of the encoders, which it does not hold itself."""

    cells: int = Field(ge=0)
    """How many floats of a row come before its embeddings."""
    matrices: dict[str, dict[str, tuple[int, int]]]
    """Each weight matrix's numbers of outputs and inputs, by column and parameter name."""


class TunedConfig(TunedEncodersSettings, FilmConfig):
    """The settings, with the network's layers and the encoders' matrices."""

    tunable: Tunable

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        shapes = (shape for matrices in self.tunable.matrices.values() for shape in matrices.values())
        require_few_weights(shapes, self.encoder_rank, self.objectives)
        return self


class _Updates(nn.Module):
    """The low-rank updates to one encoder's matrices."""

    def __init__(self, matrices: dict[str, tuple[int, int]], config: TunedConfig) -> None:
        super().__init__()
        self.names = list(matrices)
        layers = build_lora_layers(matrices.values(), config.objectives, config.encoder_rank, config.gain)
        for factors in layers:  # Adam's steps have one size for all weights, and would swamp a small start
            nn.init.normal_(factors.lora_A)
        self.factors: Any = nn.ModuleList(layers)

    def merge(self, encoder: nn.Module, knot: Tensor) -> dict[str, Tensor]:
        """Return the encoder's matrices with the updates at `knot` added, by parameter name.

        An update is scaled by its matrix's root mean square, so that one gain suits all layers and models.
        """
        mix = functional.pad(knot, (0, 1), value=1)
        merged = {}
        for name, factors in zip(self.names, self.factors, strict=True):
            weight = encoder.get_parameter(name)
            merged[name] = factors.merge(weight, mix * weight.square().mean().sqrt())
        return merged


class _EncoderPass(nn.Module):
    """An encoder's forward pass with replaced weights, as a module that mixed precision can wrap."""

    def forward(self, encoder: nn.Module, weights: dict[str, Tensor], prepared: Tensor) -> Tensor:
        with swap_weights(encoder, weights):
            return encoder(prepared)


class Tuned(Film):
    """A conditioner that applies FiLM to a table's network and low-rank updates to its encoders.

    An input row holds its cells and then its embeddings: at each knot, or at one that serves all reference vectors.

    Args:
        network: The table's network.
        config: The settings and the shapes.

    Attributes:
        knots: The reference vectors at which the encoders are evaluated, shape (objectives + 1, objectives): the centre
            of the simplex, and then its corners.
    """

    Config: ClassVar[type[ConditionerConfig]] = TunedConfig
    knots: Tensor

    def __init__(self, network: NetworkFactory, config: TunedConfig) -> None:
        super().__init__(network, config)
        self._cells = config.tunable.cells
        self._columns = list(config.tunable.matrices)
        self.updates: Any = nn.ModuleList(_Updates(matrices, config) for matrices in config.tunable.matrices.values())
        self.learning = _EncoderPass()
        centre = torch.full((1, config.objectives), 1 / config.objectives)
        self.register_buffer("knots", torch.cat([centre, torch.eye(config.objectives)]), persistent=False)

    @property
    def module_to_accelerate(self) -> nn.Module:
        """The encoders' forward pass, which takes most of a step's time."""
        return self.learning

    def find_nearest_knots(self, vectors: Tensor) -> Tensor:
        """Return the index of the knot nearest to each of `vectors`, which have the shape (vectors, objectives).

        Distances are rounded, so that a vector halfway between two knots gets the same one in any precision.
        """
        distances = (vectors.detach()[:, None] - self.knots).square().sum(dim=2)
        return (distances * 1e5).round().argmin(dim=1)

    def list_needed_knots(self, vectors: Tensor | None) -> list[int]:
        """List the indices of the knots that are nearest to any of `vectors`, or of all knots if that is None."""
        return list(range(len(self.knots))) if vectors is None else self.find_nearest_knots(vectors).unique().tolist()

    def merge_weights(self, column: str, encoder: nn.Module, knot: int) -> dict[str, Tensor]:
        """Return an encoder's fine-tuned weights at one knot, by parameter name.

        Args:
            column: The column that the encoder reads.
            encoder: The pretrained encoder, which is not changed.
            knot: The knot's index.
        """
        return self.updates[self._columns.index(column)].merge(encoder, self.knots[knot])

    def forward_one_knot(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run the network for all `vectors` on `inputs` that hold the embeddings of just one knot."""
        return super().forward(inputs, vectors)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run the network for each of `vectors` on the embeddings that `inputs` hold for its nearest knot."""
        cells = inputs[:, : self._cells]
        embeddings = inputs[:, self._cells :].unflatten(1, (len(self.knots), -1))
        nearest = self.find_nearest_knots(vectors)
        parts = [
            self.forward_one_knot(torch.cat([cells, embeddings[:, knot]], dim=1), vectors[nearest == knot])
            for knot in self.list_needed_knots(vectors)
        ]
        return torch.cat(parts)[nearest.argsort(stable=True).argsort()]  # back in the order of `vectors`
