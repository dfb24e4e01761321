"""A network for each solution. A preference is answered by the one whose vector is nearest."""

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar import limits
from gmooar.core.conditioner import ConditionerConfig, NetworkFactory
from gmooar.paper.baselines.functional import Functional, flatten_weights
from gmooar.paper.baselines.settings import EnsembleSettings
from gmooar.pareto.simplex import build_fixed_vectors


class EnsembleConfig(EnsembleSettings, ConditionerConfig):
    """The ensemble's size."""

    solutions: int = Field(ge=2, le=limits.SOLUTIONS)


class Ensemble(Functional):
    """A conditioner with independent weights for each solution.

    Args:
        network: Makes a base model. It is called anew for each member, so that they start from different weights.
        config: The numbers of solutions and objectives.

    Attributes:
        members: The members' flat weights, shape (solutions, size).
        vectors: Each member's reference vector, shape (solutions, objectives).
    """

    Config = EnsembleConfig
    vectors: Tensor

    def __init__(self, network: NetworkFactory, config: EnsembleConfig) -> None:
        super().__init__(network(), copies=config.solutions)
        self.members = nn.Parameter(torch.stack([flatten_weights(network()) for _ in range(config.solutions)]))
        self.register_buffer("vectors", build_fixed_vectors(config.solutions, config.objectives))

    def compute_flat_weights(self, vectors: Tensor) -> Tensor:
        """Select, for each vector, the member whose own vector is nearest."""
        squared_distances = (vectors[:, None] - self.vectors).square().sum(dim=2)
        return self.members.index_select(0, squared_distances.argmin(dim=1))

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return all of the members' weights."""
        return [self.members]
