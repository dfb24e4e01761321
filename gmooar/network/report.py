"""The report on one solution of a user's own network."""

from typing import Any, cast

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.report import load_template, render_page
from gmooar.errors import InputError
from gmooar.network import freezing
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.measures import unwrap_network
from gmooar.schema.goal import Selection
from gmooar.schema.results import Summary
from gmooar.schema.run import RunSpec


def render_report(conditioned: ConditionedModel | None, spec: RunSpec, summary: Summary, selection: Selection) -> str:
    """Render the HTML report, with the outcome of the checks that `freeze` makes.

    Args:
        conditioned: The trained network and its problem, or None if the user's code is not available.
        spec: The run's spec.
        summary: The trained model's summary.
        selection: The solution to report on.
    """
    shown_spec = spec.model_dump(mode="json", exclude_none=True)
    shown_spec["problem"].pop("outline", None)
    negated = [each.loss.key for each in summary.description.objectives if each.loss.key != each.headline.key]
    checks = _check_freezing(conditioned, selection.point.preference)
    template = load_template("gmooar.network", "report.html")
    return render_page(template, spec, summary, selection, shown_spec, hidden_measures=negated, **checks)


def _check_freezing(conditioned: ConditionedModel | None, preference: list[float]) -> dict[str, Any]:
    """Freeze the solution, and return the template's variables on the module and on any check that failed."""
    if conditioned is None:
        return {"network": None, "fault": "The network's code is not here, so nothing that would ship was checked."}
    problem = cast(NetworkProblem, conditioned.problem)
    if problem.example_call is None:
        return {"network": None, "fault": "No input of the network is known, so nothing that would ship was checked."}
    try:
        frozen = freezing.freeze_with_losses(problem, conditioned.network, conditioned.vectors([preference])[0])
    except InputError as error:
        return {"network": None, "fault": f"It cannot be frozen: {error.cause}."}
    network = unwrap_network(frozen.base_model)
    return {
        "network": type(network).__name__,
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "fault": freezing.describe_state_dict_problem(problem, conditioned.network, network),
    }
