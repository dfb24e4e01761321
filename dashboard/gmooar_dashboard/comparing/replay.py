"""Several runs played on one clock, by assets/compare.js."""

from typing import Any

from dash import html

from gmooar.schema.comparison import Comparison
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, hint, swatch
from gmooar_dashboard.figures import colours
from gmooar_dashboard.figures.front import views

_REPLAYED = 8  # a page has only so many WebGL contexts
_REPLAYED_FIELDS = {"step", "progress", "vectors", "objectives", "plotted", "region"}


def layout(comparison: Comparison, view: str) -> tuple[Node, dict[str, Any]]:
    """The card, and what the browser plays in it."""
    first = zip(comparison.variants[:_REPLAYED], colours.of_variants(comparison.variants), strict=False)
    played = [
        (variant, marker["color"], snapshots)
        for variant, marker in first
        if (snapshots := client().snapshots(variant.median_run.id).items)
    ]
    figure = views(comparison.description, ["trails", "solutions"], any(run[0].region for *_, run in played))[view]
    figure["layout"]["showlegend"] = False
    panels = [
        html.Div([html.H3([swatch(colour), variant.label]), html.Div(id=f"compare-replay-{index}", className="plot")])
        for index, (variant, colour, _) in enumerate(played)
    ]
    which = f"the first {_REPLAYED}" if len(comparison.variants) > _REPLAYED else "each"
    note = hint(f"The median seed of {which}, at the same step and on the same axes.")
    player = html.Div(id="compare-player", className="player")
    return card("Replay", player, html.Div(panels, className="panels"), note) if played else None, {
        "runs": [[snapshot.model_dump(include=_REPLAYED_FIELDS) for snapshot in run] for *_, run in played],
        "colours": [colour for _, colour, _ in played],
        "figure": figure,
        "view": view,
        "truth": comparison.description.true_front,
    }
