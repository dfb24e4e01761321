"""What a user's network takes from the recipe. This module imports no torch."""

from typing import Literal

from pydantic import Field

from gmooar.schema.base import Spec


class NetworkSettings(Spec):
    """How a user's module and losses are trained."""

    trains_losses: bool = False
    """Whether a loss's own parameters learn."""
    film_in_weights: bool = False
    """Whether FiLM changes a layer's weight and bias, where it can, and not the layer's output."""
    uses_weights: bool = False
    """Whether the method follows the objectives' `weight`."""


class LoopSettings(Spec):
    """The settings of GMOOAR's loop on a user's network."""

    algorithm: Literal["conditioned-loop"] = "conditioned-loop"
    loss_unit: float = Field(gt=0)
    """What the loss is divided by: about the length of its gradient before training, so that any scale works."""
