"""A number, by squared error."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.tabular.analysis.intervals import root_of
from gmooar.tabular.objective_specs.regression import Regression
from gmooar.tabular.objectives.base import NEARLY_CONSTANT, Findings, Fitting, Task
from gmooar.tabular.objectives.target import Target

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph


class RegressionObjective(Task):
    """Its output and target are standardised; its loss is in the column's units, squared."""

    has_challengers = True
    type: Literal["regression"] = "regression"
    mean: float
    scale: float

    @classmethod
    def fit(cls, spec: Regression, fitting: Fitting) -> Self:
        values = fitting.targets[spec.name]
        mean, rows = fitting.mean(values), values.count()
        scale = math.sqrt(fitting.mean((values - mean) ** 2) * rows / (rows - 1)) if values.nunique() > 1 else 1.0
        return cls(name=spec.name, start=fitting.next_output, mean=mean, scale=scale)

    @property
    def constant_outputs(self) -> list[float]:
        return [0.0]

    @property
    def loss_scale(self) -> float:
        return self.scale**2

    def target(self, targets: pd.DataFrame) -> Tensor:
        return torch.tensor(((targets[self.name] - self.mean) / self.scale).to_numpy(), dtype=torch.float32)

    def squared_errors(self, outputs: Tensor, target: Target) -> Tensor:
        return (outputs[..., self.start] - target.values).square() * self.scale**2

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        return target.mean_loss(self.squared_errors(outputs, target))

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        return {"rmse": target.mean(self.squared_errors(outputs, target)).sqrt()}

    def is_constant(self, outputs: Tensor, target: Target) -> Tensor:
        return outputs[..., self.start].std(dim=1) <= NEARLY_CONSTANT

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs[..., self.start, None] * self.scale + self.mean

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        return [{"value": value} for value in self.scores(outputs)[..., 0].tolist()]

    def export(self, graph: "Graph", outputs: str) -> list[int]:
        standardised = graph.add("Gather", outputs, self.start, axis=1)
        graph.add("Add", graph.add("Mul", standardised, self.scale), self.mean, output=self.name)
        return []

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        return Findings({"rmse": root_of(target.interval(self.squared_errors(outputs, target)[0]))} if figures else {})
