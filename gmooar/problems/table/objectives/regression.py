"""A number, by squared error."""

from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.pareto.intervals import rmse_interval
from gmooar.problems.table.objectives.base import NEARLY_CONSTANT, Findings, Fitting, Task
from gmooar.spec.objectives.regression import Regression
from gmooar.spec.results import Point, Split

if TYPE_CHECKING:
    from gmooar.shipping.onnx_export import Graph


class RegressionObjective(Task):
    """Its output and target are standardised; its loss is in the column's units, squared."""

    type: Literal["regression"] = "regression"
    mean: float
    scale: float

    @classmethod
    def fit(cls, spec: Regression, fitting: Fitting) -> Self:
        values = fitting.targets[spec.name]
        return cls(name=spec.name, start=fitting.next_output, mean=values.mean(), scale=values.std() or 1.0)

    @property
    def constant_outputs(self) -> list[float]:
        return [0.0]

    @property
    def loss_scale(self) -> float:
        return self.scale**2

    def target(self, targets: pd.DataFrame) -> Tensor:
        return torch.tensor(((targets[self.name] - self.mean) / self.scale).to_numpy(), dtype=torch.float32)

    def squared_errors(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs[..., self.start] - target).square() * self.scale**2

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.squared_errors(outputs, target).mean(dim=1)

    def metrics(self, outputs: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"rmse": self.loss(outputs, target).sqrt()}

    def is_constant(self, outputs: Tensor) -> Tensor:
        return outputs[..., self.start].std(dim=1) <= NEARLY_CONSTANT

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        return [{"value": value} for value in (outputs[..., self.start] * self.scale + self.mean).tolist()]

    def export(self, graph: "Graph", outputs: str) -> list[int]:
        standardised = graph.add("Gather", outputs, self.start, axis=1)
        graph.add("Add", graph.add("Mul", standardised, self.scale), self.mean, output=self.name)
        return []

    def evidence(self, outputs: Tensor, target: Tensor, point: Point, split: Split) -> Findings:
        return Findings({"rmse": rmse_interval(self.squared_errors(outputs, target)[0])})
