"""The page that every report is built on: one self-contained HTML file that says what was chosen, and why."""

import functools
import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from gmooar.runtime.version import find_version
from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import DEFAULT_CONFIDENCE, Goal, Selection
from gmooar.schema.preference import describe_preference, format_preference, format_weights
from gmooar.schema.results import Point, Summary
from gmooar.schema.run import RunSpec


@functools.cache
def load_template(package: str, name: str) -> jinja2.Template:
    """Load a template from a package's `templates` folder. An HTML one escapes its values, and may extend `page.html`.

    Args:
        package: The dotted name of a kind's package.
        name: The template's file name.
    """
    is_html = name.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("gmooar.core")]),
        autoescape=jinja2.select_autoescape(["html"]),
        trim_blocks=not is_html,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name)


def render_page(
    template: jinja2.Template,
    spec: RunSpec,
    summary: Summary,
    selection: Selection,
    shown_spec: Mapping[str, Any],
    hidden_measures: Collection[str] = (),
    **values: Any,
) -> str:
    """Fill in a template that extends `page.html`, which shows the choice, its measures and the front.

    Args:
        template: What `load_template` returned.
        spec: The run's spec.
        summary: The model's figures.
        selection: The solution that the page is about.
        shown_spec: The spec as a reader would write it to repeat the run. The template has it as `spec_json`.
        hidden_measures: The keys to leave out of the table of measures.
        **values: Whatever else the template uses.
    """
    curve = [point for point in summary.curve if not point.dominated]
    challengers = [point for each in summary.challengers for point in (each.validation, each.test)]
    test_points = [] if summary.test is None else summary.test.points
    chosen = [point for point in (selection.point, selection.test) if point is not None]
    return template.render(
        spec=spec,
        summary=summary,
        description=summary.description,
        selection=selection,
        preference=describe_preference(selection.point.preference),
        loss_weights=format_weights(selection.point.weights),
        curve=curve,
        axes=_make_axes(summary.description, [*curve, *test_points, *challengers, *chosen]),
        test_points=test_points,
        hidden_measures=hidden_measures,
        spec_json=json.dumps(shown_spec, indent=2, ensure_ascii=False),
        version=find_version(),
        **values,
    )


def format_ship_command(preference: Sequence[float], goal: Goal | None, thresholds: Mapping[str, float]) -> str:
    """Return the command that makes the same choice again, and so writes the same report.

    Args:
        preference: The chosen solution's preference, which is used only if no goal chose it.
        goal: The goal that chose it, if one did. An empty one chose the knee.
        thresholds: The thresholds that were moved, by objective.
    """
    if goal is None:
        flags = ["--preference", format_preference(preference)]
    else:
        aims = {"maximize": goal.maximize, "minimize": goal.minimize}
        flags = [f"--{name}={key}" for name, key in aims.items() if key] + format_limit_flags(goal)
        if goal.confidence != DEFAULT_CONFIDENCE:
            flags.append(f"--confidence={goal.confidence!r}")
    return shlex.join(["gmooar", "ship", "model", *flags, *format_flags("threshold", thresholds), "--out", "shipped"])


def format_limit_flags(goal: Goal) -> list[str]:
    """Return the flags that give a command the limits of a `goal`."""
    limits = {"at-most": goal.at_most, "at-least": goal.at_least, "within": goal.within}
    return [flag for name, bounds in limits.items() for flag in format_flags(name, bounds)]


def format_flags(name: str, values: Mapping[str, float]) -> list[str]:
    """Return the flag `name` once for each of the `values` by key, with no digit lost."""
    return [f"--{name}={key}={value!r}" for key, value in values.items()]


@dataclass(frozen=True)
class _Axis:
    metric: Metric
    low: float
    high: float

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        return (value - self.low) / ((self.high - self.low) or 1)

    @property
    def ticks(self) -> list[float]:
        """Five evenly spaced values, from one end to the other."""
        return [self.low + (self.high - self.low) * quarter / 4 for quarter in range(5)]


def _make_axes(description: Description, points: Sequence[Point]) -> list[_Axis]:
    columns = zip(*(description.plotted(point) for point in points), strict=True)
    return [
        _Axis(objective.plotted, min(values), max(values))
        for objective, values in zip(description.objectives, columns, strict=True)
    ]
