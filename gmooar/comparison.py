"""Compares runs under one reference point, grouping those that differ only by their seed."""

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from scipy.special import stdtrit

from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.writing import to_safe_csv
from gmooar.pareto.hypervolume import compute_hypervolume, is_estimated
from gmooar.pareto.uniformity import compute_spread
from gmooar.schema.algorithms import Algorithm
from gmooar.schema.comparison import ComparedRun, Comparison, Mean, Outcome, Variant
from gmooar.schema.results import Split, explain_zero_hypervolume
from gmooar.schema.run import RunSpec

_SEED_IN_NAME = re.compile(r" \([^()]*seed \d+\)$|[ ,_-]*(?<![a-z])seed[ =_-]?\d+", re.IGNORECASE)
_NAMES_LISTED = 3


class Entrant(NamedTuple):
    """A run to compare.

    Attributes:
        id: The run's id.
        spec: The run's spec.
        outcome: The run's results, or None if it has not succeeded.
        sweep: The id of the sweep that it belongs to, if any.
        published: Whether it was fitted elsewhere. Its spec then does not identify its network or its data.
        ended: Why it will never have an outcome, if that is so.
    """

    id: str
    spec: RunSpec
    outcome: Outcome | None
    sweep: str | None = None
    published: bool = False
    ended: str | None = None


def _compute_mean(values: Sequence[float]) -> Mean:
    """Compute the mean of `values` and, for two or more, their standard deviation and the mean's 95% margin."""
    if len(values) < 2:
        return Mean(mean=values[0], deviation=None, margin=None)
    deviation = statistics.stdev(values)
    margin = stdtrit(len(values) - 1, 0.975) * deviation / len(values) ** 0.5
    return Mean(mean=statistics.fmean(values), deviation=deviation, margin=margin)


def _flatten_settings(spec: RunSpec) -> dict[str, Any]:
    """Return the settings that make a run's results differ, except its seed, by dotted path."""
    kept = spec.model_dump(mode="json", exclude={"name", "seed", "device", "reference_point"}, exclude_none=True)
    defining = spec.problem.get_defining_fields()
    kept["problem"] = {name: value for name, value in kept["problem"].items() if name not in defining}
    return pd.json_normalize(kept).to_dict("records")[0]


def _require_same_objectives(entrants: Sequence[Entrant]) -> None:
    first = entrants[0].spec
    expected = first.problem.get_definition()
    for entrant in entrants:
        spec = entrant.spec
        found = spec.problem.get_definition()
        if found != expected:
            key = next((key for key in expected if key in found and expected[key] != found[key]), None)
            one, other = (expected[key], found[key]) if key else (first.problem.kind, spec.problem.kind)
            difference = f"{first.name!r} has the {key or 'kind'} {one!r}, and {spec.name!r} has {other!r}"
            raise InputError("runs", f"their objectives are not defined alike: {difference}")


def _score_run(entrant: Entrant, split: Split, reference_point: list[float]) -> ComparedRun:
    assert entrant.outcome is not None
    front = entrant.outcome.fronts[split]
    points = torch.tensor(front.objectives, dtype=torch.float64)
    return ComparedRun(
        id=entrant.id,
        name=entrant.spec.name or "",
        seed=entrant.spec.seed,
        hypervolume=compute_hypervolume(points, torch.tensor(reference_point, dtype=torch.float64)),
        spread=float(compute_spread(points)),
        seconds=entrant.outcome.seconds,
        **dict(front),
    )


def _find_distinguishing_settings(own: dict[str, Any], all_settings: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the settings in which a variant differs from others, unless its method or preset explains that."""
    peers = [other for other in all_settings if all(other[key] == own[key] for key in ("method.kind", "preset"))]
    distinguishing = {}
    for key, value in own.items():
        others = all_settings if key == "preset" else peers
        if any(other.get(key) != value for other in others):
            distinguishing[key] = value
    return distinguishing


def _build_variant(
    group: list[Entrant], name: str, settings: dict[str, Any], split: Split, reference_point: list[float]
) -> Variant:
    runs, first = [_score_run(entrant, split, reference_point) for entrant in group], group[0]
    assert first.outcome is not None
    setting_labels = [f"{key.rpartition('.')[2].replace('_', ' ')} {value}" for key, value in settings.items()]
    method, algorithm = first.spec.method, first.outcome.algorithm
    titles = [method.title] if algorithm is None else [algorithm.title, method.kind]
    return Variant(
        label=", ".join([*titles, *setting_labels]),
        name=name,
        method=method.kind,
        algorithm=algorithm,
        settings=settings,
        parameters=first.outcome.parameters,
        steps=first.outcome.steps,
        runs=runs,
        hypervolume=_compute_mean([run.hypervolume for run in runs]),
        spread=_compute_mean([run.spread for run in runs]),
        seconds=_compute_mean([run.seconds for run in runs]),
    )


def _group_into_variants(finished: Sequence[Entrant], split: Split, reference_point: list[float]) -> list[Variant]:
    sweep_names: dict[str, str] = {}
    groups: dict[tuple[str, str, str, Algorithm | None], dict[int, Entrant]] = defaultdict(dict)
    for entrant in finished:
        name = _SEED_IN_NAME.sub("", entrant.spec.name or "").strip()
        if entrant.sweep:
            name = sweep_names.setdefault(entrant.sweep, name)
        assert entrant.outcome is not None
        published_id = entrant.id if entrant.published else ""  # a published run is never grouped with another
        key = name, json.dumps(_flatten_settings(entrant.spec)), published_id, entrant.outcome.algorithm
        groups[key].setdefault(entrant.spec.seed, entrant)  # a repeated seed adds no evidence, so it counts once
    all_settings = [json.loads(settings_json) for _, settings_json, _, _ in groups]
    variants = []
    for (name, _, _, _), group, settings in zip(groups, groups.values(), all_settings, strict=True):
        distinguishing = _find_distinguishing_settings(settings, all_settings)
        variants.append(_build_variant(list(group.values()), name, distinguishing, split, reference_point))
    _label_by_name(variants, any_published=any(entrant.published for entrant in finished))
    return variants


def _label_by_name(variants: list[Variant], any_published: bool) -> None:
    """Put names before the labels if they differ or a run is published. Add a run's id to a label that repeats."""
    if any_published or len({variant.name for variant in variants}) > 1:
        labels = {variant.label for variant in variants}
        for variant in variants:
            name = variant.runs[0].name if len(variant.runs) == 1 and any_published else variant.name
            variant.label = f"{name}: {variant.label}" if len(labels) > 1 else name or variant.label
    uses = Counter(variant.label for variant in variants)
    for variant in variants:
        if uses[variant.label] > 1:
            variant.label += f" ({variant.runs[0].id})"


def _format_names(names: Sequence[str | None]) -> str:
    return format_list([name or "" for name in names], _NAMES_LISTED, repr)


def _find_advantage_warnings(variants: Sequence[Variant]) -> list[str]:
    """Return a warning for each advantage that only some variants have, such as the fair decision's trees."""
    advantages = {variant.label: variant.algorithm.advantage if variant.algorithm else None for variant in variants}
    warnings = []
    for advantage in dict.fromkeys(filter(None, advantages.values())):
        having = [label for label, own in advantages.items() if own == advantage]
        lacking = [label for label, own in advantages.items() if own != advantage]
        if lacking:
            warnings.append(
                f"There are {advantage} in {_format_names(having)}, and none in {_format_names(lacking)}, so these "
                "figures compare different models as well as methods. Under `preset: paper`, no method has them."
            )
    return warnings


def _find_warnings(entrants: Sequence[Entrant], comparison: Comparison) -> list[str]:
    finished, variants = [entrant for entrant in entrants if entrant.outcome is not None], comparison.variants
    counted = Counter(run.name for variant in variants for run in variant.runs)
    repeats = list(Counter(entrant.spec.name or "" for entrant in finished) - counted)
    problems = [entrant.spec.problem for entrant in finished]
    data = {problem.model_dump_json(exclude=problem.get_defining_fields()) for problem in problems}
    sizes = {entrant.spec.solutions or 0 for entrant in finished}
    warnings = []
    if repeats:
        names = _format_names(repeats)
        warnings.append(f"Some runs repeat another's name, settings and seed, and are counted once: {names}.")
    if len(data) > 1:
        warnings.append("These runs have different data, inputs or splits.")
    if any(entrant.published for entrant in finished):
        warnings.append(
            "A published model was fitted elsewhere, so it has a line of its own. Whether it had the same data and "
            "losses as the others cannot be checked here."
        )
    if len({variant.steps for variant in variants}) > 1:
        warnings.append("These runs trained for different numbers of steps.")
    if len(sizes) > 1:
        warnings.append("These runs have different numbers of solutions, and more enclose more.")
    if any(is_estimated(size, len(comparison.reference_point)) for size in sizes):
        warnings.append("Some hypervolumes are estimates.")
    warnings += _find_advantage_warnings(variants)
    empty = [run for variant in variants for run in variant.runs if run.hypervolume == 0]
    if empty:
        objectives = [point for run in empty for point in run.objectives]
        cause = explain_zero_hypervolume(objectives, comparison.reference_point, comparison.description.objective_names)
        warnings.append(f"The hypervolume of {_format_names([run.name for run in empty])} is 0: {cause}")
    for reason in dict.fromkeys(entrant.ended for entrant in entrants if entrant.ended):
        first, *others = (entrant.spec.name for entrant in entrants if entrant.ended == reason)
        warning = f"{first!r} is left out. {reason}"
        if others:
            warning += f" The same goes for {_format_names(others)}."
        warnings.append(warning)
    return warnings


def compare(entrants: Sequence[Entrant], split: Split) -> Comparison:
    """Compare runs under the worst of their reference points in each objective.

    Args:
        entrants: The runs, of which there is at least one. One without an outcome counts as unfinished, unless it has
            ended.
        split: The split to compare on. Validation is used if some run has no figures on it.

    Returns:
        One variant for each group of runs that differ only by their seed, and warnings about what makes them unequal.

    Raises:
        InputError: If the runs' objectives are not defined in the same way.
    """
    _require_same_objectives(entrants)
    finished = [entrant for entrant in entrants if entrant.outcome is not None]
    untested = [entrant.spec.name for entrant in entrants if entrant.outcome and split not in entrant.outcome.fronts]
    if untested:
        split = "validation"
    reference_points = [entrant.spec.reference_point or [] for entrant in finished]
    reference_point = [max(bounds) for bounds in zip(*reference_points, strict=True)]
    variants = _group_into_variants(finished, split, reference_point)
    numeric = (key for variant in variants for key, value in variant.settings.items() if isinstance(value, int | float))
    description = entrants[0].spec.problem.describe()
    if any(entrant.spec.problem.describe().title != description.title for entrant in entrants):
        description.title = " against ".join(description.objective_names)
    comparison = Comparison(
        description=description,
        split=split,
        reference_point=reference_point,
        variants=variants,
        swept=list(dict.fromkeys(numeric)),
        unfinished=sum(entrant.outcome is None and not entrant.ended for entrant in entrants),
        warnings=[],
    )
    if untested:
        comparison.warnings.append(
            f"These figures are on validation, since there is no test data for {_format_names(untested)}."
        )
    comparison.warnings += _find_warnings(entrants, comparison)
    return comparison


def format_csv(comparison: Comparison) -> bytes:
    """Format `comparison` as CSV, with one row for each variant."""
    rows = []
    for variant in comparison.variants:
        row: dict[str, Any] = {"variant": variant.label, "method": variant.method, **variant.settings}
        row["seeds"] = len(variant.runs)
        for measure in ("hypervolume", "spread", "seconds"):
            for statistic, value in getattr(variant, measure):
                row[f"{measure} {statistic}"] = value
        row |= {"parameters": variant.parameters, "steps": variant.steps, "split": comparison.split}
        row["reference point"] = " ".join(map(str, comparison.reference_point))
        row["runs"] = "; ".join(run.name for run in variant.runs)
        rows.append(row)
    return to_safe_csv(pd.DataFrame(rows))
