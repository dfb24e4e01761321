"""Moves a model's decision thresholds. The network stays as it is, and every figure is computed again."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.schema.results import ALL_CONSTANT, Summary
from gmooar.tabular.objective_specs.classification import Threshold
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.thresholds import Thresholds

_BY_NAME = TypeAdapter(dict[str, Threshold])


def _validate_thresholds(problem: TabularProblem, thresholds: Thresholds) -> dict[str, float]:
    """Return a caller's thresholds by task name, or raise InputError."""
    names = list(problem.thresholds)
    if not isinstance(thresholds, Mapping):
        if len(names) > 1:
            raise InputError("threshold", f"say which objective's: {format_list(names)}")
        thresholds = {(names or problem.description.objective_names)[0]: thresholds}
    others = [name for name in thresholds if name not in names]
    if others:
        cause = "only a classification with two classes, one of them `favourable`, has a threshold"
        raise InputError("threshold", f"{cause}, and {format_list(others)} is none")
    try:
        return _BY_NAME.validate_python(thresholds)
    except ValidationError:
        raise InputError("threshold", "it is a probability, from 0.001 to 0.999") from None


def set_thresholds(
    problem: TabularProblem, conditioned: ConditionedModel, summary: Summary, thresholds: Thresholds
) -> tuple[Summary, ConditionedModel]:
    """Move some decision thresholds, and score the stored points again.

    Args:
        problem: The model's problem.
        conditioned: Its network.
        summary: Its summary.
        thresholds: The new thresholds.

    Returns:
        The new summary and conditioned model. Without the rows nothing can be scored, so the summary has no points.

    Raises:
        InputError: If a threshold is out of range, or belongs to no task that has one.
    """
    problem = problem.with_fitted(problem.fitted.with_thresholds(_validate_thresholds(problem, thresholds)))
    conditioned = ConditionedModel(problem, conditioned.network, conditioned.recipe)
    trained = problem.fitted.trained_thresholds
    update: dict[str, Any] = _score_again(problem, conditioned, summary) if problem.has_rows else _drop_figures(summary)
    update["description"] = problem.description
    update["trained_thresholds"] = {name: trained[name] for name in problem.thresholds}
    update["thresholds"] = {name: now for name, now in problem.thresholds.items() if now != trained[name]}
    return summary.model_copy(update=update), conditioned


def _score_again(problem: TabularProblem, conditioned: ConditionedModel, summary: Summary) -> dict[str, Any]:
    """Return the summary's fields that depend on the thresholds, computed anew."""
    validation, test = (
        conditioned.front([point.preference for point in front.points], front.split, front.reference_point)
        for front in summary.fronts
    )
    curve = conditioned.points([point.preference for point in summary.curve], "validation")
    boundary = [point.preference for point in summary.region]
    notes = [note for note in summary.notes if note != ALL_CONSTANT]
    if all(point.constant for point in curve):
        notes.append(ALL_CONSTANT)
    return {
        "validation": validation,
        "test": test,
        "curve": curve,
        "region": conditioned.points(boundary, "validation", curve) if boundary else [],
        "notes": notes,
        "challengers": problem.compare_challengers(validation, test),
    }


def _drop_figures(summary: Summary) -> dict[str, Any]:
    """Return the summary's fields that depend on the thresholds, emptied."""
    unknown = {"points": [], "hypervolume": math.nan, "spread": math.nan}
    fronts: dict[str, Any] = {front.split: front.model_copy(update=unknown) for front in summary.fronts}
    return {**fronts, "curve": [], "region": [], "challengers": []}
