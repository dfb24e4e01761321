"""The regression objective, whose loss is the squared error, or Poisson's or Tweedie's deviance."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.tabular.analysis.intervals import take_square_root
from gmooar.tabular.objective_specs.regression import Regression
from gmooar.tabular.objectives.base import NEARLY_CONSTANT, Findings, Fitting, Task, TreeTarget
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.rules import RegressionRule

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph

_MOST_LOG_RATIO = 20.0  # of a prediction to the mean, either way
_ROUNDED_ZERO = 1e-6  # as a share of the mean, since a label of 0 does not survive standardising in float32


class RegressionObjective(Task):
    """A regression, whose target is standardised and whose loss is in the column's units.

    Under the squared error its output is the standardised prediction. Under the other losses it is the logarithm of the
    prediction over the mean.

    Attributes:
        mean: The training labels' weighted mean.
        scale: Their standard deviation, or 1 if they are all the same.
        power: The Tweedie power of the loss: 0 for the squared error, and 1 for Poisson's.
        never_negative: Whether no training label is negative, so that no prediction is.
        constant_deviance: With a `power`, the loss of always predicting the mean.
    """

    has_challengers = True
    type: Literal["regression"] = "regression"
    mean: float
    scale: float
    power: float = 0
    never_negative: bool = False
    constant_deviance: float | None = None

    @classmethod
    def fit(cls, spec: Regression, fitting: Fitting) -> Self:
        """Learn the labels' mean and standard deviation, and whether any is negative."""
        values = fitting.targets[spec.name]
        mean, rows = fitting.mean(values), values.count()
        scale = math.sqrt(fitting.mean((values - mean) ** 2) * rows / (rows - 1)) if values.nunique() > 1 else 1.0
        power = {"squared_error": 0, "poisson": 1, "tweedie": spec.tweedie_power}[spec.loss]
        task = cls(
            name=spec.name,
            start=fitting.next_output,
            mean=mean or (scale if power else 0),  # a ratio needs a positive mean
            scale=scale,
            power=power,
            never_negative=bool(values.min() >= 0),
        )
        if power:
            labels = Target(task.target(fitting.targets).double())
            deviances = task.compute_deviances(torch.zeros(1, 1, task.start + 1), labels)[0]
            task.constant_deviance = fitting.mean(pd.Series(deviances.numpy(), values.index))
        return task

    @property
    def constant_outputs(self) -> list[float]:
        """The output that predicts the mean, which is 0."""
        return [0.0]

    @property
    def loss_scale(self) -> float:
        """The loss of predicting the training labels' mean."""
        return self.constant_deviance or self.scale**2

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Standardise each row's label."""
        return torch.tensor(((targets[self.name] - self.mean) / self.scale).to_numpy(), dtype=torch.float32)

    def divide_by_mean(self, standardised: Tensor) -> Tensor:
        """Turn `standardised` values, of a column that is never negative, into multiples of the mean."""
        ratios = standardised * (self.scale / self.mean) + 1
        return ratios.masked_fill(ratios < _ROUNDED_ZERO, 0)

    def standardise(self, output: Tensor) -> Tensor:
        """Turn the task's own `output` into the standardised prediction."""
        if self.power:
            return output.clamp(-_MOST_LOG_RATIO, _MOST_LOG_RATIO).expm1() * (self.mean / self.scale)
        return output.clamp(min=-self.mean / self.scale) if self.never_negative else output

    def to_output(self, standardised: Tensor) -> Tensor:
        """Return the output that gives a `standardised` prediction, or comes nearest to it."""
        return self.divide_by_mean(standardised).clamp(min=1e-3).log() if self.power else standardised

    @property
    def favourable_direction(self) -> list[float]:
        """A higher prediction."""
        return [1.0]

    def compute_row_losses(self, outputs: Tensor, target: Target) -> Tensor:
        """Return each row's deviance over that of a constant prediction."""
        return self.compute_deviances(outputs, target) / self.loss_scale

    def list_tree_targets(self, target: Target) -> list[TreeTarget]:
        """List the labels. Poisson's loss estimates the mean under Tweedie's too."""
        if self.power:
            return [TreeTarget(self.divide_by_mean(target.values), "poisson", 1)]
        return [TreeTarget(target.values, "squared_error", 1)]

    def build_rule(self, monotone: bool, threshold: float | None) -> RegressionRule:
        """Build the rule that shifts and shrinks its output."""
        return RegressionRule(self, monotone)

    def squared_errors(self, outputs: Tensor, target: Target) -> Tensor:
        """Return each row's squared error in the column's units, shape (vectors, rows)."""
        return (self.standardise(outputs[..., self.start]) - target.values).square() * self.scale**2

    def compute_deviances(self, outputs: Tensor, target: Target) -> Tensor:
        """Return each row's loss to train on, shape (vectors, rows)."""
        output, power = outputs[..., self.start], self.power
        if not power:
            if self.never_negative and self.mean:
                # A prediction that is cut off at 0 keeps its gradient, unless 0 is right.
                output = torch.where(self.divide_by_mean(target.values) > 0, output, self.standardise(output))
            return (output - target.values).square() * self.scale**2
        ratios, output = self.divide_by_mean(target.values), output.clamp(-_MOST_LOG_RATIO, _MOST_LOG_RATIO)
        if power == 1:
            halves = ratios.xlogy(ratios) - ratios * output - ratios + output.exp()
        else:
            saturated = ratios ** (2 - power) / ((1 - power) * (2 - power))
            halves = saturated - ratios * ((1 - power) * output).exp() / (1 - power)
            halves = halves + ((2 - power) * output).exp() / (2 - power)
        return 2 * self.mean ** (2 - power) * halves

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the weighted mean deviance."""
        return target.mean_loss(self.compute_deviances(outputs, target))

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        """Return the loss of the predictions as they are given."""
        return self.loss(outputs, target) if self.power else target.mean_loss(self.squared_errors(outputs, target))

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the RMSE."""
        return {"rmse": target.mean(self.squared_errors(outputs, target)).sqrt()}

    def is_constant(self, outputs: Tensor, target: Target) -> Tensor:
        """Return whether the predictions' standard deviation is a small share of the labels', and of their mean.

        Amounts that are mostly 0 vary far more than any prediction of them can.
        """
        spread = self.standardise(outputs[..., self.start]).std(dim=1)
        return spread <= NEARLY_CONSTANT * (min(self.mean / self.scale, 1) if self.never_negative else 1)

    def scores(self, outputs: Tensor) -> Tensor:
        """Return the predictions in the column's units."""
        output = outputs[..., self.start, None]
        if self.power:
            return self.mean * output.clamp(-_MOST_LOG_RATIO, _MOST_LOG_RATIO).exp()
        values = output * self.scale + self.mean
        return values.clamp(min=0) if self.never_negative else values

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        """Return each row's predicted value."""
        return [{"value": value} for value in self.scores(outputs)[..., 0].tolist()]

    def export(self, graph: "Graph", outputs: str) -> list[int]:
        """Add an output with the prediction in the column's units."""
        output = graph.add("Gather", outputs, self.start, axis=1)
        if self.power:
            ratio = graph.add("Exp", graph.add("Clip", output, -_MOST_LOG_RATIO, _MOST_LOG_RATIO))
            values = graph.add("Mul", ratio, float(self.mean))
        else:
            values = graph.add("Add", graph.add("Mul", output, float(self.scale)), float(self.mean))
        graph.add("Relu" if self.never_negative else "Identity", values, output=self.name)
        return []

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Return the RMSE's 95% interval, if any row has a label."""
        if not figures:
            return Findings({})
        mean_square = target.estimate_mean(self.squared_errors(outputs, target)[0])
        return Findings({"rmse": take_square_root(mean_square)})
