"""The frame around one objective's fields, and the adding and removing of such blocks."""

from collections.abc import Callable, Sequence

import dash_mantine_components as dmc
from dash import ALL, Input, Patch, clientside_callback, html

from gmooar_dashboard.components import Node, aria
from gmooar_dashboard.forms.answers import Path, make_key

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
