"""The question that sets a label's classes against one another. Its one field, `favour`, stands for type and label."""

from collections.abc import Iterable, Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback

from gmooar_dashboard.api import get_client
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.fields import field_id

_WORST = "worst"
_CLASS_PREFIX = "class:"


def build_field(at: Path, answers: Answers) -> dmc.Select:
    """Build the select of the block at `at`. It offers the answered class, and a callback adds the others."""
    answer = answers.get_text(*at, "favour")
    options = _make_options([answer.removeprefix(_CLASS_PREFIX)] if answer.startswith(_CLASS_PREFIX) else [])
    return dmc.Select(
        id=field_id(*at, "favour"),
        label="Whose recall matters most?",
        description="Missing fewer rows of one class costs mistakes on the others.",
        data=options,
        value=answers.get_choice([option["value"] for option in options], *at, "favour"),
        searchable=True,
    )


def to_objective(block: Mapping[str, Any], default_task: str | None) -> dict[str, Any]:
    """Convert a block's values to a `recall` or `worst_class` objective, of `default_task` unless it names another."""
    given = {field: value for field, value in block.items() if field != "favour"}
    if block["favour"] == _WORST:
        return {"type": "worst_class", "name": "worst class", "of": default_task} | given
    label = block["favour"].removeprefix(_CLASS_PREFIX)
    return {"type": "recall", "name": f"recall of {label}", "of": default_task, "label": label} | given


def to_block(objective: Mapping[str, Any], default_task: str | None) -> dict[str, Any]:
    """Convert such an objective to a block's values, without what `to_objective` would fill in."""
    block = {"favour": _CLASS_PREFIX + objective["label"] if "label" in objective else _WORST}
    defaults = to_objective(block, default_task)
    return block | {field: value for field, value in objective.items() if defaults.get(field) != value}


def _make_options(labels: Iterable[str]) -> list[dict[str, str]]:
    options = [{"value": _WORST, "label": "The worst class, against the average"}]
    for label in dict.fromkeys(labels):
        options.append({"value": _CLASS_PREFIX + label, "label": f"{label}, against the other classes"})
    return options


@callback(
    Output({"at": ALL, "field": "favour", "holds": "text"}, "data"),
    Input({"at": ALL, "field": "column", "holds": "text"}, "value"),
    Input({"at": ALL, "field": "favour", "holds": "text"}, "id"),
    State("dataset-id", "data"),
)
def _offer_classes(predicted: list[str | None], fields: list[Any], dataset_id: str) -> list[list[dict[str, str]]]:
    if not fields:
        return []
    columns = [column for column in get_client().dataset(dataset_id).columns if column.name in predicted]
    options = _make_options(label for column in columns for label in sorted(column.values))
    return [options for _ in fields]
