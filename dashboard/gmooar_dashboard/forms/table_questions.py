"""Plain questions about a table: what to predict, which outcome is the good one, fair to whom.

Each block is one objective, under the path ("objectives", its number). A blank block is left out.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, Patch, State, callback, html, no_update

from gmooar.io.datasets import Column, Dataset
from gmooar.schema.base import Groups
from gmooar.tabular.objective_specs.fairness import CRITERIA, REGRESSION_CRITERIA
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, clicked
from gmooar_dashboard.forms import class_questions
from gmooar_dashboard.forms.answers import Answers, Path, key_of
from gmooar_dashboard.forms.fields import appended, field_id, more_fields, path_of, select, text_field
from gmooar_dashboard.forms.mistakes import Mistakes

KIND = "table"
BLOCKS = "objectives"

_CLASSES_BEFORE_REGRESSION = 10
_CRITERIA = {
    "demographic_parity": "Demographic parity: the same share of each group gets the good outcome, or the same mean",
    "equal_opportunity": "Equal opportunity: the same share of each group's truly good cases gets it",
    "equalized_odds": "Equalized odds: the same share of its good cases gets it, and of its bad ones",
    "error_parity": "Error parity: a predicted number is as accurate for each group",
}

_QUESTION = re.compile(r"objectives/([0-9]{1,3})/(column|groups|favour)")
_ADDING = {
    "column": "Predict something else too",
    "groups": "Add a fairness objective",
    "favour": "Favour a class",
}
_IGNORE, _INCLUDE = ("problem", "ignore"), ("problem", "include")


def _task_details(at: Path, column: Column | None, answers: Answers) -> list[Node]:
    if column is None:
        return []
    kinds = {"classification": "a class", **({"regression": "a number"} if column.kind == "number" else {})}
    guess = (
        "regression" if column.kind == "number" and column.distinct > _CLASSES_BEFORE_REGRESSION else "classification"
    )
    details = [select(answers, (*at, "type"), kinds, guess, label="It is")]
    more = [text_field(answers, *at, "name", label="Name", placeholder=column.name)]
    if column.values:
        good = {"label": "Which outcome is the good one?", "placeholder": "needed for fairness"}
        details.append(select(answers, (*at, "favourable"), {value: value for value in column.values}, None, **good))
    if column.distinct == 2:
        above = "Give it above this probability"
        more.append(text_field(answers, *at, "threshold", holds="number", label=above, placeholder="0.5"))
        more += [
            text_field(
                answers, *at, "costs", mistake, holds="number", label=f"Cost of wrongly {act} it", placeholder="none"
            )
            for mistake, act in (("false_positive", "giving"), ("false_negative", "refusing"))
        ]
    return [
        html.Div(details, className="fields pairs"),
        more_fields(more, answers.has(at, ["name", "threshold", "costs"])),
    ]


def _fairness_details(at: Path, columns: list[Column], answers: Answers) -> list[Node]:
    if not columns:
        return []
    bands = [
        text_field(
            answers,
            *(*at, "bands", column.name),
            holds="numbers",
            label=f"Cut {column.name} into bands at",
            placeholder="such as 25, 60",
        )
        for column in columns
        if column.kind == "number"
    ]
    criterion = select(answers, (*at, "criterion"), _CRITERIA, "demographic_parity", label="Fair means")
    more = [
        *_named(at, answers, "fairness"),
        text_field(answers, *at, "reference", label="The ratio compares with", placeholder="the highest group"),
        text_field(
            answers,
            *at,
            "min_group_size",
            holds="integer",
            label="Fewest rows of a group in the ratio",
            placeholder="1",
        ),
    ]
    return [criterion, *bands, more_fields(more, answers.has(at, ["name", "of", "reference", "min_group_size"]))]


def _plain_columns(dataset: Dataset) -> dict[str, Column]:
    return {column.name: column for column in dataset.columns if column.kind not in ("text", "image")}


def _named(at: Path, answers: Answers, usual: str) -> list[Node]:
    return [
        text_field(answers, *at, "name", label="Name", placeholder=usual),
        text_field(answers, *at, "of", label="Of the decisions named", placeholder="the first"),
    ]


def _block(number: int, question: str, dataset: Dataset, answers: Answers) -> html.Div:
    at, columns = ("objectives", str(number)), _plain_columns(dataset)
    common = {"id": field_id(*at, question), "data": list(columns), "searchable": True}
    if question == "groups":
        groups = answers.choices(list(columns), *at, question)
        about = "The model never sees these columns. With several, each mix of their values is a group."
        field = dmc.MultiSelect(label="Fair to whom?", description=about, value=groups, **common)
        details = _fairness_details(at, [columns[name] for name in groups], answers)
    elif question == "favour":
        field = class_questions.field(at, answers)
        details = [more_fields(_named(at, answers, "after the class"), answers.has(at, ["name", "of"]))]
    else:
        only = next(iter(columns)) if len(columns) == 1 and number == 0 else None
        name = answers.choice(list(columns), *at, question, default=only)
        field = dmc.Select(label="What should the model predict?", value=name, **common)
        details = _task_details(at, columns.get(name), answers)
    slot = html.Div(details, id={"at": key_of(*at), "slot": question}, className="stack")
    return html.Div([field, slot], className="block stack")


def layout(dataset: Dataset, answers: Answers, newly_chosen: bool) -> list[Node]:
    """A table that is `newly_chosen` has its identifiers left out, beside the columns in the answers."""
    asked = {int(match[1]): match[2] for key in answers if (match := _QUESTION.fullmatch(key))}
    buttons = [
        dmc.Button(label, id={"add-question": question}, variant="default", size="xs")
        for question, label in _ADDING.items()
    ]
    asked = {0: "column", 1: "groups"} | asked
    if len(_plain_columns(dataset)) == 1:  # a label alone has no groups
        asked = {number: "favour" if question == "groups" else question for number, question in asked.items()}
    blocks = [_block(*block, dataset, answers) for block in sorted(asked.items())]
    objectives = html.Div(blocks, id="questions-blocks", className="stack")
    return [objectives, dmc.Group(buttons, gap="xs"), *_input_questions(dataset, answers, newly_chosen)]


def _input_questions(dataset: Dataset, answers: Answers, newly_chosen: bool) -> list[Node]:
    """Asks which columns are no inputs and, if the table has identifiers that could be inputs, which of those are."""
    names = [column.name for column in dataset.columns]
    includable = [column.name for column in dataset.columns if column.identifier and column.kind != "text"]
    included, ignored = answers.choices(includable, *_INCLUDE), answers.choices(names, *_IGNORE)
    if newly_chosen or key_of(*_IGNORE) not in answers:
        ignored = [*(column.name for column in dataset.columns if column.identifier), *ignored]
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


def groups_shown(groups: Groups) -> list[Node]:
    def listing(sizes: dict[str, int]) -> Node:
        items = [html.Li([html.Strong(group), f": {rows:,} row{'s' * (rows != 1)}"]) for group, rows in sizes.items()]
        return html.Ul(items, className="groups")

    return [card(f"The {len(sizes)} groups of {name}", listing(sizes)) for name, sizes in groups.items()]


def _fairness_name(count: int) -> str:
    return "fairness" if count == 1 else f"fairness {count}"


def _judged_first(tasks: Sequence[Mapping[str, Any]]) -> str | None:
    """What fairness is of, unless it is told: the first classification, or else the first number."""
    return next((task["name"] for task in sorted(tasks, key=lambda task: task.get("type") != "classification")), None)


def objectives_of(blocks: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The blocks that are filled in, as objectives, by block number."""
    objectives = {number: dict(block) for number, block in blocks.items() if _ADDING.keys() & block}
    tasks = [objective for objective in objectives.values() if "column" in objective]
    for task in tasks:
        task.setdefault("name", task["column"])
        if task.get("type") == "regression":
            for field in ("favourable", "threshold", "costs"):
                task.pop(field, None)
    first = _judged_first(tasks)
    for count, fairness in enumerate((o for o in objectives.values() if "groups" in o), 1):
        fairness |= {
            "type": "fairness",
            "name": _fairness_name(count),
            "of": first,
        } | fairness
    return {
        n: class_questions.objective_of(each, first) if "favour" in each else each for n, each in objectives.items()
    }


def blocks_of(objectives: Sequence[Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
    """The reverse of `objectives_of`. What nobody typed is left out, or a name would outlast a change of column."""
    first = _judged_first([objective for objective in objectives if "column" in objective])
    blocks, counts = {}, itertools.count(1)
    for number, objective in enumerate(objectives):
        if not _ADDING.keys() & objective:
            blocks[number] = class_questions.block_of(objective, first)
            continue
        implied = {"name": objective.get("column") or _fairness_name(next(counts)), "of": first, "threshold": 0.5}
        blocks[number] = {field: value for field, value in objective.items() if implied.get(field) != value}
    return blocks


def mistakes_in(objectives: Mapping[str, Mapping[str, Any]], paths: Sequence[Path]) -> Mistakes:
    """Where the blocks do not fit together. The server would refuse the same, but as a fault of the whole list."""
    tasks = {o["name"]: number for number, o in objectives.items() if "column" in o}
    if len(objectives) < 2 or not tasks:
        blank = [path for path in paths if _QUESTION.fullmatch(key_of(*path)) and path[1] not in objectives]
        advice = "A trade-off needs two objectives: something to predict, and fairness, a class or another prediction."
        return dict.fromkeys(blank or [()], advice)
    mistakes: Mistakes = {}
    names = [objective["name"] for objective in objectives.values()]
    for place, (number, objective) in enumerate(objectives.items()):
        if objective["name"] in names[:place]:
            mistakes["objectives", number, "name"] = f"Another is named {objective['name']!r} too: type another name."
        if "of" not in objective:
            continue
        at, criterion = ("objectives", number), objective.get("criterion", "demographic_parity")
        if (task := tasks.get(objective["of"])) is None:
            mistakes[*at, "of"] = f"Type {' or '.join(tasks)}, or leave this empty."
        elif "groups" not in objective:
            if objectives[task].get("type") == "regression":
                mistakes[*at, "favour"] = "A number has no classes: predict a class, or leave this empty."
        elif objectives[task].get("type") == "regression":
            if criterion not in REGRESSION_CRITERIA:
                mistakes[*at, "criterion"] = "For a number, choose demographic parity or error parity."
            for field in objective.keys() & {"reference", "min_group_size"}:
                mistakes[*at, field] = "A number has no ratio: leave this empty."
        elif "favourable" not in objectives[task]:
            mistakes["objectives", task, "favourable"] = "Choose the good outcome: fairness compares who gets it."
        elif criterion not in CRITERIA:
            mistakes[*at, "criterion"] = "Error parity is for a number: choose another."
    return mistakes


def _columns(dataset_id: str, names: Sequence[str | None]) -> list[Column]:
    columns = {column.name: column for column in client().dataset(dataset_id).columns}
    return [columns[name] for name in names if name in columns]


@callback(
    Output({"at": MATCH, "slot": "column"}, "children"),
    Input({"at": MATCH, "field": "column", "holds": "text"}, "value"),
    State({"at": MATCH, "field": "column", "holds": "text"}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _ask_about_task(name: str | None, component_id: dict[str, str], dataset_id: str, given: dict[str, str]) -> Node:
    at = path_of(component_id)[:-1]
    answers = Answers(given | {key_of(*at, "type"): ""})  # that was about the other column
    return _task_details(at, next(iter(_columns(dataset_id, [name])), None), answers)


@callback(
    Output({"at": MATCH, "slot": "groups"}, "children"),
    Input({"at": MATCH, "field": "groups", "holds": "text"}, "value"),
    State({"at": MATCH, "field": "groups", "holds": "text"}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _ask_about_groups(names: list[str], component_id: dict[str, str], dataset_id: str, given: dict[str, str]) -> Node:
    return _fairness_details(path_of(component_id)[:-1], _columns(dataset_id, names), Answers(given))


@callback(
    Output(field_id(*_IGNORE), "value"),
    Input(field_id(*_INCLUDE), "value"),
    State(field_id(*_IGNORE), "value"),
    prevent_initial_call=True,
)
def _stop_ignoring(included: list[str], ignored: list[str]) -> Any:
    kept = [name for name in ignored if name not in included]
    return no_update if kept == ignored else kept


@callback(
    Output("questions-blocks", "children"),
    Input({"add-question": ALL}, "n_clicks"),
    State({"at": ALL, "slot": ALL}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _add_block(_: list[int], slots: list[dict[str, str]], dataset_id: str) -> Patch:
    question = clicked()["add-question"]
    return appended(slots, lambda number: _block(number, question, client().dataset(dataset_id), Answers()))
