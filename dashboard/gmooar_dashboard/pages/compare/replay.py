"""The replay of several runs on one clock, which assets/compare.js plays."""

from typing import Any

from dash import html

from gmooar.schema.comparison import Comparison
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, hint, swatch
from gmooar_dashboard.figures import colours
from gmooar_dashboard.figures.front import make_views

_MAX_RUNS = 8  # a page has only so many WebGL contexts
_SNAPSHOT_FIELDS = {"step", "progress", "vectors", "objectives", "plotted", "region"}


def layout(comparison: Comparison, view: str) -> tuple[Node, dict[str, Any]]:
    """Build the replay of each variant's median run, up to the state that the run kept and whose front is compared.

    Args:
        comparison: The variants.
        view: "objectives" for the training losses, or "plotted" for the objectives as people read them.

    Returns:
        The card, or None if no run has snapshots, and the data that the browser plays in the card.
    """
    plots: list[Node] = []
    runs, run_colours = [], []
    markers = colours.assign_markers(comparison.variants)
    for variant, marker in zip(comparison.variants[:_MAX_RUNS], markers, strict=False):
        kept_step = get_client().summary(variant.median_run.id).best_step
        snapshots = [each for each in get_client().snapshots(variant.median_run.id).items if each.step <= kept_step]
        if not snapshots:
            continue
        heading = html.H3([swatch(marker["color"]), variant.label])
        reason = None
        if kept_step < variant.steps:
            reason = hint(f"Ends at step {kept_step:,} of {variant.steps:,}: that state was its best, and was kept.")
        plots.append(html.Div([heading, html.Div(id=f"compare-replay-{len(plots)}", className="plot"), reason]))
        runs.append(snapshots)
        run_colours.append(marker["color"])
    has_region = any(snapshots[0].region for snapshots in runs)
    figure = make_views(comparison.description, ["trails", "solutions"], has_region)[view]
    figure["layout"]["showlegend"] = False
    recording = {
        "runs": [[snapshot.model_dump(include=_SNAPSHOT_FIELDS) for snapshot in snapshots] for snapshots in runs],
        "colours": run_colours,
        "figure": figure,
        "view": view,
        "truth": comparison.description.true_front,
    }
    if not runs:
        return None, recording
    which = f"the first {_MAX_RUNS}" if len(comparison.variants) > _MAX_RUNS else "each"
    note = f"How the median seed of {which} trained, at the same step and on the same axes."
    if comparison.description.has_data and comparison.split != "validation":
        note += " Training is scored on validation, so a replay ends a little off the fronts on test above."
    player = html.Div(id="compare-player", className="player")
    return card("Replay", player, html.Div(plots, className="panels"), hint(note)), recording
