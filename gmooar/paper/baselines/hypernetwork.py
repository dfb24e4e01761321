"""A hypernetwork (Navon et al., 2021) makes every weight from the vector."""

from torch import Tensor, nn

from gmooar.core.conditioner import ConditionerConfig, NetworkFactory
from gmooar.paper.baselines.functional import Functional, flatten_weights
from gmooar.paper.baselines.settings import HypernetworkSettings


class HypernetworkConfig(HypernetworkSettings, ConditionerConfig):
    """The hypernetwork's settings, with the number of objectives."""


class Hypernetwork(Functional):
    """A conditioner in which an MLP maps the vector to all of the base model's trainable weights.

    Args:
        network: Makes the base model.
        config: The MLP's width, and the number of objectives.
    """

    Config = HypernetworkConfig

    def __init__(self, network: NetworkFactory, config: HypernetworkConfig) -> None:
        base_model = network()
        initial_weights = flatten_weights(base_model)
        width = config.width
        super().__init__(base_model, copies=width + 1)
        self.trunk = nn.Sequential(
            nn.Linear(config.objectives, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
        )
        self.head = nn.Linear(width, self.size)
        self.head.bias.data = initial_weights  # so that each layer starts at its own scale

    def compute_flat_weights(self, vectors: Tensor) -> Tensor:
        """Generate each vector's weights with the MLP."""
        return self.head(self.trunk(vectors))

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return no weights, since decay on those that read the vector would pull all solutions together."""
        return []
