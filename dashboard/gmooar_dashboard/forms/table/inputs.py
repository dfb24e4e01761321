"""The fields that choose which columns are inputs."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, no_update

from gmooar.io.datasets import Dataset
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers, make_key
from gmooar_dashboard.forms.fields import field_id

_IGNORE = ("problem", "ignore")
_INCLUDE = ("problem", "include")


def layout(dataset: Dataset, answers: Answers, is_new_dataset: bool) -> list[Node]:
    """Build the field of ignored columns and, if the table has identifiers that could be inputs, one for those.

    Args:
        dataset: The upload.
        answers: The answers so far.
        is_new_dataset: Whether those answers were about another upload. A new dataset starts with its identifiers
            ignored, beside the columns in the answers.
    """
    names = [column.name for column in dataset.columns]
    includable = [column.name for column in dataset.columns if column.identifier and column.kind != "text"]
    included = answers.get_choices(includable, *_INCLUDE)
    ignored = answers.get_choices(names, *_IGNORE)
    if is_new_dataset or make_key(*_IGNORE) not in answers:
        ignored = [column.name for column in dataset.columns if column.identifier] + ignored
    ignore = dmc.MultiSelect(
        id=field_id(*_IGNORE),
        label="Which columns should it not use?",
        description="Such as identifiers, and whatever is not known when the decision is made.",
        data=names,
        value=[name for name in dict.fromkeys(ignored) if name not in included],
        searchable=True,
    )
    include = dmc.MultiSelect(
        id=field_id(*_INCLUDE),
        label="Learn from an identifier after all?",
        description="A column in which every row has its own value is no input, unless it is chosen here.",
        data=includable,
        value=included,
        searchable=True,
    )
    return [ignore, include] if includable else [ignore]


@callback(
    Output(field_id(*_IGNORE), "value"),
    Input(field_id(*_INCLUDE), "value"),
    State(field_id(*_IGNORE), "value"),
    prevent_initial_call=True,
)
def _stop_ignoring(included: list[str], ignored: list[str]) -> Any:
    kept = [name for name in ignored if name not in included]
    return no_update if kept == ignored else kept
