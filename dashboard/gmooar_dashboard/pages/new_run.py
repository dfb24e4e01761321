"""The form that starts a run. Its fields come from the catalogue's schemas, whatever the problem or method."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, State, callback, clientside_callback, ctx, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.schema.catalog import Entry
from gmooar.schema.run import RunSpec
from gmooar_dashboard.api import client, once
from gmooar_dashboard.components import Node, aria, card, cautions, clicked, folded, hint, problem
from gmooar_dashboard.forms import encoder_questions, language_questions, split_questions, table_questions, upload
from gmooar_dashboard.forms import sweep as sweep_form
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.fields import field_id, from_schema
from gmooar_dashboard.forms.mistakes import Mistakes
from gmooar_dashboard.forms.run_form import QUESTIONS, RunForm

_FIELDS = {"at": ALL, "field": ALL, "holds": ALL}
_A_FIELD = {"at": MATCH, "field": MATCH, "holds": MATCH}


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


def _cloned(run_id: str) -> tuple[Answers, str]:
    """A run's spec as answers, and its dataset."""
    spec = _own_choices(run_id)
    if questions := QUESTIONS.get(spec["problem"]["kind"]):
        spec[questions.BLOCKS] = questions.blocks_of(spec["problem"].pop("objectives"))
    return Answers.of(spec), spec["problem"].get("dataset", "")


def _kind_for(dataset_id: str, chosen: str) -> str:
    """Of the problem, when a table has just been given."""
    with suppress(ApiError):  # the preview says that it is gone
        if chosen == language_questions.KIND or language_questions.holds_only_texts(client().dataset(dataset_id)):
            return language_questions.KIND
    return table_questions.KIND


def layout(clone: str = "", dataset: str = "", kind: str = "", sweep: str = "", **given: str) -> html.Div:
    catalog = client().catalog()
    answers, dataset = _cloned(clone) if clone else (Answers(given), dataset)
    kinds, methods = [entry.kind for entry in catalog.problems], [entry.kind for entry in catalog.methods]
    usual = _kind_for(dataset, kind) if dataset else kind if kind in kinds else kinds[0]
    kind = answers.choice(kinds, "problem", "kind", default=usual)
    choices = [
        dmc.RadioCard([html.Strong(entry.title), hint(entry.summary)], value=entry.kind, className="choice")
        for entry in sorted(catalog.problems, key=lambda entry: not entry.needs_dataset)
    ]
    method = dmc.Select(
        id=field_id("method", "kind"),
        label="Method",
        data=[{"value": entry.kind, "label": entry.title} for entry in catalog.methods],
        value=answers.choice(methods, "method", "kind", default=methods[0]),
        allowDeselect=False,
    )
    numbers = from_schema(RunSpec.model_json_schema(), (), answers, skip=("problem", "method"))
    of_method = _entry(catalog.methods, method.value).json_schema["properties"].keys() - {"kind"}
    answered = answers.has((), RunSpec.model_fields.keys() - {"problem", "method"}) or answers.has(
        ("method",), of_method
    )
    parts = [method, html.Div(id="new-method", className="stack"), numbers]
    settings = folded("Method and numbers", *parts, open=answered or method.value != methods[0])
    return html.Div(
        [
            html.H1("New run"),
            upload.layout(dataset or None),
            dmc.RadioGroup(
                html.Div(choices, className="choices"), id=field_id("problem", "kind"), value=kind, **aria("Problem")
            ),
            html.Div(card("Your table", upload.preview_slot()), id="new-preview", hidden=True),
            html.Div(id="new-problem"),
            card(None, settings),
            sweep_form.layout(answers, shown=bool(sweep)),
            html.Div(id="new-advice", className="stack"),
            html.Div(id="new-message"),
            dmc.Group([dmc.Button("Train", id="new-submit", size="md"), html.Span(id="new-count", role="status")]),
            dcc.Store(id="new-answers", data=answers),
            dcc.Store(id="new-asked-about", data=dataset),
            dcc.Location(id="new-go", refresh="callback-nav"),
        ],
        className="stack narrow",
    )


def _entry(entries: Sequence[Entry], kind: str) -> Entry:
    return next(entry for entry in entries if entry.kind == kind)


def _problem_part(kind: str, dataset_id: str | None, answers: Answers, newly_chosen: bool) -> Node:
    entry = _entry((catalog := client().catalog()).problems, kind)
    if kind not in QUESTIONS:
        own_columns = split_questions.COLUMNS * ("split" in entry.json_schema["properties"])
        settings = from_schema(entry.json_schema, ("problem",), answers, skip=own_columns)
        answered = answers.has(("problem",), entry.json_schema["properties"].keys() - {"kind"})
        return card(None, folded(f"Settings of {entry.title}", settings, open=answered)) if settings.children else None
    if dataset_id is None:
        return hint(["Drop a file above, or start from one under ", dmc.Anchor("Datasets", href="/datasets"), "."])
    dataset = client().dataset(dataset_id)
    if kind == language_questions.KIND:
        return card("What to balance", *language_questions.layout(entry.json_schema, dataset, catalog.models, answers))
    encoders = encoder_questions.layout(dataset, catalog.models, answers)
    split = split_questions.layout(entry.json_schema, dataset, answers)
    return card("What to balance", *table_questions.layout(dataset, answers, newly_chosen), *encoders, split)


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
def _ask_about_problem(kind: str, dataset_id: str | None, given: dict[str, str], before: str) -> tuple[Any, ...]:
    if ctx.triggered_id == "dataset-id" and dataset_id:
        kind = _kind_for(dataset_id, kind)
    part = _problem_part(kind, dataset_id, Answers(given), newly_chosen=dataset_id != before)
    has_table = kind in QUESTIONS and dataset_id is not None
    return part, not has_table, kind, dataset_id if has_table else no_update


@callback(
    Output(field_id("method", "kind"), "data"),
    Output(field_id("sweep", "methods"), "data"),
    Input(field_id("problem", "kind"), "value"),
)
def _offer_methods(problem_kind: str) -> tuple[list[dict[str, Any]], ...]:
    choices = [
        {"value": entry.kind, "label": reason or entry.title, "disabled": bool(reason)}
        for entry in client().catalog().methods
        for reason in [entry.cannot_run.get(problem_kind)]
    ]
    return choices, choices


@callback(Output("new-method", "children"), Input(field_id("method", "kind"), "value"), State("new-answers", "data"))
def _ask_about_method(kind: str, given: dict[str, str]) -> list[Node]:
    entry = _entry(client().catalog().methods, kind)
    return [hint(entry.summary), from_schema(entry.json_schema, ("method",), Answers(given))]


@callback(
    Output("new-advice", "children"),
    Output("new-count", "children"),
    Input(_FIELDS, "value"),
    State(_FIELDS, "id"),
    State("dataset-id", "data"),
)
def _advise(values: list[Any], ids: list[dict[str, str]], dataset_id: str | None) -> tuple[list[Node], str | None]:
    form, advice = RunForm(ids, values, dataset_id), []
    if form.spec["problem"]["kind"] in QUESTIONS and not form.mistakes:
        with suppress(ApiError):  # still being filled in; Train will say what is wrong
            checked = client().check(form.spec)
            advice = [*table_questions.groups_shown(checked.groups), *cautions(checked.warnings)]
    runs = form.runs()
    return advice, f"This queues {runs} run{'s' * (runs != 1)}." if runs else None


def _summary(mistakes: Mistakes, labels: Mapping[Path, str | None]) -> Node:
    lines = []
    for words in dict.fromkeys(mistakes.values()):
        named = [label for path in mistakes if mistakes[path] == words and (label := labels.get(path))]
        lines.append(html.P([html.Strong(f"{', '.join(named)} — ") if named else None, words]))
    return problem(lines)


@callback(
    Output("new-go", "href"),
    Output("new-message", "children"),
    Output(_FIELDS, "error"),
    Input("new-submit", "n_clicks"),
    State(_FIELDS, "value"),
    State(_FIELDS, "id"),
    State(_FIELDS, "label"),
    State("dataset-id", "data"),
    State("visit", "data"),
    running=[(Output("new-submit", "loading"), True, False)],
    prevent_initial_call=True,
)
def _submit(
    _: int, values: list[Any], ids: list[dict[str, str]], labels: list[str | None], dataset_id: str | None, visit: str
) -> tuple[Any, ...]:
    clicked()
    form, clear = RunForm(ids, values, dataset_id), [None] * len(ids)
    if not (mistakes := form.mistakes):
        try:
            if form.sweep:
                return f"/compare?sweep={client().sweep(form.sweep, once(visit, form.sweep)).id}", None, clear
            return f"/runs/{client().submit(form.spec, once(visit, form.spec)).id}", None, clear
        except ApiError as error:
            mistakes = form.refused(error.faults)
    summary = _summary(mistakes, dict(zip(form.paths, labels, strict=True)))
    return no_update, summary, [mistakes.get(path) for path in form.paths]


clientside_callback(
    "(...given) => gmooar.keepAnswers(...given)",
    Output("new-answers", "data"),
    Input(_FIELDS, "value"),
    Input("dataset-id", "data"),
    State(_FIELDS, "id"),
    State("new-answers", "data"),
)
clientside_callback("shown => { if (shown) gmooar.showMistakes(); }", Input("new-message", "children"))
clientside_callback(
    "(_, error) => error ? null : dash_clientside.no_update",
    Output(_A_FIELD, "error", allow_duplicate=True),
    Input(_A_FIELD, "value"),
    State(_A_FIELD, "error"),
    prevent_initial_call=True,
)
