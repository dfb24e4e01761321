"""One self-contained HTML page that says what was chosen, why, and on what evidence."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from gmooar.errors import InputError
from gmooar.network import freezing
from gmooar.network.measures import network_in
from gmooar.network.problem import Problem
from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.preference import format_preference
from gmooar.schema.results import Point, Summary
from gmooar.schema.run import RunSpec
from gmooar.tabular.export.example_script import export_example
from gmooar.tabular.problem import EncodedTable
from gmooar.tabular.results.evidence import AMOUNT, GAP, RATE, Evidence
from gmooar.tabular.results.explanations import Importances
from gmooar.tabular.spec import TableSpec

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gmooar.core", "templates"), autoescape=True, undefined=jinja2.StrictUndefined
)


@dataclass(frozen=True)
class _Axis:
    metric: Metric
    low: float
    high: float

    def share(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)

    @property
    def ticks(self) -> list[float]:
        return [self.low + (self.high - self.low) * quarter / 4 for quarter in range(5)]


def _axes(description: Description, points: Sequence[Point]) -> list[_Axis]:
    columns = zip(*(description.plotted(point) for point in points), strict=True)
    return [
        _Axis(o.plotted, min(values), max(values)) for o, values in zip(description.objectives, columns, strict=True)
    ]


def _page(template: str, spec: RunSpec, summary: Summary, selection: Selection, repeatable: Any, **more: Any) -> str:
    curve = [point for point in summary.curve if not point.dominated]
    challengers = [point for each in summary.challengers for point in (each.validation, each.test)]
    test_points = [] if summary.test is None else summary.test.points
    chosen = [point for point in (selection.point, selection.test) if point is not None]
    return TEMPLATES.get_template(template).render(
        spec=spec,
        summary=summary,
        description=summary.description,
        selection=selection,
        curve=curve,
        axes=_axes(summary.description, [*curve, *test_points, *challengers, *chosen]),
        test_points=test_points,
        spec_json=json.dumps(repeatable, indent=2, ensure_ascii=False),
        version=version("gmooar"),
        **more,
    )


class Dossier(NamedTuple):
    """What a table's report says of its chosen model."""

    selection: Selection
    goal: Goal
    evidence: Evidence
    importances: Importances
    most_accurate: Point | None
    """On test, where one task says which that is."""


def table_report(problem: EncodedTable, spec: RunSpec, summary: Summary, found: Dossier) -> str:
    profile, table, (selection, goal, *_) = problem.held_rows.profile, problem.fitted.spec, found
    repeatable = spec.model_dump(mode="json", exclude_none=True)
    if isinstance(spec.problem, TableSpec):
        suffix = "zip" if "image" in problem.fitted.encoding.kinds.values() else "csv"
        repeatable["problem"] |= {
            "dataset": f"table.{suffix}",
            "read": profile.options.model_dump(exclude_defaults=True),
        }
        repeatable["problem"] |= {"test_dataset": f"test.{suffix}"} if table.test_dataset else {}
    chosen = ["--preference", format_preference(selection.point.preference), *_flags("threshold", summary.thresholds)]
    limits = [*_flags("at-most", goal.at_most), *_flags("at-least", goal.at_least), *_flags("within", goal.within)]
    return _page(
        "table.html",
        spec,
        summary,
        selection,
        repeatable,
        table=table,
        limited=goal.limited,
        decides=any(task.decides for task in problem.tasks),
        favourable={task.name: task.metadata["favourable"] for task in problem.tasks if "favourable" in task.metadata},
        thresholds=problem.thresholds,
        group_titles={o.name: f"{o.name}: by {' and '.join(o.grouping)}" for o in table.objectives},
        periods=problem.fitted.periods,
        profile=profile,
        evidence=found.evidence,
        importances=found.importances,
        most_accurate=found.most_accurate,
        rate=RATE,
        gap=GAP,
        amount=AMOUNT,
        estimates_groups=problem.settings.is_shifted,
        has_trees=problem.fitted.forest is not None,
        inputs=problem.fitted.encoding.kinds,
        example=export_example(problem.fitted.encoding.kinds),
        ship_command=shlex.join(["gmooar", "ship", "model", *chosen, "--out", "shipped"]),
        audit_command=shlex.join(["gmooar", "audit", "model", "later.csv", *chosen, *limits]),
    )


def _flags(name: str, values: Mapping[str, float]) -> list[str]:
    return [f"--{name}={key}={value!r}" for key, value in values.items()]


def _checked(family: "ConditionedModel | None", preference: list[float]) -> dict[str, Any]:
    if family is None:
        return {"network": None, "fault": "The network's code is not here, so nothing that would ship was checked."}
    problem = family.problem
    assert isinstance(problem, Problem)
    try:
        network = network_in(freezing.frozen(problem, family.network, family.vectors([preference])[0]))
    except InputError as error:
        return {"network": None, "fault": f"It cannot be frozen: {error.cause}."}
    return {
        "network": type(network).__name__,
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "fault": freezing.what_saving_loses(problem, family.network, network),
    }


def network_report(family: "ConditionedModel | None", spec: RunSpec, summary: Summary, selection: Selection) -> str:
    repeatable = spec.model_dump(mode="json", exclude_none=True)
    repeatable["problem"].pop("outline", None)
    negated = [o.loss.key for o in summary.description.objectives if o.loss.key != o.headline.key]
    checks = _checked(family, selection.point.preference)
    return _page("network.html", spec, summary, selection, repeatable, negated=negated, **checks)


def language_report(spec: RunSpec, summary: Summary, selection: Selection) -> str:
    repeatable = spec.model_dump(mode="json", exclude_none=True)
    repeatable["problem"]["dataset"] = "texts.jsonl"
    return _page("language.html", spec, summary, selection, repeatable, negated=[])
