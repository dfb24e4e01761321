"""Plain questions about a table: what to predict, which outcome is the good one, fair to whom.

Each block is one objective, under the path ("problem", "objectives", its number). A blank block is left out.
"""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, Patch, State, callback, html

from gmooar.spec.datasets import Column, Dataset
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, clicked, folded
from gmooar_dashboard.forms.fields import field_id, path_of

_CLASSES_BEFORE_REGRESSION = 10
_CRITERIA = {
    "demographic_parity": "The same share of each group gets the good outcome (demographic parity)",
    "equal_opportunity": "The same share of each group's truly good cases does (equal opportunity)",
    "equalized_odds": "The same share of its good cases, and of its bad ones, does (equalized odds)",
}

Given = Mapping[str, Any]


def _id(number: int | str, *name: str) -> dict[str, str]:
    return field_id("problem", "objectives", number, *name)


def _options(labels: Mapping[Any, str]) -> list[dict[str, str]]:
    return [{"value": value, "label": label} for value, label in labels.items()]


def _task_details(number: int | str, column: Column | None, given: Given) -> list[Node]:
    if column is None:
        return []
    kinds = {"classification": "a class", **({"regression": "a number"} if column.kind == "number" else {})}
    guess = (
        "regression" if column.kind == "number" and column.distinct > _CLASSES_BEFORE_REGRESSION else "classification"
    )
    kind = given.get("type", guess)
    details = [dmc.Select(id=_id(number, "type"), label="It is", data=_options(kinds), value=kind, allowDeselect=False)]
    more = [dmc.TextInput(id=_id(number, "name"), label="Name", value=given.get("name", ""), placeholder=column.name)]
    if column.values:
        good = {"label": "Which outcome is the good one?", "placeholder": "needed for fairness"}
        details.append(
            dmc.Select(id=_id(number, "favourable"), data=column.values, value=given.get("favourable"), **good)
        )
    if column.distinct == 2:
        above = {"label": "Give it above this probability", "placeholder": "0.5"}
        more.append(dmc.TextInput(id=_id(number, "threshold"), value=str(given.get("threshold", "")), **above))
    return [html.Div(details, className="fields pairs"), folded("More", html.Div(more, className="fields"))]


def _fairness_details(number: int | str, columns: list[Column], given: Given) -> list[Node]:
    if not columns:
        return []
    bands = [
        dmc.TagsInput(
            id=_id(number, "bands", column.name),
            label=f"Cut {column.name} into bands at",
            placeholder="such as 25, 60; else thirds",
            value=[f"{cut:.15g}" for cut in given.get("bands", {}).get(column.name, [])],
        )
        for column in columns
        if column.kind == "number"
    ]
    criterion = dmc.Select(
        id=_id(number, "criterion"),
        label="Fair means",
        data=_options(_CRITERIA),
        value=given.get("criterion", "demographic_parity"),
        allowDeselect=False,
    )
    more = [
        dmc.TextInput(id=_id(number, "name"), label="Name", value=given.get("name", ""), placeholder="fairness"),
        dmc.TextInput(
            id=_id(number, "of"), label="Of the decisions named", value=given.get("of", ""), placeholder="the first"
        ),
    ]
    return [criterion, *bands, folded("More", html.Div(more, className="fields"))]


def _block(number: int, dataset: Dataset, given: Given) -> html.Div:
    columns = {column.name: column for column in dataset.columns}
    common = {"data": [name for name, column in columns.items() if column.kind != "text"], "searchable": True}
    if given.get("type") == "fairness":
        groups = given.get("groups", [])
        about = "The model never sees these columns. With several, each mix of their values is a group."
        question = dmc.MultiSelect(
            id=_id(number, "groups"), label="Fair to whom?", description=about, value=groups, **common
        )
        details = _fairness_details(number, [columns[name] for name in groups], given)
        role = "fairness-details"
    else:
        name = given.get("column")
        question = dmc.Select(id=_id(number, "column"), label="What should the model predict?", value=name, **common)
        details = _task_details(number, columns.get(name or ""), given)
        role = "task-details"
    slot = html.Div(details, id={"at": question.id["at"], "slot": role}, className="stack")
    return html.Div([question, slot], className="block stack")


def layout(dataset: Dataset, given: Given) -> list[Node]:
    """`given` is the problem's spec when a run is cloned, else empty."""
    objectives = given.get("objectives", [{}, {"type": "fairness"}])
    buttons = [
        dmc.Button("Predict something else too", id="questions-add-task", variant="default", size="xs"),
        dmc.Button("Add a fairness objective", id="questions-add-fairness", variant="default", size="xs"),
    ]
    ignore = dmc.MultiSelect(
        id=field_id("problem", "ignore"),
        label="Which columns should it not use?",
        description="Such as identifiers, and whatever is not known when the decision is made.",
        data=[column.name for column in dataset.columns],
        value=given.get("ignore", [column.name for column in dataset.columns if column.identifier]),
        searchable=True,
    )
    blocks = [_block(number, dataset, objective) for number, objective in enumerate(objectives)]
    return [html.Div(blocks, id="questions-blocks", className="stack"), dmc.Group(buttons, gap="xs"), ignore]


def objectives_of(blocks: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The blocks that are filled in, as objectives, by block number."""
    objectives = {number: dict(block) for number, block in blocks.items() if "column" in block or "groups" in block}
    tasks = [objective for objective in objectives.values() if "column" in objective]
    for task in tasks:
        task.setdefault("name", task["column"])
        if task.get("type") == "regression":
            task.pop("favourable", None)
            task.pop("threshold", None)
    first = next((task["name"] for task in tasks if task.get("type") == "classification"), "a class")
    for count, fairness in enumerate((o for o in objectives.values() if "groups" in o), 1):
        fairness |= {
            "type": "fairness",
            "name": "fairness" if count == 1 else f"fairness {count}",
            "of": first,
        } | fairness
    return objectives


def _columns(dataset_id: str, names: list[str | None]) -> list[Column]:
    return [column for column in client().dataset(dataset_id).columns if column.name in names]


@callback(
    Output({"at": MATCH, "slot": "task-details"}, "children"),
    Input({"at": MATCH, "field": "column"}, "value"),
    State({"at": MATCH, "field": "column"}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _ask_about_task(name: str | None, component_id: dict[str, str], dataset_id: str) -> list[Node]:
    return _task_details(path_of(component_id)[2], next(iter(_columns(dataset_id, [name])), None), {})


@callback(
    Output({"at": MATCH, "slot": "fairness-details"}, "children"),
    Input({"at": MATCH, "field": "groups"}, "value"),
    State({"at": MATCH, "field": "groups"}, "id"),
    State({"at": MATCH, "field": "criterion"}, "value", allow_optional=True),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _ask_about_groups(
    names: list[str | None], component_id: dict[str, str], criterion: str | None, dataset_id: str
) -> list[Node]:
    given = {"criterion": criterion} if criterion else {}
    return _fairness_details(path_of(component_id)[2], _columns(dataset_id, names), given)


@callback(
    Output("questions-blocks", "children"),
    Input("questions-add-task", "n_clicks"),
    Input("questions-add-fairness", "n_clicks"),
    State({"at": ALL, "slot": ALL}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _add_block(_task: int, _fairness: int, slots: list[Any], dataset_id: str) -> Patch:
    given = {"type": "fairness"} if clicked() == "questions-add-fairness" else {}
    blocks = Patch()
    blocks.append(_block(len(slots), client().dataset(dataset_id), given))
    return blocks
