"""The table of variants, and what their runs warn of."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import dash_mantine_components as dmc
from dash import html

from gmooar.formatting import listed
from gmooar.schema.comparison import Comparison, Variant
from gmooar.schema.description import significant
from gmooar.schema.service import Run
from gmooar_dashboard.components import Node, card, hint, swatch, table
from gmooar_dashboard.figures import colours

_NAMES_LISTED = 3


def warnings_of(runs: Sequence[Run]) -> list[str]:
    """Each once, with the runs that give it."""
    names = defaultdict(list)
    for run in runs:
        for warning in run.warnings:
            names[warning].append(run.name)

    def whose(own: list[str]) -> str:
        return "Every run" if len(own) == len(runs) > 1 else listed(own, _NAMES_LISTED, str)

    return [f"{whose(own)}: {warning}" for warning, own in names.items()]


def _named(variant: Variant, colour: str) -> Node:
    """Its label, and a link to each of its runs."""
    single = len(variant.runs) == 1
    links = [
        dmc.Anchor(run.name if single else f"seed {run.seed}", href=f"/runs/{run.id}", inherit=True, underline="always")
        for run in variant.runs
    ]
    label = dmc.Anchor(variant.label, href=f"/runs/{variant.median_run.id}", inherit=True)
    runs = (
        None
        if single and variant.runs[0].name == variant.label
        else html.Small([None if single else html.Span(f"{variant.name}:"), *links])
    )
    return html.Div([swatch(colour), label, runs], className="variant")


def layout(comparison: Comparison, published: Mapping[str, str], download: Node) -> Node:
    rows = [
        [
            _named(variant, marker["color"]),
            len(variant.runs),
            variant.hypervolume.spelt(4),
            *([published.get(variant.method, "")] if published else []),
            *(variant.spread.spelt(), f"{variant.parameters:,}", f"{variant.steps:,}", variant.seconds.spelt()),
        ]
        for variant, marker in zip(comparison.variants, colours.of_variants(comparison.variants), strict=True)
    ]
    head = ["Runs", "Seeds", f"Hypervolume, {comparison.split}", *["Published, test"] * bool(published)]
    head += ["Spread", "Parameters", "Steps", "Seconds"]
    note = (
        "Means over seeds, ± the 95% interval. Hypervolume is how much of the space a front beats, up to the training "
        f"losses ({', '.join(map(significant, comparison.reference_point))}): higher is better. Spread is 0 when its "
        "solutions lie evenly."
    )
    note += " The published values are ± one standard deviation." * bool(published)
    return card("Results", table("Results", head, rows), hint(note), aside=download)
