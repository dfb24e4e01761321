"""The question that sets a label's classes against one another. Its one field, `favour`, stands for type and label."""

from collections.abc import Mapping, Sequence
from typing import Any

from dash import ALL, Input, Output, State, callback, html

from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.fields import more_fields, select
from gmooar_dashboard.forms.subjects import tie
from gmooar_dashboard.forms.table.fairness import build_name_and_task

WORST = "worst"
"""The answer that favours whichever class does worst."""
_CLASS_PREFIX = "class:"


def build_fields(at: Path, dataset: Dataset, predicted: Sequence[str | None], answers: Answers) -> list[Node]:
    """Build the fields of the block at `at`, which offer the classes of the `predicted` columns."""
    question = _build_question(at, dataset, predicted, answers)
    more = more_fields("More", build_name_and_task(at, answers, "after the class"), answers.has_any(at, ["name", "of"]))
    return [html.Div(question, id={"at": make_key(*at), "slot": "favour"}), more]


def _build_question(at: Path, dataset: Dataset, predicted: Sequence[str | None], answers: Answers) -> list[Node]:
    by_name = {column.name: column for column in dataset.columns}
    columns = [by_name[name] for name in predicted if name in by_name]
    options = {WORST: "The worst class, against the average"}
    for column in columns:
        options |= {_CLASS_PREFIX + label: f"{label}, against the other classes" for label in sorted(column.values)}
    notes: list[Node] = []
    if columns:
        kept, notes = tie(answers, columns[0].name, (*at, "favour"))
        if answers.get_text(*at, "favour") != WORST:  # that answer suits any column
            answers = kept
    question = select(
        answers,
        (*at, "favour"),
        options,
        label="Whose recall matters most?",
        placeholder="Choose a class",
        description="Recall is the share of a class that the model finds. Finding more of one costs other mistakes.",
        searchable=True,
    )
    return [question, *notes]


def to_objective(block: Mapping[str, Any], default_task: str | None) -> dict[str, Any]:
    """Convert a block's values to a `recall` or `worst_class` objective, of `default_task` unless it names another."""
    given = {field: value for field, value in block.items() if field != "favour"}
    if block["favour"] == WORST:
        return {"type": "worst_class", "name": "worst class", "of": default_task} | given
    label = block["favour"].removeprefix(_CLASS_PREFIX)
    return {"type": "recall", "name": f"recall of {label}", "of": default_task, "label": label} | given


def to_block(objective: Mapping[str, Any], default_task: str | None) -> dict[str, Any]:
    """Convert such an objective to a block's values, without what `to_objective` would fill in."""
    block = {"favour": _CLASS_PREFIX + objective["label"] if "label" in objective else WORST}
    defaults = to_objective(block, default_task)
    return block | {field: value for field, value in objective.items() if defaults.get(field) != value}


@callback(
    Output({"at": ALL, "slot": "favour"}, "children"),
    Input({"at": ALL, "field": "column", "holds": "text"}, "value"),
    State({"at": ALL, "slot": "favour"}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _offer_classes(
    predicted: list[str | None], slots: list[dict[str, str]], dataset_id: str, given: dict[str, str]
) -> list[list[Node]]:
    if not slots:
        return []
    dataset = get_client().dataset(dataset_id)
    return [_build_question(tuple(slot["at"].split("/")), dataset, predicted, Answers(given)) for slot in slots]
