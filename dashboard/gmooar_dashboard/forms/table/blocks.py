"""The blocks of fields for a table's objectives.

A block opens with one question: `column` for a task, `groups` for fairness, or `favour` for a class. Its other fields
depend on the answer.
"""

import re
from collections.abc import Sequence

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, Patch, State, callback, html

from gmooar.io.datasets import Column, Dataset
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, require_click
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.fields import (
    DESCRIPTION_BELOW,
    append_block,
    field_id,
    get_path,
    more_fields,
    select,
    text_field,
)
from gmooar_dashboard.forms.table import classes

BLOCKS = "objectives"
QUESTIONS = {"column": "Predict something else too", "groups": "Add a fairness objective", "favour": "Favour a class"}
"""By opening question, the label of the button that adds such a block."""
QUESTION_KEY = re.compile(BLOCKS + r"/([0-9]{1,3})/(column|groups|favour)")
"""Matches an opening question's key. Its groups are the block's number and the question."""

_MAX_NUMERIC_CLASSES = 10  # a numeric column with more values is taken for a regression
_LOSSES = {
    "squared_error": "Squared error",
    "poisson": "Poisson, for counts",
    "tweedie": "Tweedie, for amounts that are often 0",
}
_CRITERIA = {
    "demographic_parity": "Demographic parity: the same share of each group gets the good outcome, or the same mean",
    "equal_opportunity": "Equal opportunity: the same share of each group's truly good cases gets it",
    "equalized_odds": "Equalized odds: the same share of its good cases gets it, and of its bad ones",
    "error_parity": "Error parity: a predicted number is as accurate for each group",
}


def build_blocks(dataset: Dataset, answers: Answers) -> list[Node]:
    """Build a task's block, a fairness block, any others that the answers have, and the buttons that add more."""
    matches = filter(None, map(QUESTION_KEY.fullmatch, answers))
    questions = {0: "column", 1: "groups"} | {int(match[1]): match[2] for match in matches}
    if len(_get_plain_columns(dataset)) == 1:  # a label alone has no groups
        questions = {number: "favour" if each == "groups" else each for number, each in questions.items()}
    blocks = [_build_block(number, question, dataset, answers) for number, question in sorted(questions.items())]
    buttons = [
        dmc.Button(label, id={"add-question": question}, variant="default", size="xs")
        for question, label in QUESTIONS.items()
    ]
    return [html.Div(blocks, id="questions-blocks", className="stack"), dmc.Group(buttons, gap="xs")]


def _get_plain_columns(dataset: Dataset) -> dict[str, Column]:
    return {column.name: column for column in dataset.columns if column.kind not in ("text", "image")}


def _build_block(number: int, question: str, dataset: Dataset, answers: Answers) -> html.Div:
    at = (BLOCKS, str(number))
    columns = _get_plain_columns(dataset)
    props = {"id": field_id(*at, question), "data": list(columns), "searchable": True}
    if question == "groups":
        groups = answers.get_choices(list(columns), *at, question)
        description = "With several columns, each mix of their values is a group. A blank cell is in no group."
        field = dmc.MultiSelect(label="Fair to whom?", description=description, value=groups, **props)
        details = _build_fairness_details(at, [columns[name] for name in groups], answers)
    elif question == "favour":
        field = classes.build_field(at, answers)
        more = _build_name_and_task(at, answers, "after the class")
        details = [more_fields(more, answers.has_any(at, ["name", "of"]))]
    else:
        only_column = next(iter(columns)) if len(columns) == 1 and number == 0 else None
        name = answers.get_choice(list(columns), *at, question, default=only_column)
        field = dmc.Select(label="What should the model predict?", value=name, **props)
        details = _build_task_details(at, dataset, name, answers)
    slot = html.Div(details, id={"at": make_key(*at), "slot": question}, className="stack")
    return html.Div([field, slot], className="block stack")


def _build_task_details(at: Path, dataset: Dataset, name: str | None, answers: Answers) -> list[Node]:
    column = _get_plain_columns(dataset).get(name or "")
    if column is None:
        return []
    types = {"classification": "a class"}
    default_type = "classification"
    if column.kind == "number":
        types["regression"] = "a number"
        if column.distinct > _MAX_NUMERIC_CLASSES:
            default_type = "regression"
    fields = [select(answers, (*at, "type"), types, default_type, label="It is")]
    if column.values:
        outcomes = {value: value for value in column.values}
        label = "Which outcome is the good one?"
        fields.append(select(answers, (*at, "favourable"), outcomes, label=label, placeholder="needed for fairness"))
        fields.append(
            text_field(
                answers,
                *at,
                "selection_rate",
                holds="number",
                label="What share gets it?",
                placeholder="as many as the model thinks right",
                description="Such as 0.85. Every model on the slider then selects that share.",
                inputWrapperOrder=DESCRIPTION_BELOW,
            )
        )
    scores = {each.name: each.name for each in dataset.columns if each.kind == "number" and each.name != name}
    if scores and (column.distinct == 2 or column.kind == "number"):
        fields.append(
            select(
                answers,
                (*at, "score_column"),
                scores,
                label="Keep a score that you already have?",
                placeholder="no, train a new model",
                description="A column in which higher is better. It is not refitted, and the slider sits on top of it.",
                inputWrapperOrder=DESCRIPTION_BELOW,
                searchable=True,
                clearable=True,
                clearButtonProps={"aria-label": "Clear"},
            )
        )
    more = [text_field(answers, *at, "name", label="Name", placeholder=column.name)]
    if column.kind == "number" and column.distinct > 2:
        more.append(select(answers, (*at, "loss"), _LOSSES, label="Loss for a number", placeholder="squared error"))
        more.append(text_field(answers, *at, "tweedie_power", holds="number", label="Tweedie power", placeholder="1.5"))
    if column.distinct == 2:
        for path, label, placeholder in (
            ((*at, "threshold"), "Give it above this probability", "usually 0.5"),
            ((*at, "costs", "false_positive"), "Cost of wrongly giving it", "none"),
            ((*at, "costs", "false_negative"), "Cost of wrongly refusing it", "none"),
        ):
            more.append(text_field(answers, *path, holds="number", label=label, placeholder=placeholder))
    answered = answers.has_any(at, ["name", "threshold", "costs", "loss", "tweedie_power"])
    return [html.Div(fields, className="fields pairs"), more_fields(more, answered)]


def _build_fairness_details(at: Path, columns: list[Column], answers: Answers) -> list[Node]:
    if not columns:
        return []
    criterion = select(answers, (*at, "criterion"), _CRITERIA, "demographic_parity", label="Fair means")
    bands = [
        text_field(
            answers,
            *at,
            "bands",
            column.name,
            holds="numbers",
            label=f"Cut {column.name} into bands at",
            placeholder="such as 25, 60",
        )
        for column in columns
        if column.kind == "number"
    ]
    more = [
        *_build_name_and_task(at, answers, "fairness"),
        dmc.TagsInput(
            id=field_id(*at, "compare"),
            label="Compare only these groups",
            placeholder="all",
            data=columns[0].values if len(columns) == 1 else [],
            value=answers.get_list(*at, "compare") or [],
            splitChars=[],  # the name of a mix of values holds commas
        ),
        text_field(answers, *at, "reference", label="The ratio compares with", placeholder="the highest group"),
        text_field(
            answers,
            *at,
            "min_group_size",
            holds="integer",
            label="Fewest rows of a group in the ratio",
            placeholder="1",
        ),
    ]
    answered = answers.has_any(at, ["name", "of", "compare", "reference", "min_group_size"])
    return [criterion, *bands, more_fields(more, answered)]


def _build_name_and_task(at: Path, answers: Answers, default_name: str) -> list[Node]:
    return [
        text_field(answers, *at, "name", label="Name", placeholder=default_name),
        text_field(answers, *at, "of", label="Of the decisions named", placeholder="the first"),
    ]


def _fetch_columns(dataset_id: str, names: Sequence[str | None]) -> list[Column]:
    columns = {column.name: column for column in get_client().dataset(dataset_id).columns}
    return [columns[name] for name in names if name in columns]


@callback(
    Output({"at": MATCH, "slot": "column"}, "children"),
    Input({"at": MATCH, "field": "column", "holds": "text"}, "value"),
    State({"at": MATCH, "field": "column", "holds": "text"}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _show_task_details(name: str | None, component_id: dict[str, str], dataset_id: str, given: dict[str, str]) -> Node:
    at = get_path(component_id)[:-1]
    answers = Answers(given | {make_key(*at, "type"): ""})  # the type was that of the previous column
    return _build_task_details(at, get_client().dataset(dataset_id), name, answers)


@callback(
    Output({"at": MATCH, "slot": "groups"}, "children"),
    Input({"at": MATCH, "field": "groups", "holds": "text"}, "value"),
    State({"at": MATCH, "field": "groups", "holds": "text"}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _show_fairness_details(
    names: list[str], component_id: dict[str, str], dataset_id: str, given: dict[str, str]
) -> Node:
    return _build_fairness_details(get_path(component_id)[:-1], _fetch_columns(dataset_id, names), Answers(given))


@callback(
    Output("questions-blocks", "children"),
    Input({"add-question": ALL}, "n_clicks"),
    State({"at": ALL, "slot": ALL}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _add_block(_clicks: list[int], slots: list[dict[str, str]], dataset_id: str) -> Patch:
    question = require_click()["add-question"]
    dataset = get_client().dataset(dataset_id)
    return append_block(slots, lambda number: _build_block(number, question, dataset, Answers()))
