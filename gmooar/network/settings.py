"""What a user's network takes from the recipe. This module imports no torch."""

from gmooar.schema.base import Spec


class NetworkSettings(Spec):
    """How a user's module and losses are trained."""

    trains_losses: bool = False
    """Whether a loss's own parameters learn."""
    film_in_weights: bool = False
    """Whether FiLM changes a layer's weight and bias, where it can, and not the layer's output."""
