"""The settings of the step strategy for a language model."""

from typing import Literal

from gmooar.schema.strategies import SparseMoves, StrategySettings


class PerTextSettings(StrategySettings):
    """Each text of a batch trains a reference vector or a corner."""

    strategy: Literal["per-text"] = "per-text"
    corner_repeats: int
    """How many times each corner is in the pool that a text's vector is drawn from."""
    moves: SparseMoves
    reference_at: float
    """Each coordinate of the reference point, after normalization."""
