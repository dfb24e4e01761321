"""Low-rank conditioning of a language model that is held elsewhere: `W + sum_i r_i (B A + B_i A_i)`.

That is linear in the vector, so a solution is one ordinary adapter, and also a weighted sum of the corners' adapters.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from gmooar import limits
from gmooar.conditioners.lora_layer import build_lora_layers, require_few_weights
from gmooar.core.conditioner import Conditioner, ConditionerConfig, NetworkFactory, Solution
from gmooar.language.settings import AdaptersSettings
from gmooar.schema.base import Spec


class Adaptable(Spec):
    """What the adapters must know of a base model that they do not hold."""

    matrices: dict[str, tuple[int, int]]
    """Each layer's numbers of outputs and inputs, by its name."""
    at_base: list[bool]
    """Whether each objective's best is the base model itself. If so, its corner has no update."""


class AdaptersConfig(AdaptersSettings, ConditionerConfig):
    """The adapters' settings, with their rank and the base model's matrices."""

    tunable: Adaptable
    rank: int = Field(ge=1, le=limits.RANK)

    @model_validator(mode="after")
    def _require_few_weights(self) -> Self:
        require_few_weights(self.tunable.matrices.values(), self.rank, self.objectives)
        return self


def compute_coefficients(vectors: Tensor, changes: Tensor, shared_gain: float) -> Tensor:
    """Compute the weight of each objective's update, and then of the shared one.

    Args:
        vectors: Preferences, shape (..., objectives).
        changes: Whether each objective has an update, shape (objectives,). One that the base model is best at has none.
        shared_gain: The shared update's weight, as a multiple of the others' sum.

    Returns:
        The weights, shape (..., objectives + 1).
    """
    per_objective = vectors * changes
    return torch.cat([per_objective, shared_gain * per_objective.sum(dim=-1, keepdim=True)], dim=-1)


class Adapters(Conditioner):
    """A LoRA update of each of the base model's matrices for each objective, and one more that they share.

    Args:
        network: Makes the problem's placeholder for a base model.
        config: The matrices' shapes, and the updates' rank and gains.
    """

    Config = AdaptersConfig
    _changes: Tensor

    def __init__(self, network: NetworkFactory, config: AdaptersConfig) -> None:
        super().__init__()
        self.base_model, self._layers = network(), list(config.tunable.matrices)
        shapes = config.tunable.matrices.values()
        self.updates: Any = nn.ModuleList(build_lora_layers(shapes, config.objectives, config.rank, config.gain))
        self.register_buffer("_changes", ~torch.tensor(config.tunable.at_base), False)
        self._shared_gain = min(config.tunable.at_base.count(False), config.most_shared_gain)

    def _compute_coefficients(self, vectors: Tensor) -> Tensor:
        return compute_coefficients(vectors, self._changes, self._shared_gain)

    def is_base(self, vector: Tensor) -> bool:
        """Return whether the solution at `vector` is the base model itself, as every solution is before training."""
        return not (self._compute_coefficients(vector).any() and any(update.lora_B.any() for update in self.updates))

    def by_row(self, vectors: Tensor) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return each layer's update for `vectors`, shape (rows, objectives), or (1, objectives) for all rows alike."""
        coefficients = self._compute_coefficients(vectors)[:, None]
        return {
            name: partial(update, coefficients=coefficients)
            for name, update in zip(self._layers, self.updates, strict=True)
        }

    @torch.no_grad()
    def set_update(self, layer: str, index: int, lora_b: Tensor, lora_a: Tensor) -> None:
        """Make one update of one layer equal to `lora_b @ lora_a`.

        Args:
            layer: The layer's name.
            index: An objective's index, or the number of objectives for the shared update.
            lora_b: Shape (outputs, rank), where the rank is at most the config's.
            lora_a: Shape (rank, inputs).
        """
        update = self.updates[self._layers.index(layer)]
        if len(lora_a) > update.rank:  # the matrix is narrower than the rank, so one factor can be the identity
            whole, identity = lora_b @ lora_a, torch.eye(update.rank)
            lora_b, lora_a = (identity, whole) if len(whole) == update.rank else (whole, identity)
        start = index * update.rank
        update.lora_B[:, start : start + update.rank] = 0
        update.lora_B[:, start : start + len(lora_a)] = lora_b / update.scaling
        update.lora_A[start : start + len(lora_a)] = lora_a

    @torch.no_grad()
    def adapter(self, vector: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Return each layer's LoRA factors (B, A) at `vector`, without the ranks that it gives no weight."""
        coefficients = self._compute_coefficients(vector)
        return {
            name: update.extract_factors(coefficients) for name, update in zip(self._layers, self.updates, strict=True)
        }

    def solution(self, vector: Tensor) -> Solution:
        """Raise NotImplementedError: the problem runs the base model, with the updates of `by_row`."""
        raise NotImplementedError("the problem runs the base model, with the updates of `by_row`")

    def frozen(self, vector: Tensor) -> nn.Module:
        """Raise NotImplementedError: one solution is the factors that `adapter` returns, and no module."""
        raise NotImplementedError("one solution is its `adapter`")

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return all the parameters, which are the LoRA factors."""
        return list(self.parameters())
