"""Plain questions about a table of texts: which model to tune, and what it should do.

Each block is one objective, under the path (BLOCKS, its number). One with no type is left out.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, Patch, State, callback, html

from gmooar.io.datasets import Dataset
from gmooar.limits import FEWEST_TEXTS
from gmooar.schema.pretrained import USUAL_MODELS
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, clicked
from gmooar_dashboard.forms.answers import Answers, Path, key_of
from gmooar_dashboard.forms.fields import Schema, appended, from_schema, more_fields, path_of, select, text_field
from gmooar_dashboard.forms.mistakes import Mistakes

KIND = "language-model"
BLOCKS = "aims"

_TYPES = {
    "imitate": "Write like the texts of a column",
    "prefer": "Prefer one column's texts to another's",
    "stay": "Stay near the base model",
}
_COLUMNS = {
    "imitate": {"column": "The texts"},
    "prefer": {"chosen": "The better texts", "rejected": "The worse texts"},
    "stay": {"column": "On these texts"},
}
_QUESTION = re.compile(BLOCKS + r"/([0-9]{1,3})/aim")
_TRL_COLUMNS = {"chosen", "completion", "messages"}


def holds_only_texts(dataset: Dataset) -> bool:
    """Or else is laid out as TRL's are. A column `completion` of yes and no is a label, and no sign of that."""
    varied = {
        c.name.casefold() for c in dataset.columns if c.kind in ("text", "category") and c.distinct >= FEWEST_TEXTS
    }
    return {column.kind for column in dataset.columns} == {"text"} or not _TRL_COLUMNS.isdisjoint(varied)


def _suggested(dataset: Dataset) -> Answers:
    names = {column.name.casefold(): column.name for column in dataset.columns}
    texts = [column.name for column in dataset.columns if column.kind == "text" and column.name != names.get("prompt")]
    if names.keys() >= {"chosen", "rejected"}:
        blocks = [{"aim": "prefer", "chosen": names["chosen"], "rejected": names["rejected"]}]
    else:
        usual = [names[name] for name in ("completion", "messages") if name in names]
        blocks = [{"aim": "imitate", "column": name} for name in usual[:1] or texts[:2]] or [{"aim": "imitate"}]
    blocks = [block | ({"prompt": names["prompt"]} if "prompt" in names else {}) for block in blocks]
    return Answers.of({BLOCKS: dict(enumerate([*blocks, {"aim": "stay"}][:2]))})


def _details(at: Path, aim: str | None, dataset: Dataset, answers: Answers) -> list[Node]:
    if aim is None:
        return []
    columns = {column.name: column.name for column in dataset.columns}
    blank = "the other objectives'" if aim == "stay" else None
    fields = [
        select(answers, (*at, field), columns, label=label, placeholder=blank, searchable=True)
        for field, label in _COLUMNS[aim].items()
    ]
    fields += [select(answers, (*at, "prompt"), columns, label="After the prompts in", placeholder=blank or "none")]
    more = [text_field(answers, *at, "name", label="Name", placeholder="base" if blank else "after its texts")]
    more += [text_field(answers, *at, "beta", holds="number", label="Beta", placeholder="0.1")] * (aim == "prefer")
    return [html.Div(fields, className="fields"), more_fields(more, answers.has(at, ["name", "beta"]))]


def _block(number: int, dataset: Dataset, answers: Answers) -> html.Div:
    at = (BLOCKS, str(number))
    field = select(answers, (*at, "aim"), _TYPES, label="What should it do?")
    slot = html.Div(
        _details(at, field.value, dataset, answers), id={"at": key_of(*at), "part": "aim"}, className="stack"
    )
    return html.Div([field, slot], className="block stack")


def layout(schema: Schema, dataset: Dataset, offered: list[str], answers: Answers) -> list[Node]:
    names = [column.name for column in dataset.columns]
    if not any(key.startswith(f"{BLOCKS}/") and text in names for key, text in answers.items()):
        answers = Answers({k: v for k, v in answers.items() if not k.startswith(f"{BLOCKS}/")} | _suggested(dataset))
    models = {name: name for name in offered if USUAL_MODELS.get(name) in ("language", None)}
    model = select(answers, ("problem", "model"), models, next(iter(models), None), label="The base model")
    numbers = sorted({0, 1} | {int(match[1]) for key in answers if (match := _QUESTION.fullmatch(key))})
    return [
        model,
        html.Div([_block(number, dataset, answers) for number in numbers], id="aims-blocks", className="stack"),
        dmc.Group(dmc.Button("Add an objective", id="aims-add", variant="default", size="xs")),
        from_schema(schema, ("problem",), answers, skip=("dataset", "read", "model", "objectives")),
    ]


def objectives_of(blocks: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """By block number. A blank prompt means none, where a spec's would mean the column `prompt`."""
    return {
        number: {"type": block["aim"], "name": _usual_name(block), "prompt": False}
        | {field: value for field, value in block.items() if field != "aim"}
        for number, block in blocks.items()
        if "aim" in block
    }


def _usual_name(block: Mapping[str, Any]) -> str:
    return "base" if block["aim"] == "stay" else block.get("column") or block.get("chosen") or block["aim"]


def blocks_of(objectives: Sequence[Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
    """The reverse of `objectives_of`."""
    blocks = [{"aim" if field == "type" else field: value for field, value in each.items()} for each in objectives]
    implied = ({"name": _usual_name(block), "prompt": False, "beta": 0.1} for block in blocks)
    return {
        number: {field: value for field, value in block.items() if usual.get(field) != value}
        for number, (block, usual) in enumerate(zip(blocks, implied, strict=True))
    }


def mistakes_in(objectives: Mapping[str, Mapping[str, Any]], paths: Sequence[Path]) -> Mistakes:
    if len(objectives) < 2:
        blank = [path for path in paths if path[-1] == "aim" and path[1] not in objectives]
        return dict.fromkeys(blank or [()], "A trade-off needs two objectives.")
    return {
        (BLOCKS, number, field): "Choose a column."
        for number, objective in objectives.items()
        for field in _COLUMNS[objective["type"]]
        if field not in objective and objective["type"] != "stay"
    }


@callback(
    Output({"at": MATCH, "part": "aim"}, "children"),
    Input({"at": MATCH, "field": "aim", "holds": "text"}, "value"),
    State({"at": MATCH, "field": "aim", "holds": "text"}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _ask_about_aim(aim: str | None, component_id: dict[str, str], dataset_id: str, given: dict[str, str]) -> Node:
    at = path_of(component_id)[:-1]
    answers = Answers(given | {key_of(*at, field): "" for field in ("column", "prompt") if aim == "stay"})
    return _details(at, aim, client().dataset(dataset_id), answers)


@callback(
    Output("aims-blocks", "children"),
    Input("aims-add", "n_clicks"),
    State({"at": ALL, "part": "aim"}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _add_block(_: int, slots: list[dict[str, str]], dataset_id: str) -> Patch:
    clicked()
    return appended(slots, lambda number: _block(number, client().dataset(dataset_id), Answers()))
