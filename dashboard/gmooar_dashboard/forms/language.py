"""The form for a table of texts: which language model to tune, and what it should do.

A block's field `aim` holds its objective's type. A block without one is left out.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, Patch, State, callback, html

from gmooar.io.datasets import Dataset
from gmooar.limits import FEWEST_TEXTS
from gmooar.schema.pretrained import USUAL_MODELS
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, collapsible, hint, require_click
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.base import DatasetForm, Objectives
from gmooar_dashboard.forms.blocks import FollowUp, append_block, build_frame
from gmooar_dashboard.forms.fields import Schema, build_from_schema, more_fields, select, text_field
from gmooar_dashboard.forms.mistakes import Mistake
from gmooar_dashboard.forms.subjects import tie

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
_CONTEXT_COLUMNS = {"prompt", "system", "system_prompt"}
_WORDING: dict[Path, dict[str, Any]] = {
    ("problem", "max_length"): {"label": "Longest text, in tokens"},
    ("problem", "held_out_rows"): {"label": "Rows to hold out"},
    ("problem", "split_seed"): {"label": "Seed of the split", "description": "Another seed deals the rows anew."},
}


class LanguageForm(DatasetForm):
    """Asks for a base model, and for objectives on columns of texts."""

    kind = "language-model"
    title = "Tuning a language model"
    summary = "Teach it to write like your texts, and slide between their styles."
    blocks_key = _BLOCKS

    def suits(self, dataset: Dataset) -> bool:
        """Tell whether the upload has texts."""
        return self.recognizes(dataset) or any(each.kind == "text" and not each.identifier for each in dataset.columns)

    def recognizes(self, dataset: Dataset) -> bool:
        """Tell whether the upload holds only texts beside any prompts, or has TRL's column names.

        A column `completion` with a few values, such as yes and no, is a label and does not count.
        """
        kinds = {column.kind for column in dataset.columns if column.name.casefold() not in _CONTEXT_COLUMNS}
        if kinds == {"text"} or dataset.options.lines:
            return True
        return any(
            column.name.casefold() in _TRL_COLUMNS
            for column in dataset.columns
            if column.kind in ("text", "category") and column.distinct >= FEWEST_TEXTS
        )

    def build(self, schema: Schema, dataset: Dataset, models: list[str], answers: Answers) -> list[Node]:
        """Build one card for the objectives, which are suggested if there are none, and one for the base model."""
        if not answers.has_any((), [_BLOCKS]):
            answers = Answers(answers | _suggest_blocks(dataset))
        answered = [key for key, text in answers.items() if text]
        numbers = sorted({0, 1} | {int(match[1]) for match in filter(None, map(_AIM_KEY.fullmatch, answered))})
        blocks = [_build_block(number, dataset, answers) for number in numbers]
        objectives = card(
            "What to balance",
            hint("Choose two or more objectives. Each becomes an end of the slider."),
            html.Div(blocks, id="aims-blocks", className="stack"),
            dmc.Group(dmc.Button("Add an objective", id="aims-add", variant="default", size="xs", className="add")),
            _build_system(dataset, answers),
        )
        offered = {name: name for name in models if USUAL_MODELS.get(name) in ("language", None)}
        asked = ("dataset", "read", "model", "objectives", "system")
        others = build_from_schema(schema, ("problem",), answers, skip=asked, wording=_WORDING)
        is_open = answers.has_any(("problem",), schema["properties"].keys() - {"kind", *asked})
        base_model = card(
            "What to start from",
            select(answers, ("problem", "model"), offered, next(iter(offered), None), label="The base model"),
            collapsible("Length of texts, and rows to test on", others, open=is_open),
        )
        return [objectives, base_model]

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
        """Convert objectives to blocks, leaving out a default name or beta."""
        blocks = {}
        for number, objective in enumerate(objectives):
            block = {"aim" if field == "type" else field: value for field, value in objective.items()}
            defaults = {"name": _make_default_name(block), "beta": 0.1}
            block["prompt"] = block.get("prompt") or ""
            blocks[number] = {field: value for field, value in block.items() if defaults.get(field) != value}
        return blocks

    def validate(self, objectives: Objectives, paths: Sequence[Path], dataset: Dataset) -> list[Mistake]:
        """Check that there are two objectives with their own names, and that one or more learn from a column."""
        mistakes = self.find_repeated_names(objectives)
        if len(objectives) < 2:
            blank = [path for path in paths if path[-1] == "aim" and path[1] not in objectives]
            mistakes.append(Mistake(blank[:2], "A trade-off needs two objectives.", is_omission=True))
        elif all(objective["type"] == "stay" for objective in objectives.values()):
            message = "The base model is the best at staying near itself: have one objective learn from your texts."
            return [Mistake([(_BLOCKS, next(iter(objectives)), "aim")], message)]
        for number, objective in objectives.items():
            for field in _COLUMN_FIELDS[objective["type"]]:
                if field not in objective and objective["type"] != "stay":
                    mistakes.append(Mistake([(_BLOCKS, number, field)], "Choose a column.", is_omission=True))
        return mistakes


def _build_system(dataset: Dataset, answers: Answers) -> Node:
    """Build the choice of a column of system messages, unless the file has only one column."""
    if len(dataset.columns) < 2:
        return None
    return select(
        answers,
        ("problem", "system"),
        {column.name: column.name for column in dataset.columns} | {"false": "none"},
        holds="text or false",
        label="System messages are in",
        placeholder="a column named system, if there is one",
        description="Instructions that come before each prompt, such as “Answer briefly”.",
    )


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
        texts = [each.name for each in dataset.columns if each.kind == "text" or dataset.options.lines]
        texts = [name for name in texts if name.casefold() not in _CONTEXT_COLUMNS]
        imitated = trl_columns[:1] or texts[:2]
        blocks = [{"aim": "imitate", "column": name} for name in imitated] or [{"aim": "imitate"}]
    if len(blocks) == 1:
        blocks.append({"aim": "stay"})
    return Answers.from_nested({_BLOCKS: dict(enumerate(blocks))})


def _build_details(at: Path, dataset: Dataset, aim: str | None, answers: Answers) -> list[Node]:
    if aim is None:
        return []
    columns = {column.name: column.name for column in dataset.columns}
    answers, notes = tie(answers, aim, at)
    if aim != "stay":
        prompt = next((name for name in columns if name.casefold() == "prompt"), "")
        answers.setdefault(make_key(*at, "prompt"), prompt)
    inherited = "the other objectives'" if aim == "stay" else None
    fields = [
        select(answers, (*at, field), columns, label=label, placeholder=inherited or "Choose a column", searchable=True)
        for field, label in _COLUMN_FIELDS[aim].items()
    ]
    fields.append(
        select(answers, (*at, "prompt"), columns, label="After the prompts in", placeholder=inherited or "none")
    )
    more = [text_field(answers, *at, "name", label="Name", placeholder="base" if aim == "stay" else "after its texts")]
    if aim == "prefer":
        more.append(text_field(answers, *at, "beta", holds="number", label="Beta", placeholder="0.1"))
    return [
        html.Div(fields, className="fields pairs"),
        more_fields("More", more, answers.has_any(at, ["name", "beta"])),
        *notes,
    ]


def _build_block(number: int, dataset: Dataset, answers: Answers) -> html.Div:
    at = (_BLOCKS, str(number))
    aim = select(answers, (*at, "aim"), _AIMS, label="What should it do?")
    details = _AFTER_AIM.build_slot(at, dataset, aim.value, answers)
    return build_frame(at, "aim", f"Objective {number + 1}", aim, details)


_AFTER_AIM = FollowUp("aim", _build_details)


@callback(
    Output("aims-blocks", "children"),
    Input("aims-add", "n_clicks"),
    State({"block": ALL}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _add_block(_clicks: int, ids: list[dict[str, str]], dataset_id: str) -> Patch:
    require_click()
    dataset = get_client().dataset(dataset_id)
    return append_block(ids, lambda number: _build_block(number, dataset, Answers()))
