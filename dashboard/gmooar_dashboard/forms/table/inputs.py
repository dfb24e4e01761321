"""The fields that choose which columns are inputs, and which way they may count."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, html, no_update

from gmooar.io.datasets import Dataset
from gmooar_dashboard.components import Node, collapsible, hint, make_options
from gmooar_dashboard.forms.answers import Answers, make_key
from gmooar_dashboard.forms.fields import field_id, multi_select

_IGNORE = ("problem", "ignore")
_INCLUDE = ("problem", "include")
_MONOTONE = ("problem", "monotone")
_DIRECTIONS = {"1": "more never harms", "-1": "more never helps"}
_MOST_COLUMNS = 60


def _list_identifiers(dataset: Dataset) -> list[str]:
    """List the identifiers that could be inputs as they are. Text needs an encoder, and is asked about there."""
    return [column.name for column in dataset.columns if column.identifier and column.kind not in ("text", "image")]


def build_ignore(dataset: Dataset, answers: Answers) -> Node:
    """Build the field of ignored columns, which starts with the `dataset`'s identifiers unless it is in `answers`."""
    field = multi_select(
        answers,
        _IGNORE,
        [column.name for column in dataset.columns],
        label="Which columns should it not use?",
        placeholder="none",
        description="It learns from all others. Leave out whatever is not known yet when the decision is made.",
    )
    if make_key(*_IGNORE) not in answers:
        field.value = [name for name in _list_identifiers(dataset) if name not in (answers.get_list(*_INCLUDE) or [])]
    return field


def build_include(dataset: Dataset, answers: Answers) -> Node:
    """Build the collapsed field that makes some of a `dataset`'s identifiers inputs, if it has any."""
    identifiers = _list_identifiers(dataset)
    if not identifiers:
        return None
    field = multi_select(
        answers,
        _INCLUDE,
        identifiers,
        label="Learn from an identifier after all?",
        placeholder="none",
        description="A column in which every row has its own value is no input, unless it is chosen here.",
    )
    return collapsible("Identifiers", field, open=bool(field.value))


def build_monotone(dataset: Dataset, answers: Answers) -> Node:
    """Build a collapsed field for each of a `dataset`'s first ordered columns, and for any other in the `answers`."""
    names = [column.name for column in dataset.columns if column.kind in ("number", "date") and not column.identifier]
    chosen = {name: answers.get_choice(list(_DIRECTIONS), *_MONOTONE, name) for name in names}
    fields = [
        dmc.Select(
            id=field_id(*_MONOTONE, name, holds="integer"),
            label=f"Direction of {name}",
            data=make_options(_DIRECTIONS),
            value=chosen[name],
            placeholder="either way",
            clearable=True,
            clearButtonProps={"aria-label": "Clear"},
        )
        for index, name in enumerate(names)
        if index < _MOST_COLUMNS or chosen[name]
    ]
    if not fields:
        return None
    explanation = hint("Such as “more income never harms”. That then holds for every model on the slider.")
    return collapsible(
        "Columns that may count only one way",
        explanation,
        html.Div(fields, className="fields"),
        open=any(chosen.values()),
    )


@callback(
    Output(field_id(*_IGNORE), "value"),
    Input(field_id(*_INCLUDE), "value"),
    State(field_id(*_IGNORE), "value"),
    prevent_initial_call=True,
)
def _stop_ignoring(included: list[str], ignored: list[str]) -> Any:
    kept = [name for name in ignored if name not in included]
    return no_update if kept == ignored else kept
