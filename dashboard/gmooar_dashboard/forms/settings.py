"""The section of the New run form with the method and the run's numbers, which most runs leave as they are."""

from typing import Any

from dash import Input, Output, State, callback, html

from gmooar.schema.catalog import Catalog, MethodEntry
from gmooar.schema.run import RunSpec
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, collapsible, hint
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.fields import build_from_schema, field_id, select

_ELSEWHERE = {"name", "problem", "method"}


def _find_method(catalog: Catalog, kind: str) -> MethodEntry:
    return next(entry for entry in catalog.methods if entry.kind == kind)


def layout(catalog: Catalog, answers: Answers) -> Node:
    """Build the section, which is open if one of its fields is changed."""
    titles = {entry.kind: entry.title for entry in catalog.methods}
    default = catalog.methods[0].kind
    method = select(answers, ("method", "kind"), titles, default, label="Method")
    schema = RunSpec.model_json_schema()
    run_fields = RunSpec.model_fields.keys() - _ELSEWHERE
    method_fields = _find_method(catalog, method.value).json_schema["properties"].keys() - {"kind"}
    changed = answers.has_any((), run_fields) or answers.has_any(("method",), method_fields) or method.value != default
    return collapsible(
        "Method and numbers",
        hint("Whatever you leave empty is chosen to suit the data."),
        html.H3("Training"),
        build_from_schema(schema, (), answers, skip=RunSpec.model_fields.keys() - {"training"}),
        html.H3("The run"),
        build_from_schema(schema, (), answers, skip={*_ELSEWHERE, "training"}),
        html.H3("How the trade-offs are found"),
        method,
        html.Div(id="new-method", className="stack"),
        open=changed,
    )


@callback(
    Output(field_id("method", "kind"), "data"),
    Output(field_id("sweep", "methods"), "data"),
    Input(field_id("problem", "kind"), "value"),
)
def _offer_methods(problem_kind: str | None) -> tuple[list[dict[str, Any]], ...]:
    options = []
    for entry in get_client().catalog().methods:
        obstacle = entry.cannot_run.get(problem_kind or "")
        options.append({"value": entry.kind, "label": obstacle or entry.title, "disabled": bool(obstacle)})
    return options, options


@callback(Output("new-method", "children"), Input(field_id("method", "kind"), "value"), State("new-answers", "data"))
def _show_method_fields(kind: str, given: dict[str, str]) -> list[Node]:
    entry = _find_method(get_client().catalog(), kind)
    return [hint(entry.summary), build_from_schema(entry.json_schema, ("method",), Answers(given))]
