"""The New run page. Its fields come from the catalogue's schemas, unless a kind has a form of its own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, State, callback, clientside_callback, ctx, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.schema.base import Groups
from gmooar.schema.catalog import Catalog, Entry
from gmooar.schema.run import RunSpec
from gmooar_dashboard.api import get_client, make_idempotency_key
from gmooar_dashboard.components import (
    Node,
    aria,
    card,
    collapsible,
    error_alert,
    format_count,
    hint,
    require_click,
    warning_notes,
)
from gmooar_dashboard.forms import sweep as sweep_form
from gmooar_dashboard.forms import upload
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.errors import FieldErrors
from gmooar_dashboard.forms.fields import build_from_schema, field_id
from gmooar_dashboard.forms.registry import FORMS, build_generic_form, guess_kind
from gmooar_dashboard.forms.run_form import RunForm

_ALL_FIELDS = {"at": ALL, "field": ALL, "holds": ALL}
_EACH_FIELD = {"at": MATCH, "field": MATCH, "holds": MATCH}


def layout(clone: str = "", dataset: str = "", kind: str = "", sweep: str = "", **given: str) -> html.Div:
    """Build the page.

    Args:
        clone: The id of a run whose choices fill in the form.
        dataset: The id of the upload to train on.
        kind: The kind of problem to start with.
        sweep: If not empty, the sweep's section starts open.
        **given: Earlier answers, by their fields' keys.
    """
    catalog = get_client().catalog()
    answers = Answers(given)
    if clone:
        answers, dataset = _fetch_clone(clone)
    kinds = [entry.kind for entry in catalog.problems]
    if dataset:
        kind = guess_kind(dataset, kind)
    elif kind not in kinds:
        kind = kinds[0]
    kind = answers.get_choice(kinds, "problem", "kind", default=kind)
    choices = [
        dmc.RadioCard([html.Strong(entry.title), hint(entry.summary)], value=entry.kind, className="choice")
        for entry in sorted(catalog.problems, key=lambda entry: not entry.needs_dataset)
    ]
    return html.Div(
        [
            html.H1("New run"),
            upload.layout(dataset or None),
            dmc.RadioGroup(
                html.Div(choices, className="choices"), id=field_id("problem", "kind"), value=kind, **aria("Problem")
            ),
            html.Div(card("Your table", upload.build_preview_slot()), id="new-preview", hidden=True),
            html.Div(id="new-problem"),
            card(None, _build_settings(catalog, answers)),
            sweep_form.layout(answers, is_open=bool(sweep)),
            html.Div(id="new-advice", className="stack"),
            html.Div(id="new-message"),
            dmc.Group([dmc.Button("Train", id="new-submit", size="md"), html.Span(id="new-count", role="status")]),
            dcc.Store(id="new-answers", data=answers),
            dcc.Store(id="new-asked-about", data=dataset),
            dcc.Location(id="new-go", refresh="callback-nav"),
        ],
        className="stack narrow",
    )


def _fetch_spec_without_defaults(run_id: str) -> dict[str, Any]:
    """Fetch a run's spec without what was filled in, so that a clone with another preset gets that one's defaults."""
    client = get_client()
    spec = client.run(run_id).spec.model_dump(mode="json", exclude_none=True)
    minimal = {"problem": spec["problem"], "preset": spec["preset"], "method": {"kind": spec["method"]["kind"]}}
    defaults = client.check(minimal).spec.model_dump(mode="json")
    for part in ("training", "method"):
        spec[part] = {
            name: value for name, value in spec[part].items() if value != defaults[part][name] or name == "kind"
        }
    if defaults["reference_point"] is None:  # it was derived in training, and belongs to the old objectives
        spec.pop("reference_point", None)
    return {name: value for name, value in spec.items() if name in minimal or value != defaults[name]}


def _fetch_clone(run_id: str) -> tuple[Answers, str]:
    """Return a run's spec as answers, and the id of its dataset."""
    spec = _fetch_spec_without_defaults(run_id)
    form = FORMS.get(spec["problem"]["kind"])
    if form is not None:
        spec[form.blocks_key] = form.to_blocks(spec["problem"].pop("objectives"))
    return Answers.from_nested(spec), spec["problem"].get("dataset", "")


def _find_entry(entries: Sequence[Entry], kind: str) -> Entry:
    return next(entry for entry in entries if entry.kind == kind)


def _build_settings(catalog: Catalog, answers: Answers) -> Node:
    """Build the section with the method and the run's numbers, open if any of them was changed."""
    methods = [entry.kind for entry in catalog.methods]
    method = answers.get_choice(methods, "method", "kind", default=methods[0])
    select = dmc.Select(
        id=field_id("method", "kind"),
        label="Method",
        data=[{"value": entry.kind, "label": entry.title} for entry in catalog.methods],
        value=method,
        allowDeselect=False,
    )
    numbers = build_from_schema(RunSpec.model_json_schema(), (), answers, skip=("problem", "method"))
    run_fields = RunSpec.model_fields.keys() - {"problem", "method"}
    method_fields = _find_entry(catalog.methods, method).json_schema["properties"].keys() - {"kind"}
    changed = answers.has_any((), run_fields) or answers.has_any(("method",), method_fields) or method != methods[0]
    method_slot = html.Div(id="new-method", className="stack")
    return collapsible("Method and numbers", select, method_slot, numbers, open=changed)


def _build_problem_fields(kind: str, dataset_id: str | None, answers: Answers, is_new_dataset: bool) -> Node:
    catalog = get_client().catalog()
    entry = _find_entry(catalog.problems, kind)
    if kind not in FORMS:
        return build_generic_form(entry, answers)
    if dataset_id is None:
        return hint(["Drop a file above, or start from one under ", dmc.Anchor("Datasets", href="/datasets"), "."])
    dataset = get_client().dataset(dataset_id)
    fields = FORMS[kind].build(entry.json_schema, dataset, catalog.models, answers, is_new_dataset)
    return card("What to balance", *fields)


@callback(
    Output("new-problem", "children"),
    Output("new-preview", "hidden"),
    Output(field_id("problem", "kind"), "value"),
    Output("new-asked-about", "data"),
    Input(field_id("problem", "kind"), "value"),
    Input("dataset-id", "data"),
    State("new-answers", "data"),
    State("new-asked-about", "data"),
)
def _show_problem_fields(kind: str, dataset_id: str | None, given: dict[str, str], previous_id: str) -> tuple[Any, ...]:
    if ctx.triggered_id == "dataset-id" and dataset_id:
        kind = guess_kind(dataset_id, kind)
    fields = _build_problem_fields(kind, dataset_id, Answers(given), is_new_dataset=dataset_id != previous_id)
    uses_dataset = kind in FORMS and dataset_id is not None
    return fields, not uses_dataset, kind, dataset_id if uses_dataset else no_update


@callback(
    Output(field_id("method", "kind"), "data"),
    Output(field_id("sweep", "methods"), "data"),
    Input(field_id("problem", "kind"), "value"),
)
def _offer_methods(problem_kind: str) -> tuple[list[dict[str, Any]], ...]:
    options = []
    for entry in get_client().catalog().methods:
        obstacle = entry.cannot_run.get(problem_kind)
        options.append({"value": entry.kind, "label": obstacle or entry.title, "disabled": bool(obstacle)})
    return options, options


@callback(Output("new-method", "children"), Input(field_id("method", "kind"), "value"), State("new-answers", "data"))
def _show_method_fields(kind: str, given: dict[str, str]) -> list[Node]:
    entry = _find_entry(get_client().catalog().methods, kind)
    return [hint(entry.summary), build_from_schema(entry.json_schema, ("method",), Answers(given))]


def _build_group_cards(groups: Groups) -> list[Node]:
    cards = []
    for objective, sizes in groups.items():
        items = [html.Li([html.Strong(group), f": {format_count(rows, 'row')}"]) for group, rows in sizes.items()]
        cards.append(card(f"The {len(sizes)} groups of {objective}", html.Ul(items, className="groups")))
    return cards


@callback(
    Output("new-advice", "children"),
    Output("new-count", "children"),
    Input(_ALL_FIELDS, "value"),
    State(_ALL_FIELDS, "id"),
    State("dataset-id", "data"),
)
def _show_warnings(values: list[Any], ids: list[dict[str, str]], dataset_id: str | None) -> tuple[Node, str | None]:
    form = RunForm(ids, values, dataset_id)
    notes = []
    if form.spec["problem"]["kind"] in FORMS and not form.errors:
        with suppress(ApiError):  # still being filled in; Train will say what is wrong
            checked = get_client().check(form.spec)
            notes = [*_build_group_cards(checked.groups), *warning_notes(checked.warnings)]
    runs = form.count_runs()
    return notes, f"This queues {format_count(runs, 'run')}." if runs else None


def _build_error_summary(errors: FieldErrors, labels: Mapping[Path, str | None]) -> Node:
    """List each message once, after the labels of the fields that it applies to."""
    lines = []
    for message in dict.fromkeys(errors.values()):
        paths = [path for path in errors if errors[path] == message]
        fields = ", ".join(filter(None, map(labels.get, paths)))
        lines.append(html.P([html.Strong(f"{fields} — ") if fields else None, message]))
    return error_alert(lines)


def _queue(form: RunForm, visit: str) -> str:
    """Queue the form's run or sweep, and return the URL of its page."""
    if form.sweep:
        sweep = get_client().sweep(form.sweep, make_idempotency_key(visit, form.sweep))
        return f"/compare?sweep={sweep.id}"
    run = get_client().submit(form.spec, make_idempotency_key(visit, form.spec))
    return f"/runs/{run.id}"


@callback(
    Output("new-go", "href"),
    Output("new-message", "children"),
    Output(_ALL_FIELDS, "error"),
    Input("new-submit", "n_clicks"),
    State(_ALL_FIELDS, "value"),
    State(_ALL_FIELDS, "id"),
    State(_ALL_FIELDS, "label"),
    State("dataset-id", "data"),
    State("visit", "data"),
    running=[(Output("new-submit", "loading"), True, False)],
    prevent_initial_call=True,
)
def _submit(
    _clicks: int,
    values: list[Any],
    ids: list[dict[str, str]],
    labels: list[str | None],
    dataset_id: str | None,
    visit: str,
) -> tuple[Any, ...]:
    require_click()
    form = RunForm(ids, values, dataset_id)
    errors = form.errors
    if not errors:
        try:
            return _queue(form, visit), None, [None] * len(ids)
        except ApiError as error:
            errors = form.locate_errors(error)
    summary = _build_error_summary(errors, dict(zip(form.paths, labels, strict=True)))
    return no_update, summary, [errors.get(path) for path in form.paths]


clientside_callback(
    "(...given) => gmooar.keepAnswers(...given)",
    Output("new-answers", "data"),
    Input(_ALL_FIELDS, "value"),
    Input("dataset-id", "data"),
    State(_ALL_FIELDS, "id"),
    State("new-answers", "data"),
)
clientside_callback("shown => { if (shown) gmooar.revealErrors(); }", Input("new-message", "children"))
# Editing a field clears its error.
clientside_callback(
    "(_, error) => error ? null : dash_clientside.no_update",
    Output(_EACH_FIELD, "error", allow_duplicate=True),
    Input(_EACH_FIELD, "value"),
    State(_EACH_FIELD, "error"),
    prevent_initial_call=True,
)
