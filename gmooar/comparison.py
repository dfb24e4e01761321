"""Sets runs side by side under one reference point, with their seeds grouped."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from scipy.special import stdtrit

from gmooar.errors import InputError
from gmooar.pareto.hypervolume import hypervolume, is_estimated
from gmooar.pareto.uniformity import spread
from gmooar.spec.comparison import ComparedRun, Comparison, Mean, Outcome, Variant
from gmooar.spec.results import Split
from gmooar.spec.run import RunSpec
from gmooar.tables.writing import safe_csv

_DATA_FIELDS = {"dataset", "split", "ignore", "read"}


class Entrant(NamedTuple):
    id: str
    spec: RunSpec
    outcome: Outcome | None


def mean_of(values: Sequence[float]) -> Mean:
    if len(values) < 2:
        return Mean(mean=values[0], deviation=None, margin=None)
    deviation = statistics.stdev(values)
    margin = stdtrit(len(values) - 1, 0.975) * deviation / len(values) ** 0.5
    return Mean(mean=statistics.fmean(values), deviation=deviation, margin=margin)


def _settings(spec: RunSpec) -> dict[str, Any]:
    """By dotted path, all that makes a run's results differ, bar its seed."""
    kept = spec.model_dump(mode="json", exclude={"name", "seed", "device", "reference_point"}, exclude_none=True)
    return pd.json_normalize(kept).to_dict("records")[0]


def _require_same_objectives(entrants: Sequence[Entrant]) -> None:
    first = entrants[0].spec
    for spec in (entrant.spec for entrant in entrants):
        if spec.problem.model_dump(exclude=_DATA_FIELDS) != first.problem.model_dump(exclude=_DATA_FIELDS):
            sides = [
                f"{s.name!r} has {', '.join(s.problem.describe().objective_names)} of {s.problem.title}"
                for s in (first, spec)
            ]
            raise InputError(
                "runs", f"their objectives are not defined alike, so cannot be compared: {'; '.join(sides)}"
            )


def _scored(entrant: Entrant, split: Split, reference_point: list[float]) -> ComparedRun:
    assert entrant.outcome is not None
    front = entrant.outcome.fronts[split]
    points = torch.tensor(front.objectives, dtype=torch.float64)
    return ComparedRun(
        id=entrant.id,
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


def _variant(group: list[Entrant], settings: dict[str, Any], split: Split, reference_point: list[float]) -> Variant:
    runs, first = [_scored(entrant, split, reference_point) for entrant in group], group[0]
    assert first.outcome is not None
    named = [f"{key.rpartition('.')[2].replace('_', ' ')} {value}" for key, value in settings.items()]
    return Variant(
        label=", ".join([first.spec.method.title, *named]),
        method=first.spec.method.kind,
        settings=settings,
        parameters=first.outcome.parameters,
        steps=first.outcome.steps,
        runs=runs,
        **{name: mean_of([getattr(run, name) for run in runs]) for name in ("hypervolume", "spread", "seconds")},
    )


def compare(entrants: Sequence[Entrant], split: Split) -> Comparison:
    """Those without an outcome count as unfinished."""
    _require_same_objectives(entrants)
    finished = [entrant for entrant in entrants if entrant.outcome is not None]
    reference_point = [max(bounds) for bounds in zip(*(e.spec.reference_point or [] for e in finished), strict=True)]
    groups: dict[str, dict[int, Entrant]] = defaultdict(dict)
    for entrant in finished:  # the same seed twice is the same run, and no second piece of evidence
        groups[json.dumps(_settings(entrant.spec))].setdefault(entrant.spec.seed, entrant)
    everyone = [json.loads(key) for key in groups]
    variants = [
        _variant(list(group.values()), _telling(own, everyone), split, reference_point)
        for own, group in zip(everyone, groups.values(), strict=True)
    ]
    cautions = {
        "Some runs repeat another's settings and seed, and are counted once.": len(finished)
        > sum(map(len, groups.values())),
        "These runs have different data, inputs or splits.": len({e.spec.problem.model_dump_json() for e in finished})
        > 1,
        "These runs trained for different numbers of steps.": len({variant.steps for variant in variants}) > 1,
        "These runs have different numbers of solutions, and more enclose more.": len(
            {e.spec.solutions for e in finished}
        )
        > 1,
        "Some hypervolumes are estimates.": any(
            is_estimated(e.spec.solutions or 0, len(reference_point)) for e in finished
        ),
    }
    numeric = (key for variant in variants for key, value in variant.settings.items() if isinstance(value, int | float))
    return Comparison(
        description=entrants[0].spec.problem.describe(),
        split=split,
        reference_point=reference_point,
        variants=variants,
        swept=list(dict.fromkeys(numeric)),
        unfinished=len(entrants) - len(finished),
        warnings=[caution for caution, holds in cautions.items() if holds],
    )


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
        for variant in comparison.variants
    ]
    return safe_csv(pd.DataFrame(rows))
