"""A hypernetwork (Navon et al., 2021) makes every weight from the vector."""

from torch import Tensor, nn

from gmooar.core.conditioner import ConditionerConfig, NewNetwork
from gmooar.paper.baselines.functional import Functional, flat_weights
from gmooar.paper.baselines.settings import HypernetworkSettings


class HypernetworkConfig(HypernetworkSettings, ConditionerConfig):
    """The hypernetwork's settings, with the number of objectives."""


class Hypernetwork(Functional):
    Config = HypernetworkConfig

    def __init__(self, network: NewNetwork, config: HypernetworkConfig) -> None:
        start, width = flat_weights(base_model := network()), config.width
        super().__init__(base_model, copies=width + 1)
        trunk = [
            layer for inputs in (config.objectives, width, width) for layer in (nn.Linear(inputs, width), nn.ReLU())
        ]
        self.trunk, self.head = nn.Sequential(*trunk[:-1]), nn.Linear(width, self.size)
        self.head.bias.data = start  # so that each layer starts at its own scale

    def weights_of(self, vectors: Tensor) -> Tensor:
        return self.head(self.trunk(vectors))

    def decaying(self) -> list[nn.Parameter]:
        return []
