"""FiLM (Perez et al., 2018): a reference vector scales and shifts each channel of some layers."""

from collections.abc import Mapping
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn

# Not an attribute, so that threads can query one network at different preferences.
_modulations: ContextVar[tuple[Tensor, ...]] = ContextVar("modulations")


class Film(nn.Module):
    """A plain network whose named layers give `(1 + a) x + b`, where a generator makes a and b from the vector.

    Layers before the first modulated one do not depend on the vector, and run once for all vectors.
    """

    def __init__(
        self, plain: nn.Module, layers: Mapping[str, int], objectives: int, generator_width: int, identity: bool = True
    ) -> None:
        """
        Args:
            layers: The number of channels of each layer to modulate, by its name in `plain`.
            generator_width: The generator's hidden units. With 0 it is linear.
            identity: Whether to start with a = b = 0, so that the network starts as `plain`.
        """
        super().__init__()
        self.plain = plain
        self.layers = dict(layers)
        output = nn.Linear(generator_width or objectives, 2 * sum(layers.values()))
        hidden = [nn.Linear(objectives, generator_width), nn.SiLU()] if generator_width else []
        self.generator = nn.Sequential(*hidden, output)
        if identity:
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)
        for index, name in enumerate(layers):
            plain.get_submodule(name).register_forward_hook(partial(_modulate, index))

    def modulations(self, vectors: Tensor) -> tuple[Tensor, ...]:
        """Each layer's scale and then its shift, of shape (vectors, channels)."""
        centred = 2 * vectors.shape[1] ** 0.5 * (vectors - 1 / vectors.shape[1])
        parts = self.generator(centred).split([width for width in self.layers.values() for _ in range(2)], dim=1)
        return tuple(part if index % 2 else 1 + part for index, part in enumerate(parts))

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Every vector on every row: shape (vectors, rows, outputs)."""
        token = _modulations.set(self.modulations(vectors))
        try:
            return self.plain(inputs)
        finally:
            _modulations.reset(token)


def _modulate(index: int, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    scale, shift = _modulations.get()[2 * index : 2 * index + 2]
    return torch.addcmul(shift[:, None], output, scale[:, None])
