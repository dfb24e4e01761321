"""The base model for functions and tables."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from gmooar.core.layers import Layer
from gmooar.schema.mlp import MlpShape


class Mlp(nn.Module):
    """An encoder, hidden linear layers each followed by an activation, and a linear head.

    Args:
        encoder: Turns the inputs into features.
        widths: The number of the encoder's features, then each hidden layer's width, then the number of outputs.
        activation: Builds the activation module.
    """

    def __init__(self, encoder: nn.Module, widths: Sequence[int], activation: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.encoder = encoder
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths[:-1]))
        self.activation = activation()
        self.head = nn.Linear(widths[-2], widths[-1])
        self._widths = widths

    def layers(self) -> list[Layer]:
        """Return the hidden layers, which a conditioner may modulate."""
        return [Layer(name=f"hidden.{index}", channels=width) for index, width in enumerate(self._widths[1:-1])]

    def forward(self, inputs: Tensor) -> Tensor:
        """Compute the outputs for `inputs`, shape (rows, outputs)."""
        features = self.encoder(inputs)
        for layer in self.hidden:
            features = self.activation(layer(features))
        return self.head(features)


def build_mlp(shape: MlpShape, encoder: nn.Module, inputs: int, outputs: int) -> Mlp:
    """Build an untrained MLP.

    Args:
        shape: The hidden layers' widths and their activation.
        encoder: Turns the inputs into features.
        inputs: The number of features that the encoder returns.
        outputs: The number of outputs.
    """
    activation = {"relu": nn.ReLU, "silu": nn.SiLU}[shape.activation]
    return Mlp(encoder, [inputs, *shape.widths, outputs], activation)
