"""One self-contained HTML page that says what was chosen, why, and on what evidence."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import jinja2

from gmooar.problems.table.problem import EncodedTable
from gmooar.spec.choice import Selection
from gmooar.spec.description import Description, Metric
from gmooar.spec.evidence import GAP, RATE, Evidence
from gmooar.spec.preference import spell
from gmooar.spec.results import Point, Summary
from gmooar.spec.run import RunSpec
from gmooar.spec.table import TableSpec

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gmooar.shipping", "."), autoescape=True, undefined=jinja2.StrictUndefined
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


def report(problem: EncodedTable, spec: RunSpec, summary: Summary, selection: Selection, evidence: Evidence) -> str:
    profile = problem.held_rows.profile
    repeatable = spec.model_dump(mode="json", exclude_none=True)
    if isinstance(spec.problem, TableSpec):
        repeatable["problem"] |= {"dataset": "table.csv", "read": profile.options.model_dump(exclude_defaults=True)}
    curve = [point for point in summary.curve if not point.dominated]
    return _TEMPLATES.get_template("report.html").render(
        spec=spec,
        table=problem.fitted.spec,
        decides=any(task.decides for task in problem.tasks),
        group_columns=[name for objective in problem.fitted.spec.objectives for name in objective.grouping],
        profile=profile,
        summary=summary,
        description=summary.description,
        selection=selection,
        evidence=evidence,
        curve=curve,
        axes=_axes(summary.description, [*curve, *summary.test.points, selection.point, selection.test]),
        rate=RATE,
        gap=GAP,
        estimates_groups=problem.fitted.forest is not None,
        spec_json=json.dumps(repeatable, indent=2, ensure_ascii=False),
        preference=spell(selection.point.preference),
        version=version("gmooar"),
    )
