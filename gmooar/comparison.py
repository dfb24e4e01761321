"""Sets runs side by side under one reference point, with their seeds grouped."""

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
from gmooar.formatting import listed
from gmooar.io.writing import safe_csv
from gmooar.pareto.hypervolume import hypervolume, is_estimated
from gmooar.pareto.uniformity import spread
from gmooar.schema.algorithms import Algorithm
from gmooar.schema.comparison import ComparedRun, Comparison, Mean, Outcome, Variant
from gmooar.schema.results import Split, why_no_hypervolume
from gmooar.schema.run import RunSpec

_SEED_IN_NAME = re.compile(r" \([^()]*seed \d+\)$|[ ,_-]*(?<![a-z])seed[ =_-]?\d+", re.IGNORECASE)
_NAMES_LISTED = 3


class Entrant(NamedTuple):
    id: str
    spec: RunSpec
    outcome: Outcome | None
    sweep: str | None = None
    published: bool = False
    """If so, its spec does not tell its network or its data."""
    ended: str | None = None
    """Why it will never have an outcome."""


def mean_of(values: Sequence[float]) -> Mean:
    if len(values) < 2:
        return Mean(mean=values[0], deviation=None, margin=None)
    deviation = statistics.stdev(values)
    margin = stdtrit(len(values) - 1, 0.975) * deviation / len(values) ** 0.5
    return Mean(mean=statistics.fmean(values), deviation=deviation, margin=margin)


def _settings(spec: RunSpec) -> dict[str, Any]:
    """By dotted path, all that makes a run's results differ, bar its seed."""
    kept = spec.model_dump(mode="json", exclude={"name", "seed", "device", "reference_point"}, exclude_none=True)
    defining = spec.problem.get_defining_fields()
    kept["problem"] = {name: value for name, value in kept["problem"].items() if name not in defining}
    return pd.json_normalize(kept).to_dict("records")[0]


def _require_same_objectives(entrants: Sequence[Entrant]) -> None:
    first = entrants[0].spec
    ours = first.problem.get_definition()
    for spec in (entrant.spec for entrant in entrants):
        theirs = spec.problem.get_definition()
        if theirs != ours:
            key = next((key for key in ours if key in theirs and ours[key] != theirs[key]), None)
            one, other = (ours[key], theirs[key]) if key else (first.problem.kind, spec.problem.kind)
            difference = f"{first.name!r} has the {key or 'kind'} {one!r}, and {spec.name!r} has {other!r}"
            raise InputError("runs", f"their objectives are not defined alike: {difference}")


def _scored(entrant: Entrant, split: Split, reference_point: list[float]) -> ComparedRun:
    assert entrant.outcome is not None
    front = entrant.outcome.fronts[split]
    points = torch.tensor(front.objectives, dtype=torch.float64)
    return ComparedRun(
        id=entrant.id,
        name=entrant.spec.name or "",
        seed=entrant.spec.seed,
        hypervolume=hypervolume(points, torch.tensor(reference_point, dtype=torch.float64)),
        spread=float(spread(points)),
        seconds=entrant.outcome.seconds,
        **dict(front),
    )


def _telling(own: dict[str, Any], everyone: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings in which a variant differs from others, where its method and preset do not account for that."""
    peers = [other for other in everyone if all(other[key] == own[key] for key in ("method.kind", "preset"))]
    return {
        key: value
        for key, value in own.items()
        if any(other.get(key) != value for other in (everyone if key == "preset" else peers))
    }


def _variant(
    group: list[Entrant], name: str, settings: dict[str, Any], split: Split, reference_point: list[float]
) -> Variant:
    runs, first = [_scored(entrant, split, reference_point) for entrant in group], group[0]
    assert first.outcome is not None
    named = [f"{key.rpartition('.')[2].replace('_', ' ')} {value}" for key, value in settings.items()]
    method, algorithm = first.spec.method, first.outcome.algorithm
    titles = [method.title] if algorithm is None else [algorithm.title, method.kind]
    return Variant(
        label=", ".join([*titles, *named]),
        name=name,
        method=method.kind,
        algorithm=algorithm,
        settings=settings,
        parameters=first.outcome.parameters,
        steps=first.outcome.steps,
        runs=runs,
        **{name: mean_of([getattr(run, name) for run in runs]) for name in ("hypervolume", "spread", "seconds")},
    )


def _variants(finished: Sequence[Entrant], split: Split, reference_point: list[float]) -> list[Variant]:
    sweep_names: dict[str, str] = {}
    groups: dict[tuple[str, str, str, Algorithm | None], dict[int, Entrant]] = defaultdict(dict)
    for entrant in finished:
        name = _SEED_IN_NAME.sub("", entrant.spec.name or "").strip()
        name = sweep_names.setdefault(entrant.sweep, name) if entrant.sweep else name
        assert entrant.outcome is not None
        own_line = entrant.id if entrant.published else ""
        key = name, json.dumps(_settings(entrant.spec)), own_line, entrant.outcome.algorithm
        groups[key].setdefault(entrant.spec.seed, entrant)  # the same seed twice is no second piece of evidence
    everyone = [json.loads(settings) for _, settings, *_ in groups]
    variants = [
        _variant(list(group.values()), name, _telling(own, everyone), split, reference_point)
        for own, ((name, *_), group) in zip(everyone, groups.items(), strict=True)
    ]
    _label_by_name(variants, named=any(entrant.published for entrant in finished))
    return variants


def _label_by_name(variants: list[Variant], named: bool) -> None:
    """Where names differ they lead the labels, and no two labels stay alike."""
    if named or len({variant.name for variant in variants}) > 1:
        labels = {variant.label for variant in variants}
        for variant in variants:
            name = variant.runs[0].name if len(variant.runs) == 1 and named else variant.name
            variant.label = f"{name}: {variant.label}" if len(labels) > 1 else name or variant.label
    uses = Counter(variant.label for variant in variants)
    for variant in variants:
        variant.label += f" ({variant.runs[0].id})" * (uses[variant.label] > 1)


def _listed(names: Sequence[str | None]) -> str:
    return listed([name or "" for name in names], _NAMES_LISTED, repr)


def _warn_of_advantages(variants: Sequence[Variant]) -> list[str]:
    """Warns where only some of the variants have an advantage, such as the fair decision's trees."""
    advantages = {variant.label: variant.algorithm.advantage if variant.algorithm else None for variant in variants}
    warnings = []
    for advantage in dict.fromkeys(filter(None, advantages.values())):
        having = [label for label, own in advantages.items() if own == advantage]
        lacking = [label for label, own in advantages.items() if own != advantage]
        if lacking:
            warnings.append(
                f"There are {advantage} in {_listed(having)}, and none in {_listed(lacking)}, so these figures compare "
                "different models as well as methods. Under `preset: paper`, no method has them."
            )
    return warnings


def _warnings(entrants: Sequence[Entrant], comparison: Comparison) -> list[str]:
    finished, variants = [entrant for entrant in entrants if entrant.outcome is not None], comparison.variants
    counted = Counter(run.name for variant in variants for run in variant.runs)
    repeats = list(Counter(entrant.spec.name or "" for entrant in finished) - counted)
    data = {e.spec.problem.model_dump_json(exclude=e.spec.problem.get_defining_fields()) for e in finished}
    sizes = {entrant.spec.solutions or 0 for entrant in finished}
    cautions = {
        f"Some runs repeat another's name, settings and seed, and are counted once: {_listed(repeats)}.": repeats,
        "These runs have different data, inputs or splits.": len(data) > 1,
        "A published model was fitted elsewhere, so it has a line of its own. Whether it had the same data and "
        "losses as the others cannot be checked here.": any(entrant.published for entrant in finished),
        "These runs trained for different numbers of steps.": len({variant.steps for variant in variants}) > 1,
        "These runs have different numbers of solutions, and more enclose more.": len(sizes) > 1,
        "Some hypervolumes are estimates.": any(is_estimated(n, len(comparison.reference_point)) for n in sizes),
    }
    warnings = [caution for caution, holds in cautions.items() if holds]
    warnings += _warn_of_advantages(variants)
    if empty := [run for variant in variants for run in variant.runs if run.hypervolume == 0]:
        objectives = [point for run in empty for point in run.objectives]
        cause = why_no_hypervolume(objectives, comparison.reference_point, comparison.description.objective_names)
        warnings.append(f"The hypervolume of {_listed([run.name for run in empty])} is 0: {cause}")
    for reason in dict.fromkeys(entrant.ended for entrant in entrants if entrant.ended):
        first, *others = (entrant.spec.name for entrant in entrants if entrant.ended == reason)
        warnings.append(f"{first!r} is left out. {reason}" + f" The same goes for {_listed(others)}." * bool(others))
    return warnings


def compare(entrants: Sequence[Entrant], split: Split) -> Comparison:
    """Compares runs on a split, or on validation if some of them have no test figures.

    A run without an outcome counts as unfinished, unless it has ended.
    """
    _require_same_objectives(entrants)
    finished = [entrant for entrant in entrants if entrant.outcome is not None]
    untested = [entrant.spec.name for entrant in entrants if entrant.outcome and split not in entrant.outcome.fronts]
    if untested:
        split = "validation"
    reference_point = [max(bounds) for bounds in zip(*(e.spec.reference_point or [] for e in finished), strict=True)]
    variants = _variants(finished, split, reference_point)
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
            f"These figures are on validation, since there is no test data for {_listed(untested)}."
        )
    comparison.warnings += _warnings(entrants, comparison)
    return comparison


def as_csv(comparison: Comparison) -> bytes:
    """One row a variant."""
    rows = [
        {"variant": variant.label, "method": variant.method, **variant.settings, "seeds": len(variant.runs)}
        | {
            f"{name} {part}": value
            for name in ("hypervolume", "spread", "seconds")
            for part, value in getattr(variant, name)
        }
        | {"parameters": variant.parameters, "steps": variant.steps, "split": comparison.split}
        | {"reference point": " ".join(map(str, comparison.reference_point))}
        | {"runs": "; ".join(run.name for run in variant.runs)}
        for variant in comparison.variants
    ]
    return safe_csv(pd.DataFrame(rows))
