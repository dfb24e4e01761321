"""The question that sets a label's classes against one another. Its one field, `favour`, stands for type and label."""

from collections.abc import Iterable, Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback

from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import client
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.fields import field_id

_WORST, _ONE = "worst", "class:"


def _options(labels: Iterable[str]) -> list[dict[str, str]]:
    each = [{"value": _ONE + label, "label": f"{label}, against the other classes"} for label in dict.fromkeys(labels)]
    return [{"value": _WORST, "label": "The worst class, against the average"}, *each]


def field(at: Path, answers: Answers) -> dmc.Select:
    answer = answers.text(*at, "favour")
    options = _options([answer.removeprefix(_ONE)] * answer.startswith(_ONE))  # the callback below adds the others
    return dmc.Select(
        id=field_id(*at, "favour"),
        label="Whose recall matters most?",
        description="Missing fewer rows of one class costs mistakes on the others.",
        data=options,
        value=answers.choice([option["value"] for option in options], *at, "favour"),
        searchable=True,
    )


def objective_of(block: Mapping[str, Any], first_task: str | None) -> dict[str, Any]:
    label, typed = block["favour"].removeprefix(_ONE), {key: block[key] for key in block if key != "favour"}
    if block["favour"] == _WORST:
        return {"type": "worst_class", "name": "worst class", "of": first_task} | typed
    return {"type": "recall", "name": f"recall of {label}", "of": first_task, "label": label} | typed


def block_of(objective: Mapping[str, Any], first_task: str | None) -> dict[str, Any]:
    favour = {"favour": _ONE + objective["label"] if "label" in objective else _WORST}
    implied = objective_of(favour, first_task)
    return favour | {key: value for key, value in objective.items() if implied.get(key) != value}


def _classes(dataset: Dataset, names: list[str | None]) -> list[str]:
    return [value for column in dataset.columns if column.name in names for value in sorted(column.values)]


@callback(
    Output({"at": ALL, "field": "favour", "holds": "text"}, "data"),
    Input({"at": ALL, "field": "column", "holds": "text"}, "value"),
    Input({"at": ALL, "field": "favour", "holds": "text"}, "id"),
    State("dataset-id", "data"),
)
def _offer_classes(names: list[str | None], fields: list[Any], dataset_id: str) -> list[list[dict[str, str]]]:
    return [_options(_classes(client().dataset(dataset_id), names))] * len(fields) if fields else []
