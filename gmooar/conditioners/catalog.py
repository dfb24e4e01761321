"""Every conditioner, by the kind that a recipe names."""

from collections.abc import Mapping
from typing import Any

from gmooar.conditioners.film import Film
from gmooar.conditioners.lora import LowRank
from gmooar.core.conditioner import Conditioner, NewNetwork
from gmooar.function.experts import Experts
from gmooar.language.adapters import Adapters
from gmooar.paper.baselines.concat import Concat
from gmooar.paper.baselines.ensemble import Ensemble
from gmooar.paper.baselines.hypernetwork import Hypernetwork
from gmooar.tabular.encoders.tuned import Tuned
from gmooar.tabular.postprocessing.multipliers import Multipliers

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
