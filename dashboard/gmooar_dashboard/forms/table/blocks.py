"""The blocks of fields for a table's objectives.

A block opens with one question: `column` for a task, `groups` for fairness, or `favour` for a class. Its other fields
depend on the answer.
"""

import re

import dash_mantine_components as dmc
from dash import ALL, Input, Output, Patch, State, callback, html

from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, require_click
from gmooar_dashboard.forms.answers import Answers, make_key
from gmooar_dashboard.forms.blocks import append_block, build_frame
from gmooar_dashboard.forms.table import classes, fairness, tasks

BLOCKS = "objectives"
QUESTIONS = {"groups": "Add a fairness objective", "favour": "Favour a class", "column": "Predict something else too"}
"""By opening question, the label of the button that adds such a block."""
QUESTION_KEY = re.compile(BLOCKS + r"/([0-9]{1,3})/(column|groups|favour)")
"""Matches an opening question's key. Its groups are the block's number and the question."""

_TITLES = {"column": "Accuracy", "groups": "Fairness", "favour": "One class"}


def build_blocks(dataset: Dataset, answers: Answers) -> list[Node]:
    """Build a task's block, a fairness block, any others that are answered, and the buttons that add more.

    A table with only a label beside its images or texts has one sensible pair of objectives, which is filled in.
    """
    answered = [key for key, text in answers.items() if text not in ("", "[]")]
    questions = {int(match[1]): match[2] for match in filter(None, map(QUESTION_KEY.fullmatch, answered))}
    label = tasks.find_sole_label(dataset)
    if label:
        questions = {0: "column", 1: "favour"} | {
            number: each for number, each in questions.items() if each != "groups"
        }
        usual = {make_key(BLOCKS, 0, "column"): label, make_key(BLOCKS, 1, "favour"): classes.WORST}
        answers = Answers(answers | {key: text for key, text in usual.items() if key not in answered})
    questions = {0: "column", 1: "groups"} | questions
    blocks = [_build_block(number, question, dataset, answers) for number, question in sorted(questions.items())]
    buttons = [
        dmc.Button(label, id={"add-question": question}, variant="default", size="xs", className="add")
        for question, label in QUESTIONS.items()
    ]
    return [html.Div(blocks, id="questions-blocks", className="stack"), dmc.Group(buttons, gap="xs")]


def _build_block(number: int, question: str, dataset: Dataset, answers: Answers) -> html.Div:
    at = (BLOCKS, str(number))
    if question == "column":
        fields = tasks.build_fields(at, dataset, answers)
    elif question == "groups":
        fields = fairness.build_fields(at, dataset, answers)
    else:
        keys = sorted(key for key in answers if QUESTION_KEY.fullmatch(key) and key.endswith("/column"))
        fields = classes.build_fields(at, dataset, [answers[key] for key in keys], answers)
    return build_frame(at, question, _TITLES[question], *fields)


@callback(
    Output("questions-blocks", "children"),
    Input({"add-question": ALL}, "n_clicks"),
    State({"block": ALL}, "id"),
    State("dataset-id", "data"),
    State("new-answers", "data"),
    prevent_initial_call=True,
)
def _add_block(_clicks: list[int], ids: list[dict[str, str]], dataset_id: str, given: dict[str, str]) -> Patch:
    question = require_click()["add-question"]
    dataset = get_client().dataset(dataset_id)
    predicted = Answers({key: text for key, text in given.items() if QUESTION_KEY.fullmatch(key) and "column" in key})
    return append_block(ids, lambda number: _build_block(number, question, dataset, predicted))
