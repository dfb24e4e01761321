"""Builds the conditioner that a recipe names."""

from collections.abc import Mapping
from typing import Any

from gmooar.core.conditioner import Conditioner, NewNetwork
from gmooar.registry import CONDITIONERS


def conditioned(network: NewNetwork, stored: Mapping[str, Any]) -> Conditioner:
    """An untrained family, from a recipe's `conditioner`."""
    kind: type[Conditioner] = CONDITIONERS[stored["kind"]]
    config = kind.Config.model_validate({key: value for key, value in stored.items() if key != "kind"})
    return kind(network, config)
