"""How to present a problem to people: its objectives, their metrics, and the true front if it is known."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

if TYPE_CHECKING:
    from gmooar.schema.results import Point

_UNITLESS_FRACTIONS = {"classification": ("auc", "f1"), "fairness": ("ratio",)}


def format_significant(value: float, digits: int = 3) -> str:
    """Format a `value` to `digits` significant digits. Large numbers get thousands separators, and NaN "no value"."""
    if math.isnan(value):
        return "no value"
    rounded = float(f"{value:.{digits}g}")
    if rounded == 0 or 10 ** (digits - 1) <= abs(rounded) < 1e9:
        return f"{rounded:,.0f}"
    return f"{rounded:#.{digits}g}"


class Metric(BaseModel):
    """A figure that people read. Its `key` indexes a point's `metrics` and can be used in `select`."""

    key: str
    """Its name in `metrics` and in a goal."""
    label: str
    """Its name on a page or an axis."""
    unit: Literal["percent", "points", "number"] = "number"
    """How it is shown. "percent" and "points" are for a fraction from 0 to 1, which is never stored times 100."""
    better: Literal["lower", "higher"] | None = "lower"
    """None if neither direction is better, or the direction is not known."""
    explanation: str = ""
    """What it means, in a sentence."""

    @property
    def prose_label(self) -> str:
        """The label for the middle of a sentence: with a lower-case initial, unless it is an acronym or the key."""
        label = self.label
        return label if label[:2].isupper() or label == self.key else label[0].lower() + label[1:]

    def format(self, value: float) -> str:
        """Format a `value` of this metric to three significant digits, with the unit."""
        if math.isnan(value):
            return format_significant(value)
        if self.unit == "number":
            return format_significant(value)
        return format_significant(100 * value) + ("%" if self.unit == "percent" else " points")


def _drop_repeats(metrics: Iterable[Metric | None]) -> list[Metric]:
    """Keep one metric for each key, and skip any None."""
    by_key = {metric.key: metric for metric in metrics if metric}
    return list(by_key.values())


class ObjectiveDescription(BaseModel):
    """One objective, with the metrics that are shown for it."""

    name: str
    """The objective's name."""
    type: Literal["function", "loss", "classification", "regression", "fairness"] | str
    """What sort of objective it is."""
    goal: str
    """What more weight buys, for the end of a slider: "Most accurate"."""
    loss: Metric
    """The minimised value in a point's `objectives`."""
    plotted: Metric
    """The loss in terms that people read. Lower is better, unless its `better` says otherwise, as a reward's does."""
    headline: Metric
    """The figure to quote."""
    beside: Metric | None = None
    """A figure that the headline would mislead without."""
    others: list[Metric] = []
    """Its further metrics."""

    @property
    def metrics(self) -> list[Metric]:
        """All of the objective's metrics, with the headline first. One may appear more than once."""
        return [metric for metric in (self.headline, self.plotted, self.beside, *self.others, self.loss) if metric]


class Description(BaseModel):
    """A problem as it is presented: its objectives, its inputs, and its true front if that is known."""

    title: str
    """The problem's name on a page."""
    objectives: list[ObjectiveDescription]
    """The objectives, in the order of a preference's numbers."""
    inputs: str
    """A word for what a solution takes, such as "rows" or "prompts". It is "none" if the problem has no data."""
    bounds: list[tuple[float, float]] | None = None
    """The lower and upper bound of each decision variable. None means 0 and 1."""
    quick_rows: int | None = None
    """How many rows to score while a slider moves, if a whole split would take too long."""
    true_front: list[list[float]] | None = None
    """Points of the true front, for a test function whose front is known."""
    own_loop: bool = False
    """Whether a user's own loop trains it. Its settings are then unknown, and its snapshots are of training losses."""

    @property
    def objective_names(self) -> list[str]:
        """The objectives' names, in order."""
        return [objective.name for objective in self.objectives]

    @property
    def has_data(self) -> bool:
        """Whether the objectives are measured on data, and so have splits and batches."""
        return self.inputs != "none"

    @property
    def keeps_rows(self) -> bool:
        """Whether a model keeps its validation and test rows in memory, and so can save them."""
        return self.inputs in ("rows", "prompts", "pictures")

    @property
    def headline_metrics(self) -> list[Metric]:
        """The metrics to show for a solution: each objective's `headline` and `beside`."""
        return _drop_repeats(metric for each in self.objectives for metric in (each.headline, each.beside))

    @property
    def reported(self) -> list[Metric]:
        """The metrics for a full report: each objective's `headline`, `beside` and `others`."""
        return _drop_repeats(
            metric for each in self.objectives for metric in (each.headline, each.beside, *each.others)
        )

    @property
    def metrics(self) -> dict[str, Metric]:
        """Everything that can be maximised, minimised or limited, by key."""
        return {metric.key: metric for objective in self.objectives for metric in objective.metrics}

    @property
    def fractions(self) -> set[str]:
        """The keys of the measures that run from 0 to 1: shares, gaps between them, and a table's AUC, F1 and ratio."""
        unitless = {
            f"{each.name}.{name}" for each in self.objectives for name in _UNITLESS_FRACTIONS.get(each.type, ())
        }
        return {key for key, metric in self.metrics.items() if metric.unit != "number" or key in unitless}

    def name_objectives(self, values: Iterable[float]) -> dict[str, float]:
        """Return the objectives' minimised `values` by name, with a maximised objective's own sign."""
        pairs = zip(self.objectives, values, strict=True)
        return {each.name: -value if each.loss.key == f"{each.name}.negated" else value for each, value in pairs}

    def measures(self, point: "Point") -> dict[str, float]:
        """Return the value at `point` of every key of `metrics`, including the losses."""
        loss_keys = [objective.loss.key for objective in self.objectives]
        return point.metrics | dict(zip(loss_keys, point.objectives, strict=True))

    def format_measure(self, point: "Point", key: str) -> str:
        """Format the measure `key` of a `point`, with its interval if it has one: "3.21 (3.10 to 3.32)"."""
        metric = self.metrics[key]
        value = metric.format(self.measures(point)[key])
        if key not in point.intervals:
            return value
        low, high = (metric.format(end) for end in point.intervals[key])
        return value if low == high else f"{value} ({low} to {high})"

    def plotted(self, point: "Point") -> list[float]:
        """Return the value at `point` of each objective's `plotted` metric, which are its coordinates on a chart."""
        measures = self.measures(point)
        return [measures[objective.plotted.key] for objective in self.objectives]

    def costs(self, point: "Point") -> list[float]:
        """Return the coordinates of `plotted` at `point`, negated where higher is better, to compare points by."""
        pairs = zip(self.objectives, self.plotted(point), strict=True)
        return [-value if objective.plotted.better == "higher" else value for objective, value in pairs]

    @property
    def direction(self) -> str:
        """A sentence, with no full stop, that says which way is better on a chart of the `plotted` metrics."""
        lower = [objective.plotted.label for objective in self.objectives if objective.plotted.better != "higher"]
        if len(lower) == len(self.objectives):
            return "Lower is better on every axis"
        return f"Higher is better on every axis{' but ' if lower else ''}{' and '.join(lower)}"
