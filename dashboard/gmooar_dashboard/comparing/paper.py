"""What to show beside runs that repeat one of the paper's experiments."""

from collections.abc import Sequence

from dash import html

from gmooar.paper.experiments import experiment_of
from gmooar.schema.service import Run
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, cautions


def beside(runs: Sequence[Run]) -> tuple[Node, dict[str, str]]:
    """A card of caveats, and the published hypervolumes by method. Both are empty for any other runs."""
    if (found := experiment_of([run.spec for run in runs])) is None:
        return None, {}
    experiment, panel = found
    departures = list(dict.fromkeys(change for run in runs for change in panel.departures(run.spec)))
    finished = next((run for run in runs if run.status == "succeeded"), None)
    rows = experiment.training_rows
    if finished and rows is not None and client().summary(finished.id).rows.get("train") != rows:
        departures.append("other data")
    notes = []
    if departures:
        consequence = " So they cannot be held against the published values." * bool(panel.published)
        notes.append(f"Unlike the paper, these runs have {', '.join(departures)}.{consequence}")
    if (seeds := len({run.spec.seed for run in runs})) < experiment.seeds:
        notes.append(f"They have {seeds} seed{'s' * (seeds != 1)}, and the paper has {experiment.seeds}.")
    caveats = html.Ul([html.Li(caveat) for caveat in experiment.caveats]) if experiment.caveats else None
    content = card(f"The paper's {experiment.title} ({panel.name})", *cautions(notes), caveats)
    return content, dict(zip(panel.methods, panel.published, strict=False))
