"""The vector picks Lagrange multipliers from a path. The network runs once for all vectors, and only its end shifts."""

import copy
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner, ConditionerConfig, NetworkFactory, Solution
from gmooar.core.weights import get_trainable_matrices
from gmooar.tabular.postprocessing.shifted import FixedShift, ShiftedClassifier
from gmooar.tabular.settings import MultipliersSettings


class MultipliersConfig(MultipliersSettings, ConditionerConfig):
    """The multipliers' settings, with the index of the gap among the two objectives."""

    fairness_objective: int = Field(ge=0, le=1)


class Multipliers(Conditioner):
    """The conditioner of a fair decision.

    Args:
        network: Makes a new `ShiftedClassifier`.
        config: The number of knots, and which objective is the gap.

    Attributes:
        path: The multipliers at each knot, shape (knots, 2, groups).
        curve: Where each knot's solution lay when the path was solved, shape (knots, 2). Until then it is a straight
            line.
    """

    Config: ClassVar[type[ConditionerConfig]] = MultipliersConfig
    base_model: ShiftedClassifier
    path: Tensor
    curve: Tensor

    def __init__(self, network: NetworkFactory, config: MultipliersConfig) -> None:
        super().__init__()
        base_model = network()
        assert isinstance(base_model, ShiftedClassifier)
        self.base_model, self._fairness = base_model, config.fairness_objective
        self.register_buffer("path", torch.zeros(config.knots, 2, base_model.mlp.head.out_features // 2))
        weights = torch.linspace(0, 1, config.knots)
        columns = [weights, 1 - weights] if self._fairness else [1 - weights, weights]
        self.register_buffer("curve", torch.stack(columns, dim=1))

    def interpolate(self, values: Tensor, vectors: Tensor) -> Tensor:
        """Interpolate `values`, shape (knots, ...), at the gap's weight in each of `vectors`, shape (vectors, 2)."""
        position = vectors[:, self._fairness] * (len(values) - 1)
        before = position.detach().long().clamp(0, len(values) - 2)
        trailing_axes = [1] * (values.ndim - 1)
        fraction = (position - before).view(-1, *trailing_axes)
        return values[before].lerp(values[before + 1], fraction)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run the classifier once on `inputs`, and shift its logit for each of `vectors`: shape (vectors, rows, 1)."""
        logit, groups = self.base_model.predict_logit_and_groups(inputs)
        return self.base_model.shift(logit, groups, self.interpolate(self.path, vectors))

    def solution(self, vector: Tensor) -> Solution:
        """Raise NotImplementedError, since the shift is applied after the base model and not inside it."""
        raise NotImplementedError("the shift follows the plain network, and is no part of it")

    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        """Return the shifted logit of one `vector`'s solution, shape (rows, 1)."""
        return self(*args, vector[None], **kwargs)[0]

    def frozen(self, vector: Tensor) -> nn.Module:
        """Return a copy of the classifier with the multipliers of one `vector`."""
        return FixedShift(copy.deepcopy(self.base_model), self.interpolate(self.path, vector[None])[0])

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return the classifier's weight matrices."""
        return get_trainable_matrices(self.base_model)
