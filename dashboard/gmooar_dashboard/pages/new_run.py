"""The form that starts a run. Its fields come from the catalogue's schemas, whatever the problem or method."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.spec.catalog import Entry
from gmooar.spec.run import RunSpec
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, aria, card, cautions, clicked, folded, hint, problem
from gmooar_dashboard.forms import sweep as sweep_form
from gmooar_dashboard.forms import table_questions, upload
from gmooar_dashboard.forms.fields import Path, collected, field_id, from_schema, path_of

_FIELDS = {"at": ALL, "field": ALL}
_ASKED_AS_QUESTIONS = ("dataset", "objectives", "ignore", "read")


def _own_choices(run_id: str) -> dict[str, Any]:
    """A run's spec without what was filled in for it, so that a clone with another preset gets that one's defaults."""
    spec = client().run(run_id).spec.model_dump(mode="json", exclude_none=True)
    bare = {"problem": spec["problem"], "preset": spec["preset"], "method": {"kind": spec["method"]["kind"]}}
    defaults = client().check(bare).spec.model_dump(mode="json")
    for part in ("training", "method"):
        spec[part] = {
            name: value for name, value in spec[part].items() if value != defaults[part][name] or name == "kind"
        }
    # A derived reference point belongs to the old objectives.
    derived = {"reference_point"} if defaults["reference_point"] is None else set()
    return {k: v for k, v in spec.items() if k in bare or (v != defaults[k] and k not in derived)}


def layout(clone: str = "", dataset: str = "", kind: str = "", sweep: str = "", **_query: str) -> html.Div:
    catalog = client().catalog()
    given = _own_choices(clone) if clone else {}
    dataset = given.get("problem", {}).get("dataset", dataset)
    kinds = [entry.kind for entry in catalog.problems]
    kind = given.get("problem", {}).get("kind", "table" if dataset else kind if kind in kinds else kinds[0])
    choices = [
        dmc.RadioCard([html.Strong(entry.title), hint(entry.summary)], value=entry.kind, className="choice")
        for entry in sorted(catalog.problems, key=lambda entry: not entry.needs_dataset)
    ]
    method = dmc.Select(
        id=field_id("method", "kind"),
        label="Method",
        data=[{"value": entry.kind, "label": entry.title} for entry in catalog.methods],
        value=given.get("method", {}).get("kind", catalog.methods[0].kind),
        allowDeselect=False,
    )
    numbers = from_schema(RunSpec.model_json_schema(), (), given, skip=("problem", "method"))
    return html.Div(
        [
            html.H1("New run"),
            upload.layout(dataset or None),
            dmc.RadioGroup(
                html.Div(choices, className="choices"), id=field_id("problem", "kind"), value=kind, **aria("Problem")
            ),
            html.Div(card("Your table", upload.preview_slot()), id="new-preview", hidden=True),
            html.Div(id="new-problem"),
            card(
                None,
                folded(
                    "Method and numbers", method, html.Div(id="new-method", className="stack"), numbers, id="new-fold"
                ),
            ),
            sweep_form.layout(catalog.methods, shown=bool(sweep)),
            html.Div(id="new-advice", className="stack"),
            html.Div(id="new-message"),
            html.Div(dmc.Button("Train", id="new-submit", size="md")),
            dcc.Store(id="new-given", data=given),
            dcc.Location(id="new-go", refresh="callback-nav"),
        ],
        className="stack narrow",
    )


def _entry(entries: Sequence[Entry], kind: str) -> Entry:
    return next(entry for entry in entries if entry.kind == kind)


@callback(
    Output("new-problem", "children"),
    Output("new-preview", "hidden"),
    Output(field_id("problem", "kind"), "value"),
    Input(field_id("problem", "kind"), "value"),
    Input("dataset-id", "data"),
    State("new-given", "data"),
)
def _ask_about_problem(kind: str, dataset_id: str | None, spec: dict[str, Any]) -> tuple[Node, bool, str]:
    if ctx.triggered_id == "dataset-id" and dataset_id:
        kind = "table"
    entry, given = _entry(client().catalog().problems, kind), spec.get("problem", {})
    if given.get("kind") != kind or given.get("dataset", dataset_id) != dataset_id:
        given = {}
    if kind != "table" and entry.json_schema["properties"].keys() == {"kind"}:
        return None, True, kind
    if kind != "table":
        return (
            card(
                None,
                folded(
                    f"Settings of {entry.title}", from_schema(entry.json_schema, ("problem",), given), open=bool(given)
                ),
            ),
            True,
            kind,
        )
    if dataset_id is None:
        return (
            hint(["Drop a file above, or start from one under ", dmc.Anchor("Datasets", href="/datasets"), "."]),
            True,
            kind,
        )
    split = folded("Split", from_schema(entry.json_schema, ("problem",), given, skip=_ASKED_AS_QUESTIONS))
    return card("What to balance", *table_questions.layout(client().dataset(dataset_id), given), split), False, kind


@callback(
    Output(field_id("method", "kind"), "data"),
    Output("sweep-methods", "data"),
    Input(field_id("problem", "kind"), "value"),
)
def _offer_methods(problem_kind: str) -> tuple[list[dict[str, Any]], ...]:
    choices = [
        {"value": entry.kind, "label": reason or entry.title, "disabled": bool(reason)}
        for entry in client().catalog().methods
        for reason in [entry.cannot_run.get(problem_kind)]
    ]
    return choices, choices


@callback(Output("new-method", "children"), Input(field_id("method", "kind"), "value"), State("new-given", "data"))
def _ask_about_method(kind: str, spec: dict[str, Any]) -> list[Node]:
    entry = _entry(client().catalog().methods, kind)
    return [hint(entry.summary), from_schema(entry.json_schema, ("method",), spec.get("method", {}))]


def _spec(ids: list[dict[str, str]], values: list[Any], dataset_id: str | None) -> tuple[dict[str, Any], list[str]]:
    """The form's spec, and the block number of each of a table's objectives."""
    spec = collected(ids, values)
    if spec["problem"]["kind"] != "table":
        return spec, []
    objectives = table_questions.objectives_of(spec["problem"].get("objectives", {}))
    spec["problem"] |= {"dataset": dataset_id, "objectives": list(objectives.values())}
    return spec, list(objectives)


def _field_at_fault(fault: str, blocks: list[str], paths: list[Path]) -> Path | None:
    parts = fault.removeprefix("spec.").split(".")
    if parts[:2] == ["problem", "objectives"] and len(parts) > 3:
        parts[2] = blocks[int(parts[2])]
        if parts[3] in ("classification", "regression", "fairness"):  # pydantic names the union's member
            del parts[3]
    return next((path for path in paths if f"{'.'.join(parts)}.".startswith(f"{'.'.join(path)}.")), None)


@callback(Output("new-advice", "children"), Input(_FIELDS, "value"), State(_FIELDS, "id"), State("dataset-id", "data"))
def _advise(values: list[Any], ids: list[dict[str, str]], dataset_id: str | None) -> list[Node]:
    spec, blocks = _spec(ids, values, dataset_id)
    try:
        return cautions(client().check(spec).warnings) if len(blocks) > 1 else []
    except ApiError:  # still being filled in; Train will say what is wrong
        return []


@callback(
    Output("new-go", "href"),
    Output("new-message", "children"),
    Output(_FIELDS, "error"),
    Output("new-fold", "open"),
    Input("new-submit", "n_clicks"),
    State(_FIELDS, "value"),
    State(_FIELDS, "id"),
    State("dataset-id", "data"),
    State("sweep-methods", "value"),
    State("sweep-seeds", "value"),
    State({"swept": ALL}, "value"),
    State({"swept-values": ALL}, "value"),
    running=[(Output("new-submit", "loading"), True, False)],
    prevent_initial_call=True,
)
def _submit(
    _: int, values: list[Any], ids: list[dict[str, str]], dataset_id: str | None, *grid: Any
) -> tuple[Any, ...]:
    clicked()
    spec, blocks = _spec(ids, values, dataset_id)
    paths, clear = [path_of(component_id) for component_id in ids], [None] * len(ids)
    if spec["problem"]["kind"] == "table" and len(blocks) < 2:
        advice = "A trade-off needs two objectives: something to predict, and either fairness or a second prediction."
        return no_update, problem(advice if dataset_id else "Drop a table first."), clear, no_update
    try:
        if sweep := sweep_form.sweep_of(spec, *grid):
            return f"/compare?sweep={client().sweep(sweep).id}", None, clear, no_update
        return f"/runs/{client().submit(spec).id}", None, clear, no_update
    except ApiError as error:
        errors = {_field_at_fault(fault, blocks, paths): cause for fault, cause in error.faults.items()}
        folded_away = any(path and path[0] != "problem" for path in errors)
        return no_update, problem(str(error)), [errors.get(path) for path in paths], folded_away or no_update
