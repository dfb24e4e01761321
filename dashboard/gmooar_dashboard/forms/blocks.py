"""Blocks of fields, one for each objective: their frames, their follow-up questions, and adding and removing them."""

from collections.abc import Callable, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, Patch, State, callback, clientside_callback, html

from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, aria
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.fields import get_path

_FEWEST_BLOCKS = 2


def build_frame(at: Path, question: str, title: str, *children: Node) -> html.Div:
    """Build a block. Those after the first two can be removed.

    Args:
        at: The block's path, which ends in its number.
        question: The name of its opening field. A block in which that is blank is no objective.
        title: Its heading.
        *children: Its fields.
    """
    remove = None
    if int(at[-1]) >= _FEWEST_BLOCKS:
        label = aria(f"Remove {title.lower()}")
        button_id = {"remove": make_key(*at), "question": question}
        remove = dmc.Button("Remove", id=button_id, variant="subtle", size="compact-xs", **label)
    heading = html.Div([html.H3(title), remove], className="card-heading")
    return html.Div([heading, *children], id={"block": make_key(*at)}, className="block stack")


class FollowUp:
    """The questions of a block that depend on the answer to one of its fields, and are rebuilt when that changes.

    Creating one registers a callback, so do that once, on import.

    Args:
        field: The field's name within its block.
        build: Builds the questions from the block's path, the upload, the field's value and the answers so far.
    """

    def __init__(self, field: str, build: Callable[[Path, Dataset, Any, Answers], list[Node]]) -> None:
        self._field = field
        self._build = build
        pattern = {"at": MATCH, "field": field, "holds": "text"}

        @callback(
            Output({"at": MATCH, "slot": field}, "children"),
            Input(pattern, "value"),
            State(pattern, "id"),
            State("dataset-id", "data"),
            State("new-answers", "data"),
            prevent_initial_call=True,
        )
        def rebuild(value: Any, component_id: dict[str, str], dataset_id: str, given: dict[str, str]) -> list[Node]:
            return build(get_path(component_id)[:-1], get_client().dataset(dataset_id), value, Answers(given))

    def build_slot(self, at: Path, dataset: Dataset, value: Any, answers: Answers) -> html.Div:
        """Build the questions, in the element in which they are rebuilt. The arguments are those of `build`."""
        questions = self._build(at, dataset, value, answers)
        return html.Div(
            questions, id={"at": make_key(*at), "slot": self._field}, className=f"stack after-{self._field}"
        )


def append_block(ids: Sequence[dict[str, str]], build_block: Callable[[int], Node]) -> Patch:
    """Make the update that adds a block to a list of blocks.

    Args:
        ids: The ids of the present blocks.
        build_block: Builds a block from its number, which is the next free one.
    """
    highest = max(int(each["block"].rpartition("/")[2]) for each in ids)
    blocks = Patch()
    blocks.append(build_block(highest + 1))
    return blocks


clientside_callback("() => gmooar.removeBlock()", Input({"remove": ALL, "question": ALL}, "n_clicks"))
