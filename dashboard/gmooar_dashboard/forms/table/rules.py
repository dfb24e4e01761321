"""The fields for what the rules allow a decision: how it may use a group, and which inputs may only help or harm."""

import dash_mantine_components as dmc
from dash import html

from gmooar.io.datasets import Dataset
from gmooar_dashboard.components import Node, collapsible, hint, make_options
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.fields import field_id, select

_GROUP_USES = {
    "estimated": "It is not told the group, but may estimate it from the other columns",
    "known": "It is told the group, and may set each group its own cut-off",
    "none": "It may neither be told the group nor estimate it",
}
_MONOTONE = ("problem", "monotone")
_DIRECTIONS = {"1": "more never harms", "-1": "more never helps"}
_MOST_COLUMNS = 60


def build_group_use(answers: Answers) -> Node:
    """Build the question of how a decision may use a row's group, filled in from the `answers` so far."""
    return select(
        answers,
        ("problem", "group_use"),
        _GROUP_USES,
        "estimated",
        label="May a decision use a person's group?",
        description="Check what your rules allow. The more it may use, the less accuracy fairness costs.",
    )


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
        )
        for index, name in enumerate(names)
        if index < _MOST_COLUMNS or chosen[name]
    ]
    if not fields:
        return None
    explanation = hint("All else being equal, a higher value then never moves a decision the other way.")
    return collapsible(
        "Columns that may count only one way",
        explanation,
        html.Div(fields, className="fields"),
        open=any(chosen.values()),
    )
