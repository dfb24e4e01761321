"""The report on one solution of a user's own network."""

from typing import Any, cast

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.report import load_template, render_page
from gmooar.errors import InputError
from gmooar.network import freezing
from gmooar.network.measures import network_in
from gmooar.network.problem import Problem
from gmooar.schema.goal import Selection
from gmooar.schema.results import Summary
from gmooar.schema.run import RunSpec


def render_report(conditioned: ConditionedModel | None, spec: RunSpec, summary: Summary, selection: Selection) -> str:
    """Writes the page, with the outcome of `freeze`'s checks. `conditioned` is None if the code is not here."""
    shown_spec = spec.model_dump(mode="json", exclude_none=True)
    shown_spec["problem"].pop("outline", None)
    negated = [each.loss.key for each in summary.description.objectives if each.loss.key != each.headline.key]
    checks = _check_freezing(conditioned, selection.point.preference)
    template = load_template("gmooar.network", "report.html")
    return render_page(template, spec, summary, selection, shown_spec, hidden_measures=negated, **checks)


def _check_freezing(conditioned: ConditionedModel | None, preference: list[float]) -> dict[str, Any]:
    if conditioned is None:
        return {"network": None, "fault": "The network's code is not here, so nothing that would ship was checked."}
    problem = cast(Problem, conditioned.problem)
    try:
        network = network_in(freezing.frozen(problem, conditioned.network, conditioned.vectors([preference])[0]))
    except InputError as error:
        return {"network": None, "fault": f"It cannot be frozen: {error.cause}."}
    return {
        "network": type(network).__name__,
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "fault": freezing.what_saving_loses(problem, conditioned.network, network),
    }
