"""Caveats and published values, for runs that repeat one of the paper's experiments."""

from collections.abc import Sequence

from dash import html

from gmooar.paper.experiments import find_experiment
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, format_count, warning_notes


def build_caveats(runs: Sequence[Run]) -> tuple[Node, dict[str, str]]:
    """Build a card that says how the runs differ from the paper's experiment.

    Returns:
        The card, and the published hypervolumes by method. For runs that repeat no experiment, None and {}.
    """
    match = find_experiment([run.spec for run in runs])
    if match is None:
        return None, {}
    experiment, panel = match
    departures = list(dict.fromkeys(change for run in runs for change in panel.list_departures(run.spec)))
    finished = next((run for run in runs if run.status == "succeeded"), None)
    rows = experiment.training_rows
    if finished and rows is not None and get_client().summary(finished.id).rows.get("train") != rows:
        departures.append("other data")
    warnings = []
    if departures:
        consequence = " So they cannot be held against the published values." if panel.published else ""
        warnings.append(f"Unlike the paper, these runs have {', '.join(departures)}.{consequence}")
    seeds = len({run.spec.seed for run in runs})
    if seeds < experiment.seeds:
        warnings.append(f"They have {format_count(seeds, 'seed')}, and the paper has {experiment.seeds}.")
    caveats = html.Ul([html.Li(caveat) for caveat in experiment.caveats]) if experiment.caveats else None
    content = card(f"The paper's {experiment.title} ({panel.name})", *warning_notes(warnings), caveats)
    return content, dict(zip(panel.methods, panel.published, strict=False))
