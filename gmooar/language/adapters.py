"""Low-rank conditioning of a language model that it does not hold: `W + sum_i r_i (B A + B_i A_i)`.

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
from gmooar.core.conditioner import Conditioner, ConditionerConfig, NewNetwork, Solution
from gmooar.language.settings import AdaptersSettings
from gmooar.schema.base import Spec


class Adaptable(Spec):
    matrices: dict[str, tuple[int, int]]
    """By layer, its outputs and inputs."""
    at_base: list[bool]
    """Whether each objective's best is the base model itself. If so, its corner has no update."""


class AdaptersConfig(AdaptersSettings, ConditionerConfig):
    """The adapters' settings, with their rank and the base model's matrices."""

    tunable: Adaptable
    rank: int = Field(ge=1, le=limits.RANK)

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        require_few_weights(self.tunable.matrices.values(), self.rank, self.objectives)
        return self


class Adapters(Conditioner):
    Config = AdaptersConfig
    _changes: Tensor

    def __init__(self, network: NewNetwork, config: AdaptersConfig) -> None:
        super().__init__()
        self.base_model, self._layers = network(), list(config.tunable.matrices)
        shapes = config.tunable.matrices.values()
        self.updates: Any = nn.ModuleList(build_lora_layers(shapes, config.objectives, config.rank, config.gain))
        self.register_buffer("_changes", ~torch.tensor(config.tunable.at_base), False)
        self._shared_gain = min(config.tunable.at_base.count(False), config.most_shared_gain)

    def _mix(self, vectors: Tensor) -> Tensor:
        own = vectors * self._changes
        return torch.cat([own, self._shared_gain * own.sum(dim=-1, keepdim=True)], dim=-1)

    def is_base(self, vector: Tensor) -> bool:
        """Whether its solution has no update, as none has before training."""
        return not (self._mix(vector).any() and any(update.lora_B.any() for update in self.updates))

    def by_row(self, vectors: Tensor) -> dict[str, Callable[[Tensor], Tensor]]:
        """Each layer's update, with a vector for each row or one for all."""
        mix = self._mix(vectors)[:, None]
        return {
            name: partial(update, coefficients=mix) for name, update in zip(self._layers, self.updates, strict=True)
        }

    @torch.no_grad()
    def adapter(self, vector: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """By layer, the B and A of one solution, without the ranks that it gives no weight."""
        mix = self._mix(vector)
        return {name: update.extract_factors(mix) for name, update in zip(self._layers, self.updates, strict=True)}

    def solution(self, vector: Tensor) -> Solution:
        raise NotImplementedError("the problem runs the base model, with the updates of `by_row`")

    def frozen(self, vector: Tensor) -> nn.Module:
        raise NotImplementedError("one solution is its `adapter`")

    def decaying(self) -> list[nn.Parameter]:
        return list(self.parameters())
