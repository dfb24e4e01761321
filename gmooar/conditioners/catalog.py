"""Every conditioner, by the kind that a recipe names."""

from collections.abc import Mapping
from typing import Any

from gmooar.conditioners.adapters import Adapters
from gmooar.conditioners.base import Conditioner, NewNetwork
from gmooar.conditioners.concat import Concat
from gmooar.conditioners.ensemble import Ensemble
from gmooar.conditioners.experts import Experts
from gmooar.conditioners.film import Film
from gmooar.conditioners.hypernetwork import Hypernetwork
from gmooar.conditioners.low_rank import LowRank
from gmooar.conditioners.multipliers import Multipliers
from gmooar.conditioners.tuned import Tuned

CONDITIONERS: dict[str, type[Conditioner]] = {
    "film": Film,
    "low-rank": LowRank,
    "concat": Concat,
    "hypernetwork": Hypernetwork,
    "ensemble": Ensemble,
    "experts": Experts,
    "multipliers": Multipliers,
    "low-rank encoders": Tuned,
    "adapters": Adapters,
}


def conditioned(network: NewNetwork, stored: Mapping[str, Any]) -> Conditioner:
    """An untrained family, from a recipe's `conditioner`."""
    kind = CONDITIONERS[stored["kind"]]
    config = kind.Config.model_validate({key: value for key, value in stored.items() if key != "kind"})
    return kind(network, config)
