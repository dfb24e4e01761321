"""The vector picks Lagrange multipliers from a path. The network runs once for all vectors, and only its end shifts."""

import copy
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner, ConditionerConfig, NewNetwork, Solution
from gmooar.core.weights import matrices
from gmooar.tabular.postprocessing.shifted import FixedShift, ShiftedClassifier
from gmooar.tabular.settings import MultipliersSettings


class MultipliersConfig(MultipliersSettings, ConditionerConfig):
    """The multipliers' settings, with the place of the gap among the two objectives."""

    fairness_objective: int = Field(ge=0, le=1)


class Multipliers(Conditioner):
    Config: ClassVar[type[ConditionerConfig]] = MultipliersConfig
    base_model: ShiftedClassifier
    path: Tensor
    curve: Tensor
    """Where each knot's solution lay when the path was found. Until then it is a straight line."""

    def __init__(self, network: NewNetwork, config: MultipliersConfig) -> None:
        super().__init__()
        base_model = network()
        assert isinstance(base_model, ShiftedClassifier)
        self.base_model, self._fairness = base_model, config.fairness_objective
        self.register_buffer("path", torch.zeros(config.knots, 2, base_model.mlp.head.out_features // 2))
        weights = torch.linspace(0, 1, config.knots)
        self.register_buffer("curve", torch.stack([weights, 1 - weights][:: 1 if self._fairness else -1], dim=1))

    def between_knots(self, values: Tensor, vectors: Tensor) -> Tensor:
        place = vectors[:, self._fairness] * (len(values) - 1)
        before = place.detach().long().clamp(0, len(values) - 2)
        return values[before].lerp(values[before + 1], (place - before).view(-1, *[1] * (values.ndim - 1)))

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        return self.base_model.shifted(*self.base_model.beliefs(inputs), self.between_knots(self.path, vectors))

    def solution(self, vector: Tensor) -> Solution:
        raise NotImplementedError("the shift follows the plain network, and is no part of it")

    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        return self(*args, vector[None], **kwargs)[0]

    def frozen(self, vector: Tensor) -> nn.Module:
        return FixedShift(copy.deepcopy(self.base_model), self.between_knots(self.path, vector[None])[0])

    def decaying(self) -> list[nn.Parameter]:
        return matrices(self.base_model)
