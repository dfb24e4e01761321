"""The New run page. It starts from a file or an example, and asks what suits that."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html

from gmooar.client import ApiError
from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, hint
from gmooar_dashboard.forms import cloning, examples, settings, upload
from gmooar_dashboard.forms import sweep as sweep_form
from gmooar_dashboard.forms.answers import Answers, make_key
from gmooar_dashboard.forms.fields import ALL_FIELDS, field_id, radio_cards, text_field
from gmooar_dashboard.forms.registry import FORMS, guess_kind
from gmooar_dashboard.forms.subjects import tie
from gmooar_dashboard.pages.new_run import launch

_KIND = ("problem", "kind")
_PROMISE = (
    "Say what matters to you, such as accuracy and fairness. One run learns every balance between them, and a slider "
    "then moves from one to the other."
)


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
        answers, dataset = cloning.fetch_answers(clone)
    kind = answers.get_text(*_KIND) or kind
    is_gone = bool(dataset) and not _exists(dataset)
    problem = "The file that these answers are for has been deleted. Drop it again." if is_gone else None
    purposes = {form.kind: (form.title, form.summary) for form in FORMS.values()}
    earlier_files = dmc.Anchor("a file that you uploaded before", href="/datasets", inherit=True, underline="always")
    other_starts = [examples.build_choice(catalog, kind), hint(["Or start from ", earlier_files, "."])]
    questions = [
        html.Div(card(None, radio_cards(_KIND, purposes, kind, "What is the file for?")), id="new-purpose"),
        html.Div(id="new-problem", className="stack"),
        launch.build_advice_slot(),
        card(
            "Optional",
            text_field(answers, "name", label="Name of the run", placeholder="after its objectives"),
            settings.layout(catalog, answers),
            sweep_form.layout(answers, is_open=bool(sweep)),
        ),
        *launch.build_bar(),
    ]
    return html.Div(
        [
            html.H1("New run"),
            html.P(_PROMISE, className="promise"),
            upload.layout(None if is_gone else dataset or None, problem=problem),
            html.Div(other_starts, id="new-other-starts", hidden=bool(dataset) and not is_gone),
            html.Div(questions, id="new-questions", className="stack", hidden=True),
            dcc.Store(id="new-answers", data=answers),
        ],
        id="new-run",
        className="stack narrow",
    )


def _exists(dataset_id: str) -> bool:
    try:
        get_client().dataset(dataset_id)
    except ApiError:
        return False
    return True


def _ask_about_file(dataset: Dataset, answers: Answers) -> tuple[str, list[Node]]:
    """Return the kind of problem for an upload, and its questions. They start afresh for an unrelated file."""
    columns = [column.name for column in dataset.columns]
    fresh, notes = tie(answers, columns, ("problem",), *((form.blocks_key,) for form in FORMS.values()))
    earlier = FORMS.get(answers.get_text(*_KIND))
    if earlier is None or not earlier.can_carry_over(answers, dataset):
        answers = fresh
    kind = answers.get_choice(list(FORMS), *_KIND, default=guess_kind(dataset))
    catalog = get_client().catalog()
    schema = next(entry.json_schema for entry in catalog.problems if entry.kind == kind)
    return kind, [*FORMS[kind].build(schema, dataset, catalog.models, answers), *notes]


def _ask_about_example(kind: str, answers: Answers) -> list[Node]:
    answers, notes = tie(answers, kind, ("problem",))
    entry = next(entry for entry in get_client().catalog().problems if entry.kind == kind)
    return [examples.build_card(entry, answers), *notes]


@callback(
    Output("new-problem", "children"),
    Output(field_id(*_KIND), "value"),
    Output("new-questions", "hidden"),
    Output("new-purpose", "hidden"),
    Output("new-other-starts", "hidden"),
    Input("dataset-id", "data"),
    Input("new-example", "value"),
    Input(field_id(*_KIND), "value"),
    State("new-answers", "data"),
)
def _ask(dataset_id: str | None, example: str | None, kind: str | None, given: dict[str, str]) -> tuple[Any, ...]:
    answers = Answers(given | {make_key(*_KIND): kind or ""})
    if dataset_id is None:
        if example is None:
            return [], None, True, True, False
        return _ask_about_example(example, answers), example, False, True, False
    dataset = get_client().dataset(dataset_id)
    kind, questions = _ask_about_file(dataset, answers)
    has_other_use = any(form.suits(dataset) for form in FORMS.values() if form.kind != kind)
    return questions, kind, False, not has_other_use, True


clientside_callback(
    "(...given) => gmooar.keepAnswers(...given)",
    Output("new-answers", "data"),
    Input(ALL_FIELDS, "value"),
    Input({"subject-of": ALL}, "data"),
    Input("dataset-id", "data"),
    State(ALL_FIELDS, "id"),
    State({"subject-of": ALL}, "id"),
    State("new-answers", "data"),
)
