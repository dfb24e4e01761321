"""How the server changes Explore's choice. A move and its explanation always replace the earlier ones together."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dash import Output, html

from gmooar.client import ApiError
from gmooar.schema import preference as preferences
from gmooar.schema.goal import MISTAKEN_GOAL, Goal
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, warning_notes
from gmooar_dashboard.pages.run.points import describe_weights, outline_band
from gmooar_dashboard.panels.base import Thresholds

Move = dict[str, Any]
"""A `preference`, and optionally a new `setup` of `setup.py`. It has the text of its loss `weights` if it need not be a
stored point. If a `goal` chose it, it has that, whether the goal is `met`, and its `band`."""

_SUGGESTED = "Suggested: the most balanced model, which gives up the least on its weakest figure."


def output_move() -> tuple[Output, Output]:
    """Return the outputs to which a callback gives a move and its explanation."""
    move = Output("explore-move", "data", allow_duplicate=True)
    return move, Output("choosing-result", "children", allow_duplicate=True)


def make_move(summary: Summary, preference: list[float]) -> Move:
    """Make the move to a preference that no goal chose."""
    return {"preference": preference, "weights": describe_weights(summary.to_weights(preference))}


def select(run_id: str, goal: Mapping[str, Any], thresholds: Thresholds) -> tuple[Move, list[Node]]:
    """Ask the server for the model that meets a goal.

    Args:
        run_id: The run's id.
        goal: The goal, as JSON. An empty one asks for the suggested model.
        thresholds: The decision thresholds that the user has moved.

    Returns:
        The move to that model, and the explanation of the choice.

    Raises:
        ApiError: If no model meets the goal.
    """
    client = get_client(thresholds)
    selection = client.select(run_id, **goal)
    move = {
        "preference": selection.point.preference,
        "goal": Goal(**goal).model_dump(exclude_defaults=True),
        "met": selection.feasible,
    }
    if selection.band:
        move["band"] = outline_band(client.summary(run_id), selection.band)
    explanation = [html.P(selection.rule if goal else _SUGGESTED, className="rule")]
    if selection.guarantee:
        explanation.append(html.P(selection.guarantee, className="guarantee"))
    return move, explanation + warning_notes(selection.warnings)


def restore(run_id: str, summary: Summary, preference: list[float], goal: Goal | None) -> tuple[Move, list[Node]]:
    """Make the move to a choice that was kept, in a pin or a link. Its goal is left out if it no longer chooses it.

    Args:
        run_id: The run's id.
        summary: Its summary, at the choice's thresholds.
        preference: The choice's preference.
        goal: The goal that chose it, if one did.

    Raises:
        ApiError: If no model meets the goal.
    """
    if goal is None:
        return make_move(summary, preference), []
    try:
        move, explanation = select(run_id, goal.model_dump(exclude_defaults=True), summary.thresholds)
    except ApiError as error:
        if not any(detail["type"] == MISTAKEN_GOAL for detail in error.details):
            raise
        warning = f"The rule that was kept with this model is refused, so it is left out ({error})."
        return make_move(summary, preference), warning_notes([warning])
    if math.dist(move["preference"], preference) > 1e-9:
        warning = "The rule that was kept with this model now chooses another, so it is left out."
        return make_move(summary, preference), warning_notes([warning])
    return move, explanation


def find_first_move(run: Run, summary: Summary, query: Mapping[str, str]) -> tuple[Move, list[Node], list[str]]:
    """Find the model that Explore opens at: the one in the query's `preference` and `goal`, or the suggested one.

    Args:
        run: The run, which has succeeded.
        summary: Its summary, at the moved thresholds.
        query: The query parameters of the page's address.

    Returns:
        The move to that model, the explanation of the choice, and a warning if the query's could not be used.
    """
    warnings = []
    if "preference" in query or "goal" in query:
        with suppress(ValueError, ApiError):
            return *_parse_move(query, run, summary), []
        warnings.append("The choice in this link cannot be read or does not fit this run, so it is left out.")
    try:
        return *select(run.id, {}, summary.thresholds), warnings
    except ApiError:  # nothing is worth suggesting, and the run's warnings say why
        return {"preference": summary.validation.points[0].preference}, [], warnings


def _parse_move(query: Mapping[str, str], run: Run, summary: Summary) -> tuple[Move, list[Node]]:
    """Parse the choice in a query. Raises ValueError or ApiError if the choice does not fit the run."""
    goal = Goal.model_validate_json(query["goal"]) if "goal" in query else None
    if goal is not None and "preference" not in query:
        return select(run.id, goal.model_dump(exclude_defaults=True), summary.thresholds)
    preference = summary.to_preference(preferences.parse_preference(query["preference"]))
    return restore(run.id, summary, preference, goal)
