"""The table of variants, and their runs' warnings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import dash_mantine_components as dmc
from dash import html

from gmooar.formatting import format_list
from gmooar.schema.comparison import Comparison, Variant
from gmooar.schema.description import format_significant
from gmooar.schema.service import Run
from gmooar_dashboard.components import Node, card, hint, swatch, table
from gmooar_dashboard.figures import colours

_MAX_NAMES = 3


def collect_warnings(runs: Sequence[Run]) -> list[str]:
    """List each of the runs' warnings once, after the names of the runs that give it."""
    names_by_warning = defaultdict(list)
    for run in runs:
        for warning in run.warnings:
            names_by_warning[warning].append(run.name)
    lines = []
    for warning, names in names_by_warning.items():
        subject = "Every run" if len(names) == len(runs) > 1 else format_list(names, _MAX_NAMES, str)
        lines.append(f"{subject}: {warning}")
    return lines


def _build_label(variant: Variant, colour: str) -> Node:
    """Build a variant's label, with a link to each of its runs."""
    single = len(variant.runs) == 1
    links = [
        dmc.Anchor(run.name if single else f"seed {run.seed}", href=f"/runs/{run.id}", inherit=True, underline="always")
        for run in variant.runs
    ]
    runs = None
    if not single:
        runs = html.Small([html.Span(f"{variant.name}:"), *links])
    elif variant.runs[0].name != variant.label:
        runs = html.Small(links)
    label = dmc.Anchor(variant.label, href=f"/runs/{variant.median_run.id}", inherit=True)
    return html.Div([swatch(colour), label, runs], className="variant")


def layout(comparison: Comparison, published: Mapping[str, str], download: Node) -> Node:
    """Build the Results card.

    Args:
        comparison: The variants, one a row. Their labels name the algorithms that ran.
        published: The paper's hypervolumes by method. If there are any, they get a column.
        download: The link to the table as CSV.
    """
    rows = []
    for variant, marker in zip(comparison.variants, colours.assign_markers(comparison.variants), strict=True):
        row = [_build_label(variant, marker["color"]), len(variant.runs), variant.hypervolume.format_with_margin(4)]
        if published:
            row.append(published.get(variant.method, ""))
        row += [
            variant.spread.format_with_margin(),
            f"{variant.parameters:,}",
            f"{variant.steps:,}",
            variant.seconds.format_with_margin(),
        ]
        rows.append(row)
    head = ["Runs", "Seeds", f"Hypervolume, {comparison.split}"]
    note = (
        "Means over seeds, ± the 95% interval. Hypervolume is how much of the space a front beats, up to the training "
        f"losses ({', '.join(map(format_significant, comparison.reference_point))}): higher is better. "
        "Spread is 0 when its solutions lie evenly."
    )
    if published:
        head.append("Published, test")
        note += " The published values are ± one standard deviation."
    head += ["Spread", "Parameters", "Steps", "Seconds"]
    return card("Results", table("Results", head, rows), hint(note), aside=download)
