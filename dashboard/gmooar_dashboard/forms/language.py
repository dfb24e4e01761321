"""The form for a table of texts: which language model to tune, and what it should do.

A block's field `aim` holds its objective's type. A block without one is left out.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, Patch, State, callback, html

from gmooar.io.datasets import Dataset
from gmooar.limits import FEWEST_TEXTS
from gmooar.schema.pretrained import USUAL_MODELS
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, require_click
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.base import DatasetForm, Objectives
from gmooar_dashboard.forms.errors import FieldErrors
from gmooar_dashboard.forms.fields import (
    Schema,
    append_block,
    build_from_schema,
    get_path,
    more_fields,
    select,
    text_field,
)

_BLOCKS = "aims"
_AIM_KEY = re.compile(_BLOCKS + r"/([0-9]{1,3})/aim")
_AIMS = {
    "imitate": "Write like the texts of a column",
    "prefer": "Prefer one column's texts to another's",
    "stay": "Stay near the base model",
}
_COLUMN_FIELDS = {
    "imitate": {"column": "The texts"},
    "prefer": {"chosen": "The better texts", "rejected": "The worse texts"},
    "stay": {"column": "On these texts"},
}
_TRL_COLUMNS = {"chosen", "completion", "messages"}


class LanguageForm(DatasetForm):
    """Asks for a base model, and for objectives on columns of texts."""

    kind = "language-model"
    blocks_key = _BLOCKS

    def recognizes(self, dataset: Dataset) -> bool:
        """Tell whether the upload holds only texts, or has TRL's column names.

        A column `completion` with a few values, such as yes and no, is a label and does not count.
        """
        if {column.kind for column in dataset.columns} == {"text"} or dataset.options.lines:
            return True
        return any(
            column.name.casefold() in _TRL_COLUMNS
            for column in dataset.columns
            if column.kind in ("text", "category") and column.distinct >= FEWEST_TEXTS
        )

    def build(
        self, schema: Schema, dataset: Dataset, models: list[str], answers: Answers, is_new_dataset: bool
    ) -> list[Node]:
        """Build the choice of base model and the objectives' blocks, which are suggested if no column is chosen."""
        columns = [column.name for column in dataset.columns]
        block_answers = {key: text for key, text in answers.items() if key.startswith(f"{_BLOCKS}/")}
        if not any(text in columns for text in block_answers.values()):
            other_answers = {key: text for key, text in answers.items() if key not in block_answers}
            answers = Answers(other_answers | _suggest_blocks(dataset))
        offered = {name: name for name in models if USUAL_MODELS.get(name) in ("language", None)}
        matches = filter(None, map(_AIM_KEY.fullmatch, answers))
        numbers = sorted({0, 1} | {int(match[1]) for match in matches})
        return [
            select(answers, ("problem", "model"), offered, next(iter(offered), None), label="The base model"),
            html.Div(
                [_build_block(number, dataset, answers) for number in numbers], id="aims-blocks", className="stack"
            ),
            dmc.Group(dmc.Button("Add an objective", id="aims-add", variant="default", size="xs")),
            build_from_schema(schema, ("problem",), answers, skip=("dataset", "read", "model", "objectives")),
        ]

    def to_objectives(self, blocks: Mapping[str, dict[str, Any]]) -> Objectives:
        """Convert each block that has an aim to an objective of that type, with a default name."""
        objectives = {}
        for number, block in blocks.items():
            if "aim" in block:
                # A blank prompt means none, whereas a spec without `prompt` would use the column of that name.
                defaults = {"type": block["aim"], "name": _make_default_name(block), "prompt": False}
                objectives[number] = defaults | {field: value for field, value in block.items() if field != "aim"}
        return objectives

    def to_blocks(self, objectives: Sequence[Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
        """Convert objectives to blocks, leaving out a default name, prompt or beta."""
        blocks = {}
        for number, objective in enumerate(objectives):
            block = {"aim" if field == "type" else field: value for field, value in objective.items()}
            defaults = {"name": _make_default_name(block), "prompt": False, "beta": 0.1}
            blocks[number] = {field: value for field, value in block.items() if defaults.get(field) != value}
        return blocks

    def validate(self, objectives: Objectives, paths: Sequence[Path]) -> FieldErrors:
        """Check that there are two objectives, and that each has its columns unless it stays near the base model."""
        if len(objectives) < 2:
            blank = [path for path in paths if path[-1] == "aim" and path[1] not in objectives]
            return dict.fromkeys(blank or [()], "A trade-off needs two objectives.")
        return {
            (_BLOCKS, number, field): "Choose a column."
            for number, objective in objectives.items()
            for field in _COLUMN_FIELDS[objective["type"]]
            if field not in objective and objective["type"] != "stay"
        }


def _make_default_name(block: Mapping[str, Any]) -> str:
    if block["aim"] == "stay":
        return "base"
    return block.get("column") or block.get("chosen") or block["aim"]


def _suggest_blocks(dataset: Dataset) -> Answers:
    """Suggest two objectives from the columns. If those give only one, the other is to stay near the base model."""
    names = {column.name.casefold(): column.name for column in dataset.columns}
    if "chosen" in names and "rejected" in names:
        blocks = [{"aim": "prefer", "chosen": names["chosen"], "rejected": names["rejected"]}]
    else:
        trl_columns = [names[name] for name in ("completion", "messages") if name in names]
        texts = [
            each.name
            for each in dataset.columns
            if (each.kind == "text" or dataset.options.lines)
            and each.name not in (names.get("prompt"), names.get("system"))
        ]
        imitated = trl_columns[:1] or texts[:2]
        blocks = [{"aim": "imitate", "column": name} for name in imitated] or [{"aim": "imitate"}]
    if "prompt" in names:
        blocks = [block | {"prompt": names["prompt"]} for block in blocks]
    if len(blocks) == 1:
        blocks.append({"aim": "stay"})
    return Answers.from_nested({_BLOCKS: dict(enumerate(blocks))})


def _build_details(at: Path, aim: str | None, dataset: Dataset, answers: Answers) -> list[Node]:
    if aim is None:
        return []
    columns = {column.name: column.name for column in dataset.columns}
    inherited = "the other objectives'" if aim == "stay" else None
    fields = [
        select(answers, (*at, field), columns, label=label, placeholder=inherited, searchable=True)
        for field, label in _COLUMN_FIELDS[aim].items()
    ]
    fields.append(
        select(answers, (*at, "prompt"), columns, label="After the prompts in", placeholder=inherited or "none")
    )
    more = [text_field(answers, *at, "name", label="Name", placeholder="base" if aim == "stay" else "after its texts")]
    if aim == "prefer":
        more.append(text_field(answers, *at, "beta", holds="number", label="Beta", placeholder="0.1"))
    return [html.Div(fields, className="fields"), more_fields(more, answers.has_any(at, ["name", "beta"]))]


def _build_block(number: int, dataset: Dataset, answers: Answers) -> html.Div:
    at = (_BLOCKS, str(number))
    aim = select(answers, (*at, "aim"), _AIMS, label="What should it do?")
    details = _build_details(at, aim.value, dataset, answers)
    slot = html.Div(details, id={"at": make_key(*at), "part": "aim"}, className="stack")
    return html.Div([aim, slot], className="block stack")


@callback(
    Output({"at": MATCH, "part": "aim"}, "children"),
    Input({"at": MATCH, "field": "aim", "holds": "text"}, "value"),
    State({"at": MATCH, "field": "aim", "holds": "text"}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _show_details(aim: str | None, component_id: dict[str, str], dataset_id: str, given: dict[str, str]) -> Node:
    at = get_path(component_id)[:-1]
    answers = Answers(given)
    if aim == "stay":  # start from the other objectives' texts, and not from the previous aim's
        answers.update({make_key(*at, "column"): "", make_key(*at, "prompt"): ""})
    return _build_details(at, aim, get_client().dataset(dataset_id), answers)


@callback(
    Output("aims-blocks", "children"),
    Input("aims-add", "n_clicks"),
    State({"at": ALL, "part": "aim"}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _add_block(_clicks: int, slots: list[dict[str, str]], dataset_id: str) -> Patch:
    require_click()
    dataset = get_client().dataset(dataset_id)
    return append_block(slots, lambda number: _build_block(number, dataset, Answers()))
