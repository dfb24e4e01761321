"""The regression objective, whose loss is the squared error."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.tabular.analysis.intervals import take_square_root
from gmooar.tabular.objective_specs.regression import Regression
from gmooar.tabular.objectives.base import NEARLY_CONSTANT, Findings, Fitting, Task
from gmooar.tabular.objectives.target import Target

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph


class RegressionObjective(Task):
    """A regression. Its output and target are standardised, and its loss is in the column's units, squared.

    Attributes:
        mean: The training labels' weighted mean.
        scale: Their standard deviation, or 1 if they are all the same.
    """

    has_challengers = True
    type: Literal["regression"] = "regression"
    mean: float
    scale: float

    @classmethod
    def fit(cls, spec: Regression, fitting: Fitting) -> Self:
        """Learn the labels' mean and standard deviation."""
        values = fitting.targets[spec.name]
        mean, rows = fitting.mean(values), values.count()
        scale = math.sqrt(fitting.mean((values - mean) ** 2) * rows / (rows - 1)) if values.nunique() > 1 else 1.0
        return cls(name=spec.name, start=fitting.next_output, mean=mean, scale=scale)

    @property
    def constant_outputs(self) -> list[float]:
        """The standardised mean, which is 0."""
        return [0.0]

    @property
    def loss_scale(self) -> float:
        """The variance of the training labels."""
        return self.scale**2

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Standardise each row's label."""
        return torch.tensor(((targets[self.name] - self.mean) / self.scale).to_numpy(), dtype=torch.float32)

    def squared_errors(self, outputs: Tensor, target: Target) -> Tensor:
        """Return each row's squared error in the column's units, shape (vectors, rows)."""
        return (outputs[..., self.start] - target.values).square() * self.scale**2

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the weighted mean squared error."""
        return target.mean_loss(self.squared_errors(outputs, target))

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the RMSE."""
        return {"rmse": target.mean(self.squared_errors(outputs, target)).sqrt()}

    def is_constant(self, outputs: Tensor, target: Target) -> Tensor:
        """Return whether the predictions' standard deviation is a small share of the labels'."""
        return outputs[..., self.start].std(dim=1) <= NEARLY_CONSTANT

    def scores(self, outputs: Tensor) -> Tensor:
        """Return the predictions in the column's units."""
        return outputs[..., self.start, None] * self.scale + self.mean

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        """Return each row's predicted value."""
        return [{"value": value} for value in self.scores(outputs)[..., 0].tolist()]

    def export(self, graph: "Graph", outputs: str) -> list[int]:
        """Add an output with the prediction in the column's units."""
        standardised = graph.add("Gather", outputs, self.start, axis=1)
        graph.add("Add", graph.add("Mul", standardised, self.scale), self.mean, output=self.name)
        return []

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Return the RMSE's 95% interval, if any row has a label."""
        if not figures:
            return Findings({})
        mean_square = target.estimate_mean(self.squared_errors(outputs, target)[0])
        return Findings({"rmse": take_square_root(mean_square)})
