"""The Explore tab: a dock with the slider, which stays in view, and beside it one section of the work at a time.

assets/explore.js owns the choice, which callbacks change by a move of `moves.py`. The script draws the figures of
stored points itself. For anything else it writes a query to `explore-asked`, one at a time, and learns from
`explore-reply` that it was answered. `panels/base.py` says how a panel follows the choice.
"""

from collections.abc import Mapping
from typing import Any, get_args

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, ctx, dcc, html, no_update

from gmooar.schema.description import Description
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard import address
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, aria, card, hint, side_by_side
from gmooar_dashboard.pages.run import choosing, front, moves, pins, thresholds, typed_preference
from gmooar_dashboard.pages.run.points import serialize_point
from gmooar_dashboard.pages.run.setup import build_notes, make_setup
from gmooar_dashboard.panels.base import Query, Section, Sections
from gmooar_dashboard.panels.registry import get_panel

_SPLITS = ("validation", "test")
_TITLES: dict[Section, str] = {"choose": "Choose", "check": "Check", "try": "Try it", "ship": "Ship"}


def layout(run: Run, query: Mapping[str, str]) -> html.Div:
    """Build the tab.

    Args:
        run: A run that has succeeded.
        query: The state to open at: `preference`, `goal`, `threshold`, `section`, `split`, `axes` and `losses`, all
            optional.
    """
    summary, link_warnings = thresholds.fetch_summary(run, query)
    move, explanation, choice_warnings = moves.find_first_move(run, summary, query)
    sections = get_panel(summary.description, run).build(run, summary)
    cards: dict[Section, list[Node]] = {
        "choose": _build_choosing(run, summary, query, move.get("goal") or {}, explanation),
        "check": sections.check,
        "try": sections.try_it,
        "ship": sections.ship,
    }
    notes = build_notes(summary, link_warnings + choice_warnings)
    description = summary.description.model_dump(exclude={"true_front"})
    if run.spec.cannot_predict or not get_panel(summary.description).scores_any_preference:
        description["quick_rows"] = None  # only stored points are shown, and those were scored on the whole split
    stores = [
        dcc.Store(id="explore-description", data=description),
        dcc.Store(id="explore-move", data=move | {"setup": make_setup(run, summary)}),
        dcc.Store(id="explore-with-split", data=sections.with_split),
        *(dcc.Store(id=f"explore-{name}") for name in ("choice", "asked", "reply")),
        *(dcc.Store(id=f"explore-{event}-{name}") for event in ("moved", "rested") for name in get_args(Section)),
    ]
    work = _build_sections({name: content for name, content in cards.items() if content}, sections, notes, query)
    return html.Div([_build_dock(summary.description), work, *stores], className="explore")


def _build_dock(description: Description) -> Node:
    """Build the empty places of the control, the figures and the small front, which assets/explore.js fills."""
    scrolls = {"tabIndex": 0, "role": "region", **aria("Figures of the chosen model")}
    children = [
        html.H2("What matters more?"),
        html.Div(id="explore-control"),
        html.Div(id="explore-figures", **scrolls),
        html.Div(id="explore-small-front", **{"data-objectives": len(description.objectives)}),  # type: ignore[arg-type]
    ]
    return html.Section(children, className="card dock", **aria("The chosen model"))


def _build_choosing(
    run: Run, summary: Summary, query: Mapping[str, str], goal: Mapping[str, Any], explanation: Node
) -> list[Node]:
    threshold_fields = None if run.spec.cannot_predict else thresholds.layout(summary)
    by_hand = card("Fine-tune", typed_preference.layout(summary), threshold_fields)
    limits = choosing.layout(summary, goal, explanation)
    return [front.layout(summary, query), side_by_side(limits, by_hand), pins.layout()]


def _build_sections(
    cards: Mapping[Section, list[Node]], sections: Sections, notes: list[Node], query: Mapping[str, str]
) -> Node:
    visible = address.parse_option([sections.opens_at, *cards], query.get("section", ""))
    split = address.parse_option(_SPLITS, query.get("split", ""))
    split_control = dmc.SegmentedControl(id="explore-split", data=list(_SPLITS), value=split, size="xs")
    steps = dmc.TabsList([dmc.TabsTab(_TITLES[name], value=name) for name in cards], **aria("Steps"))
    children = [
        html.Div(steps, className="steps"),
        html.Div([hint("Rows of"), split_control], id="explore-splits", hidden=visible not in sections.with_split),
        html.Div(notes, id="explore-notes", className="stack"),
        *(
            dmc.TabsPanel(html.Div(content, id=f"section-{name}", className="stack"), value=name)
            for name, content in cards.items()
        ),
    ]
    return dmc.Tabs(
        children, id="explore-section", value=visible, variant="pills", keepMountedMode="display-none", className="work"
    )


@callback(
    Output({"answer": ALL}, "children"),
    Output("explore-reply", "data"),
    Input("explore-asked", "data"),
    State("run-id", "data"),
    State("explore-description", "data"),
    prevent_initial_call=True,
)
def _answer(asked: dict[str, Any], run_id: str, description_json: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Fill the visible section's answer and score a preference that is not stored, if `asked` says so."""
    description = Description.model_validate(description_json)
    query: Query = asked["query"]
    answers = [
        get_panel(description).answer(run_id, description, query)
        if asked["fills"] and place["id"]["answer"] == query["section"]
        else no_update
        for place in ctx.outputs_list[0]
    ]
    point = None
    if asked["scores"]:
        scored = get_client(query["thresholds"]).evaluate(run_id, query["preference"], rows=description.quick_rows)
        point = serialize_point(description, scored) | {"sample": description.quick_rows}
    return answers, {"asked": asked, "point": point}


address.remember("section", "explore-section")
address.remember("split", "explore-split", default=_SPLITS[0])
# One callback each, since Dash holds a callback back for as long as any of its inputs is being worked out.
clientside_callback(
    "move => { gmooar.withExplorer(explorer => explorer.move(move)); return true; }",
    Output("explore-control", "data-started"),  # without an output, Dash makes no first call
    Input("explore-move", "data"),
)
clientside_callback(
    "reply => { if (reply) gmooar.withExplorer(explorer => explorer.receive(reply)); }", Input("explore-reply", "data")
)
clientside_callback(
    """(tab, section, split, withSplit) => {
        const shown = withSplit.includes(section) ? split : 'test';
        gmooar.withExplorer(explorer => explorer.showSection(tab === 'explore' ? section : null, shown));
        return !withSplit.includes(section);
    }""",
    Output("explore-splits", "hidden"),
    Input("run-tabs", "value"),
    Input("explore-section", "value"),
    Input("explore-split", "value"),
    State("explore-with-split", "data"),
)
