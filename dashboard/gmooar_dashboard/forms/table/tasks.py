"""The fields of an objective that predicts a column, with the policy that turns predictions into decisions."""

from dash import html

from gmooar.io.datasets import Column, Dataset
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.blocks import FollowUp
from gmooar_dashboard.forms.fields import more_fields, select, text_field
from gmooar_dashboard.forms.subjects import tie

_MAX_NUMERIC_CLASSES = 10  # a numeric column with more values is taken for a regression
_LOSSES = {
    "squared_error": "Any number (squared error)",
    "poisson": "A count (Poisson)",
    "tweedie": "An amount that is often 0 (Tweedie)",
}


def get_plain_columns(dataset: Dataset) -> dict[str, Column]:
    """Return by name the columns that can be labels or groups: all but texts and images."""
    return {column.name: column for column in dataset.columns if column.kind not in ("text", "image")}


def find_sole_label(dataset: Dataset) -> str | None:
    """Name the label of a table that has nothing else beside its images or texts, and so has no groups."""
    columns = get_plain_columns(dataset)
    names = [name for name, column in columns.items() if not column.identifier]
    return names[0] if len(names) == 1 and len(columns) < len(dataset.columns) else None


def build_fields(at: Path, dataset: Dataset, answers: Answers) -> list[Node]:
    """Build the choice of column for the block at `at`, and the questions that follow from it."""
    names = {name: name for name in get_plain_columns(dataset)}
    label = "What should the model predict?"
    column = select(answers, (*at, "column"), names, label=label, placeholder="Choose a column", searchable=True)
    return [column, _AFTER_COLUMN.build_slot(at, dataset, column.value, answers)]


def _build_details(at: Path, dataset: Dataset, name: str | None, answers: Answers) -> list[Node]:
    column = get_plain_columns(dataset).get(name or "")
    if column is None:
        return []
    answers, notes = tie(answers, (column.name, column.kind), at)
    types = {"classification": "a class", "regression": "a number"}
    is_number = column.kind == "number"
    usual = "regression" if is_number and column.distinct > _MAX_NUMERIC_CLASSES else "classification"
    task_type = select(answers if is_number else Answers(), (*at, "type"), types, usual, label="Predict it as")
    answers[make_key(*at, "column")] = column.name
    policy = _AFTER_TYPE.build_slot(at, dataset, task_type.value, answers)
    return [html.Div(task_type, hidden=not is_number), policy, *notes]


def _build_policy(at: Path, dataset: Dataset, task_type: str, answers: Answers) -> list[Node]:
    """Build the fields that apply to this type of task."""
    column = get_plain_columns(dataset).get(answers.get_text(*at, "column"))
    if column is None:
        return []
    is_regression = task_type == "regression"
    is_binary = not is_regression and column.distinct == 2
    first, optional, more = [], [], []
    if is_regression:
        optional.append(select(answers, (*at, "loss"), _LOSSES, "squared_error", label="What sort of number is it?"))
        more.append(text_field(answers, *at, "tweedie_power", holds="number", label="Tweedie power", placeholder="1.5"))
    elif column.values and find_sole_label(dataset):
        more += [_build_good_outcome(at, column, answers), _build_share(at, answers)]
    elif column.values:
        first.append(_build_good_outcome(at, column, answers))
        optional.append(_build_share(at, answers))
    scores = [each.name for each in dataset.columns if each.kind == "number" and each.name != column.name]
    if scores and (is_binary or is_regression):
        optional.append(_build_score(at, scores, answers))
    if is_binary:
        more += _build_costs(at, answers)
    more.append(text_field(answers, *at, "name", label="Name", placeholder=column.name))
    title = "Costs of mistakes, threshold and name" if is_binary else "More"
    is_open = any(field.value for field in more)
    # forms.css goes by the class to offer only the criteria of fairness that apply.
    return [*first, html.Div(optional, className=f"fields pairs {task_type}"), more_fields(title, more, is_open)]


def _build_good_outcome(at: Path, column: Column, answers: Answers) -> Node:
    return select(
        answers,
        (*at, "favourable"),
        {value: value for value in column.values},
        label="Which outcome is the good one?",
        placeholder="Choose a value",
        description="The one that a person hopes for. Fairness compares who gets it.",
    )


def _build_share(at: Path, answers: Answers) -> Node:
    return text_field(
        answers,
        *at,
        "selection_rate",
        holds="share",
        label="What share gets it?",
        placeholder="as many as the model thinks right",
        description="Optional, such as 85%. Every model on the slider then selects that share.",
    )


def _build_score(at: Path, columns: list[str], answers: Answers) -> Node:
    return select(
        answers,
        (*at, "score_column"),
        {name: name for name in columns},
        label="Keep a score that you already have?",
        placeholder="no, train a new model",
        description="A column in which higher is better. The slider then adjusts it, in place of a new model.",
        searchable=True,
    )


def _build_costs(at: Path, answers: Answers) -> list[Node]:
    costs = {"false_positive": "Cost of wrongly giving it", "false_negative": "Cost of wrongly refusing it"}
    fields = [
        text_field(answers, *at, "costs", name, holds="number", label=label, placeholder="none")
        for name, label in costs.items()
    ]
    label = "Give it above this probability"
    return [*fields, text_field(answers, *at, "threshold", holds="share", label=label, placeholder="usually 50%")]


_AFTER_COLUMN = FollowUp("column", _build_details)
_AFTER_TYPE = FollowUp("type", _build_policy)
